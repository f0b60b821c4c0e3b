"""The runs that `TrackingCallback` submits. The integration tests cover their delivery."""

from dataclasses import replace

import pytest

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.integrations.tracking import callback as callback_module
from backdrop.integrations.tracking.registry import TRACKERS
from backdrop.protocols.callbacks import SweepInfo, TrialInfo
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.runtime import LocalExecutor
from backdrop.sweep.driver import run_sweep
from recsys.settings import Settings
from tests.support.fake_task import FakeSettings, FakeTask, make_control_variant, make_fused_variant

SWEEP = SweepInfo(
    location="runs/shop",
    command="backdrop sweep news.api_key=hunter2-hunter2",
    settings={"seed": 0, "trials": 2, "train.lr": 0.1, "news.api_key": "hunter2-hunter2"},
    search={"train.lr": (0.1, 0.2)},
)
TRIAL = TrialInfo("a", "base", 1, {"train.lr": 0.1}, max_epochs=3, objective="ndcg@10")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A finished run of the fake task, in which the trial with `fake.x` = 3 failed."""
    run = RunDirectory(tmp_path_factory.mktemp("run"))
    search = {"fake.x": (1, 2, 3)}
    space = SearchSpace("fake", Settings([SweepSettings(parallel=1), FakeSettings()]), search)
    variants = [make_control_variant(max_epochs=5, patience=2), make_fused_variant("timely")]
    with run.acquire_for_sweep(RunSpec("sweep", settings={}, search=search, data={})):
        run_sweep(FakeTask(), space, variants, run, LocalExecutor())
    return run


@pytest.fixture
def start_callback(run, tracked_runs):
    """A function that returns a started callback, and the list of the runs that it submits."""

    def start():
        tracked_runs.clear()
        callback = callback_module.TrackingCallback([TRACKERS["mlflow"]], run)
        callback.on_sweep_start(SWEEP)
        return callback, tracked_runs

    return start


def test_tracking_callback_separates_fixed_resumable_and_searched_settings(start_callback):
    _, (sweep,) = start_callback()

    assert sweep.params == {"seed": 0, "news.api_key": "[redacted]", "search.train.lr": [0.1, 0.2]}
    assert sweep.mutable_params == {"trials": 2}


def test_tracking_callback_keeps_key_until_identity_file_is_deleted(start_callback, run):
    first_key, second_key = (start_callback()[1][0].key for _ in range(2))
    (run.local_path / "tracking.json").unlink()

    assert first_key == second_key != start_callback()[1][0].key


def test_tracking_callback_continues_run_of_retried_trial(start_callback):
    callback, submitted_runs = start_callback()
    retry = replace(TRIAL, trial_id="b", number=2)

    callback.on_trial_start(TRIAL)
    callback.on_epoch_end(TRIAL, {"ndcg@10": 0.1, "hr@10": 0.9})
    callback.on_trial_end(replace(TRIAL, status="retrying", failure="its node was lost"))
    callback.on_trial_start(retry)
    for ndcg, hit_rate in [(0.1, 0.9), (0.3, 0.5), (0.2, 0.7)]:
        callback.on_epoch_end(retry, {"ndcg@10": ndcg, "hr@10": hit_rate})
    callback.on_trial_end(replace(retry, status="pruned"))

    *earlier_states, final_state = submitted_runs[1:]
    assert {(state.key, state.status) for state in earlier_states} == {(final_state.key, "running")}
    assert (final_state.status, len(final_state.history)) == ("pruned", 3)
    assert final_state.summary == {"best/ndcg@10": 0.3, "best/hr@10": 0.5, "best/epoch": 2}


def test_tracking_callback_records_failure_of_sweep(start_callback):
    callback, submitted_runs = start_callback()
    callback.on_trial_start(TRIAL)

    callback.on_sweep_error(OSError("hunter2-hunter2 was rejected"))

    trial, sweep = submitted_runs[-2:]
    assert (trial.status, sweep.status) == ("interrupted", "failed")
    assert sweep.tags["failure"] == "OSError: [redacted] was rejected"


def test_tracking_callback_submits_stored_trials_and_results(start_callback, run):
    run.report_path.write_text(f"<pre>{SWEEP.command}</pre>")
    results = run.read_results()
    callback, submitted_runs = start_callback()

    callback.on_sweep_end(results)

    _, *trials, sweep = submitted_runs
    assert len({trial.key for trial in trials}) == sum(row.trials for row in results.variants)
    (failed_trial,) = (trial for trial in trials if trial.status == "failed")
    assert failed_trial.params == {"variant": "control", "fake.x": 3}
    assert "NaN" in failed_trial.tags["failure"]
    fused = results["timely"]
    lift = fused.lift["score"]
    assert sweep.summary["test/score"] == results[results.best].test["score"]
    assert sweep.summary["variants/timely/lift/score"] == lift.value
    assert sweep.summary["variants/timely/lift_low/score"] == lift.low
    assert sweep.tags["variants/timely/verdict"] == fused.verdict
    assert sweep.files["report.html"] == b"<pre>backdrop sweep news.api_key=[redacted]</pre>"
    assert sweep.files["results.json"] == run.results_path.read_bytes()
    assert "hunter2" not in repr(submitted_runs)
