import base64
import json
import re
import shutil
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from backdrop.report.page import write_report
from backdrop.runs.formats import write_dataclass
from backdrop.runs.run_directory import RunDirectory
from recsys.errors import InputError
from tests.support import cli_runner
from tests.support.result_factories import make_results, make_variant


def test_write_report_of_one_baseline(completed_sweep, tmp_path):
    kept = "recent"
    run = RunDirectory(shutil.copytree(completed_sweep.directory, tmp_path / "run"))
    variants = [
        variant for variant in completed_sweep.results["variants"] if variant["name"] == kept
    ]
    run.results_path.write_text(
        json.dumps(completed_sweep.results | {"variants": variants, "best": kept})
    )
    write_report(run, "run")
    assert f"<h1>{kept} is the only model in this run.</h1>" in run.report_path.read_text()
    assert {path.stem for path in run.tables_directory.iterdir()} == {
        "days",
        "full",
        "leaderboard",
        "slices",
        "winners",
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [("results.json", '{"format": 1}'), ("stream.json", "["), ("trials.parquet", "x")],
)
def test_write_report_names_corrupt_file_and_keeps_previous_report(
    completed_sweep, tmp_path, name, content
):
    run = RunDirectory(shutil.copytree(completed_sweep.directory, tmp_path / "run"))
    (run.local_path / name).write_text(content)
    with pytest.raises(InputError, match=name):
        write_report(run, "run")
    assert run.report_path.read_bytes() == (completed_sweep.directory / "report.html").read_bytes()


def test_report_uses_singular_for_one_test_case(completed_sweep, tmp_path):
    run = RunDirectory(shutil.copytree(completed_sweep.directory, tmp_path / "run"))
    single_case = {"cases": completed_sweep.results["cases"] | {"test": 1}, "full_cases": 1}
    run.results_path.write_text(json.dumps(completed_sweep.results | single_case))
    text = cli_runner.invoke_command("report", run.local_path).stdout + run.report_path.read_text()
    assert re.findall(r"\b1 test cases?", text) == ["1 test case"] * 4


@pytest.fixture(scope="module")
def stream_free_report(tmp_path_factory):
    """The page and the terminal output of a run with every kind of row and 21 metrics."""
    run = RunDirectory(tmp_path_factory.mktemp("run"))
    metrics = {f"recall@{k}": 0.01 * k for k in range(1, 21)}
    results = make_results(
        make_variant("shop", 0.5, metrics=metrics),
        make_variant("recent", 0.3, kind="baseline", metrics=metrics),
        make_variant("base", 0.4, metrics=metrics),
        make_variant("shop~shop.repeat", 0.2, kind="ablation", metrics=metrics),
        make_variant("<b>theirs", 0.45, kind="external"),
    )
    write_dataclass(run.results_path, results)
    write_dataclass(run.metadata_path, results.record)
    pq.write_table(pa.table({"variant": pa.array([], pa.string())}), run.trials_path)
    stdout = cli_runner.invoke_command("report", run.local_path).stdout
    return run.report_path.read_text().partition("<body>")[2], stdout


def read_figure_texts(page, description):
    encoded = re.search(rf'alt="{description}[^"]*" src="[^,]*,([^"]*)"', page)[1]
    return [text.strip() for text in ElementTree.fromstring(base64.b64decode(encoded)).itertext()]


def test_report_opens_with_sorted_leaderboard(stream_free_report):
    page, _ = stream_free_report
    expected_order = ["shop", "<b>theirs", "base", "recent"]

    labels = [text for text in read_figure_texts(page, "Leaderboard") if text in expected_order]

    assert labels == expected_order
    assert page.index("<img") == page.index('<img alt="Leaderboard') < page.index("<table")
    assert "<b>theirs" not in page


def test_report_plots_lead_lag(completed_sweep):
    page = (completed_sweep.directory / "report.html").read_text()

    assert "not significant" in read_figure_texts(page, "Correlation of posts")


def test_report_gives_lead_over_baseline_once_before_leaderboard(stream_free_report):
    page, stdout = stream_free_report
    expected = "+0.2000 (95% interval +0.1900 to +0.2100) in test NDCG@10 over recent"

    assert expected in page.partition("<img")[0]
    assert stdout.count(expected) == stdout.count("over recent") == 1


def test_report_shows_ablation_with_paired_interval(stream_free_report):
    page, stdout = stream_free_report

    assert "shop.repeat: helps" in read_figure_texts(page, "Ablation")
    assert "+0.3000 <small>[+0.2900, +0.3100]" in page
    assert re.search(r"shop.repeat +helps .* \+0.3000 \[\+0.2900, \+0.3100\]", stdout)


def test_report_without_stream_has_no_stream_or_importance_terms(stream_free_report):
    text = re.sub(r'"data:[^"]*"', "", " ".join(stream_free_report)).lower()

    assert re.findall("stream|placebo|control|fused|importance", text) == []


def test_summary_splits_many_metrics_into_tables_without_folding(stream_free_report):
    _, stdout = stream_free_report

    assert re.findall(r"recall@\d+", stdout) == [f"recall@{k}" for k in range(1, 21)]
