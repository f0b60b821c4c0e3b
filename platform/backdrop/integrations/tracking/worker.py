"""The subprocess that runs one tracker's library.

Its arguments are the `TrackerWriter` as `module:class`, the run directory, and the file descriptor
of its connection to the driver. It sends a `WorkerReady`, and then answers each `TrackedRun` with
None. After an exception it sends a `WorkerFailure` and exits.
"""

import pkgutil
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock

from backdrop.integrations.tracking.messages import (
    CALL_TIMEOUT_SECONDS,
    WorkerFailure,
    WorkerReady,
)
from backdrop.integrations.tracking.tracked_run import TrackedRun, TrackerWriter


def serve_requests(writer: TrackerWriter, connection: Connection) -> None:
    """Write runs until the driver closes `connection` or dies, and then end the running ones."""
    running_runs: dict[str, TrackedRun] = {}
    for run in _receive_runs(connection, WorkerReady(writer.destination, writer.is_remote)):
        writer.write_run(run)
        if run.status == "running":
            running_runs[run.key] = run
        else:
            running_runs.pop(run.key, None)
    for run in reversed(running_runs.values()):
        signal.alarm(CALL_TIMEOUT_SECONDS)
        writer.write_run(replace(run, status="interrupted"))


def _receive_runs(connection: Connection, ready: WorkerReady) -> Iterator[TrackedRun]:
    """Yield each request under the call timeout, and acknowledge it when the next is due."""
    with suppress(EOFError, OSError):
        connection.send(ready)
        while True:
            signal.alarm(0)
            run = connection.recv()
            signal.alarm(CALL_TIMEOUT_SECONDS)
            yield run
            connection.send(None)


def main() -> None:
    writer_name, run_directory, descriptor = sys.argv[1:]
    # SIGALRM terminates a process that hangs, even if the driver was killed.
    signal.alarm(CALL_TIMEOUT_SECONDS)
    with Connection(int(descriptor)) as connection:
        try:
            writer_type = pkgutil.resolve_name(writer_name)
            # The worker of a killed driver may still be writing when the sweep is resumed.
            with FileLock(Path(run_directory, f".{writer_type.__name__}.lock")):
                serve_requests(writer_type(Path(run_directory)), connection)
        except Exception as error:
            connection.send(WorkerFailure(f"{type(error).__name__}: {error}"))


if __name__ == "__main__":
    main()
