import time

import pytest

from backdrop.serve.clock import ServerClock
from recsys.data.times import DAY, HOUR
from recsys.errors import DataError

PAST = 1_500_000_000
NOW = int(time.time())
LIVE = ServerClock("live")
RESTING = ServerClock("resting", PAST)


@pytest.mark.parametrize("clock", [LIVE, RESTING, ServerClock("replay", NOW)])
def test_advance_to_rejects_future_time(clock):
    with pytest.raises(DataError, match="in the future"):
        clock.advance_to([PAST, NOW + 9 * HOUR], "UTC")


def test_advance_to_does_not_change_live_clock():
    assert LIVE.advance_to([PAST, NOW + 600], "UTC") == LIVE


def test_advance_to_moves_replay_clock_only_forward():
    clock = ServerClock("replay", PAST).advance_to([PAST + 12 * DAY, PAST + 6 * DAY], "UTC")

    assert clock.advance_to([PAST], "UTC").activate_if_recent([NOW]).get_time() == PAST + 12 * DAY


def test_advance_to_rejects_long_gap_in_replay():
    with pytest.raises(DataError, match="over 7 days after"):
        ServerClock("replay", PAST).advance_to([PAST + 8 * DAY], "UTC")


def test_from_data_end_rests_only_for_old_data():
    assert ServerClock.from_data_end(NOW - 20 * DAY) == LIVE
    assert ServerClock.from_data_end(PAST) == RESTING


def test_resting_clock_becomes_live_only_for_recent_time():
    assert RESTING.advance_to([PAST + DAY], "UTC").get_time() == PAST
    assert RESTING.activate_if_recent([NOW + 999 * DAY]).get_time() == PAST
    assert RESTING.advance_to([NOW - DAY], "UTC") == LIVE
    assert RESTING.activate_if_recent([NOW + 9 * DAY]) == LIVE
