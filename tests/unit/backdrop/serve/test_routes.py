"""The routes, served by a real writer and replica in this process, with fakes in place of Ray."""

import asyncio
import json
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
from anyio.from_thread import start_blocking_portal

from backdrop.app import ServeOptions
from backdrop.serve import replica_state, served_model
from backdrop.serve.replica import Replica
from backdrop.serve.writer import Writer
from recsys.data.times import DAY, HOUR
from recsys.errors import ModelError
from recsys.models.inference import InferenceScorer
from tests.support.cli_runner import find_free_port
from tests.support.format_1 import DIRECTORY

PURCHASE_RUN = DIRECTORY / "purchase_run"
JSON_HEADERS = {"content-type": "application/json"}


class FakeDeploymentHandle:
    def __init__(self, deployment):
        self._deployment = deployment

    def __getattr__(self, name):
        method = getattr(self._deployment, name)
        return SimpleNamespace(remote=lambda *arguments: asyncio.create_task(method(*arguments)))


class InProcessReplica(Replica):
    """A replica without the asynchronous destructor, which only Serve awaits."""

    def __del__(self):
        pass


async def create_deployment(deployment_class, *arguments):
    deployment = deployment_class.__new__(deployment_class)
    await deployment.__init__(*arguments)
    return deployment


@contextmanager
def serve_in_process(run_directory, state_directory):
    """Yield an HTTP client for a server that runs in a thread."""
    port = find_free_port()
    options = ServeOptions(run=str(run_directory), state=state_directory, port=port)
    config = options.to_server_config()
    fake_ray = SimpleNamespace(put=pickle.dumps, get=pickle.loads)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(served_model, "ray", fake_ray)
        monkeypatch.setattr(replica_state, "ray", fake_ray)
        monkeypatch.setattr(sys, "setswitchinterval", lambda _seconds: None)
        with start_blocking_portal() as portal:
            with monkeypatch.context() as startup_patch:
                startup_patch.setenv("RAY_AUTH_MODE", "token")
                writer = portal.call(create_deployment, Writer, config)
                handle = FakeDeploymentHandle(writer)
                replica = portal.call(create_deployment, InProcessReplica, config, handle)
            base_url = f"http://127.0.0.1:{port}"
            try:
                with httpx.Client(base_url=base_url, timeout=60, trust_env=False) as client:
                    yield client
            finally:
                portal.call(Replica.__del__, replica)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client for a server whose state no test changes."""
    with serve_in_process(PURCHASE_RUN, tmp_path_factory.mktemp("state")) as client:
        yield client


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        ("{}", "user_id"),
        ("{", "JSON"),
        ('{"user_id": "u", "k": 0}', "k"),
        ('{"user_id": "u", "k": NaN}', "k"),
        ('{"user_id": "u", "k": 10001}', "10000"),
        (json.dumps({"user_id": "u", "candidates": [1] * 10_001}), "at most 10000"),
        ('{"user_id": NaN}', "user_id"),
        ('{"user_id": "u", "at": "2017-06-31"}', "2017-06-31"),
        ('{"user_id": "u", "explain": "no"}', "explain"),
        ('{"user_id": "u", "explain": true, "k": 101}', "at most 100"),
        ('{"user_id": "u", "top": 3}', "top"),
        ('{"user_id": "\\ud800"}', "JSON"),
        ('{"user_id": "u", "at": "noon"}', "'noon'"),
        ('{"user_id": "u", "at": "2017-06-02"}', "2017-06-15T10:00:00+09:00 or later"),
        ('{"user_id": "u", "candidates": ["zzz"]}', "'zzz'"),
    ],
    ids=lambda value: value[:50],
)
def test_recommend_answers_422_with_cause(client, body, expected_detail):
    response = client.post("/v1/recommend", content=body, headers=JSON_HEADERS)

    assert response.status_code == 422
    assert expected_detail in response.json()["detail"]


def test_docs_page_loads_openapi_description(client):
    assert "/openapi.json" in client.get("/docs").raise_for_status().text


@pytest.mark.parametrize(
    ("route", "content", "headers", "expected_status_code"),
    [
        ("posts", b"[]", {"content-type": "text/plain"}, 415),
        ("posts", b"{}", JSON_HEADERS, 422),
        ("posts", b"[" * 100_000, JSON_HEADERS, 422),
        ("posts", b"[" + b"{}," * 10_000 + b"{}]", JSON_HEADERS, 413),
        ("posts", b'[{"created_at": "2099-01-01", "text": ""}]', JSON_HEADERS, 422),
        ("posts", b"[]", JSON_HEADERS | {"host": "rebound.example"}, 403),
        ("recommend", [b" " * 2**19] * 3, JSON_HEADERS, 413),
        ("model", b'{"run": "\\u0000"}', JSON_HEADERS, 422),
    ],
    ids=lambda value: str(value)[:30],
)
def test_rejected_request_changes_no_state(client, route, content, headers, expected_status_code):
    before = client.get("/v1/status").json()

    response = client.post(f"/v1/{route}", content=content, headers=headers)

    after = client.get("/v1/status").json()
    assert response.status_code == expected_status_code
    assert (after["log"], after["now"]) == (before["log"], before["now"])


def test_openapi_describes_declared_tables(client):
    paths = client.get("/openapi.json").json()["paths"]

    body = paths["/v1/interactions"]["post"]["requestBody"]["content"]["application/json"]
    assert body["schema"]["items"]["required"] == ["user_id", "item_id", "timestamp"]
    assert [option["name"] for option in paths["/v1/items"]["post"]["parameters"]] == [
        "exported_at"
    ]
    assert "parameters" not in paths["/v1/posts"]["post"]


def test_metrics_report_row_count_of_each_table(client):
    lines = client.get("/metrics").text.splitlines()

    assert {'backdrop_log_rows{table="items"} 0.0', "backdrop_stale 0.0"} <= set(lines)


def test_write_of_recent_rows_starts_clock_and_takes_effect(tmp_path):
    now = int(time.time())
    items = [
        {"item_id": "umbrella", "text": "台風の傘", "available_from": now - 60},
        {"item_id": "boots", "text": "雨の長靴"},
        {"item_id": "tomorrow", "text": "傘", "available_from": now + DAY},
    ]
    purchases = [{"user_id": "new", "item_id": "boots", "timestamp": now + 30}]

    with serve_in_process(PURCHASE_RUN, tmp_path) as client:

        def post_json(route, body):
            return client.post(f"/v1/{route}", json=body).json()

        def get_item_ids(**query):
            response = post_json("recommend", {"user_id": "new"} | query)
            return {item["item_id"] for item in response["items"]}

        assert post_json("posts", [{"created_at": now, "text": "雨"}])["accepted"] == 1
        assert client.get("/v1/status").json()["clock"] == "live"
        assert post_json("items", items) == {"accepted": 3, "repeats": 0, "late": 0}
        assert get_item_ids() == {"umbrella", "boots"}
        assert post_json("interactions", purchases) == {"accepted": 1, "repeats": 0, "late": 0}
        assert get_item_ids(exclude_bought=True) == {"umbrella"}
        assert post_json("interactions", purchases) == {"accepted": 0, "repeats": 1, "late": 0}
        assert get_item_ids() == {"umbrella", "boots"}
        assert post_json("posts", [{"created_at": now - DAY, "text": "台風"}])["late"] == 1

        status = client.get("/v1/status").json()
        assert (status["clock"], status["log"]["rows"]["items"]) == ("live", 3)
        assert 0 <= status["snapshot_age_seconds"] <= 12 * HOUR
        gap_response = post_json("recommend", {"user_id": "u", "at": "2020-01-01"})
        assert "no snapshot is kept" in gap_response["detail"]
        assert len(get_item_ids(at="2017-06-24 12:00", k=8)) == 8

        swap = {"run": str(PURCHASE_RUN), "variant": "recent"}
        assert post_json("model", swap)["model"] == "recent"
        assert get_item_ids(exclude_bought=True) == {"umbrella"}


def test_concurrent_writes_share_a_transaction_and_get_their_own_responses(tmp_path, monkeypatch):
    row = {"user_id": "u", "item_id": "i", "timestamp": int(time.time())}
    bodies = [
        [row | {"item_id": "first"}],
        [row, row | {"item_id": "other"}],
        [row],
        [row | {"item_id": "future", "timestamp": row["timestamp"] + DAY}],
        [row | {"item_id": "returned", "quantity": -1}],
        {"rows": []},
    ]
    group_sizes = []
    write_rows = Writer.write_rows

    async def write_slowly(writer, table, group, exported_at):
        group_sizes.append(len(group))
        await asyncio.sleep(0.5 if len(group_sizes) == 1 else 0)
        return await write_rows(writer, table, group, exported_at)

    monkeypatch.setattr(Writer, "write_rows", write_slowly)
    with serve_in_process(PURCHASE_RUN, tmp_path) as client, ThreadPoolExecutor(6) as executor:
        responses = list(
            executor.map(lambda body: client.post("/v1/interactions", json=body), bodies)
        )
        row_counts = client.get("/v1/status").json()["log"]["rows"]

    assert len(group_sizes) < len(bodies)
    assert [response.status_code for response in responses] == [200, 200, 200, 422, 200, 422]
    first, pair, single, future, returned, _ = (response.json() for response in responses)
    assert first == {"accepted": 1, "repeats": 0, "late": 0}
    assert (pair["accepted"], single["accepted"]) in [(2, 0), (1, 1)]
    assert pair["repeats"] + single["repeats"] == 1
    assert "in the future" in future["detail"]
    assert returned["left_out"] == {"a return": 1}
    assert row_counts["interactions"] == 3


def test_write_answers_422_for_model_without_tables(tmp_path):
    with serve_in_process(DIRECTORY / "follow_run", tmp_path) as client:
        for table in ("posts", "interactions", "items"):
            response = client.post(f"/v1/{table}", json=[{"item_id": "1", "text": "x"}])

            assert response.status_code == 422
            assert "takes no new rows" in response.json()["detail"]
        assert client.post("/v1/recommend", json={"user_id": "1"}).is_success
        assert client.get("/v1/status").json()["log"]["known_until"] == {}


def test_recommend_answers_500_without_details_if_model_fails(client, monkeypatch, caplog):
    def raise_model_error(*_arguments):
        raise ModelError("/private/mine.py, line 3: KeyError")

    monkeypatch.setattr(InferenceScorer, "score", raise_model_error)

    response = client.post("/v1/recommend", json={"user_id": "u000007"})

    assert response.status_code == 500
    assert "mine.py" not in response.text
    assert "mine.py, line 3" in caplog.text
