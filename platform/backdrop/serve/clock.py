"""The server's clock, in Unix seconds."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from recsys.data.times import DAY, HOUR, format_time
from recsys.errors import DataError

MAX_CLOCK_SKEW_SECONDS = HOUR  # by which a client's clock may be ahead
MAX_REPLAY_GAP_SECONDS = 7 * DAY  # between consecutive rows
RECENT_WINDOW_SECONDS = 30 * DAY

type ClockMode = Literal["live", "resting", "replay"]


@dataclass(frozen=True)
class ServerClock:
    """An immutable clock in one of three modes.

    - `live` is the system time.
    - `replay` is frozen at the time of the latest row.
    - `resting` is frozen at the end of an old run's data, whose items may all be off sale by now.
      The first recent row makes it `live`.
    """

    mode: ClockMode
    frozen_time: int = 0

    @classmethod
    def from_data_end(cls, data_end_time: int) -> ServerClock:
        """Return a `live` clock if `data_end_time` is recent, or else a `resting` clock."""
        return cls("resting", data_end_time).activate_if_recent([data_end_time])

    def get_time(self) -> int:
        return int(time.time()) if self.mode == "live" else self.frozen_time

    def advance_to(self, times: Sequence[int], timezone: str) -> ServerClock:
        """Return the clock after rows with these `times` have arrived.

        Raises:
            DataError: If a time is in the future, or leaves too long a gap in a replay. The
                message shows times in `timezone`.
        """
        if not times:
            return self
        latest_time = max(times)
        system_time = int(time.time())
        if latest_time > system_time + MAX_CLOCK_SKEW_SECONDS:
            raise DataError(
                f"a row is dated {format_time(latest_time, timezone)}, in the future: "
                f"it is now {format_time(system_time, timezone)}"
            )
        if self.mode != "replay":
            return self.activate_if_recent(times)

        replay_time = self.frozen_time
        for timestamp in sorted(times):
            if timestamp > replay_time + MAX_REPLAY_GAP_SECONDS:
                raise DataError(
                    f"a row is dated {format_time(timestamp, timezone)}, over "
                    f"{MAX_REPLAY_GAP_SECONDS // DAY} days after the replay's time, "
                    f"{format_time(replay_time, timezone)}: send rows in order"
                )
            replay_time = max(replay_time, timestamp)
        return replace(self, frozen_time=replay_time)

    def activate_if_recent(self, times: Sequence[int]) -> ServerClock:
        """Return a `live` clock if this one is `resting` and any of `times` is recent."""
        if self.mode == "resting" and any(map(_is_recent, times)):
            return ServerClock("live")
        return self


def _is_recent(timestamp: int) -> bool:
    return abs(timestamp - time.time()) < RECENT_WINDOW_SECONDS
