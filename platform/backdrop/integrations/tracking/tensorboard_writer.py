"""Writes a sweep as TensorBoard event files in the run, with a directory for each trial."""

import json
import re
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from backdrop.integrations.tracking.registry import TRACKERS
from backdrop.integrations.tracking.tracked_run import TrackedRun, TrackerWriter

EVENT_FILE_PATTERN = "events.out.tfevents.*"
REVISION_FILE_NAME = "revision.txt"
DIRECTORY_KEY_LENGTH = 8  # hexadecimal digits


@dataclass
class _OpenRun:
    """A run's new event file. `stale_files` are those of earlier processes, which it replaces."""

    event_writer: Any
    stale_files: list[Path]
    epoch_count: int = 0


class TensorBoardWriter(TrackerWriter):
    """Event files can't be amended, so a run that continues is written again from epoch 1."""

    is_remote = False

    def __init__(self, run_directory: Path) -> None:
        self._root = run_directory / str(TRACKERS["tensorboard"].output_directory)
        self.destination = str(self._root)
        self._open_runs: dict[str, _OpenRun] = {}

    def write_run(self, run: TrackedRun) -> None:
        directory = self._get_directory(run)
        revision_path = directory / REVISION_FILE_NAME
        if run.key not in self._open_runs:
            if run.is_stored(revision_path):
                return
            revision_path.unlink(missing_ok=True)
            self._open_run(run, directory)
        open_run = self._open_runs[run.key]
        for epoch, metrics in run.list_epochs_after(open_run.epoch_count):
            for name, value in metrics.items():
                _add_summary(open_run, scalar_pb(name, value), epoch)
            open_run.epoch_count = epoch
        if run.status != "running":
            for name, value in run.summary.items():
                _add_summary(open_run, scalar_pb(name, value), run.summary_step)
            _add_texts(open_run, run)
        open_run.event_writer.flush()
        if run.has_metrics:
            while open_run.stale_files:
                open_run.stale_files.pop().unlink(missing_ok=True)
        if run.status != "running":
            self._open_runs.pop(run.key).event_writer.close()
            revision_path.write_text(run.revision)

    def _get_directory(self, run: TrackedRun) -> Path:
        if run.kind == "sweep":
            return self._root / "sweep"
        # The number in a trial's name changes when it runs again, and its key doesn't.
        suffix = run.key[:DIRECTORY_KEY_LENGTH]
        name = re.sub(r"[^\w+~.-]", "-", run.name)
        parent = self._root / "trials"
        return next(parent.glob(f"*-{suffix}"), parent / f"{name}-{suffix}")

    def _open_run(self, run: TrackedRun, directory: Path) -> None:
        stale_files = list(directory.glob(EVENT_FILE_PATTERN))
        open_run = _OpenRun(EventFileWriter(str(directory)), stale_files)
        self._open_runs[run.key] = open_run
        if run.kind == "trial":
            _add_summary(open_run, hparams_pb(dict(run.params), trial_id=run.key), step=0)


def _add_texts(open_run: _OpenRun, run: TrackedRun) -> None:
    """Add the settings, the tags and the report's tables. TensorBoard renders Markdown."""
    sections = {
        "settings": {**run.params, **run.mutable_params},
        "tags": {**run.tags, "status": run.status},
    }
    for name, values in sections.items():
        code_block = textwrap.indent(json.dumps(values, ensure_ascii=False, indent=2), "    ")
        _add_summary(open_run, text_pb(name, code_block), run.summary_step)
    for name, content in run.files.items():
        if name.endswith(".md"):
            summary = text_pb(f"report/{Path(name).stem}", content.decode())
            _add_summary(open_run, summary, run.summary_step)


def _add_summary(open_run: _OpenRun, summary: Any, step: int) -> None:
    open_run.event_writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))
