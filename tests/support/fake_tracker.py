"""A tracker that appends each run's name and status to a file, and fails on request."""

import os
import signal

from backdrop.integrations.tracking.tracked_run import TrackerWriter


class FakeWriter(TrackerWriter):
    """Each line of the run's `failures` file fails one trial's write: raise, exit or hang."""

    destination = "writes"
    is_remote = True

    def __init__(self, run_directory):
        self._failures_path = run_directory / "failures"
        self._writes_path = run_directory / "writes"

    def write_run(self, run):
        failures = self._failures_path.read_text().split() if self._failures_path.exists() else []
        if failures and run.kind == "trial":
            self._failures_path.write_text("\n".join(failures[1:]))
            if failures[0] == "exit":
                os._exit(9)
            if failures[0] == "hang":
                signal.pause()
            raise ConnectionError(f"{os.environ['FAKE_TOKEN']} was rejected")
        with self._writes_path.open("a") as file:
            file.write(f"{run.name} {run.status}\n")
