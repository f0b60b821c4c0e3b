"""The follows task through the task-independent commands and report."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from backdrop.api import InputError
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task import TrainingSpec
from backdrop.protocols.task_definition import DataRequest
from backdrop.report.summary import format_headline
from backdrop.runs.event_log import EventLog
from backdrop.runs.result_schema import Retraining
from backdrop.runtime import LocalExecutor
from backdrop.sweep.selection import rank_models
from backdrop.tasks.follows.settings import load_task_space, resolve_variants
from backdrop.tasks.registry import create_model_updater, open_task_data
from recsys.evaluation.intervals import Estimate
from tests.support import reference_hybrid
from tests.support.cli_runner import invoke_command
from tests.support.follow_factories import load_dataset
from tests.support.follow_sweep import FOLLOW_SWEEP_OVERRIDES, read_test_labels


def test_results_have_map_overall_and_by_user_class(follow_sweep, microblog_dataset):
    results = follow_sweep.results
    slice_sizes = results["slice_cases"]
    user_count = len(read_test_labels(microblog_dataset))

    assert results["space"] == "hybrid"
    assert results["best"] == "hybrid+learned"
    assert list(slice_sizes) == ["active users", "inactive users", "fake users"]
    assert sum(slice_sizes.values()) == results["cases"]["test"] == user_count
    for variant in results["variants"]:
        total = sum(variant["slices"][name]["value"] * size for name, size in slice_sizes.items())
        assert total / user_count == pytest.approx(variant["test"]["map@3"])
        assert len(variant["retrainings"]) == (2 if "learned" in variant["name"] else 1)


def test_sweep_prints_dropped_row_counts(follow_sweep):
    reason = "the pair is also in the test set"
    dropped_count = follow_sweep.results["left_out"]["rec_log_train"][reason]

    assert f"{dropped_count:,} ({reason})" in follow_sweep.stderr


def test_results_pair_ablation_with_full_variant(follow_run):
    results = follow_run.results
    expected_gain = results["hybrid+learned"].test["map@3"] - results["hybrid"].test["map@3"]

    assert {name: ablation.whole for name, ablation in results.ablations.items()} == {
        "hybrid": "hybrid+learned",
        "hybrid-potential": "hybrid",
    }
    assert results.ablations["hybrid"].gain.value == pytest.approx(expected_gain)
    assert results.ablations["hybrid"].verdict == "helps"


@pytest.mark.parametrize(
    ("names_by_ascending_score", "expected_name"),
    [
        ("hybrid,hybrid+learned,learned", "hybrid+learned"),
        ("hybrid,learned", "learned"),
        ("hybrid,hybrid-classes", "hybrid"),
        ("hybrid-classes,accept-rate", "hybrid-classes"),
    ],
)
def test_rank_models_demotes_ablation_if_full_variant_is_present(
    names_by_ascending_score, expected_name
):
    def make_final_model(variant, score):
        retrainings = [Retraining(1, 1, {"map@3": score}, [])]
        return SimpleNamespace(
            name=variant.name,
            variant=variant,
            is_exported=True,
            read_retrainings=lambda: retrainings,
        )

    space = load_task_space("hybrid", [f"variants={names_by_ascending_score}"])
    variants = resolve_variants(space.settings)
    models = [make_final_model(variant, score) for score, variant in enumerate(variants)]

    assert rank_models(models, "map@3", prefers_models=True)[0].name == expected_name


@pytest.mark.parametrize(
    ("baseline_lift", "expected_headline"),
    [
        (Estimate(0.1, p=0.01), "on test data it loses to accept-rate."),
        (Estimate(-0.1, p=0.06), "can't be distinguished from accept-rate."),
    ],
)
def test_format_headline_names_competitive_baseline(follow_run, baseline_lift, expected_headline):
    results = follow_run.results
    baseline = replace(results["accept-rate"], over_best={"map@3": baseline_lift})
    variants = [results[results.best], baseline]
    record = results.record | {"settings": {"seeds": 3}}

    headline = format_headline(replace(results, variants=variants, record=record))

    assert headline.endswith(expected_headline)


def test_summary_and_report_omit_purchase_terms(follow_sweep):
    page = (follow_sweep.directory / "report.html").read_text()
    body = page.partition("<body>")[2].partition("Repeat this")[0]
    table_names = {path.stem for path in (follow_sweep.directory / "tables").iterdir()}

    assert "<h1>hybrid+learned leads on validation data" in page
    assert "over accept-rate, the best baseline" in page
    assert "fake users" in follow_sweep.stdout
    assert {"ablations", "slices"} < table_names
    for term in ("stream", "epoch", "purchase", "placebos", "on sale"):
        assert term not in follow_sweep.stdout + body


def test_fit_does_not_depend_on_test_labels(follow_run, microblog_dataset, tmp_path):
    directory = shutil.copytree(microblog_dataset, tmp_path / "data")
    rows = reference_hybrid.read_rows(microblog_dataset, "rec_log_test_labelled")
    flipped_lines = [f"{user}\t{item}\t{-int(label)}\t{time}\n" for user, item, label, time in rows]
    (directory / "rec_log_test_labelled.txt").write_text("".join(flipped_lines))
    request = DataRequest(None, FOLLOW_SWEEP_OVERRIDES, directory, CallbackList())
    space, task_data = open_task_data(request)
    flipped_dataset, _ = task_data.load_dataset()
    original_dataset, _ = load_dataset(microblog_dataset)
    assert (flipped_dataset.test.accepted != original_dataset.test.accepted).any()

    task = task_data.build_task(LocalExecutor())

    for variant in follow_run.results.variants:
        retraining = variant.retrainings[0]
        settings = space.settings.replace_values(variant.params)
        epoch = next(task.fit(TrainingSpec(variant.name, settings, retraining.seed)))
        assert epoch.validation_metrics == pytest.approx(retraining.validation)


def test_prepare_prints_validation_start(microblog_dataset):
    stdout = invoke_command("prepare", "--data", microblog_dataset, "executor=local").stdout

    assert "Validation: pairs last offered from 2011-11" in stdout


def test_dry_run_of_completed_sweep_shows_only_cached_stages(follow_sweep, microblog_dataset):
    options = "--data", microblog_dataset, "--out", follow_sweep.directory, "--dry-run"

    stdout = invoke_command("sweep", "hybrid", *FOLLOW_SWEEP_OVERRIDES, *options).stdout

    assert "cached" in stdout
    assert "to run" not in stdout


def test_create_model_updater_rejects_event_log_of_other_task(follow_run, tmp_path):
    log = EventLog(tmp_path / "events.sqlite")
    log.set_metadata(task="purchases")

    with pytest.raises(InputError, match="another --state"):
        create_model_updater(follow_run.bundle(), log, False)


def test_sweep_of_hybrid_space_rejects_shop_dataset(expect_input_error, tiny_dataset):
    stderr = expect_input_error("sweep", "hybrid", "--data", tiny_dataset)

    assert "lacks rec_log_train.txt" in stderr


def test_serve_rejects_replay_for_static_model(expect_input_error, follow_sweep):
    stderr = expect_input_error("serve", follow_sweep.directory, "--replay")

    assert "--replay requires a model that accepts new rows" in stderr
