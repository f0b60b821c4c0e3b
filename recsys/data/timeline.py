"""The division of days into segments, and of segments into training, validation and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from typing import Annotated, Literal, get_args
from zoneinfo import ZoneInfo

import numpy as np

from recsys.arrays import Ints, StoredAs
from recsys.data.times import DAY, to_local_date

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
MIN_DEFAULT_TEST_DAYS = 14
VALIDATION_DAYS = 7
MIN_TRAINING_DAYS = 21  # that a longer default test period must leave


@dataclass(frozen=True)
class Timeline:
    """Consecutive segments. Segment `s` covers the times `[edges[s], edges[s + 1])`.

    `validation` and `test` are the first segments of those splits. The last segment starts after
    the last purchase, so its features use all the data.
    """

    edges: Annotated[Ints, StoredAs("edges")]
    validation: Annotated[int, StoredAs("validation")]
    test: Annotated[int, StoredAs("test")]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def get_split_segments(self, split: Split) -> range:
        bounds = (0, self.validation, self.test, len(self))
        index = SPLITS.index(split)
        return range(bounds[index], bounds[index + 1])

    def get_split_range(self, split: Split) -> tuple[int, int]:
        """Return the times `[start, end)` of `split`."""
        segments = self.get_split_segments(split)
        return self.get_segment_start(segments.start), self.get_segment_start(segments.stop)

    def get_segment_start(self, segment: int) -> int:
        return int(self.edges[segment])

    def find_segment(self, timestamp: int) -> int:
        """Return the segment of `timestamp`: -1 before the timeline, the last segment after it."""
        return min(int(np.searchsorted(self.edges, timestamp, side="right")), len(self)) - 1


def compute_segment_edges(first_time: int, last_time: int, zone: str, hours: Sequence[int]) -> Ints:
    """Return the edges of segments that start at the local `hours` of each day.

    The segments run from the one containing `first_time` to the one after that of `last_time`.
    """
    days = range(-1, (last_time - first_time) // DAY + 5)
    edges = np.unique(
        [_to_local_timestamp(first_time, zone, day, hour) for day in days for hour in hours]
    )
    low, high = np.searchsorted(edges, [first_time, last_time], side="right")
    return edges[low - 1 : high + 2]


def split_timeline(
    edges: Ints, last_time: int, zone: str, validation_from: int | None, test_from: int | None
) -> Timeline:
    """Assign each segment to the split in which it starts.

    By default, test is the `MIN_DEFAULT_TEST_DAYS` calendar days ending with the day of
    `last_time`, and validation is the `VALIDATION_DAYS` before it.
    """
    if test_from is None:
        test_from = _to_local_timestamp(last_time, zone, 1 - MIN_DEFAULT_TEST_DAYS)
    if validation_from is None:
        validation_from = _to_local_timestamp(test_from, zone, -VALIDATION_DAYS)
    validation, test = np.searchsorted(edges[:-1], [validation_from, test_from])
    return Timeline(edges, int(validation), int(test))


def find_longer_test_start(
    first_time: int, last_time: int, zone: str, max_test_days: int
) -> int | None:
    """Return the start of the longest test period that leaves `MIN_TRAINING_DAYS` for training.

    That has up to `max_test_days` days. The result is None unless it exceeds the default period.
    """
    day_count = (to_local_date(last_time, zone) - to_local_date(first_time, zone)).days + 1
    test_days = min(max_test_days, day_count - VALIDATION_DAYS - MIN_TRAINING_DAYS)
    if test_days <= MIN_DEFAULT_TEST_DAYS:
        return None
    return _to_local_timestamp(last_time, zone, 1 - test_days)


def _to_local_timestamp(timestamp: int, zone: str, day_offset: int, hour: int = 0) -> int:
    """Return the Unix time of the local `hour`, `day_offset` days after the day of `timestamp`."""
    day = to_local_date(timestamp, zone) + timedelta(day_offset)
    return int(datetime.combine(day, time(hour), ZoneInfo(zone)).timestamp())
