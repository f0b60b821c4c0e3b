"""The sweep driver on the local executor, with a task that is unrelated to purchases."""

from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.callbacks import CallbackList, SweepCallback
from backdrop.report.summary import format_findings, format_headline
from backdrop.report.tables import build_verdict_table
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.runtime import LocalExecutor
from backdrop.sweep.driver import run_sweep
from backdrop.tasks.follows.settings import load_task_space, resolve_variants
from recsys.settings import Settings
from tests.support.fake_task import FakeSettings, FakeTask, make_control_variant, make_fused_variant
from tests.support.recording_callback import RecordingCallback

CONTROL = make_control_variant(max_epochs=5, patience=2)
SPACE = SearchSpace(
    "fake", Settings([SweepSettings(parallel=1), FakeSettings()]), {"fake.x": (1, 2, 3)}
)


class GpuRecordingExecutor(LocalExecutor):
    """Records whether any job of each stage requests a GPU."""

    def __init__(self):
        super().__init__()
        self.gpu_requests = []

    def run_trials(self, source, task, settings, trial_count, uses_gpu):
        self.gpu_requests.append(uses_gpu)
        super().run_trials(source, task, settings, trial_count, uses_gpu)

    def run_calls(self, label, calls, shared):
        self.gpu_requests.append(any(call.uses_gpu for call in calls))
        super().run_calls(label, calls, shared)


def run_fake_sweep(directory, variants, executor):
    run = RunDirectory(directory)
    with run.acquire_for_sweep(RunSpec("sweep", settings={}, search={}, data={})):
        run_sweep(FakeTask(), SPACE, variants, run, executor)
    return run


def record_events(directory, variants):
    recorder = RecordingCallback()
    run_fake_sweep(directory, variants, LocalExecutor(CallbackList([recorder])))
    return recorder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    variants = [CONTROL, *map(make_fused_variant, ("timely", "bigger", "harmful"))]
    return run_fake_sweep(tmp_path_factory.mktemp("run"), variants, LocalExecutor())


@pytest.fixture(scope="module")
def recorder(tmp_path_factory):
    """The events of a sweep of the control, whose trials have x = 1, 2 and 3 in some order."""
    return record_events(tmp_path_factory.mktemp("run"), [CONTROL])


def test_run_sweep_records_diverged_trial(run):
    result = run.read_results()["control"]
    trials = pq.read_table(run.trials_path).to_pylist()

    assert (result.trials, result.failed) == (3, 1)
    failures = {
        trial["fake.x"]: trial["failure"] for trial in trials if trial["variant"] == "control"
    }
    assert failures == {1: None, 2: None, 3: "diverged: the loss is NaN"}


def test_run_sweep_includes_full_ranking_artifact_in_results(run):
    assert run.read_results()["control"].full["score"].value == 0.5


def test_run_sweep_retrains_best_trial_with_early_stopping(run):
    result = run.read_results()["control"]

    epoch_counts = {retraining.seed: len(retraining.curve) for retraining in result.retrainings}
    assert epoch_counts == {1: 4, 2: 4, 3: 4}
    assert result.validation == {"score": pytest.approx(3.1)}


def test_run_sweep_exports_best_epoch_of_best_seed(run):
    weights = load_file(run.get_bundle_path("control") / "weights")

    assert weights["x_epoch_seed"].tolist() == [2, 2, 2]


def test_run_sweep_gives_helps_verdict_only_for_gain_over_placebo(run):
    results = run.read_results()

    assert {variant.name: variant.verdict for variant in results.fused_variants} == {
        "timely": "helps",
        "bigger": "no evidence",
        "harmful": "hurts",
    }
    assert "can't be shown to beat its placebo" in results["bigger"].reason
    assert format_headline(results) == "The stream helps."
    first_finding, *_, last_finding = format_findings(results)
    score = results["timely"].test["score"]
    assert first_finding.startswith(f"The variant timely scores {score:.4f}")
    assert last_finding == "The stream hurts in harmful."


def test_run_sweep_stores_gain_bound_and_sample_size_only_without_evidence(run):
    results = run.read_results()
    result = results["bigger"]

    assert result.max_gain == result.lift["score"].high
    assert result.sample_size.gain == pytest.approx(0.02 * results["control"].test["score"])
    assert result.sample_size.limit is not None
    assert (result.beats_placebo, results["timely"].beats_placebo) == (False, True)
    assert (results["timely"].max_gain, results["harmful"].sample_size) == (None, None)


def test_run_sweep_selects_primary_by_search_seed_after_extension(tmp_path, monkeypatch):
    fit = FakeTask.fit

    def fit_with_seed_bonus(task, spec):
        """Favor `harmful` on the search's seed, and `timely` on the retraining seeds."""
        bonus = spec.variant == ("harmful" if spec.seed == 0 else "timely")
        for epoch in fit(task, spec):
            yield replace(
                epoch, validation_metrics={"score": epoch.validation_metrics["score"] + bonus}
            )

    monkeypatch.setattr(FakeTask, "fit", fit_with_seed_bonus)
    variants = [CONTROL]
    for name in ("timely", "harmful"):
        variants.append(make_fused_variant(name))

        results = run_fake_sweep(tmp_path, variants, LocalExecutor()).read_results()

        assert results.primary == name
    assert build_verdict_table(results).title.endswith("with harmful as primary")


def test_run_sweep_prefers_primary_with_sales_features(tmp_path):
    sales_variant = replace(make_fused_variant("timely"), reads_sales=True)
    variants = [CONTROL, make_fused_variant("bigger"), sales_variant]

    results = run_fake_sweep(tmp_path, variants, LocalExecutor()).read_results()

    assert results.primary == "timely"
    assert format_headline(results) == "The stream helps. It adds to the shop's own data."


def test_run_sweep_sends_events_in_order(recorder):
    event_names = [event[0] for event in recorder.events if event[0] != "stage_progress"]

    expected = ["stage_start", "search_start"]
    for (trial,) in recorder.list_arguments("trial_end"):
        expected += ["trial_start", *["epoch_end"] * len(trial.curve), "trial_end"]
    expected += ["stage_end", "stage_start", "stage_end", "stage_start", "stage_end"]
    assert event_names == expected


def test_run_sweep_reports_progress_that_completes_each_stage(recorder):
    steps_by_stage = {stage: 0 for (stage,) in recorder.list_arguments("stage_start")}
    for stage, steps in recorder.list_arguments("stage_progress"):
        steps_by_stage[stage] += steps

    assert [(stage.label, stage.step_count, steps) for stage, steps in steps_by_stage.items()] == [
        ("Trials (3)", 15, 15),
        ("Retrain on fresh seeds (3)", 3, 3),
        ("Test and export", 2, 2),
    ]


def test_run_sweep_describes_each_trial_in_events(recorder):
    started_trials = [trial for (trial,) in recorder.list_arguments("trial_start")]
    ended_trials = [trial for (trial,) in recorder.list_arguments("trial_end")]

    assert recorder.list_arguments("search_start") == [({"control": 3},)]
    assert [trial.number for trial in started_trials] == [1, 2, 3]
    assert started_trials == [
        replace(trial, curve=(), status="running", failure=None) for trial in ended_trials
    ]
    assert {(trial.variant, trial.max_epochs, trial.objective) for trial in ended_trials} == {
        ("control", 5, "score")
    }
    assert {
        trial.params["fake.x"]: (trial.status, trial.curve, trial.failure) for trial in ended_trials
    } == {
        1: ("complete", (1, 2, 0, 0), None),
        2: ("complete", (2, 3, 0, 0), None),
        3: ("failed", (3,), "diverged: the loss is NaN"),
    }


def test_run_sweep_sends_metrics_of_each_epoch(recorder):
    first_epochs = recorder.list_arguments("epoch_end")[:2]

    assert [(trial.curve, metrics) for trial, metrics in first_epochs] == [
        ((1,), {"score": 1}),
        ((1, 2), {"score": 2}),
    ]


def test_run_sweep_keeps_trial_whose_callback_raised_and_resumes_after_it(tmp_path):
    class FailingCallback(SweepCallback):
        def on_trial_end(self, trial):
            raise KeyError("bug in a callback")

    with pytest.raises(KeyError):
        run_fake_sweep(tmp_path, [CONTROL], LocalExecutor(CallbackList([FailingCallback()])))
    recorder = record_events(tmp_path, [CONTROL])

    assert [trial.number for (trial,) in recorder.list_arguments("trial_start")] == [2, 3]
    assert record_events(tmp_path, [CONTROL]).events == []


@pytest.mark.parametrize("cpu_only", [False, True])
def test_run_sweep_requests_gpu_unless_variants_are_cpu_only(tmp_path, cpu_only):
    variants = [CONTROL, make_fused_variant("timely")]
    executor = GpuRecordingExecutor()

    run_fake_sweep(
        tmp_path, [replace(variant, cpu_only=cpu_only) for variant in variants], executor
    )

    assert executor.gpu_requests == [not cpu_only] * 4


def test_hybrid_variants_never_use_gpu():
    variants = resolve_variants(load_task_space("hybrid", []).settings)

    assert variants
    assert not any(variant.trains_on_gpu or variant.tests_on_gpu for variant in variants)
