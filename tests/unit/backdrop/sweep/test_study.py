import logging
import math
import statistics

import pytest
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from recsys.errors import CorruptArtifactError
from tests.support.simulated_search import SimulatedSearch, create_studies, run_trial


def test_start_trial_begins_with_defaults_of_variant_keys():
    training = {"train.negatives": 4, "train.lr": 0.001}
    boew = {"boew.fp": 6, "boew.bp": 24}
    iegcn = {"graph.phi": 2.0, "gcn.depth": 2}

    assert {name: study.start_trial().params for name, study in create_studies().items()} == {
        "base": training,
        "boew": training | boew,
        "iegcn": training | iegcn,
        "boew+iegcn": training | boew | iegcn,
        "random": {},
        "popular": {},
        "recent": {"recent.half_life": 168},
        "newest": {},
        "similar": {},
    }


def test_start_trial_covers_every_grid_and_pairs_variants_in_four_trials():
    studies = create_studies()

    iegcn_params = [run_trial(studies["iegcn"]).params for _ in range(4)]
    combined_params = [run_trial(studies["boew+iegcn"]).params for _ in range(4)]

    assert {params["graph.phi"] for params in iegcn_params} == {0, 2, 4}
    assert {params["gcn.depth"] for params in iegcn_params} == {1, 2, 3}
    for params, superset in zip(iegcn_params, combined_params, strict=True):
        assert params.items() <= superset.items()


def test_start_trial_exhausts_small_space_without_repeats():
    study = create_studies("trials=20", "train.lr=0.01")["base"]

    values = [run_trial(study).params["train.negatives"] for _ in range(study.budget)]

    assert sorted(values) == [1, 2, 3, 4, 5, 6, 7, 8]


def test_start_trial_converges_on_best_params():
    """With random sampling, the median error would be a factor of 3.9."""
    study = create_studies("trials=50")["recent"]
    log_errors = []

    for _ in range(50):
        trial = study.start_trial()
        log_errors.append(abs(math.log(trial.params["recent.half_life"] / 30)))
        study.report_epoch(trial, {"score": -log_errors[-1]})

    assert statistics.median(log_errors[20:]) < math.log(2)


def test_start_trial_logs_nothing_when_sampling_with_tpe(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    study = create_studies("trials=5")["recent"]

    for _ in range(5):
        run_trial(study)

    assert caplog.messages == []


def test_start_trial_retries_interrupted_defaults_after_later_trial_finished():
    storage = InMemoryStorage()
    study = create_studies(storage=storage)["boew"]
    default_params = study.start_trial().params
    run_trial(study)

    assert create_studies(storage=storage)["boew"].start_trial().params == default_params


@pytest.mark.parametrize("finished_count", [0, 2, 5])
def test_start_trial_retries_interrupted_trial_but_not_failed_trial(finished_count):
    storage = InMemoryStorage()
    study = create_studies("trials=9", storage=storage)["boew"]
    for _ in range(finished_count):
        run_trial(study)
    study.fail_trial(study.start_trial(), "diverged")
    interrupted_trial = run_trial(study, [1])

    resumed_study = create_studies("trials=9", storage=storage)["boew"]

    assert resumed_study.remaining_count == 8 - finished_count
    assert resumed_study.start_trial().params == interrupted_trial.params


def compute_curve(params):
    """Return five rising scores, which are highest at a learning rate of 0.003."""
    return [epoch - abs(math.log(params["train.lr"] / 0.003)) for epoch in range(5)]


def test_start_trial_limits_costly_combinations_under_halving():
    def count_combinations(pruner):
        study = create_studies(f"pruner={pruner}", "search.graph.phi=[0,1,2,3,4,5]")["iegcn"]
        trials = [run_trial(study, compute_curve) for _ in range(12)]
        return len({(trial.params["graph.phi"], trial.params["gcn.depth"]) for trial in trials})

    assert count_combinations("halving") <= 4 < count_combinations("median")


def test_start_trial_exhausts_space_that_has_only_costly_keys():
    study = create_studies("trials=20", "train.lr=0.01", "train.negatives=4")["iegcn"]

    trials = [run_trial(study) for _ in range(study.budget)]

    assert len({tuple(trial.params.values()) for trial in trials}) == 9


def test_start_trial_after_interruptions_repeats_uninterrupted_search():
    def run_search(is_interrupted):
        storage = InMemoryStorage()
        study = create_studies("train.epochs=5", storage=storage)["base"]
        while study.remaining_count:
            if is_interrupted and len(study.trials) < 3:
                trial = study.start_trial()
                trial.report(math.inf, 1)
                study = create_studies("train.epochs=5", storage=storage)["base"]
            run_trial(study, compute_curve)
        return [(trial.params, trial.user_attrs["curve"]) for trial in study.trials]

    assert run_search(is_interrupted=True) == run_search(is_interrupted=False)


def test_report_epoch_stops_early_after_patience():
    study = create_studies("train.epochs=50", "train.patience=2")["base"]

    trial = run_trial(study, [0.1, 0.1, 0.3, 0.2, 0.3, 0.9])

    assert (trial.state, trial.value) == (TrialState.COMPLETE, 0.3)


@pytest.mark.parametrize("pruner", ["halving", "median"])
def test_report_epoch_prunes_only_against_same_variant(pruner):
    studies = create_studies(f"pruner={pruner}")
    for _ in range(2):
        run_trial(studies["base"], [0.9] * 3)
        run_trial(studies["boew"], [0.1] * 3)

    assert run_trial(studies["base"], [0.2] * 3).state == TrialState.PRUNED
    assert run_trial(studies["boew"], [0.2] * 3).state == TrialState.COMPLETE


def test_get_best_trial_compares_best_epochs():
    study = create_studies("pruner=none")["base"]
    run_trial(study, [0.3, 0.3, 0.4])
    run_trial(study, [0.1, 0.5, 0.2])

    trial = study.get_best_trial()

    assert (trial.number, trial.value, trial.user_attrs["epoch"]) == (1, 0.5, 2)


def test_open_studies_discards_partial_last_line_and_keeps_trials(tmp_path):
    journal_path = tmp_path / "journal"
    SimulatedSearch(journal_path, "trials=2").run()
    with journal_path.open("a") as file:
        file.write('{"op_code":8,"worker_id":"a')

    search = SimulatedSearch(journal_path, "trials=3")

    assert [len(study.trials) for study in search.studies] == [2, 2, 2, 1]
    assert search.run() == [3, 3, 3, 1]
    assert SimulatedSearch(journal_path, "trials=3").scheduler.is_finished


def test_open_studies_rejects_corrupt_line_without_changing_journal(tmp_path):
    journal_path = tmp_path / "journal"
    SimulatedSearch(journal_path, "trials=2").run()
    corrupt_content = journal_path.read_bytes().replace(b"\n", b"\n\0\0", 1)
    journal_path.write_bytes(corrupt_content)

    with pytest.raises(CorruptArtifactError, match="journal is corrupt at line 2"):
        SimulatedSearch(journal_path)

    assert journal_path.read_bytes() == corrupt_content
