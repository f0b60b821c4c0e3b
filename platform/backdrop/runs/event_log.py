"""The event log: one SQLite file with every accepted row and the metadata that a restart needs."""

import json
import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import json as arrow_json

from backdrop.runs.formats import LOG_FORMAT
from recsys.data.times import DAY
from recsys.errors import ConfigError, CorruptArtifactError, InputError, ResourceError

MODELS_DIRECTORY = "models"
FORMAT_1_MODIFIED_AT = "format 1 modified at"  # a metadata key: format 1 rows have no such time
DELETE_BATCH_SIZE = 5000  # so that a write never waits long for compaction

# Without recursive_triggers, replacing a row would not fire the `shrink` trigger.
_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA recursive_triggers = ON;"
# `kind` is the name of the row's table, `seq` is its sequence number, and `facts` is the metadata.
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE events (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        time INTEGER NOT NULL,
        row TEXT NOT NULL,
        UNIQUE (kind, key)
    );
    CREATE INDEX events_by_time ON events (kind, time);
    CREATE TABLE facts (name TEXT PRIMARY KEY, value);
    CREATE TABLE sizes (kind TEXT PRIMARY KEY, size INTEGER NOT NULL);
    CREATE TRIGGER grow AFTER INSERT ON events BEGIN
        INSERT INTO sizes VALUES (new.kind, 1) ON CONFLICT DO UPDATE SET size = size + 1;
    END;
    CREATE TRIGGER shrink AFTER DELETE ON events BEGIN
        UPDATE sizes SET size = size - 1 WHERE kind = old.kind;
    END;
    PRAGMA user_version = {LOG_FORMAT};
    COMMIT;
"""
# Unlike INSERT OR IGNORE, this consumes no sequence number for a repeated row.
_INSERT_EVENT = """INSERT OR REPLACE INTO events (kind, key, time, row) SELECT ?1, ?2, ?3, ?4
    WHERE NOT EXISTS (SELECT 1 FROM events WHERE kind = ?1 AND key = ?2 AND (row = ?4 OR NOT ?5))"""
_SET_METADATA = "REPLACE INTO facts VALUES (?, ?)"
# NOT INDEXED makes SQLite seek by `seq` instead of scanning every row of the table.
_AFTER_SEQUENCE = "NOT INDEXED WHERE kind = ? AND seq > ?"
_WITHIN_TIME_RANGE = "WHERE kind = ? AND time >= ? AND time < ?"


class Event(NamedTuple):
    """One row of the log.

    Attributes:
        key: Identifies the row within its table.
        time: Unix seconds, from which the row's retention period is measured.
        overwrite: Whether to replace a different row with the same key, instead of keeping it.
    """

    key: str
    time: int
    row: Mapping[str, Any]
    overwrite: bool = False


@dataclass(frozen=True)
class LogSnapshot:
    """A read-only view of the log up to the row with sequence number `last_sequence`."""

    last_sequence: int
    _connection: sqlite3.Connection

    def read_table(
        self, table: str, schema: pa.Schema, *, day: int | None = None, after: int = 0
    ) -> pa.Table:
        """Read the fields in `schema` for one UTC `day`, or else after sequence number `after`."""
        if day is None:
            condition, bounds = _AFTER_SEQUENCE, [after]
        else:
            condition, bounds = _WITHIN_TIME_RANGE, [day * DAY, (day + 1) * DAY]
        query = f"SELECT CAST(row AS BLOB) FROM events {condition}"
        lines = b"\n".join(line for (line,) in self._connection.execute(query, (table, *bounds)))
        if not lines:
            return schema.empty_table()
        parse_options = arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore")
        block_size = min(len(lines) + 1, 2**30)
        read_options = arrow_json.ReadOptions(use_threads=False, block_size=block_size)
        return arrow_json.read_json(pa.BufferReader(lines), read_options, parse_options)

    def read_rows(self, table: str, after: int = 0) -> dict[str, Any]:
        """Return the rows after sequence number `after`, by key."""
        query = f"SELECT key, row FROM events {_AFTER_SEQUENCE}"
        cursor = self._connection.execute(query, (table, after))
        return {key: json.loads(row) for key, row in cursor}

    def find_changed_days(self, table: str, after: int) -> list[int]:
        """Return each UTC day's earliest time among rows after sequence number `after`, sorted."""
        query = f"SELECT min(time) FROM events {_AFTER_SEQUENCE} GROUP BY time / {DAY}"
        return sorted(time for (time,) in self._connection.execute(query, (table, after)))

    def get_latest_time(self, table: str) -> int | None:
        query = "SELECT max(time) FROM events WHERE kind = ?"
        (time,) = self._connection.execute(query, [table]).fetchone()
        return None if time is None else int(time)

    def count_rows(self) -> dict[str, int]:
        """Return the number of rows in each table that has ever had one."""
        return dict(self._connection.execute("SELECT kind, size FROM sizes"))


class EventLog:
    """A thread-safe log whose writes are durable when the method returns."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = Lock()
        try:
            _restrict_permissions(path)
            files = [file for file in _list_database_files(path)[:2] if file.exists()]
            modified_at = max(file.stat().st_mtime for file in files)
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._migrate_schema(modified_at)
            # The first read opens the write-ahead log.
            self._connection.execute("SELECT count(*) FROM facts").fetchone()
        except (sqlite3.Error, OSError) as error:
            is_corrupt = type(error) is sqlite3.DatabaseError
            error_type = CorruptArtifactError if is_corrupt else InputError
            raise error_type(f"can't open the event log {path}: {error}") from None
        self._file_ids = self._read_file_ids()

    def close(self) -> None:
        self._connection.close()

    def append_events(
        self, table: str, events: Sequence[Event], **metadata: object
    ) -> list[tuple[int, Event]]:
        """Write `events` and `metadata` in one transaction.

        Returns:
            The sequence number and the event for each event that was not a repeat.
        """
        return self.append_to_tables({table: events}, **metadata)

    def append_to_tables(
        self, events_by_table: Mapping[str, Sequence[Event]], **metadata: object
    ) -> list[tuple[int, Event]]:
        """Do what `append_events` does for any number of tables, in one transaction."""
        new_events = []
        with self._open_transaction() as connection:
            for table, events in events_by_table.items():
                for event in events:
                    row = json.dumps(
                        event.row, ensure_ascii=False, sort_keys=True, separators=(",", ":")
                    )
                    values = table, event.key, event.time, row, event.overwrite
                    cursor = connection.execute(_INSERT_EVENT, values)
                    if cursor.rowcount and cursor.lastrowid:
                        new_events.append((cursor.lastrowid, event))
            connection.executemany(_SET_METADATA, metadata.items())
        return new_events

    def read_rows(self, table: str, keys: Collection[str]) -> dict[str, Any]:
        """Return the row for each of `keys` that is in the log."""
        query = "SELECT row FROM events WHERE kind = ? AND key = ?"
        with self._open_transaction() as connection:
            records = {key: connection.execute(query, (table, key)).fetchone() for key in keys}
        return {key: json.loads(record[0]) for key, record in records.items() if record}

    def find_served_bundle(self) -> Path | None:
        """Return the state directory's copy of the model that was last served, if it exists."""
        bundle = self._path.parent / MODELS_DIRECTORY / str(self.get_metadata("model"))
        return bundle if bundle.exists() else None

    def check_linked(self) -> None:
        """Raise `ResourceError` if a restart would not find what this connection writes.

        SQLite continues to write to files that were deleted or replaced after it opened them.
        """
        if self._read_file_ids() != self._file_ids:
            raise ResourceError(
                f"the event log {self._path} was deleted or replaced while serving, so no row can "
                "be stored: restart the server and send the rows again"
            )

    def set_metadata(self, **metadata: object) -> None:
        self.append_to_tables({}, **metadata)

    def get_metadata(self, name: str) -> Any:
        """Return the value of `name`, or None if it is not set."""
        with self._open_transaction() as connection:
            record = connection.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return record[0] if record else None

    def require_metadata(self, name: str, value: str, remedy: str) -> None:
        """Set `name` if it is unset, and raise `ConfigError` if it has a different value."""
        stored_value = self.get_metadata(name)
        if stored_value is None:
            self.set_metadata(**{name: value})
        elif stored_value != value:
            raise ConfigError(
                f"the {name} of {self._path.parent} is {stored_value}, not {value}: {remedy}"
            )

    def delete_before(self, table: str, before: int, keep_keys: Collection[str] = ()) -> list[str]:
        """Delete the rows with a time below `before`, except `keep_keys`. Return their keys."""
        query = "SELECT seq, key FROM events WHERE kind = ? AND time < ?"
        with self._open_transaction() as connection:
            cursor = connection.execute(query, (table, before))
            expired_keys = {sequence: key for sequence, key in cursor if key not in keep_keys}
        parameters = [(sequence,) for sequence in expired_keys]
        for start in range(0, len(parameters), DELETE_BATCH_SIZE):
            batch = parameters[start : start + DELETE_BATCH_SIZE]
            with self._open_transaction() as connection:
                connection.executemany("DELETE FROM events WHERE seq = ?", batch)
        return list(expired_keys.values())

    def delete_metadata(self, pattern: str, keep_pattern: str) -> None:
        """Delete the metadata whose names match the glob `pattern` but not `keep_pattern`."""
        query = "DELETE FROM facts WHERE name GLOB ? AND name NOT GLOB ?"
        with self._open_transaction() as connection:
            connection.execute(query, (pattern, keep_pattern))

    @contextmanager
    def open_snapshot(self) -> Iterator[LogSnapshot]:
        """Open a consistent view, which neither shows nor blocks concurrent writes."""
        self.check_linked()
        with closing(sqlite3.connect(self._path, autocommit=False)) as connection:
            query = "SELECT total(seq) FROM sqlite_sequence"
            (last_sequence,) = connection.execute(query).fetchone()
            yield LogSnapshot(int(last_sequence), connection)

    def _migrate_schema(self, modified_at: float) -> None:
        """Create the tables, or upgrade them to `LOG_FORMAT`."""
        connection = self._connection
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > LOG_FORMAT:
            raise InputError(f"{self._path} has format {version}: upgrade Backdrop to open it")
        connection.executescript(_PRAGMAS)
        if not version:
            connection.executescript(_SCHEMA)
        elif version == 1:  # its item rows are converted as they are read
            with connection:
                connection.execute(_SET_METADATA, (FORMAT_1_MODIFIED_AT, modified_at))
                connection.execute(f"PRAGMA user_version = {LOG_FORMAT}")

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        self.check_linked()
        with self._lock, self._connection:
            yield self._connection
        self.check_linked()

    def _read_file_ids(self) -> list[tuple[int, int] | None]:
        """Return the device and inode of the database and of its write-ahead log."""
        file_ids: list[tuple[int, int] | None] = []
        for path in _list_database_files(self._path)[:2]:
            try:
                status = path.stat()
                file_ids.append((status.st_dev, status.st_ino))
            except FileNotFoundError, NotADirectoryError:
                file_ids.append(None)
        return file_ids


def _list_database_files(path: Path) -> list[Path]:
    return [Path(f"{path}{suffix}") for suffix in ("", "-wal", "-shm")]


def _restrict_permissions(path: Path) -> None:
    """Let only the owner read the database. SQLite gives its other files the same mode."""
    if not path.exists():  # closing a file would drop this process's SQLite locks on it
        path.touch(0o600)
    for file in _list_database_files(path):
        if file.exists():
            file.chmod(0o600)
