"""A model that the writer has opened, whether or not it accepts rows."""

from collections.abc import Mapping
from pathlib import Path

import ray

from backdrop.protocols.serving import LiveModelUpdater, ModelUpdater, ModelVersion
from backdrop.runs.event_log import EventLog
from backdrop.serve.clock import ServerClock
from backdrop.serve.messages import EventLogStatus
from backdrop.serve.publisher import VersionReference
from backdrop.serve.static_updater import READ_ONLY_MESSAGE
from recsys.data.times import format_time
from recsys.errors import DataError


class ServedModel:
    """A bundle's updater, whose versions it puts in Ray's object store. Every method blocks.

    Attributes:
        live_updater: The updater if it accepts rows, or else None.
        tables: The tables that accept rows, by name.
        max_pending_count: As in `LiveModelUpdater`.
    """

    def __init__(self, bundle: Path, updater: ModelUpdater, log: EventLog) -> None:
        offline_version = updater.get_offline_version()
        self.bundle = bundle
        self.timezone = offline_version.timezone
        self.offline_version = _put_version(offline_version)
        self.live_updater = updater if isinstance(updater, LiveModelUpdater) else None
        tables = self.live_updater.tables if self.live_updater else ()
        self.tables = {table.name: table for table in tables}
        self.max_pending_count = self.live_updater.max_pending_count if self.live_updater else 0
        self._updater = updater
        self._log = log

    def require_live_updater(self) -> LiveModelUpdater:
        """Return `live_updater`, or raise `DataError` if the model accepts no rows."""
        if self.live_updater is None:
            raise DataError(READ_ONLY_MESSAGE)
        return self.live_updater

    def create_clock(self, replay: bool) -> ServerClock:
        """Restore the clock. A server that has been live has logged a time, and never rests."""
        logged_time = self._log.get_metadata("clock")
        if replay:
            return ServerClock("replay", max(logged_time or 0, self._updater.start_time))
        if logged_time:
            return ServerClock("live")
        return ServerClock.from_data_end(self._updater.default_time)

    def build_version(self, clock: ServerClock, force: bool = False) -> VersionReference | None:
        """Build a version for the time of `clock`, or return None if no score would change."""
        if self.live_updater is None:
            return None
        version = self.live_updater.build_next_version(clock.get_time(), force)
        return _put_version(version) if version else None

    def get_log_status(self) -> EventLogStatus:
        updater = self.live_updater
        if updater is None:
            self._log.check_linked()
            return EventLogStatus({}, {}, {}, {}, {}, ())
        with self._log.open_snapshot() as snapshot:
            latest_times = {table: snapshot.get_latest_time(table) for table in updater.known_until}
            row_counts = dict.fromkeys(self.tables, 0) | snapshot.count_rows()
        return EventLogStatus(
            known_until=self._format_times(updater.known_until),
            rows=row_counts,
            newest=self._format_times(latest_times),
            left_out=updater.dropped_counts,
            row_filters=updater.row_filters,
            item_attributes=updater.item_attributes,
        )

    def _format_times(self, times: Mapping[str, int | None]) -> dict[str, str]:
        return {table: format_time(time, self.timezone) for table, time in times.items() if time}


def _put_version(version: ModelVersion) -> VersionReference:
    """Store `version`, so that all replicas on a node map one copy of its arrays."""
    return VersionReference(version.info, ray.put(version))
