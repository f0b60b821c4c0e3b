"""The rows that an updater deletes from the event log."""

import sqlite3
from contextlib import closing

import pyarrow.parquet as pq

from backdrop.api import load_run
from recsys.data.times import DAY, HOUR, format_time
from tests.support.updater_harness import (
    TIMEZONE,
    UpdaterHarness,
    assert_same_scores,
)


def count_logged_rows(harness):
    with harness.log.open_snapshot() as snapshot:
        return snapshot.count_rows()


def test_compact_log_keeps_enough_state_for_restart(completed_sweep, tiny_dataset, tmp_path):
    bundle = load_run(completed_sweep.directory).bundle("boew+iegcn")
    harness = UpdaterHarness(bundle, tmp_path)
    texts = pq.read_table(tiny_dataset / "posts.parquet")["text"].to_pylist()
    harness.send_rows("items", [{"item_id": index, "text": texts[index]} for index in range(5)])

    post_counts = []
    for days in range(5, 81, 5):
        now = harness.updater.start_time + days * DAY
        posts = [
            {"created_at": timestamp, "text": texts[timestamp // HOUR % len(texts)]}
            for timestamp in range(now - 5 * DAY, now, HOUR)
        ]
        harness.send_rows("posts", posts)
        harness.advance_to(now)
        post_counts.append(count_logged_rows(harness)["posts"])
    assert post_counts[-3:] == [64 * 24] * 3

    # Without the older posts, only the stored signal state can reproduce the scores.
    with closing(sqlite3.connect(tmp_path / "events.sqlite")) as connection, connection:
        connection.execute("DELETE FROM events WHERE kind = 'posts' AND time < ?", [now - 7 * DAY])
    assert_same_scores(UpdaterHarness(bundle, tmp_path).advance_to(now), harness.version, now)


def test_compact_log_deletes_expired_rows_except_items_of_the_run(completed_sweep, tmp_path):
    harness = UpdaterHarness(load_run(completed_sweep.directory).bundle("recent"), tmp_path)
    now = harness.updater.start_time
    ended = {"text": "傘", "available_until": format_time(now + 1, TIMEZONE)}
    harness.send_rows("items", [ended | {"item_id": "new"}, ended | {"item_id": "i000104"}])
    harness.send_rows("interactions", [{"user_id": "u", "item_id": "new", "timestamp": now}])

    harness.advance_to(now + 365 * DAY)
    assert count_logged_rows(harness) == {"items": 2, "interactions": 1}

    harness.advance_to(now + 368 * DAY)
    assert count_logged_rows(harness) == {"items": 1, "interactions": 0}
