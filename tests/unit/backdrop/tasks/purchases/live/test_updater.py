"""A model with every signal, given rows that are on time, late, repeated or missing."""

import numpy as np
import pytest

from backdrop.protocols.recommendation import Query
from backdrop.storage.serialization import flatten_dataclass
from recsys.data.times import DAY, HOUR
from recsys.signals import SIGNALS
from recsys.signals.attention_keys import AttentionKeys
from tests.support.cli_runner import ALL_SIGNALS_VARIANT
from tests.support.finished_runs import load_run_with_default
from tests.support.updater_harness import (
    UpdaterHarness,
    assert_same_scores,
    compute_scores,
    list_feed_requests,
    parse_local_time,
)


@pytest.fixture(scope="module")
def run(all_signals_run):
    return load_run_with_default(all_signals_run, ALL_SIGNALS_VARIANT)


@pytest.fixture
def harness(run, tmp_path):
    return UpdaterHarness(run.bundle(), tmp_path)


def assert_same_snapshot(actual, expected, description):
    actual_arrays = flatten_dataclass(actual)
    for field, expected_array in flatten_dataclass(expected).items():
        message = f"{field} of {description}"
        if isinstance(actual, AttentionKeys) and field == "rows":  # summation order may differ
            np.testing.assert_allclose(
                np.sort(actual_arrays[field], 0),
                np.sort(expected_array, 0),
                atol=1e-5,
                err_msg=message,
            )
        elif field != "log_repeats":
            np.testing.assert_array_equal(actual_arrays[field], expected_array, message)


def test_updater_replay_reproduces_sweep_snapshots(run, harness, tiny_dataset):
    run_bundle = run.model().bundle
    timeline = run_bundle.shop.timeline
    assert set(run_bundle.snapshots) == set(SIGNALS), "add a new signal to ALL_SIGNALS_VARIANT"

    harness.feed_dataset(tiny_dataset)

    for segment in timeline.get_split_segments("test"):
        snapshots = harness.advance_to(timeline.get_segment_start(segment)).bundle.snapshots
        for name, expected in run_bundle.snapshots.items():
            (actual,) = snapshots[name].values()
            assert_same_snapshot(actual, expected[segment], f"{name} in segment {segment}")


def test_updater_replay_starts_without_test_period(run, harness):
    start_time = harness.updater.start_time

    shop = harness.advance_to(start_time + DAY).bundle.shop

    assert shop.purchases.time.max() < start_time
    assert len(shop.items.ids) < len(run.model().bundle.shop.items.ids)
    assert harness.updater.get_offline_version().end_time == start_time


def test_updater_replay_without_posts_reuses_no_stream_snapshot(run, harness, tiny_dataset):
    for table, rows in list_feed_requests(tiny_dataset, harness.updater.start_time):
        if table != "posts":
            harness.send_rows(table, rows)
    run_bundle = run.model().bundle
    now = harness.updater.start_time + 2 * DAY
    segment = run_bundle.shop.timeline.find_segment(now)

    for name, snapshots in harness.advance_to(now).bundle.snapshots.items():
        (snapshot,) = snapshots.values()
        arrays = flatten_dataclass(snapshot)
        run_arrays = flatten_dataclass(run_bundle.snapshots[name][segment])
        is_equal = all(np.array_equal(arrays[field], run_arrays[field]) for field in run_arrays)
        assert is_equal == (SIGNALS[name].reads == "sales"), name


def test_updater_counts_late_rows_in_full(run, harness, tiny_dataset):
    end_time = run.model().default_time
    delayed_requests = []
    for table, rows in list_feed_requests(tiny_dataset, harness.updater.start_time):
        if table == "items":
            harness.send_rows(table, rows)
            continue
        harness.send_rows(table, rows[1::2])
        delayed_requests.append((table, rows[::2]))
        if table == "posts":
            incomplete = harness.advance_to(min(parse_local_time(rows[-1]["created_at"]), end_time))
        if len(delayed_requests) > 2:  # a delay of one day
            harness.send_rows(*delayed_requests.pop(0))
    expected = compute_scores(run.model(), end_time)
    assert compute_scores(incomplete, end_time) != pytest.approx(expected, abs=1e-3)

    for table, rows in delayed_requests:
        harness.send_rows(table, rows)

    assert_same_scores(harness.advance_to(end_time), run.model(), end_time)
    assert harness.version.info.revision > incomplete.info.revision


def test_updater_counts_rows_of_the_run_once(run, tiny_dataset, tmp_path):
    harness = UpdaterHarness(run.bundle(), tmp_path, replay=False)
    assert harness.updater.known_until["interactions"] == run.model().bundle.shop.purchases.time[-1]
    harness.feed_dataset(tiny_dataset, start=0)
    assert_same_scores(
        harness.advance_to(harness.updater.start_time), run.model(), harness.updater.start_time
    )
    assert len(harness.version.bundle.shop.purchases) == len(run.model().bundle.shop.purchases)


def test_build_next_version_skips_on_time_rows(harness):
    now = harness.updater.start_time + HOUR
    harness.send_rows("posts", [{"created_at": now, "text": "台風"}])
    harness.advance_to(now)
    harness.send_rows("posts", [{"created_at": now + 1, "text": "台風"}])
    harness.send_rows("interactions", [{"user_id": "u", "item_id": "i000104", "timestamp": now}])
    assert harness.updater.build_next_version(now + 1) is None


def test_updater_scores_new_item_by_text_without_changing_other_scores(run, harness):
    now = harness.updater.start_time
    first = {
        "item_id": "a",
        "text": run.model().bundle.shop.items.texts[100],
        "available_from": now,
    }
    before = compute_scores(harness.advance_to(now), now)
    harness.send_rows(
        "items", [first, first | {"item_id": "z"}, {"item_id": "unrelated", "text": "量子と砂漠"}]
    )
    after = compute_scores(harness.advance_to(now), now)
    assert after["u000007", "a"] == pytest.approx(after["u000007", "z"], abs=1e-5)
    assert after["u000007", "a"] != pytest.approx(after["u000007", "unrelated"], abs=1e-3)
    assert {key: after[key] for key in before} == pytest.approx(before, abs=1e-5)


def test_updater_replaces_listing_of_known_item(harness):
    now = harness.updater.start_time
    item = {"item_id": "i000104", "text": "傘"}
    on_sale = []
    for change in ({"available_until": now}, {}, {"price": "0円"}, {}):
        assert harness.send_rows("items", [item | change]) == 1
        on_sale.append(("nobody", "i000104") in compute_scores(harness.advance_to(now), now))
    assert on_sale == [False, True, False, True]
    assert harness.send_rows("items", [item]) == 0


def test_updater_keeps_purchases_of_relisted_item(harness):
    now = harness.updater.start_time
    item = harness.advance_to(now).list_purchased_items("u000007", now)[0]
    harness.send_rows("items", [{"item_id": item, "text": "傘", "available_from": now}])
    assert item in harness.advance_to(now).list_purchased_items("u000007", now)


def test_updater_parses_each_price_independently(harness):
    now = harness.updater.start_time
    harness.send_rows("items", [{"item_id": "a", "text": "傘", "price": "1,200"}])
    before = compute_scores(harness.advance_to(now), now)
    harness.send_rows("items", [{"item_id": "b", "text": "傘", "price": "12,00"}])
    assert compute_scores(harness.advance_to(now), now)["nobody", "a"] == pytest.approx(
        before["nobody", "a"], abs=1e-5
    )


def test_updater_counts_purchase_once_its_item_arrives(harness):
    now = harness.updater.start_time
    harness.send_rows("interactions", [{"user_id": "new", "item_id": "soon", "timestamp": now - 1}])
    assert harness.advance_to(now).list_purchased_items("new", now) == []
    assert harness.updater.dropped_counts == {"purchases of an unknown or free item": 1}

    harness.send_rows("items", [{"item_id": "soon", "text": "傘"}])

    assert harness.advance_to(now).list_purchased_items("new", now) == ["soon"]
    assert harness.updater.dropped_counts == {}
    assert harness.version.recommend(Query("new"), now).known_user


def test_updater_bounds_step_count_long_after_run(run, tmp_path, monkeypatch):
    harness = UpdaterHarness(run.bundle(), tmp_path, replay=False)
    now = parse_local_time("2026-10-01 12:00")
    original_step = SIGNALS["ibtm"].step
    step_count = 0

    def count_step(*arguments):
        nonlocal step_count
        step_count += 1
        return original_step(*arguments)

    monkeypatch.setattr(SIGNALS["ibtm"], "step", count_step)
    harness.send_rows("items", [{"item_id": "new", "text": "傘"}])

    response = harness.advance_to(now).recommend(Query("u000007"), now)

    assert [(item.item_id, np.isfinite(item.score)) for item in response.items] == [("new", True)]
    assert (response.as_of, response.known_user) == ("2026-10-01T11:59:00+09:00", True)
    assert step_count == 3 * 64 + 1
