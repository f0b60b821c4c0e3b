"""The `sweep` and `extend` commands."""

from collections.abc import Sequence
from pathlib import Path

from backdrop import api
from backdrop.cli import output
from backdrop.cli.run_summary import print_report_paths, print_summary
from backdrop.config.formatting import format_command


def run_sweep_command(
    space: str | None,
    overrides: Sequence[str],
    data: str | None,
    out: str | None,
    address: str | None,
) -> None:
    """Run or resume a sweep, and print its summary."""
    _print_outcome(api.sweep(space, data=data, out=out, settings=overrides, address=address))


def run_extend_command(
    run_location: str,
    overrides: Sequence[str],
    data: str | None,
    out: str | None,
    address: str | None,
    plugins: Sequence[str],
) -> None:
    """Extend or resume a run, and print its summary."""
    _print_outcome(
        api.extend(
            run_location, settings=overrides, data=data, out=out, address=address, plugins=plugins
        )
    )


def _print_outcome(run: api.FinishedRun) -> None:
    print_summary(run)
    if isinstance(run.folder, Path):
        print_report_paths(run.folder)
    else:
        report_command = format_command("report", run.folder)
        output.print_line(f"For the full report on any machine: {report_command}")
