"""The `serve` command on Ray, over real HTTP."""

import ipaddress
import signal
import socket
import time

import grpc
import httpx
import psutil
import pytest

from tests.support import cli_runner
from tests.support.updater_harness import assert_scored_as_evaluated, read_evaluated_cases


@pytest.fixture(scope="module")
def server(completed_sweep, tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    with cli_runner.run_server(completed_sweep.directory, "--state", state) as process_and_client:
        yield process_and_client


@pytest.fixture
def process(server):
    return server[0]


@pytest.fixture
def client(server):
    return server[1]


def assert_serves_evaluation_scores(client, run_directory, variant):
    for case in read_evaluated_cases(run_directory, variant)[::15]:
        for query_fields in ({}, {"candidates": [case["item_id"]]}):
            assert assert_scored_as_evaluated(client, case, **query_fields)["model"] == variant


def start_request(port, path, content_length):
    """Send the headers of a POST request, and return the connection."""
    connection = socket.create_connection(("127.0.0.1", port), 30)
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    connection.sendall(f"{head}content-length: {content_length}\r\n\r\n".encode())
    return connection


def read_status_code(connection):
    with connection:
        return int(connection.recv(12).removeprefix(b"HTTP/1.1 "))


def is_stopped(process):
    statuses = (psutil.Process(thread.id).status() for thread in process.threads())
    return all(status == psutil.STATUS_STOPPED for status in statuses)


def test_serve_gives_evaluation_scores_of_best_model(client, completed_sweep):
    variant = completed_sweep.results["best"]

    assert_serves_evaluation_scores(client, completed_sweep.directory, variant)


def test_serve_answers_unknown_user_at_end_of_data(process, client):
    last_segment_start = "2017-06-28T22:00:00+09:00"

    response = client.post("/v1/recommend", json={"user_id": 42}).json()

    assert len(response["items"]) == 10
    assert (response["known_user"], response["synthetic"]) == (False, True)
    assert response["as_of"] == last_segment_start
    assert last_segment_start in process.startup_log
    assert client.get("/healthz").json() == {"status": "ok"}


def test_serve_listens_on_loopback_or_requires_ray_token(process, client):
    """Serve opens a public gRPC port for each actor, and has no setting to prevent it."""
    parent = psutil.Process(process.pid)
    addresses = [
        connection.laddr
        for server_process in (parent, *parent.children(recursive=True))
        for connection in server_process.net_connections()
        if connection.status == "LISTEN"
    ]
    loopback_addresses = [
        address
        for address in addresses
        if ipaddress.ip_address(address.ip.removeprefix("::ffff:")).is_loopback
    ]

    assert client.base_url.port in [address.port for address in loopback_addresses]
    assert len(addresses) - len(loopback_addresses) <= 2
    for address in set(addresses) - set(loopback_addresses):
        channel = grpc.insecure_channel(f"127.0.0.1:{address.port}")
        with channel, pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=10)


def test_serve_rejects_oversized_body_before_it_is_sent(client):
    assert read_status_code(start_request(client.base_url.port, "/v1/posts", 2**30)) == 413


def test_serve_answers_503_under_overload_and_recovers(process, client):
    body = b'{"user_id": "u"}'
    port = client.base_url.port
    (replica,) = cli_runner.find_actor_processes(process, "replica")
    connections = [start_request(port, "/v1/recommend", len(body)) for _ in range(400)]
    httpx.get(client.base_url.join("/healthz"), trust_env=False)  # accepted after all the others

    replica.suspend()  # so that all the bodies arrive at once
    try:
        while not is_stopped(replica):
            time.sleep(0.01)
        for connection in connections:
            connection.sendall(body)
    finally:
        replica.resume()

    assert set(map(read_status_code, connections)) == {200, 503}
    assert client.post("/v1/recommend", json={"user_id": "u"}).status_code == 200


def test_serve_excludes_purchase_once_it_is_acknowledged(client):
    query = {"user_id": "new", "k": 1000, "exclude_bought": True}
    before = client.post("/v1/recommend", json=query).json()
    top_item_id, *other_item_ids = (item["item_id"] for item in before["items"])
    purchase = {"user_id": "new", "item_id": top_item_id, "timestamp": before["at"]}

    client.post("/v1/interactions", json=[purchase]).raise_for_status()

    after = client.post("/v1/recommend", json=query).json()
    assert {item["item_id"] for item in after["items"]} == set(other_item_ids)


def list_status_codes(client, token):
    client.headers["Authorization"] = f"Bearer {token}"
    responses = [client.get(path) for path in ("/healthz", "/v1/status", "/metrics")]
    responses += [client.post(f"/v1/{route}", json=[]) for route in ("recommend", "items", "model")]
    return [response.status_code for response in responses]


def test_serve_on_one_cpu_enforces_tokens_and_stops_cleanly(completed_sweep, tmp_path):
    run = completed_sweep.directory
    arguments = "--variant", "boew+iegcn", "--state", tmp_path
    options = {"one_cpu": True, "BACKDROP_TOKEN": "read", "BACKDROP_WRITE_TOKEN": "write"}

    with cli_runner.run_server(run, *arguments, **options) as (process, client):
        assert list_status_codes(client, "invalid") == [200, 401, 401, 401, 401, 401]
        assert list_status_codes(client, "write") == [200, 200, 200, 422, 200, 422]
        assert list_status_codes(client, "read") == [200, 200, 200, 422, 403, 403]
        assert_serves_evaluation_scores(client, run, "boew+iegcn")
        swap = cli_runner.run_command(
            "swap", run, "--url", client.base_url, status=2, BACKDROP_TOKEN="read"
        )
        assert "read-only" in swap.stderr

        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

    _, remaining = psutil.wait_procs(children, 30)
    assert [child for child in remaining if child.status() != psutil.STATUS_ZOMBIE] == []
