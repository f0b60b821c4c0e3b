import pytest
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from backdrop.config.search_space import SweepSettings
from backdrop.sweep.pruning import list_rung_epochs
from backdrop.tasks.purchases.settings import load_task_space
from recsys.errors import ConfigError
from tests.support.simulated_search import create_studies, run_trial


def count_epochs(study, curve):
    return len(run_trial(study, curve).user_attrs["curve"])


@pytest.mark.parametrize(
    ("max_epochs", "expected"),
    [(1, []), (2, [1]), (3, [1]), (5, [1, 3]), (50, [2, 6, 18]), (1000, [37, 111, 333])],
)
def test_list_rung_epochs_precede_last_epoch(max_epochs, expected):
    assert list_rung_epochs(max_epochs) == expected


def test_halving_continues_top_third_at_each_rung():
    study = create_studies("train.epochs=5")["base"]
    curves_and_epoch_counts = [
        ([5, 6, 7, 8, 9], 5),
        ([4, 9, 9, 9, 9], 1),
        ([1, 1, 1, 1, 1], 1),
        ([2, 2, 2, 2, 2], 1),
        ([4.2, 9, 9, 9, 9], 1),  # second of five
        ([4.5, 5, 6, 9, 9], 3),  # second of six, and then second of two
        ([6, 7, 8, 9, 9], 5),
    ]

    for curve, expected_count in curves_and_epoch_counts:
        assert count_epochs(study, curve) == expected_count


def test_halving_ignores_trial_that_later_failed():
    study = create_studies()["base"]
    trial = study.start_trial()
    study.report_epoch(trial, {"score": 9})
    study.fail_trial(trial, "diverged")

    assert run_trial(study, [1, 1, 1]).state == TrialState.COMPLETE


def test_halving_ranks_against_trials_of_another_pruner():
    storage = InMemoryStorage()
    run_trial(create_studies("pruner=median", storage=storage)["base"], [9, 9, 9])

    assert count_epochs(create_studies(storage=storage)["base"], [1, 1, 1]) == 1


@pytest.mark.parametrize("override", ["pruner=none", "train.epochs=1"])
def test_report_epoch_completes_every_trial_without_pruning(override):
    study = create_studies(override)["base"]

    states = {run_trial(study, [score] * 3).state for score in (4, 3, 2, 1)}

    assert states == {TrialState.COMPLETE}


@pytest.mark.parametrize(
    ("name", "expected"), [("quick", "halving"), ("full", "halving"), ("paper", "median")]
)
def test_load_task_space_selects_pruner(name, expected):
    assert load_task_space(name, []).settings[SweepSettings].pruner == expected


def test_load_task_space_rejects_unknown_pruner():
    with pytest.raises(ConfigError, match="unknown pruner 'halfing'; did you mean 'halving'"):
        load_task_space("quick", ["pruner=halfing"])
