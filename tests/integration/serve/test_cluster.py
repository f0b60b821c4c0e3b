"""Serving on an existing Ray cluster: `serve --address`, and the builder for `serve deploy`."""

import json

import httpx

from tests.support import cli_runner
from tests.support.cli_runner import find_actor_processes, find_free_port

CLUSTER_SCRIPT = """
import inspect, json, logging, os, sys, time
from pathlib import Path
from backdrop.runtime import RaySession
from backdrop.integrations.terminal import show_progress

with show_progress() as callbacks, RaySession(callbacks, Path("ray.log")) as session:
    session.start()
    import ray
    from ray import serve
    from backdrop.app import build

    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[2])})
    inspect.signature(build)  # as `serve deploy` does, which evaluates the annotations
    serve.run(build({"run": sys.argv[1], "state": "deployed_state"}))
    variables = {name: value for name, value in os.environ.items() if name.startswith("RAY_")}
    Path("ray.json").write_text(json.dumps([ray.get_runtime_context().gcs_address, variables]))
    logging.getLogger("backdrop").info("Ready")
    time.sleep(600)
"""
NEW_ITEM = {"item_id": "new", "text": "傘"}


def has_new_item(client):
    return client.post("/v1/recommend", json={"user_id": "u", "candidates": ["new"]}).is_success


def test_serve_shares_cluster_with_deployed_application(completed_sweep, tmp_path):
    run = completed_sweep.directory
    (tmp_path / "run_cluster.py").write_text(CLUSTER_SCRIPT)
    port = find_free_port()
    proxy_client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)
    cluster = cli_runner.start_command(run, port, script="run_cluster.py", cwd=tmp_path)

    with cli_runner.terminate_on_exit(cluster), proxy_client:
        cli_runner.wait_for_output(cluster, "Ready")
        assert proxy_client.post("/v1/items", json=[NEW_ITEM]).json()["accepted"] == 1

        address, environment = json.loads((tmp_path / "ray.json").read_text())
        arguments = "--address", address, "--state", tmp_path / "joined_state"
        with cli_runner.run_server(run, *arguments, **environment) as (_, client):
            assert not has_new_item(client)
            client.post("/v1/items", json=[NEW_ITEM]).raise_for_status()
            assert has_new_item(client)
            assert len(find_actor_processes(cluster, "writer")) == 2
        assert len(find_actor_processes(cluster, "writer")) == 1
        assert has_new_item(proxy_client)

        environment["RAY_AUTH_TOKEN"] = "invalid"
        command = cli_runner.run_command(
            "serve", run, "--port", find_free_port(), *arguments, status=2, **environment
        )
        assert "can't join Ray" in command.stderr


def test_prepare_fails_promptly_for_unreachable_cluster(tiny_dataset, tmp_path):
    arguments = "prepare", "--data", tiny_dataset, "--address", "auto", f"store={tmp_path}"

    command = cli_runner.run_command(
        *arguments, status=2, RAY_ADDRESS=f"127.0.0.1:{find_free_port()}"
    )

    assert "can't join Ray at auto" in command.stderr
