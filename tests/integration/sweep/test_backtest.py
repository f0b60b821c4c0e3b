"""Sweeps with several folds and a refit, on the local executor."""

import shutil
from datetime import date

import pyarrow.parquet as pq
import pytest

from backdrop import api
from backdrop.report.page import write_report
from backdrop.runs.run_directory import RunDirectory
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.recommender import PurchaseRecommender
from backdrop.tasks.purchases.task import PurchaseTask
from recsys.data.times import DAY, HOUR
from recsys.errors import CorruptArtifactError
from tests.support.cli_runner import invoke_command, invoke_sweep
from tests.support.factories import copy_with_perturbed_future
from tests.support.minimal_sweep import skip_report_data
from tests.support.updater_harness import (
    UpdaterHarness,
    assert_same_scores,
    compute_scores,
    parse_local_time,
)

FUSED = "mlp:shop+buzz"
OVERRIDES = (
    f"variants=[{FUSED},ensemble]",
    "baselines=[popular]",
    "trials=2",
    "seeds=1",
    "train.epochs=2",
    "vectors.size=8",
    "mlp.width=8",
    "buzz.window=6",
    "graph.phi=2",
    "backtest.folds=3",
    "split.test_from=2017-06-20",
)
LAST_SEGMENT_START = parse_local_time("2017-06-28 22:00")


def run_backtest(dataset, directory, *overrides):
    with skip_report_data():
        invoke_sweep(dataset, directory, *OVERRIDES, *overrides)
    return api.load_run(directory)


def read_checkpoints(run, pattern):
    directory = run.folder / "checkpoints"
    # The ensemble's own checkpoint records a measured latency.
    paths = [path for path in directory.glob(pattern) if not path.name.startswith("ensemble")]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def read_scores(run, directory):
    return pq.read_table(run.folder / directory / f"{FUSED}.parquet").to_pandas()


@pytest.fixture(scope="module")
def run(tiny_dataset, tmp_path_factory):
    return run_backtest(tiny_dataset, tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def refit(run):
    directory = run.bundle(FUSED)
    return PurchaseRecommender.from_bundle(PurchaseBundle.load(directory).load_refit(directory))


def test_backtest_divides_test_requests_among_folds(run):
    results = run.results
    folds = results.folds

    assert [fold.first_day for fold in folds] == [date(2017, 6, day) for day in (20, 23, 26)]
    assert [fold.test_until for fold in folds[:-1]] == [fold.test_from for fold in folds[1:]]
    assert sum(fold.cases for fold in folds) == results.cases["test"]
    total_score = sum(fold.cases * fold.test[FUSED].value for fold in folds)
    assert total_score / results.cases["test"] == pytest.approx(results[FUSED].test["ndcg@10"])


def test_backtest_scores_only_later_folds_with_retrained_models(run):
    retrained, stale = read_scores(run, "predictions"), read_scores(run, "predictions/stale")

    is_later = retrained["day"] >= run.results.folds[1].first_day
    assert ((retrained["score"] != stale["score"]) == is_later).all()
    gain = (retrained["metric:ndcg@10"] - stale["metric:ndcg@10"])[is_later].mean()
    assert run.results.over_time.retraining_gains[FUSED].value == pytest.approx(gain)


def test_backtest_fold_is_independent_of_its_test_days(run, tiny_dataset, tmp_path):
    fold_index = 1  # test_local_sweep.py redraws the first fold
    folds = run.results.folds
    start_time = parse_local_time(folds[fold_index].test_from)
    copy_with_perturbed_future(tiny_dataset, tmp_path / "data", start_time)

    perturbed = run_backtest(tmp_path / "data", tmp_path / "run")

    assert perturbed.results.best == run.results.best
    assert (
        perturbed.results["ensemble"].ensemble.members == run.results["ensemble"].ensemble.members
    )
    patterns = ["*.safetensors", *(f"until-{fold.first_day}/*" for fold in folds[1:]), "refit/*"]
    for index, pattern in enumerate(patterns):
        is_unchanged = read_checkpoints(perturbed, pattern) == read_checkpoints(run, pattern)
        assert is_unchanged == (index <= fold_index), pattern
    earlier_scores = [fold.test for fold in perturbed.results.folds[:fold_index]]
    assert earlier_scores == [fold.test for fold in folds[:fold_index]]


def test_refit_is_fitted_on_all_data(run, refit):
    evaluated = PurchaseBundle.load(run.bundle(FUSED))

    assert parse_local_time(run.results.refit_until) == refit.start_time == LAST_SEGMENT_START
    assert refit.bundle.codes.users.fitted_count > evaluated.codes.users.fitted_count
    assert refit.bundle.codes.items.fitted_count > evaluated.codes.items.fitted_count


def test_recommend_uses_refit_only_after_its_training_period(run, refit):
    evaluated = PurchaseRecommender.from_bundle(PurchaseBundle.load(run.bundle(FUSED)))
    model = run.model(FUSED)

    assert model.default_time == LAST_SEGMENT_START
    assert_same_scores(model, refit, LAST_SEGMENT_START)
    assert_same_scores(model, evaluated, LAST_SEGMENT_START - 1)
    assert compute_scores(model, LAST_SEGMENT_START) != compute_scores(
        evaluated, LAST_SEGMENT_START
    )


def test_prepare_for_replicas_leaves_no_scorer_to_pickle(run):
    prepared = run.model(FUSED).prepare_for_replicas()

    assert "scorer" not in vars(prepared.bundle) | vars(prepared.refit.bundle)


def test_updater_serves_refit_and_replays_evaluated_model(run, refit, tiny_dataset, tmp_path):
    live = UpdaterHarness(run.bundle(FUSED), tmp_path / "live", replay=False)
    replay = UpdaterHarness(run.bundle(FUSED), tmp_path / "replay")
    replay.feed_dataset(tiny_dataset)
    test_time = LAST_SEGMENT_START - DAY

    version = live.updater.build_next_version(LAST_SEGMENT_START, force=True)

    assert_same_scores(version, refit, LAST_SEGMENT_START)
    assert compute_scores(version, LAST_SEGMENT_START - HOUR)  # the segment may not have started
    assert_same_scores(live.updater.get_offline_version(), refit, LAST_SEGMENT_START)
    assert_same_scores(replay.advance_to(test_time), run.model(FUSED), test_time)


def test_load_refit_rejects_refit_of_other_model(run, tmp_path):
    directory = shutil.copytree(run.bundle(FUSED), tmp_path / "model")
    shutil.rmtree(directory / "refit")
    shutil.copytree(run.bundle("popular") / "refit", directory / "refit")

    with pytest.raises(CorruptArtifactError, match="refit/ has changed"):
        PurchaseBundle.load(directory).load_refit(directory)


def test_sweep_with_one_fold_and_no_refit_reuses_first_fold(
    run, tiny_dataset, tmp_path, monkeypatch
):
    directory = shutil.copytree(run.folder, tmp_path / "run")
    monkeypatch.setattr(PurchaseTask, "start_training", lambda *_: pytest.fail("it trained"))

    single = run_backtest(tiny_dataset, directory, "backtest.folds=1", "refit=false")

    assert (len(single.results.folds), single.results.refit_until) == (1, None)
    assert not (single.bundle(FUSED) / "refit").exists()
    expected_scores = read_scores(run, "predictions/stale")["score"]
    assert read_scores(single, "predictions")["score"].equals(expected_scores)


def test_report_tells_scored_models_from_served_model(run):
    write_report(RunDirectory(run.folder), run.folder)

    page = (run.folder / "report.html").read_text()
    assert "trained until 2017-06-15 10:00, and again before each later fold" in page
    assert "refit on all data until 2017-06-28 22:00" in page
    assert "Score, lift and decay by test day" in page
    assert "Gain from retraining" in (run.folder / "tables" / "folds.csv").read_text()


def test_dry_run_lists_later_folds(run, tiny_dataset):
    options = "--data", tiny_dataset, "--out", run.folder, "--dry-run"

    def get_stage_line(*overrides):
        lines = invoke_command("sweep", *OVERRIDES, *overrides, *options).stdout.splitlines()
        return next(line.strip() for line in lines if "later folds" in line)

    assert get_stage_line().endswith("cached")
    assert get_stage_line("backtest.folds=2").endswith("to run")
