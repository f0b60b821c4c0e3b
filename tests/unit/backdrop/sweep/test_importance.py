from types import SimpleNamespace

import numpy as np
import pytest
from optuna.trial import TrialState

from backdrop.sweep import importance
from backdrop.sweep.importance import MIN_TRIAL_COUNT, compute_stable_importances
from tests.support.simulated_search import create_studies, run_trial


def make_trials(compute_curve, trial_count=40, seed=0):
    """Return random trials. `compute_curve(params, noise)` gives under 3 scores if it is pruned."""
    rng = np.random.default_rng(seed)
    trials = []
    for _ in range(trial_count):
        params = {
            "rate": rng.random(),
            "depth": int(rng.integers(1, 4)),
            "loss": str(rng.choice(["bpr", "mse", "softmax"])),
            "bias": bool(rng.integers(2)),
        }
        curve = compute_curve(params, rng.normal())
        state = TrialState.PRUNED if len(curve) < 3 else TrialState.COMPLETE
        trials.append(SimpleNamespace(params=params, state=state, user_attrs={"curve": curve}))
    return trials


def test_compute_stable_importances_rarely_reports_noise():
    results = [
        compute_stable_importances(make_trials(lambda _, noise: [noise] * 3, seed=seed))
        for seed in range(40)
    ]

    assert sum(map(bool, results)) <= 1


@pytest.mark.parametrize(
    ("compute_effect", "expected_keys"),
    [
        pytest.param(lambda params: 10 * params["rate"], ["rate"], id="monotonic"),
        pytest.param(lambda params: -20 * abs(params["rate"] - 0.5), ["rate"], id="peaked"),
        pytest.param(lambda params: 5 * (params["loss"] == "mse"), ["loss"], id="text"),
        pytest.param(
            lambda params: 10 * params["bias"] + 3 * params["depth"], ["bias", "depth"], id="two"
        ),
    ],
)
def test_compute_stable_importances_finds_planted_effect(compute_effect, expected_keys):
    trials = make_trials(lambda params, noise: [compute_effect(params) + noise] * 3)

    importances = compute_stable_importances(trials)

    assert sorted(importances, key=importances.get, reverse=True) == expected_keys
    assert 0.5 < sum(importances.values()) <= 1


def test_compute_stable_importances_needs_minimum_trial_count():
    trials = make_trials(lambda params, _: [params["rate"]] * 3, MIN_TRIAL_COUNT)

    assert compute_stable_importances(trials) == {"rate": pytest.approx(1)}
    assert compute_stable_importances(trials[1:]) == {}


def test_compute_stable_importances_is_empty_for_constant_scores():
    assert compute_stable_importances(make_trials(lambda *_: [1, 1, 1])) == {}


def test_compute_stable_importances_omits_key_that_subsamples_do_not_select(monkeypatch):
    samples = [
        make_trials(lambda params, noise: [params["bias"] + noise] * 3, seed=seed)
        for seed in range(6)
    ]
    stable_count = sum("bias" in compute_stable_importances(trials) for trials in samples)
    monkeypatch.setattr(importance, "MIN_SELECTION_RATE", 0)

    assert stable_count < sum("bias" in compute_stable_importances(trials) for trials in samples)


def test_compute_stable_importances_ignores_curve_length():
    def compute_curve(params, noise):
        return [noise, noise + 10, noise + 20] if params["bias"] else [noise]

    assert compute_stable_importances(make_trials(compute_curve)) == {}


@pytest.mark.parametrize(("effect", "expected_keys"), [(0, set()), (3, {"train.negatives"})])
def test_compute_importances_of_halving_search_has_only_planted_key(effect, expected_keys):
    rng = np.random.default_rng(0)
    study = create_studies("trials=30")["iegcn"]
    while study.remaining_count:
        run_trial(study, lambda params: effect * params["train.negatives"] + rng.normal([0, 5, 9]))

    assert TrialState.PRUNED in {trial.state for trial in study.trials}
    assert study.compute_importances().keys() == expected_keys
