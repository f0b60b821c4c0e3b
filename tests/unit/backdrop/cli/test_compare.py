import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from backdrop import api
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.request_matching import match_requests, to_request_keys
from backdrop.tasks.purchases.bundle import PurchaseBundle
from tests.support.cli_runner import invoke_command
from tests.support.format_1 import DIRECTORY


@pytest.fixture
def run_copy(completed_sweep, tmp_path):
    return shutil.copytree(completed_sweep.directory, tmp_path / "run")


def edit_results(directory, edit):
    path = directory / "results.json"
    results = json.loads(path.read_text())
    edit(results)
    path.write_text(json.dumps(results))


def edit_predictions(directory, edit):
    for path in (directory / "predictions").glob("*.parquet"):
        pq.write_table(edit(pq.read_table(path)), path)


def test_compare_matches_paired_difference_in_results(completed_sweep):
    run = completed_sweep.directory
    command = invoke_command("compare", run, run, "--variant-b", "similar", "--json")

    comparison = json.loads(command.stdout)
    rows = {row["name"]: row for row in completed_sweep.results["variants"]}
    for metric, expected in rows["similar"]["over_best"].items():
        assert comparison["selected"]["difference"][metric] == pytest.approx(expected)
    first_time = comparison["slices"]["first-time"]
    assert first_time["difference"] == pytest.approx(
        rows["similar"]["slices_over_best"]["first-time"]
    )
    assert first_time["b"] == pytest.approx(rows["similar"]["slices"]["first-time"]["value"])
    assert comparison["selected"]["a"]["variant"] == completed_sweep.results["best"]
    assert set(comparison["requests"].values()) == {completed_sweep.results["cases"]["test"]}
    assert [pair["a"]["variant"] for pair in comparison["variants"]] == list(rows)
    assert not any(comparison["differences"].values())
    assert comparison["cautions"] == []


def test_compare_pairs_shared_requests_in_any_order(completed_sweep, run_copy):
    def reorder_subset(table):
        table = table.filter(pc.ends_with(table["user_id"], "1"))
        return table.sort_by([("seed", "ascending"), ("user_id", "descending")])

    edit_predictions(run_copy, reorder_subset)

    comparison = api.compare(completed_sweep.directory, run_copy)

    counts = comparison.requests
    assert 0 < counts.shared == counts.b < counts.a
    assert comparison.selected.a.test == comparison.selected.b.test
    assert {
        (estimate.value, estimate.low) for estimate in comparison.selected.difference.values()
    } == {(0, None)}
    assert "shared requests only" in comparison.cautions[0]


def test_compare_uses_requests_that_every_run_with_the_slice_includes(completed_sweep, run_copy):
    def change_slices(table):
        table = table.drop_columns(["slice:first-time", "slice:warm items"])
        return table.append_column("slice:warm items", table["slice:cold items"])

    edit_predictions(run_copy, change_slices)

    for runs in ((completed_sweep.directory, run_copy), (run_copy, completed_sweep.directory)):
        slices = api.compare(*runs).slices
        assert slices["first-time"].cases == completed_sweep.results["slice_cases"]["first-time"]
        assert "warm items" not in slices
    assert "first-time" in invoke_command("compare", *runs).stdout


def test_compare_omits_aggregate_and_changed_metrics(completed_sweep, run_copy, tmp_path):
    def add_metrics(table):
        table = table.append_column("metric:coverage@3", pa.repeat(0.5, len(table)))
        return table.append_column("metric:own", table["metric:ndcg@10"])

    edit_predictions(run_copy, add_metrics)
    edit_results(
        run_copy, lambda results: results["variants"][0]["test"].update({"coverage@3": 0, "own": 0})
    )
    other_run = shutil.copytree(run_copy, tmp_path / "other")
    assert {"coverage@3", "own"} <= api.compare(run_copy, other_run).selected.difference.keys()
    edit_predictions(other_run, lambda table: table.filter(pc.ends_with(table["user_id"], "1")))
    edit_results(
        other_run, lambda results: results["record"]["data"].update({"plugin metric own": "1"})
    )

    comparison = api.compare(run_copy, other_run)

    assert not {"coverage@3", "own"} & comparison.selected.difference.keys()
    assert "own is omitted: its code differs between the runs." in comparison.cautions


def test_compare_checks_candidates_if_inputs_differ(completed_sweep, run_copy):
    edit_results(run_copy, lambda results: results["record"]["data"].update(posts="other"))
    counts = api.compare(completed_sweep.directory, run_copy).requests
    assert counts.same_candidates == counts.shared

    edit_results(run_copy, lambda results: results["record"]["settings"].update(seed=7))
    run = api.load_run(completed_sweep.directory)
    bundle = PurchaseBundle.load(run.bundle())
    items = replace(bundle.shop.items, available_from=np.zeros_like(bundle.shop.items.ids, int))
    shop_data = replace(bundle.shop_data, shop=replace(bundle.shop, items=items))
    bundle_directory = run_copy / "models" / run.results.best
    (bundle_directory / "model.json").unlink()
    replace(bundle, shop_data=shop_data).save(bundle_directory)
    stdout = invoke_command("compare", completed_sweep.directory, run_copy).stdout

    assert "The candidates differ in" in stdout
    assert "with the same candidates" not in stdout
    assert ["settings", "seed", "0", "7"] in [line.split() for line in stdout.splitlines()]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda results: results.update(protocol="full"), "protocols differ"),
        (lambda results: results["record"].pop("method_version"), "methods differ"),
    ],
)
def test_compare_gives_no_difference_across_methods(completed_sweep, run_copy, edit, message):
    edit_results(run_copy, edit)

    stdout = invoke_command("compare", completed_sweep.directory, run_copy).stdout

    assert message in stdout
    assert "B − A" not in stdout


def test_compare_gives_no_difference_without_shared_requests(completed_sweep, run_copy):
    edit_predictions(run_copy, lambda table: table.set_column(0, "user_id", table["item_id"]))

    comparison = api.compare(completed_sweep.directory, run_copy)

    assert (comparison.paired, comparison.selected.difference) == (False, {})
    assert "share no test request" in comparison.cautions[0]


def test_compare_accepts_either_task_but_not_both(completed_sweep, expect_input_error):
    for run in (DIRECTORY / "follow_run", DIRECTORY / "purchase_run"):
        comparison = api.compare(run, run)
        assert comparison.requests.same_candidates == api.load_run(run).results.cases["test"]
        assert comparison.selected.difference[comparison.metric].value == 0
    error = expect_input_error("compare", completed_sweep.directory, DIRECTORY / "follow_run")
    assert "compare runs of one task" in error


def test_match_requests_pairs_each_duplicate_once():
    keys_a, keys_b = (to_request_keys(pa.table({"user_id": list(ids)})) for ids in ("aaab", "baca"))

    assert [rows.tolist() for rows in match_requests(keys_a, keys_b)] == [[0, 1, 3], [1, 3, 0]]


def test_request_scores_subtraction_uses_every_seed():
    rng = np.random.default_rng(0)
    values_a, values_b = rng.random((5, 40)), rng.random((3, 40))
    scores_a, scores_b = (
        RequestScores({"hr": values}, {}, None, {"hr": (0, 1)}) for values in (values_a, values_b)
    )

    differences = (scores_a - scores_b).metrics["hr"]

    assert differences.shape == (3, 40)
    np.testing.assert_allclose(differences.mean(axis=0), values_a.mean(0) - values_b.mean(0))
    np.testing.assert_allclose((scores_b - scores_a).metrics["hr"], -differences)
