import numpy as np

from recsys.data.timeline import compute_segment_edges, split_timeline
from recsys.data.times import HOUR, format_time
from recsys.io.timestamps import parse_time

SEGMENT_HOURS = (10, 16, 22)


def make_timeline(first, last, zone, validation_from=None, test_from=None):
    def parse_optional_time(text):
        return parse_time(text, zone, "") if text else None

    first_time, last_time, *split_times = map(
        parse_optional_time, (first, last, validation_from, test_from)
    )
    edges = compute_segment_edges(first_time, last_time, zone, SEGMENT_HOURS)
    return split_timeline(edges, last_time, zone, *split_times)


def test_split_timeline_defaults_to_7_validation_and_14_test_days():
    timeline = make_timeline("2017-06-01 09:00", "2017-09-30 23:00", "Asia/Tokyo")

    edges = timeline.edges[[0, timeline.validation, timeline.test, -2]]
    assert [format_time(edge, "Asia/Tokyo")[:16] for edge in edges] == [
        "2017-05-31T22:00",
        "2017-09-10T10:00",
        "2017-09-17T10:00",
        "2017-10-01T10:00",
    ]


def test_split_timeline_assigns_segments_by_start_time():
    timeline = make_timeline(
        "2017-06-01", "2017-06-09", "UTC", "2017-06-03 16:00", "2017-06-05 16:01"
    )

    validation_start, _ = timeline.get_split_range("validation")
    test_start, _ = timeline.get_split_range("test")
    assert format_time(validation_start, "UTC").startswith("2017-06-03T16")
    assert format_time(test_start, "UTC").startswith("2017-06-05T22")


def test_compute_segment_edges_follows_daylight_saving_time():
    timeline = make_timeline("2017-03-11 10:00", "2017-03-12 11:00", "America/New_York")

    assert (np.diff(timeline.edges) // HOUR).tolist() == [6, 6, 11, 6, 6]


def test_find_segment_uses_half_open_intervals():
    timeline = make_timeline("2017-06-01 10:00", "2017-06-02", "UTC")
    start, end = timeline.edges[:2]

    segments = [timeline.find_segment(time) for time in (start - 1, end - 1, end, 2**40)]

    assert segments == [-1, 0, 1, len(timeline) - 1]
