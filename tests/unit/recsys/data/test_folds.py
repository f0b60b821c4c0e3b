import pytest

from recsys.data.folds import list_folds
from recsys.data.timeline import compute_segment_edges, split_timeline
from recsys.data.times import DAY, format_time
from recsys.errors import ConfigError

ZONE = "UTC"
LAST_TIME = 35 * DAY - 1
TIMELINE = split_timeline(
    compute_segment_edges(0, LAST_TIME, ZONE, (10, 16, 22)), LAST_TIME, ZONE, None, None
)


def test_list_folds_partitions_test_period_into_whole_days():
    folds = list_folds(TIMELINE, ZONE, 3)

    starts = [format_time(TIMELINE.get_segment_start(fold.test.start), ZONE) for fold in folds]
    assert [start[5:13] for start in starts] == ["01-22T10", "01-27T10", "02-01T10"]
    segments = [segment for fold in folds for segment in fold.test]
    assert segments == list(TIMELINE.get_split_segments("test"))


def test_list_folds_trains_later_folds_on_all_earlier_segments():
    first, *later = list_folds(TIMELINE, ZONE, 14)

    assert first.validation == TIMELINE.get_split_segments("validation")
    for fold in later:
        timeline = fold.select_timeline(TIMELINE)
        assert timeline.get_split_segments("train") == range(fold.test.start)
        assert not timeline.get_split_segments("validation")


def test_list_folds_rejects_more_folds_than_days():
    with pytest.raises(ConfigError, match=r"backtest\.folds=15 exceeds the 14 test days"):
        list_folds(TIMELINE, ZONE, 15)
