"""Delivers runs to one tracker from a background thread, so that the sweep never waits for it."""

import logging
import os
import textwrap
import threading
import time

from backdrop.integrations.tracking.messages import WorkerReady
from backdrop.integrations.tracking.redaction import Redactor
from backdrop.integrations.tracking.registry import Tracker
from backdrop.integrations.tracking.tracked_run import TrackedRun
from backdrop.integrations.tracking.worker_process import TrackerError, WorkerProcess
from backdrop.runs.run_directory import RunDirectory

logger = logging.getLogger(__name__)

# Once the sweep has ended, the longest that it waits for one request to a server.
RESPONSE_TIMEOUT_SECONDS = 15
RETRY_DELAYS_SECONDS = (30, 60, 120, 300)  # the last one repeats
MAX_CAUSE_LENGTH = 300
POLL_INTERVAL_SECONDS = 0.05


class TrackerClient:
    """A queue of the runs that a tracker lacks, and the thread that sends them to a subprocess.

    After a failure, it warns once and retries with a new subprocess. The queue keeps only the
    latest state of each run, so an outage doesn't make it grow with each epoch.
    """

    def __init__(self, tracker: Tracker, run_directory: RunDirectory, sweep: TrackedRun) -> None:
        self._tracker = tracker
        self._run_directory = run_directory
        self._environment = dict(os.environ)  # the start of Ray changes HOME for a while
        self._redactor = Redactor(self._environment)
        self._condition = threading.Condition()
        self._sweep = sweep
        self._pending_runs: dict[str, TrackedRun] = {}
        self._worker: WorkerProcess | None = None
        self._request_start_time: float | None = None  # set while a server's response is due
        self._is_closing = False
        self._is_failing = False
        self._has_announced = False
        self._has_warned = False
        self._thread = threading.Thread(target=self._send_with_retry, daemon=True)
        self._thread.start()

    def submit_run(self, run: TrackedRun) -> None:
        """Queue `run` in place of any earlier state of it, and return at once."""
        with self._condition:
            self._pending_runs[run.key] = run
            self._condition.notify()

    def close(self, deadline: float) -> None:
        """Wait until the queue is sent, the tracker fails, or `time.monotonic()` is `deadline`."""
        with self._condition:
            self._is_closing = True
            self._condition.notify()
        try:
            while self._thread.is_alive() and not self._is_failing:
                now = time.monotonic()
                if now - (self._request_start_time or now) > RESPONSE_TIMEOUT_SECONDS:
                    self._record_failure(f"no response within {RESPONSE_TIMEOUT_SECONDS} s")
                elif now > deadline and self._pending_runs:
                    self._record_failure(f"timed out with {len(self._pending_runs):,} runs unsent")
                else:
                    self._thread.join(POLL_INTERVAL_SECONDS)
        finally:
            self.abort()

    def abort(self) -> None:
        """Discard the queue and kill the subprocess, without a warning."""
        with self._condition:
            self._is_closing = True
            self._has_warned = True
            self._pending_runs.clear()
            self._condition.notify()
            if self._worker:
                self._worker.kill()
        self._thread.join()

    def _send_with_retry(self) -> None:
        delays = iter(RETRY_DELAYS_SECONDS)
        while True:
            try:
                self._send_runs()
            except (TrackerError, OSError) as error:
                self._record_failure(str(error))
            finally:
                if self._worker:
                    self._worker.close()
            with self._condition:
                delay = next(delays, RETRY_DELAYS_SECONDS[-1])
                if self._condition.wait_for(lambda: self._is_closing, delay):
                    return

    def _send_runs(self) -> None:
        """Start a subprocess, and send it runs until the client is closed and the queue empty."""
        with self._condition:
            if self._is_closing and self._has_warned:
                return
            self._worker = worker = WorkerProcess(
                self._tracker.writer, self._run_directory.local_path, self._environment
            )
        ready: WorkerReady = worker.receive_reply()
        run: TrackedRun | None = self._sweep
        while run:
            self._request_start_time = time.monotonic() if ready.is_remote else None
            try:
                worker.write_run(run)
            finally:
                self._request_start_time = None
            self._record_success(run, ready.destination)
            run = self._wait_for_run()

    def _wait_for_run(self) -> TrackedRun | None:
        """Return the oldest queued run, or None if the client is closed and the queue is empty."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending_runs or self._is_closing)
            return next(iter(self._pending_runs.values()), None)

    def _record_success(self, run: TrackedRun, destination: str) -> None:
        with self._condition:
            if self._pending_runs.get(run.key) is run:
                del self._pending_runs[run.key]
        self._is_failing = False
        if not self._has_announced:
            self._has_announced = True
            if self._tracker.output_directory:  # the writer knows only a bucket's local copy
                destination = str(self._run_directory.root / self._tracker.output_directory)
            destination = self._redactor.redact_text(destination)
            logger.info("Tracking with %s in %s", self._tracker.label, destination)

    def _record_failure(self, cause: str) -> None:
        with self._condition:
            self._is_failing = True
            if self._has_warned:
                return
            self._has_warned = True
            logger.warning(
                "Tracking with %s failed (%s). The sweep is unaffected. When it has finished, the "
                "same command sends whatever the tracker lacks.",
                self._tracker.label,
                textwrap.shorten(self._redactor.redact_text(cause), MAX_CAUSE_LENGTH),
            )
