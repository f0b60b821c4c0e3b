from dataclasses import replace

import numpy as np

from benchmarks.verdict_simulation import Noise, measure_planned_power
from recsys.evaluation.sample_size import TARGET_POWER, compute_sample_size
from recsys.evaluation.verdicts import PairedLifts
from tests.support.result_factories import make_mean_variance


def make_lifts(day_error, seed_error):
    lift = replace(
        make_mean_variance(0.1), day_variance=day_error**2, seed_mean_variance=seed_error**2
    )
    return PairedLifts(lift, lift)


def test_compute_sample_size_gives_target_power_in_simulation():
    power, _ = measure_planned_power(Noise(), 0.012, 28, 100, np.random.default_rng(0))

    assert TARGET_POWER <= power < 1


def test_compute_sample_size_keeps_sufficient_sample():
    size = compute_sample_size(make_lifts(0.001, 0.001), 0.02, 1, 3)

    assert (size.days, size.seeds, size.limit) == (28, 3, None)


def test_compute_sample_size_adds_days_for_day_variance():
    size = compute_sample_size(make_lifts(0.01, 0), 0.02, 1, 3)

    assert (size.seeds, size.limit) == (3, "days")
    assert 110 < size.days < 160


def test_compute_sample_size_adds_seeds_for_seed_variance():
    size = compute_sample_size(make_lifts(0, 0.01), 0.02, 1, 3)

    assert (size.days, size.limit) == (28, "seeds")
    assert 22 < size.seeds < 28


def test_compute_sample_size_grows_for_smaller_weight():
    primary, other = (
        compute_sample_size(make_lifts(0.01, 0), 0.02, weight, 3) for weight in (0.8, 0.1)
    )

    assert other.days > primary.days


def test_compute_sample_size_has_no_size_for_undetectable_gain():
    size = compute_sample_size(make_lifts(0.01, 0.001), 0.0001, 1, 3)

    assert (size.days, size.seeds, size.limit) == (None, None, "days")
