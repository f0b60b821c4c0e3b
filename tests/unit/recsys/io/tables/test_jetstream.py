import re

import pytest

from recsys.data.times import DAY, HOUR
from recsys.errors import DataError
from tests.support.factories import write_files
from tests.support.post_events import START_TIME, format_lines, make_commit
from tests.support.table_reader import read_table

BACKFILL = [make_commit(f"b{n}", n, delay=(n + 1) * DAY) for n in range(20)]
LIVE = [make_commit(f"l{n}", HOUR + 60 * n, delay=2) for n in range(200)]


def read_times(directory, events, config="", batch_size=20_000):
    write_files(directory, posts_jsonl=format_lines(*events), dataset_yaml=config)
    return read_table(directory, "posts", batch_size)[0]["created_at"]


@pytest.mark.parametrize("batch_size", [3, 20_000])
@pytest.mark.parametrize("events", [BACKFILL, BACKFILL + LIVE], ids=["alone", "before live posts"])
def test_backfill_detector_rejects_backfill_by_default(tmp_path, events, batch_size):
    with pytest.raises(DataError, match=r"posts\.jsonl: 20 of the 20 posts .* backfilled"):
        read_times(tmp_path, events, batch_size=batch_size)


def test_backfill_detector_suggests_settings_that_resolve_error(tmp_path):
    with pytest.raises(DataError) as error:
        read_times(tmp_path, BACKFILL)
    backfill_config, live_config = re.findall("`(.*?)`", str(error.value))

    created_times = [START_TIME + n - (n + 1) * DAY for n in range(20)]
    assert read_times(tmp_path, BACKFILL, backfill_config) == created_times
    assert read_times(tmp_path, BACKFILL, live_config) == [START_TIME + n for n in range(20)]


def test_extract_posts_ignores_forged_created_at(tmp_path):
    forged = [make_commit(f"f{n}", HOUR + n, delay=(n - 5) * DAY) for n in range(20)]
    events = LIVE + forged

    assert read_times(tmp_path, events) == [event["time_us"] // 10**6 for event in events]


@pytest.mark.parametrize(
    ("claimed", "expected_time"),
    [
        ("2025-01-01T09:00:00.123456789+09:00", 1_735_689_600),
        ("9999-12-31T23:59:59Z", START_TIME),
        ("1970-01-01T00:30:00Z", None),
        ("0001-01-01T00:00:00+09:00", None),
        ("2025-01-01T00:00:00", None),
        ("yesterday", None),
        (None, None),
    ],
)
def test_extract_posts_caps_created_at_at_time_us(tmp_path, claimed, expected_time):
    events = [make_commit("a", delay=60), make_commit("b", createdAt=claimed)]

    times = read_times(tmp_path, events, "posts: {created_at: createdAt}")

    assert times == [START_TIME - 60, expected_time]
