"""The linear trend of a metric over the test days."""

import math

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.evaluation.intervals import Estimate, estimate_mean

MAX_LEVERAGE = 0.75


def estimate_trend(values: Floats, days: Ints) -> Estimate:
    """Estimate the least-squares slope of (seeds, requests) `values` per day.

    The slope is a mean of per-request terms, so it gets the interval of `estimate_mean`.
    """
    offsets = days - days.mean()
    if not offsets.any():
        return Estimate(0.0)
    weights = offsets / offsets.var()
    centered = values - values.mean(axis=1, keepdims=True)
    slope = (centered * weights).mean()
    # The fit absorbs part of a block's residuals, most at the two ends, which weigh most.
    day_count = len(np.unique(days))
    block_leverages = (offsets * weights * math.isqrt(day_count) / day_count).clip(max=MAX_LEVERAGE)
    terms = (centered - slope * offsets) * weights / (1 - block_leverages)
    return estimate_mean(slope + terms - terms.mean(), days)
