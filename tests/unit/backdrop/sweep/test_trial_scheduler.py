"""Time budgets and lost trials, on a simulated clock."""

import pytest

from tests.support.recording_callback import RecordingCallback
from tests.support.simulated_search import TRIAL_SECONDS, SimulatedSearch


@pytest.fixture
def journal_path(tmp_path):
    return tmp_path / "journal"


@pytest.mark.parametrize("slot_count", [1, 3, 8])
def test_time_budget_ends_every_model_at_same_trial_count(journal_path, slot_count):
    search = SimulatedSearch(journal_path, "trials=100", "time_budget=4m", slot_count=slot_count)

    *model_counts, baseline_count = search.run()

    assert len(set(model_counts)) == 1
    assert 3 < model_counts[0] < 20
    assert baseline_count == 1
    assert 240 <= search.now <= 240 + 2 * sum(TRIAL_SECONDS.values())


def test_time_budget_accumulates_across_restarts(journal_path):
    def open_search(time_budget):
        return SimulatedSearch(journal_path, "trials=100", f"time_budget={time_budget}")

    open_search("5m").run(stop_time=180)
    resumed_search = open_search("5m")
    trial_counts = resumed_search.run()

    assert 120 <= resumed_search.now <= 180
    assert open_search("5m").scheduler.is_finished
    assert open_search("10m").run()[0] > trial_counts[0]


def test_time_budget_of_zero_runs_one_trial_per_variant(journal_path):
    assert SimulatedSearch(journal_path, "time_budget=0").run() == [1, 1, 1, 1]


def test_start_trial_limits_parallel_trials_on_large_cluster(journal_path):
    search = SimulatedSearch(journal_path, "trials=8", "time_budget=1s", slot_count=96)

    assert search.run() == [4, 4, 4, 1]


def test_handle_lost_trial_retries_after_repeated_node_losses(journal_path):
    search = SimulatedSearch(journal_path, "trials=6", "parallel=3")
    first_trial = search.scheduler.start_trial("lost")

    for _ in range(5):
        search.scheduler.handle_lost_trial("lost", "lost its node", crashed=False)
        assert search.scheduler.start_trial("lost") == first_trial
    search.scheduler.report_epoch("lost", {"score": 1}, "node")

    assert search.run() == [6, 6, 6, 1]


def test_handle_lost_trial_reports_retries_and_fails_on_third_crash(journal_path):
    recorder = RecordingCallback()
    scheduler = SimulatedSearch(journal_path, callbacks=[recorder]).scheduler

    for _ in range(3):
        scheduler.start_trial("lost")
        scheduler.handle_lost_trial("lost", "its worker died", crashed=True)

    assert [(trial.status, trial.failure) for (trial,) in recorder.list_arguments("trial_end")] == [
        ("retrying", "its worker died"),
        ("retrying", "its worker died"),
        ("failed", "its worker died (3 attempts)"),
    ]
    assert sum(steps for _, steps in recorder.list_arguments("stage_progress")) == 1
