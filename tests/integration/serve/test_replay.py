"""A replay over HTTP on two replicas, followed by swaps and fuzzing. The tests run in order."""

import shutil
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from backdrop.api import load_run
from backdrop.protocols.recommendation import Query
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.live.feed import TIME_COLUMNS
from backdrop.tasks.purchases.recommender import PurchaseRecommender
from tests.support import cli_runner
from tests.support.cli_runner import ALL_SIGNALS_VARIANT
from tests.support.updater_harness import (
    assert_scored_as_evaluated,
    list_feed_requests,
    parse_local_time,
    read_evaluated_cases,
)

SCHEMATHESIS_CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.fixture(scope="module")
def client(all_signals_run, tmp_path_factory):
    """A client that opens a connection for each request, so that both replicas receive some."""
    arguments = "--replay", "--replicas", 2, "--state", tmp_path_factory.mktemp("state")
    arguments += "--variant", ALL_SIGNALS_VARIANT
    with cli_runner.run_server(all_signals_run, *arguments) as (_, client):
        client.headers["connection"] = "close"
        yield client


def test_replay_gives_evaluation_scores_in_every_segment(client, all_signals_run, tiny_dataset):
    timeline = load_run(all_signals_run).model().bundle.shop.timeline
    rows_by_segment = defaultdict(lambda: defaultdict(list))
    for table, rows in list_feed_requests(tiny_dataset, timeline.get_segment_start(timeline.test)):
        for row in rows:
            segment = timeline.find_segment(parse_local_time(row[TIME_COLUMNS[table]]))
            rows_by_segment[max(segment, timeline.test)][table].append(row)
    cases_by_segment = defaultdict(list)
    for case in read_evaluated_cases(all_signals_run, ALL_SIGNALS_VARIANT):
        cases_by_segment[timeline.find_segment(case["timestamp"].timestamp())].append(case)
    assert sum(map(len, cases_by_segment.values())) > 300

    for segment in timeline.get_split_segments("test"):
        for table, rows in rows_by_segment[segment].items():
            assert client.post(f"/v1/{table}", json=rows).json()["accepted"] == len(rows)
        revisions = set()
        for case in cases_by_segment[segment - 1][-1:]:  # an earlier version answers it
            assert_scored_as_evaluated(client, case)
        for case in cases_by_segment[segment]:
            response = assert_scored_as_evaluated(client, case)
            cutoff = max(timeline.get_segment_start(segment), case["timestamp"].timestamp() - 60)
            assert parse_local_time(response["as_of"]) == cutoff
            revisions.add(response["snapshot"].partition("#")[2])
        assert len(revisions) <= 1


def test_feed_of_logged_rows_adds_nothing(client, tiny_dataset):
    before = client.get("/v1/status").json()

    command = cli_runner.invoke_command("feed", tiny_dataset, "--url", client.base_url)

    output_rows = [line.split() for line in command.stdout.splitlines()]
    for table, row_count in before["log"]["rows"].items():
        assert [table, "0", f"{row_count:,}", "0"] in output_rows
    # The first export of the items is recorded as their source, which is a new revision.
    after = client.get("/v1/status").json()
    assert after == before | {"snapshot": after["snapshot"]}
    cli_runner.invoke_command("feed", tiny_dataset, "--url", client.base_url)
    assert client.get("/v1/status").json() == after


def test_metrics_include_both_replicas(client):
    families = text_string_to_metric_families(client.get("/metrics").text)

    samples = [sample for family in families for sample in family.samples]
    request_counts = [
        sample.value
        for sample in samples
        if sample.name == "backdrop_request_seconds_count"
        and sample.labels["route"] == "/v1/recommend"
    ]
    values = {sample.name: sample.value for sample in samples}
    assert len(request_counts) == 2
    assert sum(request_counts) > 200
    assert (values["backdrop_stale"], values["backdrop_replicas"]) == (0, 2)


def test_swap_answers_every_request_from_one_model(client, all_signals_run, completed_sweep):
    now = client.get("/v1/status").json()["now"]
    old = load_run(all_signals_run).recommend("u000007", at=now, variant=ALL_SIGNALS_VARIANT)
    # A replay swaps in the evaluated model, and not its refit.
    new_bundle = PurchaseBundle.load(load_run(completed_sweep.directory).bundle("boew+iegcn"))
    new = PurchaseRecommender.from_bundle(new_bundle).recommend(
        Query("u000007"), parse_local_time(now)
    )
    expected_scores = {
        expected.model_id: [item.score for item in expected.items] for expected in (old, new)
    }
    arguments = completed_sweep.directory, "--variant", "boew+iegcn", "--url", client.base_url

    responses = []
    with ThreadPoolExecutor(1) as executor:
        swap = executor.submit(cli_runner.run_command, "swap", *arguments)
        while not swap.done():
            response = client.post("/v1/recommend", json={"user_id": "u000007"})
            responses.append(response.raise_for_status().json())

    assert new.model_id in swap.result().stdout
    assert (responses[0]["model_id"], responses[-1]["model_id"]) == (old.model_id, new.model_id)
    for response in responses:
        scores = [item["score"] for item in response["items"]]
        assert scores == pytest.approx(expected_scores[response["model_id"]], abs=1e-4)


def test_swap_to_invalid_run_keeps_current_model(client, all_signals_run, tmp_path):
    before = client.get("/v1/status").json()
    corrupt_run = shutil.copytree(all_signals_run, tmp_path / "run")
    weights = corrupt_run / "models" / ALL_SIGNALS_VARIANT / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\0")
    expected_details = {corrupt_run: "weights.safetensors has changed", tmp_path: "is not a run"}

    for run, expected_detail in expected_details.items():
        response = client.post("/v1/model", json={"run": str(run), "variant": ALL_SIGNALS_VARIANT})
        assert response.status_code == 422
        assert expected_detail in response.json()["detail"]

    assert client.get("/v1/status").json() == before
    recommendation = client.post("/v1/recommend", json={"user_id": "u"}).json()
    assert recommendation["model_id"] == before["model_id"]


def test_routes_conform_to_openapi_description(client, all_signals_run, tmp_path):
    """Schemathesis generates valid and invalid requests from the description."""
    swap_request = {"run": str(all_signals_run), "variant": ALL_SIGNALS_VARIANT}
    before = client.post("/v1/model", json=swap_request).raise_for_status().json()
    arguments = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        str(client.base_url.join("/openapi.json")),
        f"--checks={','.join(SCHEMATHESIS_CHECKS)}",
        "--seed=0",
        "--max-examples=60",
        "--generation-database=none",
    ]

    command = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    assert command.returncode == 0, command.stdout[-5000:]
    after = client.get("/v1/status").json()
    assert "fault" not in after
    assert after["log"]["rows"]["items"] > before["log"]["rows"]["items"], "no row was valid"
