"""SIGKILL of the test's own server processes while rows are being sent."""

import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import psutil

from backdrop.api import load_run
from tests.support.cli_runner import ALL_SIGNALS_VARIANT, find_actor_processes, run_server
from tests.support.updater_harness import (
    assert_scored_as_evaluated,
    list_feed_requests,
    read_evaluated_cases,
)

ROWS_PER_REQUEST = 25
RECOVERY_TIMEOUT_SECONDS = 120


class RequestSender:
    """A client that sends write requests in order, and resumes after the last acknowledged one."""

    def __init__(self, requests):
        self.requests = requests
        self.acknowledged_count = 0

    def count_acknowledged_rows(self):
        return sum(len(rows) for _, rows in self.requests[: self.acknowledged_count])

    def send_until_error(self, client, end_index):
        with suppress(httpx.HTTPError):
            for table, rows in self.requests[self.acknowledged_count : end_index]:
                client.post(f"/v1/{table}", json=rows).raise_for_status()
                self.acknowledged_count += 1

    def send_with_retries(self, client, end_index):
        deadline = time.monotonic() + RECOVERY_TIMEOUT_SECONDS
        while self.acknowledged_count < end_index:
            assert time.monotonic() < deadline, "the server did not recover"
            self.send_until_error(client, end_index)
            time.sleep(0.1)

    def kill_while_sending(self, client, processes):
        start_index = self.acknowledged_count
        with ThreadPoolExecutor(1) as executor:
            future = executor.submit(self.send_until_error, client, start_index + 12)
            while self.acknowledged_count < start_index + 3:
                assert not future.done(), "a write failed before any process was killed"
                time.sleep(0.01)
            time.sleep(0.02)
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def count_logged_rows(state_directory):
    with closing(sqlite3.connect(state_directory / "events.sqlite")) as connection:
        return connection.execute("SELECT count(*) FROM events").fetchone()[0]


def test_server_keeps_acknowledged_rows_and_scores_across_crashes(
    all_signals_run, tiny_dataset, tmp_path
):
    swapped_run = shutil.copytree(all_signals_run, tmp_path / "run")
    state = tmp_path / "state"
    timeline = load_run(swapped_run).model().bundle.shop.timeline
    test_start = timeline.get_segment_start(timeline.test)
    requests = [
        (table, rows[start : start + ROWS_PER_REQUEST])
        for table, rows in list_feed_requests(tiny_dataset, test_start)
        for start in range(0, len(rows), ROWS_PER_REQUEST)
    ]
    total_row_count = sum(len(rows) for _, rows in requests)
    sender = RequestSender(requests)
    arguments = all_signals_run, "--replay", "--state", state, "--variant", "popular"

    with run_server(*arguments) as (server, client):
        swap_request = {"run": str(swapped_run), "variant": ALL_SIGNALS_VARIANT}
        client.post("/v1/model", json=swap_request).raise_for_status()
        shutil.rmtree(swapped_run)  # a restart needs only the state directory, and keeps the swap
        for stage, deployment in enumerate(("replica", "writer"), start=1):
            (actor,) = find_actor_processes(server, deployment)
            sender.kill_while_sending(client, [actor])
            if deployment == "writer":
                client.post("/v1/recommend", json={"user_id": "u"}).raise_for_status()
            assert count_logged_rows(state) >= sender.count_acknowledged_rows()
            sender.send_with_retries(client, stage * (len(requests) // 4) + 13)
            assert find_actor_processes(server, deployment)[0].pid != actor.pid
        parent = psutil.Process(server.pid)
        sender.kill_while_sending(client, [parent, *parent.children(recursive=True)])
    assert total_row_count > count_logged_rows(state) >= sender.count_acknowledged_rows()

    with run_server(*arguments, port=client.base_url.port) as (server, client):
        assert "last swapped in" in server.startup_log
        reply = client.post("/v1/recommend", json={"user_id": "u"}).json()
        assert reply["verdict"] == load_run(all_signals_run).results[ALL_SIGNALS_VARIANT].verdict
        sender.send_with_retries(client, len(requests))
        assert count_logged_rows(state) == total_row_count

        # An uninterrupted replay gives the scores of offline evaluation: see test_replay.py.
        last_segment_start = timeline.get_segment_start(len(timeline) - 1)
        cases = [
            case
            for case in read_evaluated_cases(all_signals_run, ALL_SIGNALS_VARIANT)
            if case["timestamp"].timestamp() >= last_segment_start
        ]
        assert cases
        for case in cases:
            assert_scored_as_evaluated(client, case)
