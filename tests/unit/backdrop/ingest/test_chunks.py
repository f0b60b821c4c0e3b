from unittest.mock import patch

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from backdrop.ingest import chunks
from recsys.data.times import DAY, HOUR

TIMES = st.lists(st.none() | st.integers(0, 6 * DAY), min_size=1, max_size=40)
MAX_CHUNK_ROWS = 5


def split_times(times, batch_size=7, zone="UTC"):
    batches = pa.table({"time": pa.array(times, pa.int64())}).to_batches(batch_size)
    with patch.object(chunks, "MAX_CHUNK_ROWS", MAX_CHUNK_ROWS):
        tables = chunks.split_into_chunks(map(pa.table, batches), zone)
        return [table["time"].to_pylist() for table in tables]


@given(TIMES, st.integers(1, 12))
def test_split_into_chunks_partitions_rows_independently_of_batch_size(times, batch_size):
    actual = split_times(times, batch_size)

    assert [time for chunk in actual for time in chunk] == times
    assert all(1 <= len(chunk) <= MAX_CHUNK_ROWS for chunk in actual)
    assert actual == split_times(times, batch_size=100)


@given(TIMES, st.lists(st.integers(7 * DAY, 8 * DAY - 1), min_size=1, max_size=12))
def test_split_into_chunks_keeps_earlier_chunks_when_day_is_appended(times, later_times):
    assert split_times(times + later_times) == split_times(times) + split_times(later_times)


def test_split_into_chunks_splits_at_local_midnight():
    midnight = 15 * HOUR  # in Tokyo

    actual = split_times([0, midnight - HOUR, midnight], zone="Asia/Tokyo")

    assert actual == [[0, midnight - HOUR], [midnight]]


def test_split_into_chunks_splits_descending_times_by_day():
    assert split_times([2 * DAY, DAY + 1, DAY, 5]) == [[2 * DAY], [DAY + 1, DAY], [5]]
