"""Runs and event logs of format 1 are served with their recorded scores."""

import pytest

from tests.support import cli_runner
from tests.support.format_1 import (
    DIRECTORY,
    EXPECTED,
    assert_same_reply,
    copy_state,
)


@pytest.mark.parametrize(("name", "options"), [("live_state", []), ("replay_state", ["--replay"])])
def test_serve_gives_the_stored_scores_from_an_event_log(name, options, tmp_path):
    expected = EXPECTED["logs"][name]
    arguments = "--state", copy_state(name, tmp_path), *options
    with cli_runner.run_server(DIRECTORY / "purchase_run", *arguments) as (_, client):
        assert client.get("/v1/status").json()["log"]["rows"] == expected["rows"]
        for request in expected["requests"]:
            reply = client.post("/v1/recommend", json=request["query"]).json()

            assert_same_reply(reply, request["reply"])


def test_serve_gives_the_stored_scores_of_a_follow_run(tmp_path):
    with cli_runner.run_server(DIRECTORY / "follow_run", "--state", tmp_path) as (_, client):
        for request in EXPECTED["runs"]["follow_run"]["hybrid+learned"]:
            reply = client.post("/v1/recommend", json=request["query"]).json()

            assert_same_reply(reply, request["reply"] | {"at": reply["at"]})
