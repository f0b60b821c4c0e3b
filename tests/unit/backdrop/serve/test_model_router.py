import time

import pytest

from backdrop.protocols.evidence import ModelEvidence
from backdrop.serve.clock import ServerClock
from backdrop.serve.messages import RecommendRequest
from backdrop.serve.model_router import ModelVersionRouter
from recsys.data.times import DAY
from tests.support.format_1 import get_served_bundle
from tests.support.updater_harness import UpdaterHarness, parse_local_time


@pytest.fixture
def harness(tmp_path):
    harness = UpdaterHarness(get_served_bundle(), tmp_path, replay=False)
    harness.send_rows("items", [{"item_id": "new", "text": "傘"}])
    return harness


def test_handle_request_ranks_new_item_just_before_last_segment_starts(harness, monkeypatch):
    now = harness.updater.start_time - 60
    versions = [harness.advance_to(now), harness.updater.get_offline_version()]
    router = ModelVersionRouter(versions, ServerClock("live"), [])
    monkeypatch.setattr(time, "time", lambda: now)

    for at in (None, str(now)):
        response = router.handle_request(RecommendRequest(user_id="u", at=at, candidates=["new"]))
        assert [item.item_id for item in response.items] == ["new"]
    earlier_response = router.handle_request(RecommendRequest(user_id="u", at=str(now - DAY)))
    assert earlier_response.snapshot.endswith("#0")


def test_handle_request_uses_version_of_requested_time(harness):
    first = harness.advance_to(harness.updater.start_time + DAY)
    second = harness.advance_to(harness.updater.start_time + 2 * DAY)
    versions = [second, first, harness.updater.get_offline_version()]
    router = ModelVersionRouter(versions, ServerClock("replay", second.start_time), [])

    for version in (first, second):
        request = RecommendRequest(user_id="u", at=str(version.start_time + 1))
        assert parse_local_time(router.handle_request(request).as_of) == version.start_time


def test_handle_request_applies_evidence(harness):
    clock = ServerClock("replay", harness.updater.start_time)
    router = ModelVersionRouter([harness.updater.get_offline_version()], clock, [])
    request = RecommendRequest(user_id="u", explain=True)
    assert any(item.because for item in router.handle_request(request).items)

    router.evidence = ModelEvidence("hurts", 100.0)
    response = router.handle_request(request)

    assert response.verdict == "hurts"
    assert {len(item.because) for item in response.items} == {0}
