"""The folds of a rolling-origin backtest, as ranges of a timeline's segments."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.data.timeline import SPLITS, Timeline
from recsys.data.times import to_local_date
from recsys.errors import ConfigError


@dataclass(frozen=True)
class Fold:
    """The segments on which a model is trained, validated and tested. `validation` may be empty."""

    train: range
    validation: range
    test: range

    @classmethod
    def from_test_segments(cls, start: int, stop: int) -> "Fold":
        """Return the fold that trains on every segment before `start`, with no validation."""
        return cls(range(start), range(start, start), range(start, stop))

    def select_timeline(self, timeline: Timeline) -> Timeline:
        """Return `timeline` with this fold's splits, up to the segment that follows `test`."""
        return Timeline(
            timeline.edges[: self.test.stop + 2], self.validation.start, self.test.start
        )


def list_folds(timeline: Timeline, zone: str, fold_count: int) -> list[Fold]:
    """Divide the test period into `fold_count` runs of whole days, by the calendar alone.

    Only the first fold has validation segments, so only it can select settings.

    Raises:
        ConfigError: If the test period has fewer days than `fold_count`.
    """
    first_fold = Fold(*map(timeline.get_split_segments, SPLITS))
    segment_starts = timeline.edges[timeline.test : -2]  # the last segment has no purchase
    days = [to_local_date(start, zone).toordinal() for start in segment_starts]
    day_starts = timeline.test + np.unique(days, return_index=True)[1]
    if fold_count > len(day_starts):
        raise ConfigError(
            f"backtest.folds={fold_count} exceeds the {len(day_starts)} test days: lower it, or "
            "set an earlier split.test_from"
        )
    starts = [int(group[0]) for group in np.array_split(day_starts, fold_count)]
    first_stop, *later_stops = *starts[1:], len(timeline)
    return [
        replace(first_fold, test=range(timeline.test, first_stop)),
        *map(Fold.from_test_segments, starts[1:], later_stops),
    ]
