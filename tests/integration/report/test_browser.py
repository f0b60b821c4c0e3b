"""report.html in a real Chromium."""

import base64
import json
import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from tests.support import cli_runner

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</td><script>document.title='run'</script><img src=x onerror=alert(1)>\x1b[2J"
WORDS = ["台風", "<b>$x_$&", "=1+1", MARKUP]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")


@pytest.fixture(scope="module")
def open_report():
    """A function that opens a file offline, and asserts that it fetches and logs nothing."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        context = browser.new_context(offline=True)
        events = []
        context.on("console", lambda message: events.append(message.text))
        context.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda r: r.is_navigation_request() or events.append(r.url))

        def open_page(path):
            page = context.new_page()
            page.goto(path.as_uri())
            assert not events
            return page

        yield open_page


@pytest.fixture(scope="module")
def page(completed_sweep, open_report, tmp_path_factory):
    copy_path = tmp_path_factory.mktemp("elsewhere") / "report.html"
    return open_report(shutil.copy(completed_sweep.directory / "report.html", copy_path))


@pytest.fixture(scope="module")
def markup_run(completed_sweep, tmp_path_factory):
    """A run whose dataset name and words contain markup, and the output of its `report`."""
    run = shutil.copytree(completed_sweep.directory, tmp_path_factory.mktemp("markup") / "run")
    stream = json.loads((run / "stream.json").read_text())
    for index, word in enumerate(WORDS):
        stream["days"][5 * index]["emerging"] = {word: 99}
    (run / "stream.json").write_text(json.dumps(stream))
    (run / "results.json").write_text(json.dumps(completed_sweep.results | {"dataset": MARKUP}))
    return run, cli_runner.invoke_command("report", run)


def read_figure_texts(page, description):
    source = page.get_by_alt_text(description).get_attribute("src")
    return [
        text.strip()
        for text in ElementTree.fromstring(base64.b64decode(source.partition(",")[2])).itertext()
    ]


def test_page_has_summary_and_every_table(page, completed_sweep):
    assert page.locator("h1").inner_text() in completed_sweep.stdout
    assert "95% interval" in page.locator(".answer").inner_text()
    assert "Synthetic data" in page.locator("header").inner_text()
    tables = {table.get_attribute("id") for table in page.locator(".table").all()}
    assert tables == {path.stem for path in (completed_sweep.directory / "tables").iterdir()}
    assert tables >= {"gains", "representations", "verdicts", "full", "slices", "stream"}
    assert cli_runner.SMALL_SWEEP_OVERRIDES[-1] in page.locator("#command").inner_text()


def test_gain_table_shows_scores_increases_and_intervals(page, completed_sweep):
    base, boew = completed_sweep.results["variants"][:2]
    rows = [row.locator("th, td").all_inner_texts() for row in page.locator("#gains tr").all()]
    assert rows[0] == ["variant", "HR@3", "HR@5", "HR@10", "NDCG@5", "NDCG@10", "MAP@3"]
    assert [row[0] for row in rows[1:4]] == ["base", "boew", "boew increase"]
    estimate = boew["intervals"]["hr@10"]
    assert rows[2][3].split() == [
        f"{estimate['value']:.4f}",
        f"[{estimate['low']:.4f},",
        f"{estimate['high']:.4f}]",
    ]
    assert rows[3][3].split()[0] == f"{boew['test']['hr@10'] / base['test']['hr@10'] - 1:+.1%}"
    best = max(variant["test"]["hr@10"] for variant in completed_sweep.results["variants"][:3])
    assert set(page.locator("#gains td:nth-child(4) b").all_inner_texts()) == {f"{best:.4f}"}


def test_page_renders_every_figure(page):
    widths = page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
    # leaderboard, forest, curves, time, slices, stream, lead-lag, and four variants' parameters
    assert len(widths) == 11
    assert min(widths) > 0
    labels = {text.partition(":")[0] for text in read_figure_texts(page, "Forest plot")}
    assert {"boew", "boew+iegcn", "its placebo"} <= labels
    assert "graph.phi" in read_figure_texts(page, "parameter of boew+iegcn")


def test_download_link_saves_table(page, completed_sweep):
    with page.expect_download() as saved:
        page.locator("a[download='gains.csv']").click()
    assert (
        saved.value.path().read_bytes()
        == (completed_sweep.directory / "tables" / "gains.csv").read_bytes()
    )


def test_page_fits_narrow_viewport(page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_page_uses_japanese_font(open_report, markup_run):
    page = open_report(markup_run[0] / "report.html")
    devtools = page.context.new_cdp_session(page)
    devtools.send("DOM.enable")
    devtools.send("CSS.enable")
    root = devtools.send("DOM.getDocument")["root"]["nodeId"]
    cell = devtools.send("DOM.querySelector", {"nodeId": root, "selector": "#stream td:last-child"})
    (font,) = devtools.send("CSS.getPlatformFontsForNode", cell)["fonts"]
    assert font["familyName"] in ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic")


def test_page_escapes_dataset_text(open_report, markup_run):
    run, command = markup_run
    page = open_report(run / "report.html")
    escaped = MARKUP.replace("\x1b", r"\x1b")
    assert page.title().startswith(escaped)
    assert page.locator("script, td img").count() == 0
    assert page.locator("#stream td:last-child").all_inner_texts()[:20:5] == [*WORDS[:3], escaped]
    assert set(WORDS[:3]) <= set(read_figure_texts(page, "emerging words"))
    assert escaped in command.stdout
    assert ",'=1+1," in (run / "tables" / "stream.csv").read_text()
    assert r"\textless{}b\textgreater{}\$x\_\$\&" in (run / "tables" / "stream.tex").read_text()
