"""Time units. Times are integer Unix seconds; hour and day numbers count from the same epoch."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

HOUR = 3600
DAY = 24 * HOUR
# The year 3000. Later dates mean "never", and can overflow `datetime`.
MAX_TIMESTAMP = 32_503_680_000


def to_local_date(time: int, zone: str) -> date:
    return datetime.fromtimestamp(int(time), ZoneInfo(zone)).date()


def format_time(time: int, zone: str) -> str:
    """Return `time` in ISO 8601 format, with the UTC offset of `zone`."""
    return datetime.fromtimestamp(int(time), ZoneInfo(zone)).isoformat()
