"""The callback that shows progress and log messages on standard error."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskID,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from backdrop.config.formatting import escape_control_characters, format_key_values
from backdrop.protocols.callbacks import CallbackList, StageInfo, SweepCallback, TrialInfo

DEFAULT_WIDTH = 120  # columns, when the output is not a terminal


def create_console(descriptor: int) -> Console:
    """Return a console without markup, on a duplicate of `descriptor`.

    The duplicate keeps its destination while a Ray session redirects `descriptor` to its log.
    """
    file = os.fdopen(os.dup(descriptor), "w", encoding=sys.stdout.encoding, errors="replace")
    width = os.get_terminal_size(descriptor).columns if file.isatty() else 0
    return Console(
        file=file, width=width or DEFAULT_WIDTH, markup=False, emoji=False, highlight=False
    )


@contextmanager
def show_progress(extra_callbacks: Iterable[SweepCallback] = ()) -> Iterator[CallbackList]:
    """Print progress events and Backdrop's log messages on standard error during the block."""
    terminal = TerminalCallback()
    package_logger = logging.getLogger("backdrop")
    previous_level = package_logger.level
    previous_propagate = package_logger.propagate
    handler = _ConsoleHandler(terminal)
    package_logger.addHandler(handler)
    package_logger.setLevel(logging.INFO)
    package_logger.propagate = False
    try:
        yield CallbackList([terminal, *extra_callbacks])
    finally:
        package_logger.removeHandler(handler)
        package_logger.setLevel(previous_level)
        package_logger.propagate = previous_propagate
        terminal.close()


class TerminalCallback(SweepCallback):
    """Shows live bars on a terminal, and prints a line for each finished stage and trial."""

    def __init__(self) -> None:
        self._console = create_console(2)
        self._bars: dict[StageInfo | str, TaskID] = {}
        self._trial_budgets: Mapping[str, int] = {}
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[detail]}", markup=False, style="dim"),
            console=self._console,
            disable=not self._console.is_terminal,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            refresh_per_second=4,
            speed_estimate_period=900,
        )

    def print_message(self, message: str, style: str = "") -> None:
        self._console.print(escape_control_characters(message), style=style, soft_wrap=True)

    def close(self) -> None:
        self._console.file.close()

    def on_stage_start(self, stage: StageInfo) -> None:
        self._bars[stage] = self._progress.add_task(stage.label, total=stage.step_count, detail="")
        self._progress.start()

    def on_stage_progress(self, stage: StageInfo, steps: float) -> None:
        self._progress.advance(self._bars[stage], steps)

    def on_stage_end(self, stage: StageInfo, seconds: float | None) -> None:
        self._progress.remove_task(self._bars.pop(stage))
        if not any(isinstance(key, StageInfo) for key in self._bars):
            self._progress.stop()
        if seconds is not None:
            self.print_message(f"✓ {stage.label} ({seconds:.1f} s)")

    def on_search_start(self, trial_budgets: Mapping[str, int]) -> None:
        self._trial_budgets = trial_budgets

    def on_trial_start(self, trial: TrialInfo) -> None:
        self._bars[trial.trial_id] = self._progress.add_task(
            f"  {self._format_label(trial)}", total=trial.max_epochs, detail="first epoch"
        )

    def on_epoch_end(self, trial: TrialInfo, metrics: Mapping[str, float]) -> None:
        self._progress.update(self._bars[trial.trial_id], advance=1, detail=_format_score(trial))

    def on_trial_end(self, trial: TrialInfo) -> None:
        self._progress.remove_task(self._bars.pop(trial.trial_id))
        if trial.status == "retrying":
            outcome = f"{trial.failure}, so it will run again"
        elif trial.status == "failed":
            outcome = str(trial.failure)
        elif trial.status == "pruned":
            outcome = f"validation {_format_score(trial)}, pruned at epoch {len(trial.curve)}"
        else:
            outcome = f"validation {_format_score(trial)}"
        width = max(
            len(f"{name} {budget}/{budget}") for name, budget in self._trial_budgets.items()
        )
        label = self._format_label(trial).ljust(width)
        self.print_message(f"  {label} {outcome}  {format_key_values(trial.params)}".rstrip())

    def _format_label(self, trial: TrialInfo) -> str:
        return f"{trial.variant} {trial.number}/{self._trial_budgets[trial.variant]}"


def _format_score(trial: TrialInfo) -> str:
    return escape_control_characters(f"{trial.objective} {max(trial.curve):.4f}")


class _ConsoleHandler(logging.Handler):
    def __init__(self, terminal: TerminalCallback) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self._terminal.print_message(record.getMessage(), style)
