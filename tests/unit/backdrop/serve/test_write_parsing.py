import json
from unittest.mock import Mock

import pytest

from backdrop.runs.event_log import EventLog
from backdrop.serve.messages import ErrorResponse
from backdrop.serve.write_parsing import parse_writes
from backdrop.tasks.purchases.live.updater import PurchaseModelUpdater
from tests.support.format_1 import DIRECTORY

ROW = {"user_id": "u", "item_id": "i", "timestamp": 1_600_000_000}


@pytest.fixture(scope="module")
def updater(tmp_path_factory):
    log = EventLog(tmp_path_factory.mktemp("state") / "log")
    yield PurchaseModelUpdater(DIRECTORY / "purchase_run/models/recent", log, replay=False)
    log.close()


@pytest.mark.parametrize(
    ("other_rows", "is_valid", "expected_call_count"),
    [
        ([ROW | {"user_id": "v"}], True, 1),
        ([], True, 2),
        ([ROW | {"color": "red"}], True, 2),
        ([ROW | {"quantity": -1}], True, 2),
        ([ROW | {"timestamp": "soon"}], False, 2),
        ([ROW | {"timestamp": "2020-13-01"}], False, 4),
        ([{"user_id": "v", "item_id": "i"}], False, 2),
        ("text", False, 1),
    ],
)
def test_parse_writes_equals_parsing_each_alone(updater, other_rows, is_valid, expected_call_count):
    writes = [ROW, ROW | {"item_id": "j", "timestamp": 1_600_000_001}], other_rows, [ROW]
    bodies = [json.dumps(rows).encode() for rows in writes]
    spy = Mock(wraps=updater)

    actual = parse_writes(spy, "interactions", bodies)

    expected = [parse_writes(updater, "interactions", [body])[0] for body in bodies]
    assert actual == expected
    assert [not isinstance(write, ErrorResponse) for write in actual] == [True, is_valid, True]
    assert spy.parse_rows.call_count == expected_call_count


def test_parse_writes_infers_no_time_format_from_another_request(updater):
    # In one column, the first would be read as epoch seconds, like the others.
    times = 2020_04_03_10, 2_000_000_000, 2_000_000_001
    bodies = [json.dumps([ROW | {"timestamp": time}]).encode() for time in times]

    actual = parse_writes(updater, "interactions", bodies)

    assert actual == [parse_writes(updater, "interactions", [body])[0] for body in bodies]
