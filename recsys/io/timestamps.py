"""Parses time columns into epoch seconds, and checks their time zones and range."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Bools, Ints
from recsys.data.times import MAX_TIMESTAMP
from recsys.errors import DataError
from recsys.io.timestamp_formats import parse_time_strings

OUTLIER_DATE_REASON = "stray date"
OUTLIER_GAP_DAYS = 365
MAX_OUTLIER_FRACTION = 0.01


def parse_times(
    column: pa.ChunkedArray, timezone: str | None, source: str, date_offset_seconds: int = 0
) -> pa.Table:
    """Convert strings or Arrow timestamps to epoch seconds. Nulls stay null.

    Args:
        column: The values to convert.
        timezone: The zone of values that have none. None reads them as UTC.
        source: The column's name, for error messages.
        date_offset_seconds: The local time of day of a value that is only a date.

    Returns:
        The columns `time` (int64), `zoned` (whether the value or `timezone` specifies a zone) and
        `date_only`.

    Raises:
        DataError: If a value is invalid or ambiguous.
    """
    if pa.types.is_timestamp(column.type):
        floored = pc.floor_temporal(column.cast(pa.timestamp(column.type.unit)), unit="second")
        seconds = floored.cast(pa.timestamp("s")).cast(pa.int64())
        has_zone = pc.if_else(pc.is_valid(column), column.type.tz is not None, None)
        is_date_only = pc.if_else(pc.is_valid(column), False, None)
    else:
        seconds, has_zone, is_date_only = parse_time_strings(column, source)
        seconds = pc.add(seconds, pc.if_else(is_date_only, date_offset_seconds, 0))
    seconds = pc.min_element_wise(seconds, MAX_TIMESTAMP, skip_nulls=False)
    # A time that daylight saving repeats or skips gets the later reading, so no event is early.
    localized = pc.assume_timezone(
        seconds.cast(pa.timestamp("s")), timezone or "UTC", ambiguous="latest", nonexistent="latest"
    )
    is_absolute = pc.or_(has_zone, pc.equal(seconds, MAX_TIMESTAMP))
    return pa.table(
        {
            "time": pc.if_else(is_absolute, seconds, localized.cast(pa.int64())),
            "zoned": pc.or_(has_zone, bool(timezone)),
            "date_only": is_date_only,
        }
    )


def parse_time(text: str, timezone: str | None, source: str) -> int:
    """Convert one time, such as an option's value, to epoch seconds. See `parse_times`."""
    column = pa.chunked_array([[text.strip()]], pa.string())
    return int(parse_times(column, timezone, source)["time"][0].as_py())


def get_zone_sources(times: pa.Table, source: str) -> dict[bool, str]:
    """Map each distinct value of `times["zoned"]` to `source`. `times` is from `parse_times`."""
    return dict.fromkeys(pc.unique(times["zoned"]).drop_null().to_pylist(), source)


def validate_zone_consistency(zone_sources: Mapping[bool, str], timezone: str | None) -> None:
    """Raise `DataError` if only some times have a zone and `timezone` is None.

    There is no safe default: Tokyo purchases read as UTC would see nine hours of future posts.
    """
    if timezone is None and len(zone_sources) == 2:
        raise DataError(
            f"{zone_sources[True]} has times with a zone and {zone_sources[False]} has times "
            "without one; set their zone with a line such as `timezone: Asia/Tokyo` in dataset.yaml"
        )


def find_outlier_days(days: Ints, row_counts: Ints) -> Bools:
    """Return a mask of the days that look like placeholders, such as 1970-01-01.

    Gaps of over `OUTLIER_GAP_DAYS` divide the days into clusters. A cluster is an outlier if it
    has one day, or less than `MAX_OUTLIER_FRACTION` of the rows.

    Args:
        days: (day_count,) distinct day numbers, in ascending order.
        row_counts: (day_count,) number of rows on each day.
    """
    cluster_indices = np.cumsum(np.diff(days, prepend=days[:1]) > OUTLIER_GAP_DAYS)
    cluster_day_counts = np.bincount(cluster_indices)
    cluster_row_counts = np.bincount(cluster_indices, row_counts)
    is_small = cluster_row_counts < MAX_OUTLIER_FRACTION * row_counts.sum()
    is_outlier = (cluster_day_counts == 1) | is_small
    if is_outlier.all():
        is_outlier &= cluster_row_counts < cluster_row_counts.max(initial=0)
    return np.asarray(is_outlier[cluster_indices])
