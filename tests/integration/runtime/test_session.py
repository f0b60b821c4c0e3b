"""Starting and stopping a private Ray."""

import os
import signal
import stat
import tempfile
from pathlib import Path

import psutil
import pytest

from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import RaySession
from recsys.errors import InputError, ResourceError


def test_session_starts_with_long_tmpdir(tmp_path, monkeypatch):
    import ray

    long_directory = tmp_path / ("d" * 100)
    long_directory.mkdir()
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    monkeypatch.setenv("TMPDIR", str(long_directory))
    monkeypatch.setattr(tempfile, "tempdir", None)

    with RaySession(CallbackList(), tmp_path / "ray.log") as session:
        session.start()
        private_directory = Path(ray.nodes()[0]["RayletSocketName"]).parents[3]
        mode = stat.S_IMODE(private_directory.stat().st_mode)

    assert mode == 0o700
    assert not private_directory.exists()
    assert list(long_directory.glob("ray/session_2*/logs/raylet.out"))


def test_session_reports_startup_timeout_and_kills_its_processes(tmp_path, monkeypatch):
    attempts = []
    started_processes = set()
    existing_processes = set(psutil.Process().children(recursive=True))

    def raise_timeout(*args, **kwargs):
        started_processes.update(psutil.Process().children(recursive=True))
        attempts.append(args)
        raise Exception("The current node timed out during startup.\nDetails")

    monkeypatch.setattr("ray._private.services.get_node", raise_timeout)
    log_path = tmp_path / "ray.log"

    with pytest.raises(ResourceError) as raised, RaySession(CallbackList(), log_path) as session:
        session.start()

    assert str(raised.value) == (
        "Ray did not start: The current node timed out during startup. "
        f"See {log_path}, and rerun the command"
    )
    assert len(attempts) == 2
    assert "Traceback" in log_path.read_text()
    new_processes = started_processes - existing_processes
    assert new_processes
    _, running_processes = psutil.wait_procs(new_processes, timeout=0)
    assert not running_processes


def test_session_after_import_ray_is_private_and_restores_process_state(tmp_path):
    import ray

    existing_children = set(psutil.Process().children())
    environment = dict(os.environ)
    sigterm_handler = signal.getsignal(signal.SIGTERM)

    with RaySession(CallbackList(), tmp_path / "ray.log") as session:
        session.start()
        listening_hosts = {
            connection.laddr.ip.removeprefix("::ffff:")
            for process in {psutil.Process(), *psutil.Process().children()} - existing_children
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        authentication_mode = ray._raylet.get_authentication_mode()
        with (
            pytest.raises(InputError, match="already connected"),
            RaySession(CallbackList(), tmp_path / "ray.log") as second_session,
        ):
            second_session.start()
        assert ray.is_initialized()

    assert listening_hosts == {"127.0.0.1"}
    assert authentication_mode == ray._raylet.AuthenticationMode.TOKEN
    assert dict(os.environ) == environment
    assert signal.getsignal(signal.SIGTERM) is sigterm_handler
