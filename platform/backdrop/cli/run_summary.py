"""The terminal summary of a run, which `sweep` and `report` both print."""

from pathlib import Path

from backdrop import api
from backdrop.cli import output
from backdrop.config.formatting import format_advice, format_count, format_key_values
from backdrop.report import summary, tables
from backdrop.report.advice import list_serving_advice, list_warnings
from backdrop.report.backtest import build_fold_table, format_backtest_findings
from backdrop.report.leaderboard import rank_variants
from backdrop.report.table import ReportTable
from backdrop.runs.result_schema import Results
from backdrop.runs.run_directory import RunDirectory


def print_summary(run: api.FinishedRun) -> None:
    """Print the scores, comparisons, conclusion, serving commands and warnings of `run`."""
    results = run.results
    _print_scores(results)
    if results.fused_variants:
        _print_report_table(tables.build_verdict_table(results), results.synthetic)
    else:
        _print_report_table(tables.build_slice_table(results), results.synthetic, is_wide=True)
    _print_report_table(tables.build_ablation_table(results), results.synthetic)
    _print_report_table(build_fold_table(results), results.synthetic, is_wide=True)

    output.print_heading(summary.format_headline(results), results.synthetic)
    output.print_line(" ".join(summary.format_findings(results)))
    for sentence in summary.format_served_model_findings(results):
        output.print_line(sentence)
    if backtest_findings := format_backtest_findings(results):
        output.print_line(" ".join(backtest_findings))
    for advice in (*list_serving_advice(results, run.folder), *list_warnings(results, run.folder)):
        output.print_line(format_advice(advice.text, advice.command))


def print_report_paths(directory: Path) -> None:
    run = RunDirectory(directory)
    output.print_line(
        f"The full report is {run.report_path}, and its tables are in {run.tables_directory}."
    )


def _print_report_table(table: ReportTable, synthetic: bool, is_wide: bool = False) -> None:
    """Print `table` unless it is empty. If `is_wide`, it is split to fit the terminal."""
    if not table.rows:
        return
    output.print_line("")
    output.print_heading(table.title, synthetic)
    if not is_wide:
        output.print_table(table.header, table.rows, table.numeric_columns)
        return
    row_names, *columns = (list(map(str, cells)) for cells in zip(*table.rows, strict=True))
    row_heading, *headings = table.header
    output.print_wide_table(row_heading, row_names, dict(zip(headings, columns, strict=True)))


def _print_scores(results: Results) -> None:
    objective = results.objective
    cases = results.cases
    output.print_heading(
        f"{results.dataset}: {results.protocol} protocol, {cases['validation']:,} validation and "
        f"{format_count(cases['test'], 'test case')}, {format_count(results.seeds, 'seed')}",
        results.synthetic,
    )
    variants = rank_variants(results)
    columns = {
        "trials": [str(variant.trials or "") for variant in variants],
        f"validation\n{objective}": [
            _format_score(variant.validation.get(objective)) for variant in variants
        ],
    }
    for metric in results.metrics:
        columns[f"test\n{metric}"] = [
            _format_score(variant.test.get(metric)) for variant in variants
        ]
    if results.full_cases:
        estimates = [variant.full.get(objective) for variant in variants]
        columns[f"full\n{objective}"] = [
            _format_score(estimate.value if estimate else None) for estimate in estimates
        ]
    output.print_wide_table("variant", [variant.name for variant in variants], columns)
    if results.full_cases:
        output.print_line(
            "Scores are means over the seeds, except full: the exported seed alone, ranking "
            f"everything on sale for {format_count(results.full_cases, 'test case')}."
        )
    for variant in results.servable_variants:
        if variant.params:
            output.print_line(f"{variant.name}: {format_key_values(variant.params)}")


def _format_score(score: float | None) -> str:
    return "" if score is None else f"{score:.4f}"
