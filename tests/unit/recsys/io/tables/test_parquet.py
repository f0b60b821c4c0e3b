from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.data.times import HOUR, MAX_TIMESTAMP
from tests.support.factories import write_files
from tests.support.table_reader import read_table

UTC_TIME = datetime(2025, 2, 28, 4, tzinfo=UTC)
EPOCH_SECONDS = int(UTC_TIME.timestamp())


def read_time(directory, table_name, role, value, is_int96=True):
    """Write `value` as Spark does, without an Arrow schema, and read it in Asia/Tokyo."""
    write_files(directory, dataset_yaml="timezone: Asia/Tokyo")
    row = {"extra": {"a": [1], "b": 2}, role: value, "user_id": "u", "item_id": "i", "text": "a"}
    pq.write_table(
        pa.Table.from_pylist([row]),
        directory / f"{table_name}.parquet",
        use_deprecated_int96_timestamps=is_int96,
        store_schema=False,
    )
    return read_table(directory, table_name)[0][role][0]


@pytest.mark.parametrize(
    ("table_name", "role"),
    [("posts", "created_at"), ("interactions", "timestamp"), ("items", "available_from")],
)
def test_read_schema_marks_int96_as_utc(tmp_path, table_name, role):
    assert read_time(tmp_path, table_name, role, UTC_TIME) == EPOCH_SECONDS


@pytest.mark.parametrize("value", [{"$date": UTC_TIME}, [UTC_TIME]], ids=["struct", "list"])
def test_read_schema_marks_nested_int96_as_utc(tmp_path, value):
    assert read_time(tmp_path, "posts", "created_at", value) == EPOCH_SECONDS


def test_open_parquet_reads_int96_beyond_nanosecond_range(tmp_path):
    value = datetime(9999, 12, 31, tzinfo=UTC)

    assert read_time(tmp_path, "items", "available_until", value) == MAX_TIMESTAMP


@pytest.mark.parametrize(
    ("value", "expected_time"),
    [(UTC_TIME, EPOCH_SECONDS), (UTC_TIME.replace(tzinfo=None), EPOCH_SECONDS - 9 * HOUR)],
)
def test_read_schema_keeps_int64_is_adjusted_to_utc(tmp_path, value, expected_time):
    assert read_time(tmp_path, "posts", "created_at", value, is_int96=False) == expected_time


def test_read_schema_marks_int96_beside_map_and_extension_columns(tmp_path):
    times = pa.array([UTC_TIME])
    columns = {
        "visits": pa.array([[("a", UTC_TIME)]], pa.map_(pa.string(), times.type)),
        "payload": pa.array(["{}"], pa.json_()),
        "created_at": times.cast(pa.timestamp("ns")),
        "text": pa.array(["a"]).dictionary_encode(),
    }
    write_files(tmp_path, dataset_yaml="timezone: Asia/Tokyo")
    pq.write_table(pa.table(columns), tmp_path / "posts.parquet", flavor="spark")

    assert read_table(tmp_path, "posts")[0]["created_at"] == [EPOCH_SECONDS]
