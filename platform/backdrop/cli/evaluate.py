"""The `evaluate` command."""

from collections.abc import Sequence
from pathlib import Path

from backdrop import api
from backdrop.cli import output
from backdrop.cli.differences import DIFFERENCE_HEADER, format_score_pair_cells
from backdrop.cli.run_summary import print_report_paths
from backdrop.config.formatting import format_advice, format_command, format_count
from backdrop.integrations.terminal import show_progress
from backdrop.tasks.run_evaluation import add_external_scores, export_requests
from recsys.errors import ConfigError


def run_evaluate_command(
    run_location: str,
    output_directory: str | None,
    scores_location: str | None,
    name: str | None,
    plugins: Sequence[str],
) -> None:
    """Export a run's requests, or add an external model's scores to its results."""
    if output_directory and scores_location is None:
        if name is not None:
            raise ConfigError("--name applies only to --scores")
        _export_requests(run_location, output_directory)
    elif scores_location and output_directory is None:
        with show_progress(()):  # prints warnings
            name = add_external_scores(run_location, scores_location, name, plugins)
        _print_external_result(api.load_run(run_location), name)
    else:
        raise ConfigError("give either --export DIR or --scores FILE")


def _export_requests(run_location: str, output_directory: str) -> None:
    row_counts = export_requests(run_location, output_directory)
    results = api.load_run(run_location).results
    output.print_heading(
        f"Wrote {results.dataset}, with the {results.protocol} protocol, to {output_directory}",
        results.synthetic,
    )
    rows = [[file_name, f"{row_count:,}"] for file_name, row_count in row_counts.items()]
    output.print_table(["file", "rows"], rows, numeric_columns=[1])
    message = (
        "history.parquet includes the purchases of earlier test requests. For each request, use "
        "only its rows whose timestamp is before the request's as_of.\n"
        "Add a score column to test_candidates.parquet, and then run:"
    )
    command = format_command("evaluate", run_location, "--scores", "FILE")
    output.print_line(format_advice(message, command))


def _print_external_result(run: api.FinishedRun, name: str) -> None:
    results = run.results
    external, best = results[name], results[results.best]
    output.print_heading(
        f"{name} and the run's best, {best.name}: {results.protocol} protocol, "
        f"{format_count(results.cases['test'], 'test case')}",
        results.synthetic,
    )
    header = [name, best.name, "difference", *DIFFERENCE_HEADER]
    numeric_columns = range(1, len(header) + 1)
    rows = [
        [metric, *format_score_pair_cells(external.test[metric], best.test[metric], difference)]
        for metric, difference in external.over_best.items()
    ]
    output.print_table(["metric", *header], rows, numeric_columns)
    slice_rows = []
    for slice_name, difference in (external.slices_over_best or {}).items():
        score = external.slices[slice_name].value
        # `best.slices` may lack a slice that was added after the run had finished.
        cells = format_score_pair_cells(score, score - difference.value, difference)
        slice_rows.append([slice_name, *cells])
    if slice_rows:
        output.print_heading(f"Their test {results.objective} by slice", results.synthetic)
        output.print_table(["slice", *header], slice_rows, numeric_columns)
    if isinstance(run.folder, Path):
        print_report_paths(run.folder)
    else:
        output.print_line(f"The report in {run.folder} was rewritten.")
