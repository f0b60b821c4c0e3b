"""The figure of scores, lifts and decay over the test days."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backdrop.report.plot_style import (
    ACCENT_COLOR,
    FIGURE_WIDTH_INCHES,
    MUTED_COLOR,
    TEXT_COLOR,
    format_axis_label,
)
from backdrop.runs.result_schema import Decay, Results, TimeSeries
from recsys.arrays import Floats

MAX_LIFT_LINES = 5
PANEL_HEIGHT_INCHES = 2.1
LINE_COLORS = (ACCENT_COLOR, "#b45f06", "#12703f", "#7b3294", MUTED_COLOR)


def plot_over_time(results: Results, series: TimeSeries) -> Figure:
    """Plot daily scores, the stream's daily lifts, and the best model's lead as it ages."""
    objective = results.objective.upper()
    names = [results.best, *([results.lead.reference] if results.lead else [])]
    panels = {f"Test {objective} by day": {name: series.scores[name] for name in names}}
    if results.best in series.stale_scores:
        (lines,) = panels.values()
        lines[f"{results.best}, not retrained"] = series.stale_scores[results.best]
    if results.fused_variants:
        panels["Lift over the control"] = _compute_daily_lifts(results, series)

    panel_count = len(panels) + (series.decay is not None)
    figure = Figure((FIGURE_WIDTH_INCHES, 0.3 + PANEL_HEIGHT_INCHES * panel_count))
    all_axes = figure.subplots(panel_count, sharex=True, squeeze=False)[:, 0]
    days = dates.date2num(series.days)  # type: ignore[no-untyped-call]
    for axes, (title, lines) in zip(all_axes, panels.items(), strict=False):
        _plot_lines(axes, days, lines)
        axes.set_title(title)
    if series.decay:
        _plot_decay(all_axes[-1], days, results.best, series, series.decay)
    for axes in all_axes[1:]:
        axes.axhline(0, color=TEXT_COLOR, linewidth=0.8, zorder=0)
    for axes in all_axes:
        for fold in (results.folds or ())[1:]:
            boundary = dates.date2num(fold.first_day) - 0.5  # type: ignore[no-untyped-call]
            axes.axvline(boundary, color=MUTED_COLOR, linewidth=0.8, linestyle=":")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    all_axes[-1].xaxis_date()
    figure.autofmt_xdate()
    return figure


def _compute_daily_lifts(results: Results, series: TimeSeries) -> dict[str, Sequence[float]]:
    """Return the lifts of the fused variants that lead on validation data."""
    variants = sorted(
        results.fused_variants, key=lambda variant: -variant.validation[results.objective]
    )
    return {
        variant.name: np.subtract(
            series.scores[variant.name], series.scores[str(variant.control)]
        ).tolist()
        for variant in variants[:MAX_LIFT_LINES]
    }


def _plot_lines(axes: Axes, days: Floats, lines: Mapping[str, Sequence[float]]) -> None:
    """Plot each line below those before it, so that the first stays visible where they coincide."""
    for index, (name, values) in enumerate(lines.items()):
        label = format_axis_label(name)
        zorder = 1 + len(lines) - index
        axes.plot(days, values, ".-", color=LINE_COLORS[index], label=label, zorder=zorder)


def _plot_decay(axes: Axes, days: Floats, best: str, series: TimeSeries, decay: Decay) -> None:
    scores = series.stale_scores or series.scores
    leads = np.subtract(scores[best], scores[decay.reference])
    _plot_lines(axes, days, {f"{best}, not retrained": leads.tolist()})
    weeks = (days - np.average(days, weights=series.cases)) / 7
    trend = np.average(leads, weights=series.cases) + decay.per_week.value * weeks
    axes.plot(days, trend, "--", color=TEXT_COLOR, label=f"{decay.per_week.value:+.4f} a week")
    axes.set_title(f"Decay: the lead over {format_axis_label(decay.reference)} as the model ages")
