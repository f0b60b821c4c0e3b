"""The rows that a replica has received since the last model version, read by `realtime`."""

import pytest

from backdrop.api import load_run
from backdrop.protocols.recommendation import Query
from backdrop.protocols.serving import PendingInteraction
from recsys.data.times import HOUR
from tests.support.updater_harness import UpdaterHarness, parse_local_time

USER_ID = "u000007"


@pytest.fixture(scope="module")
def harness(all_signals_run, tiny_dataset, tmp_path_factory):
    harness = UpdaterHarness(load_run(all_signals_run).bundle(), tmp_path_factory.mktemp("state"))
    harness.feed_dataset(tiny_dataset)
    return harness


def get_scores(version, user_id, timestamp, interactions=()):
    response = version.recommend(Query(user_id, 1000), timestamp, (), interactions)
    return {item.item_id: item.score for item in response.items}


def test_recommend_uses_pending_rows_as_the_next_version_does(harness):
    version = harness.advance_to(harness.updater.start_time)
    now = version.start_time + HOUR
    shop = version.bundle.shop
    first_id, second_id, *_ = get_scores(version, USER_ID, now)
    known = shop.purchases.select_before(now)[[-1]]
    off_sale_id = shop.items.ids[~shop.items.is_on_sale_during(now - HOUR, now)][0]
    rows = [
        ("new b", first_id, now - 70),
        ("new a", first_id, now - 70),
        ("new a", second_id, now - 900),  # out of order
        (USER_ID, second_id, now - 61),
        (USER_ID, first_id, now - 60),  # within the delay
        (USER_ID, "unknown item", now - 100),
        (USER_ID, off_sale_id, now - 100),
        (shop.user_ids[known.user[0]], shop.items.ids[known.item[0]], int(known.time[0])),
    ]
    user_ids = USER_ID, "new a", "new b", "nobody"
    initial_scores = get_scores(version, USER_ID, now)

    interactions = []
    for sequence, row in enumerate(rows, version.revision + 1):
        interactions.append(PendingInteraction(sequence, *row))
        actual = [get_scores(version, user_id, now, interactions) for user_id in user_ids]
    columns = "user_id", "item_id", "timestamp"
    harness.send_rows("interactions", [dict(zip(columns, row, strict=True)) for row in rows])
    next_version = harness.updater.build_next_version(now, force=True)

    assert actual == [pytest.approx(get_scores(next_version, user_id, now)) for user_id in user_ids]
    assert actual[0] != pytest.approx(initial_scores)
    assert actual[1] != pytest.approx(actual[3])


def test_recommend_indexes_pending_row_when_its_delay_has_passed(harness):
    version = harness.advance_to(harness.updater.start_time)
    now = version.start_time + 2 * HOUR
    item_id, *_ = get_scores(version, USER_ID, now)
    interactions = [PendingInteraction(10**9, "other", item_id, now)]

    has_changed = [
        get_scores(version, USER_ID, time, interactions) != get_scores(version, USER_ID, time)
        for time in (now, now + 60, now + 61, now + 60)
    ]

    assert has_changed == [False, False, True, False]
    response = version.recommend(Query(USER_ID), now + 61, (), interactions)
    assert parse_local_time(response.as_of) == now + 1
    assert response.snapshot == f"{response.as_of}#{10**9}"


def test_updater_limits_pending_rows_only_for_realtime(harness, all_signals_run, tmp_path):
    other = UpdaterHarness(load_run(all_signals_run).bundle("popular"), tmp_path)

    assert harness.updater.max_pending_count == 5000
    assert other.updater.max_pending_count == float("inf")
