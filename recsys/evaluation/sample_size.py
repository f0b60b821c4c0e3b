"""The test days and seeds with which a verdict would detect a given gain."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special

from recsys.evaluation.intervals import MeanVariance
from recsys.evaluation.verdicts import SIGNIFICANCE_LEVEL, PairedLifts

TARGET_POWER = 0.8
TARGET_RELATIVE_GAIN = 0.02  # a fraction of the control's test score
# Variances from a few seeds and blocks are noisy, and their point estimates give too little power.
VARIANCE_CONFIDENCE_LEVEL = 0.7
DAY_STEP = 7
MAX_TEST_DAYS = 365
MAX_SEED_COUNT = 100


@dataclass(frozen=True)
class SampleSize:
    """The sample that gives `helps` to a true `gain` with a probability of `power` or more.

    Attributes:
        days: The number of test days. None if `MAX_TEST_DAYS` and `MAX_SEED_COUNT` are too few.
        seeds: The number of seeds, or None if `days` is None.
        limit: The larger component of the current variance. None if the current sample suffices.
    """

    gain: float
    power: float
    days: int | None = None
    seeds: int | None = None
    limit: Literal["days", "seeds"] | None = None


def compute_sample_size(
    lifts: PairedLifts, gain: float, weight: float, seed_count: int
) -> SampleSize:
    """Add a week or a seed, whichever has the larger variance, until `TARGET_POWER` is reached.

    Args:
        lifts: One variant's observed lifts. Only their variances are used.
        gain: The true lift over both the control and the placebo.
        weight: The variant's share of `SIGNIFICANCE_LEVEL`.
        seed_count: The current number of seeds.
    """
    observed = [lift for lift in (lifts.control, lifts.placebo) if lift is not None]
    seed_variance = np.mean([lift.seed_mean_variance for lift in observed])
    seed_variance *= _compute_upper_bound_ratio(lifts.control.seed_dof)
    upper_bounds = [
        replace(
            lift,
            day_variance=lift.day_variance * _compute_upper_bound_ratio(float(lift.day_dof)),
            seed_variance=np.asarray(seed_variance),
        )
        for lift in observed
    ]
    day_count = lifts.control.day_count
    initial_limit: Literal["days", "seeds"] | None = None
    while True:
        expected = [lift.extrapolate_sample(day_count, seed_count) for lift in upper_bounds]
        # The union bound: a verdict is missed if either comparison is.
        miss_rate = sum(_compute_miss_rate(lift, gain, weight) for lift in expected)
        if miss_rate <= 1 - TARGET_POWER:
            return SampleSize(gain, TARGET_POWER, day_count, seed_count, initial_limit)

        are_days_limiting = sum(lift.day_variance - lift.seed_variance for lift in expected) >= 0
        initial_limit = initial_limit or ("days" if are_days_limiting else "seeds")
        if day_count < MAX_TEST_DAYS and (are_days_limiting or seed_count >= MAX_SEED_COUNT):
            day_count = min(day_count + DAY_STEP, MAX_TEST_DAYS)
        elif seed_count < MAX_SEED_COUNT:
            seed_count += 1
        else:
            return SampleSize(gain, TARGET_POWER, limit=initial_limit)


def _compute_upper_bound_ratio(dof: float) -> float:
    """Return the ratio of a variance's upper confidence bound to its estimate with `dof`."""
    return dof / float(special.chdtri(dof, VARIANCE_CONFIDENCE_LEVEL))


def _compute_miss_rate(lift: MeanVariance, gain: float, weight: float) -> float:
    """Return the type II error rate of one t-test, by the shifted t approximation."""
    if not lift.standard_error:
        return 0.0
    critical_value = special.stdtrit(lift.dof, 1 - weight * SIGNIFICANCE_LEVEL / 2)
    return float(special.stdtr(lift.dof, critical_value - gain / lift.standard_error))
