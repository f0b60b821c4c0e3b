from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from recsys.data.timeline import compute_segment_edges, split_timeline
from recsys.data.times import DAY
from recsys.evaluation.placebo import get_lag_weeks, get_lagged_segments

ZONE = "Europe/London"
SEGMENTS_PER_WEEK = 21


def make_timeline(training_days, month=1):
    start = int(datetime(2021, month, 20, 12, tzinfo=UTC).timestamp())
    end = start + (training_days + 20) * DAY
    edges = compute_segment_edges(start, end, ZONE, [10, 16, 22])
    return split_timeline(edges, end, ZONE, None, None)


@pytest.mark.parametrize(
    ("training_days", "expected"), [(5, 0), (13, 0), (14, 1), (30, 3), (35, 4), (200, 4)]
)
def test_get_lag_weeks_is_limited_by_training_period(training_days, expected):
    assert get_lag_weeks(make_timeline(training_days)) == expected


@pytest.mark.parametrize("month", [1, 3, 10], ids=["winter", "DST starts", "DST ends"])
@pytest.mark.parametrize("training_days", [14, 20, 35, 100])
def test_get_lagged_segments_keeps_local_time_and_wraps_within_training(training_days, month):
    timeline = make_timeline(training_days, month)
    lag = SEGMENTS_PER_WEEK * get_lag_weeks(timeline)
    local_times = np.array(
        [f"{datetime.fromtimestamp(time, ZoneInfo(ZONE)):%a %H}" for time in timeline.edges[:-1]]
    )

    lagged_segments = get_lagged_segments(timeline, get_lag_weeks(timeline))

    assert local_times[lagged_segments].tolist() == local_times.tolist()
    assert lagged_segments[lag:].tolist() == list(range(len(timeline) - lag))
    assert (np.arange(lag) + SEGMENTS_PER_WEEK <= lagged_segments[:lag]).all()
    assert lagged_segments[: timeline.validation].max() < timeline.validation
