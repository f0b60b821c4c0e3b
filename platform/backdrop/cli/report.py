"""The `report` command."""

from pathlib import Path

from backdrop.api import load_run
from backdrop.cli.run_summary import print_report_paths, print_summary


def run_report_command(run_location: str) -> None:
    """Print a completed run's summary, and rewrite its report."""
    run = load_run(run_location)
    print_summary(run)  # first, because writing the report has to load matplotlib
    report_path = run.write_report()
    print_report_paths(run.folder if isinstance(run.folder, Path) else report_path.parent)
