"""The `synth` command."""

from collections.abc import Sequence
from pathlib import Path

from backdrop.cli import output
from backdrop.config.sources import parse_overrides
from backdrop.tasks.registry import DEFAULT_TASK, TASKS
from recsys.errors import make_unknown_name_error


def run_synth_command(directory: Path, overrides: Sequence[str]) -> None:
    """Write the synthetic dataset of the task that the override `task` selects."""
    values = parse_overrides(overrides)
    task_name = str(values.pop("task", DEFAULT_TASK.name))
    if task_name not in TASKS:
        raise make_unknown_name_error("task", task_name, TASKS)
    output.print_line(f"Wrote {TASKS[task_name].write_synthetic_data(directory, values)}")
