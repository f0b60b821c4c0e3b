"""The driver's handle on a tracker's subprocess."""

import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from backdrop.integrations.tracking.messages import CALL_TIMEOUT_SECONDS, WorkerFailure
from backdrop.integrations.tracking.tracked_run import TrackedRun

EXIT_TIMEOUT_SECONDS = 3


class TrackerError(Exception):
    """A tracker's subprocess reported an error, or died."""


class WorkerProcess:
    """A running `worker`. Only `kill` may be called from another thread."""

    def __init__(self, writer: str, run_directory: Path, environment: Mapping[str, str]) -> None:
        self._connection, worker_connection = multiprocessing.Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            arguments = [writer, str(run_directory), str(descriptor)]
            self._process = psutil.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *arguments],
                env={**environment, "PYTHONPATH": _get_import_path(environment)},
                pass_fds=[descriptor],
                stdin=subprocess.DEVNULL,
                # The libraries print a line for each retry, which may contain a credential.
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # it must outlive Ctrl-C to record the interruption
            )

    def receive_reply(self) -> Any:
        """Wait for the next reply. The first is a `WorkerReady`.

        Raises:
            TrackerError: If the worker failed or died.
        """
        try:
            reply = self._connection.recv()
        except EOFError, OSError:
            status = self._process.wait()
            if status == -signal.SIGALRM:
                raise TrackerError(f"no response within {CALL_TIMEOUT_SECONDS} s") from None
            raise TrackerError(f"its process exited with status {int(status)}") from None
        if isinstance(reply, WorkerFailure):
            raise TrackerError(reply.cause)
        return reply

    def write_run(self, run: TrackedRun) -> None:
        """Return once the tracker has `run`, or raise `TrackerError`."""
        with suppress(OSError):  # `receive_reply` reports why the worker is gone
            self._connection.send(run)
        self.receive_reply()

    def close(self) -> None:
        """Let the worker exit, and kill it after `EXIT_TIMEOUT_SECONDS`."""
        self._connection.close()
        with suppress(psutil.TimeoutExpired):
            self._process.wait(EXIT_TIMEOUT_SECONDS)
        self.kill()
        self._process.wait()

    def kill(self) -> None:
        """Kill the worker and its descendants, such as W&B's service process."""
        with suppress(psutil.NoSuchProcess):
            for process in [*self._process.children(recursive=True), self._process]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _get_import_path(environment: Mapping[str, str]) -> str:
    """Return a PYTHONPATH with which the worker finds the packages that the driver finds."""
    directories = [environment.get("PYTHONPATH"), *sys.path]
    return os.pathsep.join(str(directory) for directory in directories if directory)
