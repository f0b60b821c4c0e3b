"""Fails a unit test that starts Ray or a command in a subprocess."""

import pytest

from backdrop.runtime import RaySession
from tests.support import cli_runner


@pytest.fixture(autouse=True)
def _forbid_ray_and_subprocesses(monkeypatch):
    def fail_test(*_arguments, **_options):
        pytest.fail("a test that starts Ray or a subprocess belongs in tests/integration")

    monkeypatch.setattr(RaySession, "start", fail_test)
    monkeypatch.setattr(cli_runner, "start_command", fail_test)
