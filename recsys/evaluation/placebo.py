"""The placebo stream: the real stream lagged by whole weeks, which preserves its seasonality."""

import numpy as np

from recsys.arrays import Ints
from recsys.data.timeline import Timeline
from recsys.data.times import DAY, HOUR

WEEK = 7 * DAY
MAX_LAG_WEEKS = 4


def get_lag_weeks(timeline: Timeline) -> int:
    """Return the lag: one less than the number of whole training weeks, clipped to [0, 4]."""
    return max(0, min(MAX_LAG_WEEKS, _count_training_weeks(timeline) - 1))


def get_lagged_segments(timeline: Timeline, lag_weeks: int) -> Ints:
    """Return, for each segment, the segment whose snapshot the placebo reads.

    The two have the same weekday and time of day. The first weeks have no predecessors, so they
    wrap around to the last whole weeks of the training period.
    """
    # The extra hour keeps the same segment of the day across a daylight saving time change.
    lagged_times = timeline.edges[:-1] - lag_weeks * WEEK + HOUR
    is_wrapped = lagged_times < timeline.get_segment_start(0)
    lagged_times[is_wrapped] += _count_training_weeks(timeline) * WEEK
    segments = np.searchsorted(timeline.edges, lagged_times, side="right") - 1
    return np.where(is_wrapped, segments.clip(max=timeline.validation - 1), segments)


def _count_training_weeks(timeline: Timeline) -> int:
    start, end = timeline.get_split_range("train")
    return (end - start + HOUR) // WEEK
