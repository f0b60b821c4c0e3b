"""Writes a run's report.html and its tables."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.config.formatting import format_count
from backdrop.report import advice, evaluation_figures, search_figures, summary
from backdrop.report.backtest import format_backtest_findings
from backdrop.report.exports import RENDERERS
from backdrop.report.lead_lag import format_peak_finding, list_timezone_warnings
from backdrop.report.lead_lag_figure import plot_lead_lag
from backdrop.report.plot_style import render_svg, use_report_style
from backdrop.report.tables import build_tables
from backdrop.report.templates import render_template
from backdrop.report.time_figures import plot_over_time
from backdrop.runs.result_schema import Results, StreamStatistics
from backdrop.runs.run_directory import RunDirectory
from backdrop.storage.atomic import replace_atomically
from recsys.errors import CorruptArtifactError, ResourceError


def write_report(run: RunDirectory, location: str | Path) -> None:
    """Write report.html and tables/. The page's commands refer to the run as `location`."""
    results = run.read_results()
    stream = StreamStatistics(results.format, [])
    if results.fused_variants:
        stream = run.read_stream_statistics()
    tables = build_tables(results, stream)
    files = {
        f"{name}.{suffix}": render(table, results.synthetic)
        for name, table in tables.items()
        for suffix, render in RENDERERS.items()
    }
    page = render_template(
        "report.html.jinja",
        results=results,
        record=results.record,
        summary=summary,
        format_count=format_count,
        backtest_findings=format_backtest_findings(results),
        serving_advice=advice.list_serving_advice(results, location),
        warnings=advice.list_warnings(results, location),
        repeat_command=advice.format_repeat_command(results, location),
        timezone_warnings=list_timezone_warnings(stream.lead_lag),
        peak_finding=stream.lead_lag and format_peak_finding(stream.lead_lag),
        tables=tables,
        files=files,
        figures=_render_figures(run, results, stream),
    )
    try:
        with replace_atomically(run.tables_directory) as directory:
            directory.mkdir()
            for name, content in files.items():
                (directory / name).write_text(content, encoding="utf-8", newline="")
        with replace_atomically(run.report_path) as path:
            path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"cannot write the report to {run.local_path}: {error.strerror}"
        raise ResourceError(message) from None


def _render_figures(
    run: RunDirectory, results: Results, stream: StreamStatistics
) -> dict[str, str]:
    """Return the non-empty figures as SVG, by name."""
    try:
        trials = pq.read_table(run.download_path(run.trials_path)).to_pylist()
    except (OSError, pa.ArrowInvalid) as error:
        raise CorruptArtifactError(f"cannot read {run.trials_path}: {error}") from None
    search = results.record["search"]
    figures = {}
    with use_report_style():
        figures["leaderboard"] = evaluation_figures.plot_leaderboard(results)
        if results.ablations:
            figures["ablations"] = evaluation_figures.plot_ablations(results)
        if results.fused_variants:
            figures["forest"] = evaluation_figures.plot_lifts(results)
        if results.over_time:
            figures["over time"] = plot_over_time(results, results.over_time)
        if results.slice_cases:
            figures["slices"] = evaluation_figures.plot_slices(results)
        if stream.days:
            figures["stream"] = evaluation_figures.plot_stream_statistics(stream)
        if stream.lead_lag and stream.lead_lag.lags:
            figures["lead-lag"] = plot_lead_lag(stream.lead_lag)
        if results.has_epochs and any(variant.kind == "model" for variant in results.variants):
            figures["curves"] = search_figures.plot_learning_curves(results, trials)
        for variant in results.servable_variants:
            if variant.params and variant.trials > 1:
                figure = search_figures.plot_parameters(variant, trials, search, results.objective)
                figures[f"parameters of {variant.name}"] = figure
        return {name: render_svg(figure) for name, figure in figures.items()}
