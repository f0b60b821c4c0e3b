"""The callback that sends a sweep to the trackers in its `tracking` setting."""

import logging
import os
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

from backdrop.config.search_space import SweepSettings
from backdrop.integrations.tracking import conversion
from backdrop.integrations.tracking.client import TrackerClient
from backdrop.integrations.tracking.redaction import Redactor
from backdrop.integrations.tracking.registry import Tracker, resolve_trackers
from backdrop.integrations.tracking.tracked_run import RunStatus, TrackedRun
from backdrop.protocols.callbacks import SweepCallback, SweepInfo, TrialInfo
from backdrop.runs.formats import RUN_FORMAT, read_dataclass, write_dataclass
from backdrop.runs.journal import read_restart_counts
from backdrop.runs.result_schema import Results
from backdrop.runs.run_directory import RunDirectory
from recsys.errors import InputError
from recsys.settings import Settings

logger = logging.getLogger(__name__)

IDENTITY_FILE_NAME = "tracking.json"
# The longest that a sweep waits for responsive trackers after it ends, and after an exception.
FLUSH_TIMEOUT_SECONDS = 120
ERROR_FLUSH_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class TrackingIdentity:
    """The schema of tracking.json. The keys of the trackers' runs derive from `id`."""

    format: int
    id: str


class TrackingCallback(SweepCallback):
    """Sends one sweep to `trackers`. Only its last event waits for them."""

    def __init__(self, trackers: Sequence[Tracker], run: RunDirectory) -> None:
        self._trackers = trackers
        self._run = run
        self._clients: list[TrackerClient] = []
        self._epochs_by_trial_id: dict[str, list[Mapping[str, float]]] = {}
        self._trials_by_key: dict[str, TrackedRun] = {}

    def on_sweep_start(self, sweep: SweepInfo) -> None:
        self._redactor = Redactor({**os.environ, **sweep.settings})
        self._sweep = conversion.convert_sweep(sweep, self._run, self._get_tracking_id())
        self._restart_counts = read_restart_counts(self._run)
        for tracker in self._trackers:
            client = TrackerClient(tracker, self._run, self._redact_run(self._sweep))
            self._clients.append(client)

    def on_trial_start(self, trial: TrialInfo) -> None:
        self._epochs_by_trial_id[trial.trial_id] = []
        self._submit_trial(trial)

    def on_epoch_end(self, trial: TrialInfo, metrics: Mapping[str, float]) -> None:
        self._epochs_by_trial_id[trial.trial_id].append(
            {name: float(value) for name, value in metrics.items()}
        )
        self._submit_trial(trial)

    def on_trial_end(self, trial: TrialInfo) -> None:
        self._submit_trial(trial)
        del self._epochs_by_trial_id[trial.trial_id]

    def on_sweep_end(self, results: Results) -> None:
        # Trackers skip the trials that they have, so this adds those of an outage.
        for trial in conversion.read_stored_trials(self._sweep, self._run, results):
            if trial.key not in self._trials_by_key:
                self._submit_run(trial)
        self._end_sweep(
            conversion.add_results(self._sweep, self._run, results), FLUSH_TIMEOUT_SECONDS
        )

    def on_sweep_error(self, error: BaseException) -> None:
        if not self._clients:
            return
        status: RunStatus = "failed" if isinstance(error, Exception) else "interrupted"
        tags = {"failure": f"{type(error).__name__}: {error}"} if status == "failed" else {}
        sweep = replace(self._sweep, status=status, tags={**self._sweep.tags, **tags})
        self._end_sweep(sweep, ERROR_FLUSH_TIMEOUT_SECONDS)

    def _get_tracking_id(self) -> str:
        """Return the run's random id, which is created at its first tracked start."""
        path = self._run.local_path / IDENTITY_FILE_NAME
        if not path.exists():
            write_dataclass(path, TrackingIdentity(RUN_FORMAT, uuid.uuid4().hex))
            self._run.upload_path(path)
        return read_dataclass(TrackingIdentity, path, RUN_FORMAT).id

    def _submit_trial(self, trial: TrialInfo) -> None:
        epochs = self._epochs_by_trial_id[trial.trial_id]
        restart_count = self._restart_counts[trial.variant]
        run = conversion.convert_trial(self._sweep, trial, epochs, restart_count)
        self._trials_by_key[run.key] = run
        self._submit_run(run)

    def _submit_run(self, run: TrackedRun) -> None:
        redacted_run = self._redact_run(run)
        for client in self._clients:
            client.submit_run(redacted_run)

    def _redact_run(self, run: TrackedRun) -> TrackedRun:
        return replace(
            run,
            params=self._redactor.redact_settings(run.params),
            mutable_params=self._redactor.redact_settings(run.mutable_params),
            tags=self._redactor.redact_settings(run.tags),
            files={
                name: self._redactor.redact_text(content.decode()).encode()
                for name, content in run.files.items()
            },
        )

    def _end_sweep(self, sweep: TrackedRun, timeout_seconds: float) -> None:
        """Send the final state of `sweep` and of its running trials, and close the clients."""
        for trial in self._trials_by_key.values():
            if trial.status == "running":
                self._submit_run(replace(trial, status="interrupted"))
        self._submit_run(sweep)
        clients, self._clients = self._clients, []
        deadline = time.monotonic() + timeout_seconds
        with ExitStack() as stack:
            for client in clients:
                stack.callback(client.abort)  # Ctrl-C ends the wait for every tracker
            for client in clients:
                client.close(deadline)
        self._upload_outputs()

    def _upload_outputs(self) -> None:
        """Upload the files that trackers wrote in the run, if it is in a bucket."""
        for tracker in self._trackers:
            if tracker.output_directory:
                try:
                    self._run.upload_path(self._run.local_path / tracker.output_directory)
                except InputError as error:
                    logger.warning("The files for %s were not uploaded: %s", tracker.label, error)


def create_tracking_callbacks(settings: Settings, run: RunDirectory) -> list[SweepCallback]:
    """Return the callbacks that the `tracking` setting requires."""
    trackers = resolve_trackers(settings[SweepSettings].tracking)
    return [TrackingCallback(trackers, run)] if trackers else []
