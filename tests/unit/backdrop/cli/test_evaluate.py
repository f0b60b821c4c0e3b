import shutil

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from pyarrow import csv

from backdrop import api
from backdrop.storage import hash_file
from recsys.errors import ConfigError, DataError, ResourceError
from tests.support.cli_runner import invoke_command, invoke_sweep
from tests.support.external_scores import create_random_scores, score_export
from tests.support.format_1 import DIRECTORY
from tests.support.minimal_sweep import DATASET, OVERRIDES, skip_report_data

PLUGIN_SOURCE = """
from recsys.evaluation.metrics import RankMetric
from recsys.models import Model


class Modulo(Model):
    is_stochastic = False

    def score(self, requests):
        return (requests.candidates % 7).astype(float)


class Halving(RankMetric):
    def compute_gains(self, ranks):
        return 0.5**ranks


MODELS = {"modulo": Modulo}
METRICS = {"halving": Halving}
"""


@pytest.fixture(scope="module")
def export_directory(completed_sweep, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    invoke_command("evaluate", completed_sweep.directory, "--export", directory)
    return directory


@pytest.fixture(scope="module")
def plugin_sweep(tmp_path_factory):
    """A directory with a plug-in, a run of only its model with `protocol=full`, and the export."""
    directory = tmp_path_factory.mktemp("plugin")
    (directory / "plugin.py").write_text(PLUGIN_SOURCE)
    overrides = (
        f"plugins=[{directory / 'plugin.py'}]",
        "variants=[modulo:base]",
        "protocol=full",
        "metrics=[halving,coverage@3]",
    )
    with skip_report_data():
        invoke_sweep(DATASET, directory / "run", *OVERRIDES[1:], *overrides)
    api.evaluate(directory / "run", export=directory / "export")
    return directory


@pytest.fixture
def plugin_run(plugin_sweep, tmp_path):
    with skip_report_data():
        yield shutil.copytree(plugin_sweep / "run", tmp_path / "run")


@pytest.fixture
def random_scores(plugin_sweep):
    return create_random_scores(plugin_sweep / "export")


def hash_run_files(directory):
    return {path: hash_file(path) for path in directory.rglob("*") if path.is_file()}


def replace_first_value(table, name, value):
    values = [value, *table[name].to_pylist()[1:]]
    return table.set_column(table.column_names.index(name), name, [values])


def test_evaluate_reproduces_results_of_own_model(completed_sweep, export_directory, tmp_path):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "run")
    before = api.load_run(directory)
    best = before.results[before.results.best]
    scores = score_export(export_directory, before.bundle())
    shuffled_scores = scores.take(np.random.default_rng(0).permutation(len(scores)))
    pq.write_table(shuffled_scores, tmp_path / "replica.parquet")

    command = invoke_command("evaluate", directory, "--scores", tmp_path / "replica.parquet")

    actual = pq.read_table(directory / "predictions" / "replica.parquet")
    best_path = directory / "predictions" / f"{best.name}.parquet"
    expected = pq.read_table(best_path, filters=pc.field("seed") == best.seed)
    assert actual.drop(["seed", "score"]).equals(expected.drop(["seed", "score"]))
    # Scoring one request at a time changes the rounding of float32 sums.
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-4)
    after = api.load_run(directory).results
    *variants, external = after.variants
    assert (variants, after.best) == (list(before.results.variants), best.name)
    assert (external.name, external.kind) == ("replica", "external")
    assert external.slices.keys() == best.slices.keys()
    difference = external.over_best["ndcg@10"].value
    assert difference == pytest.approx(external.test["ndcg@10"] - best.test["ndcg@10"])
    assert f"{difference:+.4f}" in command.stdout
    first_time_difference = external.slices_over_best["first-time"].value
    assert first_time_difference == pytest.approx(
        external.slices["first-time"].value - best.slices["first-time"].value
    )
    assert f"{best.slices['first-time'].value:.4f}" in command.stdout.partition("first-time")[2]
    assert "replica" in (directory / "report.html").read_text()
    with pytest.raises(ConfigError, match="unknown variant 'replica'"):
        api.load_run(directory).bundle("replica")


def test_export_hides_test_purchases(completed_sweep, export_directory):
    tables = {path.stem: pq.read_table(path) for path in export_directory.iterdir()}
    requests, candidates = tables["test_requests"], tables["test_candidates"]

    assert requests.column_names == ["request_id", "user_id", "as_of", "timestamp"]
    assert requests.equals(requests.sort_by([("as_of", "ascending"), ("request_id", "ascending")]))
    assert candidates.column_names == ["request_id", "item_id"]
    assert pc.unique(candidates["request_id"]).to_pylist() == requests["request_id"].to_pylist()
    request_ids, item_ids = (column.to_numpy() for column in candidates.columns)
    assert (item_ids[1:] > item_ids[:-1])[request_ids[1:] == request_ids[:-1]].all()
    cutoffs = requests["as_of"].to_numpy()
    assert tables["history"]["timestamp"].to_numpy().max() < requests["timestamp"].to_numpy().max()
    assert tables["validation"]["timestamp"].to_numpy().max() < cutoffs.min()
    cases = completed_sweep.results["cases"]
    assert [len(tables[name]) for name in ("train", "validation_requests", "test_requests")] == [
        cases[split] for split in ("train", "validation", "test")
    ]
    labeled = tables["validation_requests"].join(
        tables["validation_candidates"], ["request_id", "item_id"], join_type="inner"
    )
    assert len(labeled) == cases["validation"]


def test_evaluate_reproduces_full_protocol_and_plugin_metric(plugin_sweep, plugin_run, tmp_path):
    plugins = [str(plugin_sweep / "plugin.py")]
    scores = score_export(plugin_sweep / "export", api.load_run(plugin_run).bundle(), plugins)
    csv.write_csv(scores, tmp_path / "replica.csv")

    results = api.evaluate(plugin_run, scores=tmp_path / "replica.csv", plugins=plugins).results

    external, best = results["replica"], results[results.best]
    assert {"halving", "coverage@3"} <= external.test.keys()
    assert (external.intervals, external.slices) == (best.intervals, best.slices)
    assert {estimate.value for estimate in external.over_best.values()} == {0}


def test_evaluate_omits_metric_of_unnamed_plugin(plugin_run, random_scores, tmp_path):
    pq.write_table(random_scores, tmp_path / "mine.parquet")

    command = invoke_command("evaluate", plugin_run, "--scores", tmp_path / "mine.parquet")

    results = api.load_run(plugin_run).results
    assert set(results.metrics) - results["mine"].test.keys() == {"halving"}
    assert "halving is omitted" in command.stderr


def test_evaluate_requires_unchanged_plugin_of_objective(plugin_run, random_scores, tmp_path):
    path = plugin_run / "results.json"
    path.write_text(path.read_text().replace('"objective": null', '"objective": "halving"'))
    (tmp_path / "plugin.py").write_text(PLUGIN_SOURCE.replace("0.5", "0.9"))

    with pytest.raises(ConfigError, match="objective, halving, is a plug-in"):
        api.evaluate(plugin_run, scores=random_scores, name="mine")
    with pytest.raises(ConfigError, match="metric halving has changed"):
        api.evaluate(plugin_run, scores=random_scores, name="a", plugins=[tmp_path / "plugin.py"])


def test_evaluate_replaces_name_and_averages_seeds(plugin_sweep, plugin_run):
    seed_tables = [create_random_scores(plugin_sweep / "export", seed) for seed in (1, 2)]
    means = [
        api.evaluate(plugin_run, scores=table, name="mine").results["mine"].test["ndcg@10"]
        for table in seed_tables
    ]
    scores = pa.concat_tables(
        table.append_column("seed", pa.repeat(seed, len(table)))
        for seed, table in enumerate(seed_tables)
    )

    results = api.evaluate(plugin_run, scores=scores, name="mine").results

    assert list(results) == ["modulo:base", "mine"]
    assert means[0] != means[1]
    assert results["mine"].test["ndcg@10"] == pytest.approx(np.mean(means))
    with pytest.raises(DataError, match="no score with seed 0 for 1 of"):
        api.evaluate(plugin_run, scores=scores[1:], name="mine")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda table: table[1:], "no score for 1 of"),
        (lambda table: pa.concat_tables([table, table[:2]]), "more than one score for 2 of"),
        (lambda table: replace_first_value(table, "item_id", "absent"), "not in this run"),
        (lambda table: replace_first_value(table, "request_id", "0"), "not a test request"),
        (lambda table: replace_first_value(table, "score", np.nan), "must be a finite number"),
    ],
)
def test_evaluate_rejects_invalid_scores_without_changes(
    plugin_run, random_scores, corrupt, message
):
    api.evaluate(plugin_run, scores=random_scores, name="mine")
    expected_hashes = hash_run_files(plugin_run)

    with pytest.raises(DataError, match=message):
        api.evaluate(plugin_run, scores=corrupt(random_scores), name="mine")

    assert hash_run_files(plugin_run) == expected_hashes


def test_evaluate_rejects_other_runs_and_other_items(completed_sweep, export_directory, plugin_run):
    scores = create_random_scores(export_directory)
    with pytest.raises(DataError, match="not a test request of this run"):
        api.evaluate(plugin_run, scores=scores, name="mine")

    first_rows = scores.filter(pc.equal(scores["request_id"], scores["request_id"][0]))
    other_id = min(set(scores["item_id"].to_pylist()) - set(first_rows["item_id"].to_pylist()))
    scores = replace_first_value(scores, "item_id", other_id)
    with pytest.raises(DataError, match="not a candidate"):
        api.evaluate(completed_sweep.directory, scores=scores, name="mine")


@pytest.mark.parametrize("name", ["../up", "", "a.placebo", "-x", "x" * 51, "Modulo"])
def test_evaluate_rejects_invalid_or_taken_name(plugin_run, random_scores, name):
    with pytest.raises(ConfigError, match="--name"):
        api.evaluate(plugin_run, scores=random_scores, name=name)


def test_evaluate_rejects_locked_run(plugin_run, random_scores):
    with FileLock(plugin_run / ".lock"), pytest.raises(ResourceError, match="is writing to"):
        api.evaluate(plugin_run, scores=random_scores, name="mine")


def test_evaluate_reports_invalid_usage(plugin_sweep, expect_input_error, tmp_path):
    run = plugin_sweep / "run"
    target = tmp_path / "new"
    for arguments, message in (
        ([run], "either --export DIR or --scores FILE"),
        ([run, "--export", run], "is not an empty directory"),
        ([target, "--scores", "scores.csv"], "is not a run"),
        ([DIRECTORY / "purchase_run", "--export", target], "--out NEW_RUN"),
        ([DIRECTORY / "follow_run", "--export", target], "not supported"),
    ):
        assert message in expect_input_error("evaluate", *arguments)
    assert not target.exists()


def test_extend_keeps_external_models(plugin_sweep, plugin_run, random_scores):
    plugins = [str(plugin_sweep / "plugin.py")]
    scores = score_export(plugin_sweep / "export", api.load_run(plugin_run).bundle(), plugins)
    api.evaluate(plugin_run, scores=scores, name="replica")
    before = api.evaluate(plugin_run, scores=random_scores, name="recent").results

    settings = ["metrics=[novelty@5]", "baselines=[recent]", "variants=[modulo:boew]"]
    results = api.extend(plugin_run, settings=settings, plugins=plugins).results

    assert results.selection.fused == "modulo:boew"
    assert results.best != "modulo:base"
    assert {"halving", "novelty@5"} <= results["replica"].test.keys()
    assert results["replica"].intervals == results["modulo:base"].intervals
    assert results["replica"].over_best == results["modulo:base"].over_best
    assert results["recent"].kind == "baseline"
    assert results["recent.external"].test["ndcg@10"] == before["recent"].test["ndcg@10"]
