"""The documented plug-in and Python examples, run together in one sweep on Ray and served."""

import json
import re
from datetime import datetime
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
import yaml

from backdrop.api import InputError, load_run
from backdrop.runs.formats import to_json_value
from tests.support import cli_runner
from tests.support.doc_examples import read_example, write_example_plugins
from tests.support.updater_harness import UpdaterHarness, assert_same_scores

SMALL_SPACE_YAML = "trials: 2\nseeds: 1\nbaselines: []\ntrain: {epochs: 2}\nvectors: {size: 16}\n"
POSTPONED_ANNOTATIONS = "from __future__ import annotations\n"  # workers can't resolve these
PLUGIN_MODEL_VARIANTS = ["towers:shop", "linear:shop", "als:base"]
REQUEST_TIME = "2017-06-25T16:00:00+09:00"


@pytest.fixture(scope="module")
def notebook(tiny_dataset, tmp_path_factory):
    """The example's run and standard output. The signal's file is deleted afterward."""
    directory = tmp_path_factory.mktemp("notebook")
    script = re.sub(
        r'"quick"(.*)"trials": 8, "variants": \[.*\]',
        r'"mine.yaml"\1"seed": 1',
        read_example("python.md", "python"),
        count=1,
    )
    (directory / "notebook.py").write_text(script)
    plugins = write_example_plugins(directory)
    (directory / "surge.py").write_text(
        POSTPONED_ANNOTATIONS + read_example("plugins.md", "python")
    )
    space = yaml.safe_load(read_example("plugins.md", "yaml") + SMALL_SPACE_YAML)
    space["plugins"] = [path.name for path in plugins.values()]
    space["variants"] += PLUGIN_MODEL_VARIANTS
    space["metrics"] = ["diversity@5", "rbp"]
    (directory / "mine.yaml").write_text(yaml.safe_dump(space))
    (directory / "shop").symlink_to(tiny_dataset)
    command = cli_runner.run_command(script="notebook.py", cwd=directory)
    (directory / "surge.py").unlink()
    # Models this small don't exceed their placebos, so they would give no reasons to compare.
    results_path = directory / "runs" / "shop" / "results.json"
    results = json.loads(results_path.read_text())
    for variant in results["variants"]:
        if "effect_threshold" in variant:
            variant["effect_threshold"] = 0.002
    results_path.write_text(json.dumps(results))
    return SimpleNamespace(run=load_run(directory / "runs" / "shop"), stdout=command.stdout)


@pytest.fixture(scope="module")
def run(notebook):
    return notebook.run


def test_python_example_prints_verdict_and_five_items(notebook):
    verdict, *items = notebook.stdout.splitlines()
    assert verdict == "no evidence"
    assert len(items) == 5
    assert notebook.run.results.record["settings"]["seed"] == 1


def test_plugin_is_searched_and_compared_with_control_and_placebo(run):
    surge = run.results["shop+surge"]
    assert surge.control == "shop"
    assert surge.trials == 2
    assert "surge.hours" in surge.params
    assert surge.over_placebo["ndcg@10"].value != 0
    assert surge.lift["ndcg@10"].value != 0
    assert "at this time yesterday" in (run.folder / "report.html").read_text()


def test_updater_runs_plugin_only_if_file_is_unchanged(run, tiny_dataset, tmp_path):
    plugin = tmp_path / "surge.py"
    plugin.write_text(POSTPONED_ANNOTATIONS + read_example("plugins.md", "python"))
    harness = UpdaterHarness(run.bundle("shop+surge"), tmp_path, plugins=[str(plugin)])
    harness.feed_dataset(tiny_dataset)
    at = run.model("shop+surge").default_time - 1  # the refit answers from then on
    assert_same_scores(harness.advance_to(at), run.model("shop+surge"), at)
    plugin.write_text(plugin.read_text().replace("+ 3", "+ 4"))
    with pytest.raises(InputError, match="surge has changed since the model was trained"):
        UpdaterHarness(run.bundle("shop+surge"), tmp_path, plugins=[str(plugin)]).advance_to(at)


def test_server_without_plugin_file_returns_evaluated_scores_and_reasons(run):
    case = pq.read_table(run.folder / "predictions" / "shop+surge.parquet").to_pylist()[50]
    query = {"user_id": case["user_id"], "at": case["timestamp"].isoformat(), "k": 100}
    with cli_runner.run_server(run.folder, "--variant", "shop+surge") as (process, client):
        assert "--plugin" in process.startup_log
        assert client.get("/healthz").json() == {"status": "stale"}
        write_response = client.post("/v1/items", json=[{"item_id": "new", "text": "傘"}]).json()
        assert write_response["accepted"] == 1
        assert "--plugin" in write_response["warning"]
        reply, explained_reply = (
            client.post("/v1/recommend", json=query | extra).raise_for_status().json()
            for extra in ({}, {"explain": True})
        )
    assert reply["verdict"] == run.results["shop+surge"].verdict
    assert explained_reply["effect_threshold"] == 0.002
    items, explained_items = reply["items"], explained_reply["items"]
    served_item = next(item for item in items if item["item_id"] == case["item_id"])
    assert served_item["score"] == pytest.approx(case["score"], abs=1e-4)
    reasons = [item.pop("because") for item in explained_items]
    assert explained_items == items
    expected = run.recommend(**query, explain=True, variant="shop+surge")
    assert any(reasons)
    assert [[reason["word"] for reason in item_reasons] for item_reasons in reasons] == [
        [reason.word for reason in item.because] for item in expected.items
    ]


def test_report_has_plugin_models_and_metrics(run):
    page = (run.folder / "report.html").read_text()

    assert all(variant in page for variant in PLUGIN_MODEL_VARIANTS)
    assert "alternating least squares" in page
    assert "diversity@5" in page.lower()
    for variant in PLUGIN_MODEL_VARIANTS:
        assert run.results[variant].intervals["diversity@5"].low > 0
        assert 0 < run.results[variant].test["rbp"] < 1


def test_server_returns_evaluated_scores_of_each_plugin_model(run):
    """The scores must also stay the same after a new item has shifted every index."""
    options = []
    for name in ("towers", "linear", "als"):
        options += ["--plugin", run.folder.parents[1] / f"{name}.py"]
    options += ["--variant", PLUGIN_MODEL_VARIANTS[0], "--state", run.folder / "plugin-state"]
    with cli_runner.run_server(run.folder, *options) as (_, client):
        for variant in PLUGIN_MODEL_VARIANTS:
            url = str(client.base_url)
            cli_runner.invoke_command("swap", run.folder, "--variant", variant, "--url", url)
            refit_start = datetime.fromisoformat(run.results.refit_until)
            predictions = pq.read_table(run.folder / "predictions" / f"{variant}.parquet")
            cases = [row for row in predictions.to_pylist() if row["timestamp"] < refit_start]
            case = max(cases, key=lambda row: abs(row["score"]))
            query = {
                "user_id": case["user_id"],
                "at": case["timestamp"].isoformat(),
                "candidates": [case["item_id"]],
            }

            reply = client.post("/v1/recommend", json=query).raise_for_status().json()

            assert reply["model"] == variant
            assert reply["items"][0]["score"] == pytest.approx(case["score"], rel=1e-3)
        latest_query = {"user_id": case["user_id"], "k": 3}
        expected = client.post("/v1/recommend", json=latest_query).json()["items"]
        write_reply = client.post("/v1/items", json=[{"item_id": "0", "text": "傘"}]).json()
        assert write_reply["accepted"] == 1
        latest_query["candidates"] = [item["item_id"] for item in expected]
        actual = client.post("/v1/recommend", json=latest_query).json()
        assert not actual["snapshot"].endswith("#0")
        assert [item["score"] for item in actual["items"]] == pytest.approx(
            [item["score"] for item in expected], rel=1e-3
        )


def test_recommend_command_matches_python_api(run):
    recommendation = run.recommend(
        "u000007", at=datetime.fromisoformat(REQUEST_TIME), explain=True, variant="buzz+shop"
    )
    arguments = (
        run.folder,
        "--user",
        "u000007",
        "--at",
        REQUEST_TIME,
        "--explain",
        "--variant",
        "shop+buzz",
    )
    assert json.loads(
        cli_runner.invoke_command("recommend", *arguments, "--json").stdout
    ) == to_json_value(recommendation)
    first_reason = next(item.because[0] for item in recommendation.items if item.because)
    assert (
        f"{first_reason.word} {first_reason.effect:+.3f}"
        in cli_runner.invoke_command("recommend", *arguments).stdout
    )


def test_recommend_gives_empty_reasons_for_sales_only_variant(run):
    recommendation = run.recommend(42, 3, explain=True, variant="shop")

    assert [item.because for item in recommendation.items] == [[], [], []]


def test_stored_attributions_match_model(run):
    table = pq.read_table(run.folder / "predictions" / "reasons" / "shop+buzz.parquet")
    row = max(table.to_pylist(), key=lambda row: row["effect"])
    (item,) = run.recommend(
        "unknown", at=row["as_of"], candidates=[row["item_id"]], explain=True, variant="shop+buzz"
    ).items
    effects = {reason.word: reason.effect for reason in item.because}
    assert effects[row["word"]] == pytest.approx(row["effect"], abs=1e-4)
    assert "Which words moved which items" in (run.folder / "report.html").read_text()
