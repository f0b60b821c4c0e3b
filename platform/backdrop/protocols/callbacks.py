"""Progress events of a sweep, which are delivered on the driver."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from backdrop.runs.result_schema import Results
from recsys.settings import SettingValue

type TrialStatus = Literal["running", "complete", "pruned", "failed", "retrying"]


@dataclass(frozen=True)
class SweepInfo:
    """A sweep as of its start, or of its resumption.

    Attributes:
        location: The absolute path or the URL of the run.
        command: The command line that starts or resumes the sweep, without `--out`.
        settings: Every setting, by key. A trial's `params` override the searched ones.
        search: The choices, or the `low`, `high` and `log` of the range, by searched key.
    """

    location: str
    command: str
    settings: Mapping[str, Any]
    search: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class StageInfo:
    """A step of a command. `step_count` is None if its length is unknown."""

    label: str
    step_count: float | None = None


@dataclass(frozen=True)
class TrialInfo:
    """A trial as of one event.

    Attributes:
        trial_id: Identifies this attempt among the running trials.
        variant: The variant's name.
        number: The trial's position among its variant's trials, starting at 1.
        params: The searched settings, by key.
        max_epochs: The maximum number of epochs.
        objective: The name of the validation metric that is maximized.
        curve: The objective after each finished epoch.
        status: `retrying` means that the worker was lost and the trial will run again.
        failure: The reason for a `failed` or `retrying` status.
    """

    trial_id: str
    variant: str
    number: int
    params: Mapping[str, SettingValue]
    max_epochs: int
    objective: str
    curve: Sequence[float] = ()
    status: TrialStatus = "running"
    failure: str | None = None


class SweepCallback:
    """Receives progress events through the methods that it overrides. An error stops the sweep."""

    def on_sweep_start(self, sweep: SweepInfo) -> None:
        """Handle the start or the resumption of a sweep, whose run is now locked."""

    def on_stage_start(self, stage: StageInfo) -> None:
        """Handle the start of a stage."""

    def on_stage_progress(self, stage: StageInfo, steps: float) -> None:
        """Handle `steps` newly finished steps. `steps` is negative if work must be repeated."""

    def on_stage_end(self, stage: StageInfo, seconds: float | None) -> None:
        """Handle the end of a stage. `seconds` is None if the stage raised an exception."""

    def on_search_start(self, trial_budgets: Mapping[str, int]) -> None:
        """Handle the start of the search. `trial_budgets` has each variant's number of trials."""

    def on_trial_start(self, trial: TrialInfo) -> None:
        """Handle the start of a trial."""

    def on_epoch_end(self, trial: TrialInfo, metrics: Mapping[str, float]) -> None:
        """Handle an epoch's validation metrics."""

    def on_trial_end(self, trial: TrialInfo) -> None:
        """Handle the end of a trial, which is already stored in the run."""

    def on_report_written(self, path: Path) -> None:
        """Handle report.html. For a run in a bucket, `path` exists only until the sweep ends."""

    def on_sweep_end(self, results: Results) -> None:
        """Handle the results of a finished sweep."""

    def on_sweep_error(self, error: BaseException) -> None:
        """Handle the exception that stops a started sweep: `KeyboardInterrupt` for Ctrl-C."""


@dataclass(frozen=True)
class StageProgress:
    """Reports the progress of one running stage."""

    stage: StageInfo
    callbacks: CallbackList

    def add_steps(self, steps: float = 1) -> None:
        for callback in self.callbacks:
            callback.on_stage_progress(self.stage, steps)


class CallbackList:
    """The callbacks of one command, in the order in which they are called."""

    def __init__(self, callbacks: Iterable[SweepCallback] = ()) -> None:
        self._callbacks = tuple(callbacks)

    def __iter__(self) -> Iterator[SweepCallback]:
        return iter(self._callbacks)

    @contextmanager
    def track_sweep(self, sweep: SweepInfo) -> Iterator[None]:
        """Report the start of `sweep`, and any exception of the block to each started callback."""
        with ExitStack() as stack:
            for callback in self:
                stack.enter_context(_report_errors(callback))
                callback.on_sweep_start(sweep)
            yield

    @contextmanager
    def track_stage(self, label: str, step_count: float | None = None) -> Iterator[StageProgress]:
        """Report the start and the end of the block as a stage."""
        stage = StageInfo(label, step_count)
        start_time = time.monotonic()
        seconds = None
        try:
            for callback in self:
                callback.on_stage_start(stage)
            yield StageProgress(stage, self)
            seconds = time.monotonic() - start_time
        finally:
            for callback in self:
                callback.on_stage_end(stage, seconds)


@contextmanager
def _report_errors(callback: SweepCallback) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        callback.on_sweep_error(error)
        raise
