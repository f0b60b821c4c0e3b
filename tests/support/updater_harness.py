"""A model updater and its event log without a server, and assertions that compare scores."""

import json

import pyarrow.parquet as pq
import pytest

from backdrop.protocols.recommendation import Query
from backdrop.runs.event_log import EventLog
from backdrop.runs.run_directory import RunDirectory
from backdrop.tasks.purchases.live.feed import RowUploadPlan, ServedRun
from backdrop.tasks.purchases.live.updater import PurchaseModelUpdater
from recsys.data.times import DAY
from recsys.io.tables import NUMBERS_AS_STRINGS
from recsys.io.timestamps import parse_time

TIMEZONE = "Asia/Tokyo"
USER_IDS = ("u000001", "u000007", "u000042", "nobody")


def parse_local_time(time):
    return parse_time(time, TIMEZONE, "time")


def list_feed_requests(dataset, start):
    """Return the table name and the rows of each request that `feed` would send."""
    starts = dict.fromkeys(("posts", "interactions"), start)
    plan = RowUploadPlan.from_paths([dataset], ServedRun(TIMEZONE), starts, None)
    return [(table, json.loads(body)) for table, body in plan.iter_requests(DAY)]


class UpdaterHarness:
    """A driver that calls a `PurchaseModelUpdater` in the order that the writer does."""

    def __init__(self, bundle, directory, replay=True, **options):
        directory.mkdir(exist_ok=True)
        self.log = EventLog(directory / "events.sqlite")
        self.updater = PurchaseModelUpdater(bundle, self.log, replay, **options)
        self.version = None
        self.now = self.updater.start_time

    def send_rows(self, table, rows, exported_at=None):
        """Append `rows` to the log, and return the number that are not repeats."""
        batch = self.updater.parse_rows(table, json.loads(json.dumps(rows), **NUMBERS_AS_STRINGS))
        batch = self.updater.merge_batch(table, batch, self.now, exported_at)
        new_events = self.log.append_events(table, batch.events)
        return len(new_events) if batch.accepted_count is None else batch.accepted_count

    def feed_dataset(self, dataset, start=None):
        if start is None:
            start = self.updater.start_time
        for table, rows in list_feed_requests(dataset, start):
            self.send_rows(table, rows)

    def advance_to(self, timestamp):
        """Return the model version for `timestamp`, ready to score."""
        self.now = timestamp
        self.version = self.updater.build_next_version(timestamp) or self.version
        self.updater.compact_log()
        self.version.warm_up()
        return self.version


def compute_scores(version, timestamp):
    """Return the score of every item on sale for each of `USER_IDS`, by user id and item id."""
    return {
        (user_id, item.item_id): item.score
        for user_id in USER_IDS
        for item in version.recommend(Query(user_id, 1000), timestamp).items
    }


def assert_same_scores(actual, expected, timestamp):
    actual_scores = compute_scores(actual, timestamp)
    assert len(actual_scores) > len(USER_IDS)
    assert actual_scores == pytest.approx(compute_scores(expected, timestamp), abs=1e-5)


def read_evaluated_cases(run_directory, variant):
    """Return the test cases with the exported seed's scores, sorted by time."""
    run = RunDirectory(run_directory)
    filters = [("seed", "=", run.read_results()[variant].seed)]
    predictions = pq.read_table(run.get_predictions_path(variant), filters=filters)
    return predictions.sort_by("timestamp").to_pylist()


def assert_scored_as_evaluated(client, case, **query_fields):
    """Assert that the server gives the score of a test case, and return its response."""
    query = {"user_id": case["user_id"], "at": case["timestamp"].isoformat(), "k": 1000}
    response = client.post("/v1/recommend", json=query | query_fields).raise_for_status().json()
    scores = {item["item_id"]: item["score"] for item in response["items"]}
    assert scores[case["item_id"]] == pytest.approx(case["score"], abs=1e-4)
    return response
