import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from backdrop.runs.event_log import Event, EventLog
from recsys.errors import CorruptArtifactError, InputError, ResourceError

SCHEMA = pa.schema({"value": pa.int64()})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "events.sqlite"


@pytest.fixture
def log(path):
    with closing(EventLog(path)) as log:
        log.append_events("posts", [Event("a", 1, {"value": 1})])
        yield log


def read_values(snapshot):
    return sorted(snapshot.read_table("posts", SCHEMA)["value"].to_pylist())


def test_append_events_is_atomic(log):
    unserializable_event = Event("c", 3, {"value": {3}})

    with pytest.raises(TypeError):
        log.append_events("posts", [Event("b", 2, {"value": 2}), unserializable_event], clock=3)

    assert log.get_metadata("clock") is None
    with log.open_snapshot() as snapshot:
        assert read_values(snapshot) == [1]


def test_append_events_stores_only_new_keys(log, path):
    new_event = Event("d", 4, {"value": 4})

    appended = log.append_events("posts", [Event("a", 1, {"value": 9}), new_event])
    log.close()

    assert appended == [(2, new_event)]
    with closing(EventLog(path)) as reopened_log, reopened_log.open_snapshot() as snapshot:
        assert read_values(snapshot) == [1, 4]


def test_open_snapshot_excludes_later_writes(log):
    with log.open_snapshot() as snapshot:
        log.append_events("posts", [Event("d", 4, {"value": 4})])

        assert snapshot.last_sequence == 1
        assert read_values(snapshot) == [1]


def test_event_log_rejects_newer_format(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")

    with pytest.raises(InputError, match="upgrade Backdrop"):
        EventLog(path)


def test_event_log_rejects_corrupt_file_without_changing_it(path):
    path.write_text("not a database")

    with pytest.raises(CorruptArtifactError, match="can't open the event log"):
        EventLog(path)

    assert path.read_text() == "not a database"


@pytest.mark.parametrize("name", ["events.sqlite", "events.sqlite-wal"])
@pytest.mark.parametrize("is_replaced", [False, True], ids=["deleted", "replaced"])
def test_append_events_fails_after_file_is_unlinked(log, tmp_path, name, is_replaced):
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).unlink()
    if is_replaced:
        (tmp_path / name).write_bytes(content)

    with pytest.raises(ResourceError, match="deleted or replaced"):
        log.append_events("posts", [Event("b", 2, {"value": 2})])
