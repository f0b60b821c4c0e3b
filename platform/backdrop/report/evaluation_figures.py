"""Figures of the test results and of the post stream."""

from datetime import date
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from backdrop.config.formatting import format_count, format_single_line
from backdrop.report.leaderboard import rank_variants, sort_ablations
from backdrop.report.plot_style import (
    ACCENT_COLOR,
    FIGURE_WIDTH_INCHES,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    VERDICT_COLORS,
    create_subplot_grid,
    format_axis_label,
    plot_interval,
)
from backdrop.runs.result_schema import Results, StreamStatistics

MAX_ANNOTATED_WORDS = 14
ROW_HEIGHT_INCHES = 0.28
HIGHLIGHT_COLOR = "#e3eef7"
KIND_COLORS = {"model": ACCENT_COLOR, "baseline": MUTED_COLOR, "external": "#b45f06"}
VALIDATION_MARKER: dict[str, Any] = {
    "marker": "x",
    "markersize": 4.5,
    "color": TEXT_COLOR,
    "linestyle": "none",
}


def plot_leaderboard(results: Results) -> Figure:
    """Plot each model's scores (left) and its paired difference from the best model (right)."""
    objective = results.objective
    variants = rank_variants(results)
    figure = Figure((FIGURE_WIDTH_INCHES, 1.1 + ROW_HEIGHT_INCHES * len(variants)))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    for row, variant in enumerate(variants):
        color = KIND_COLORS[variant.kind]
        plot_interval(left, row, variant.intervals[objective], color)
        if objective in variant.validation:
            left.plot(variant.validation[objective], row, **VALIDATION_MARKER)
        left.annotate(
            f"{variant.test[objective]:.4f}",
            (1, row),
            (4, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            fontweight="bold" if variant.name == results.best else "normal",
        )
        if variant.name == results.best:
            for axes in (left, right):
                axes.axhspan(row - 0.5, row + 0.5, color=HIGHLIGHT_COLOR, zorder=0)
        elif objective in variant.over_best:
            plot_interval(right, row, variant.over_best[objective], color)
    _label_rows(left, [variant.name for variant in variants])
    left.set_title(f"Test {objective.upper()}")
    right.set_title("Paired difference from the selected model")
    right.axvline(0, color=TEXT_COLOR, linewidth=0.8, zorder=1)
    right.tick_params(left=False)
    for axes in (left, right):
        axes.grid(axis="y", color=GRID_COLOR, linewidth=0.5)
        axes.xaxis.set_major_locator(MaxNLocator(5))
    kinds = {variant.kind for variant in variants}
    legend_handles = [
        *(
            Line2D([], [], marker="o", color=color, label=kind)
            for kind, color in KIND_COLORS.items()
            if kind in kinds
        ),
        Line2D([], [], label="validation score", **VALIDATION_MARKER),
        Patch(color=HIGHLIGHT_COLOR, label="selected on validation data"),
    ]
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=len(legend_handles))
    return figure


def plot_ablations(results: Results) -> Figure:
    """Plot the paired gain of the whole model over each of its ablations."""
    ablations = sort_ablations(results).values()
    figure = Figure((FIGURE_WIDTH_INCHES, 0.8 + ROW_HEIGHT_INCHES * len(ablations)))
    axes = figure.subplots()
    for row, ablation in enumerate(ablations):
        plot_interval(axes, row, ablation.gain, VERDICT_COLORS.get(ablation.verdict, MUTED_COLOR))
    whole_names = list(dict.fromkeys(ablation.whole for ablation in ablations))
    if len(whole_names) == 1:
        labels = [f"{ablation.part}: {ablation.verdict}" for ablation in ablations]
    else:
        labels = [
            f"{ablation.part} in {ablation.whole}: {ablation.verdict}" for ablation in ablations
        ]
    _label_rows(axes, labels)
    model = whole_names[0] if len(whole_names) == 1 else "its model"
    axes.set_title(f"Test {results.objective.upper()} that each part adds to {model}")
    axes.axvline(0, color=TEXT_COLOR, linewidth=0.8, zorder=0)
    axes.grid(axis="y", color=GRID_COLOR, linewidth=0.5)
    return figure


def plot_lifts(results: Results) -> Figure:
    """Plot each variant's and placebo's lift (left) and their paired difference (right)."""
    objective = results.objective
    fused = results.fused_variants
    figure = Figure((FIGURE_WIDTH_INCHES, 1.2 + 0.5 * len(fused)))
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    for row, variant in enumerate(fused):
        color = VERDICT_COLORS.get(str(variant.verdict), ACCENT_COLOR)
        plot_interval(left, row - 0.14, variant.lift[objective], color)
        if placebo := results.get_placebo(variant):
            plot_interval(left, row + 0.14, placebo.lift[objective], MUTED_COLOR, hollow=True)
            plot_interval(right, row, variant.over_placebo[objective], color)
    _label_rows(left, [f"{variant.name}: {variant.verdict}" for variant in fused])
    for axes, reference in ((left, "control"), (right, "placebo")):
        axes.axvline(0, color=TEXT_COLOR, linewidth=0.8, zorder=0)
        axes.set_title(f"Lift in test {objective.upper()} over the {reference}")
        axes.xaxis.set_major_locator(MaxNLocator(6))
    legend_handles = [
        Line2D([], [], marker="o", color=ACCENT_COLOR, label="variant"),
        Line2D([], [], marker="o", color=MUTED_COLOR, markerfacecolor="white", label="its placebo"),
    ]
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=2)
    return figure


def plot_slices(results: Results) -> Figure:
    variants = [variant for variant in rank_variants(results) if variant.slices]
    names = list(results[results.best].slices)
    figure, grid = create_subplot_grid(len(names), 0.6 + 0.24 * len(variants))
    for name, axes in zip(names, grid, strict=True):
        for row, variant in enumerate(variants):
            plot_interval(axes, row, variant.slices[name], KIND_COLORS[variant.kind])
        cases = format_count(results.slice_cases[name], "case")
        axes.set(title=f"{name}, {cases}", xlabel=results.objective.upper())
        axes.grid(axis="y", color=GRID_COLOR, linewidth=0.5)
    for axes in grid[1:]:
        axes.sharex(grid[0])
    grid[0].autoscale(axis="x")
    _label_rows(grid[0], [variant.name for variant in variants])
    return figure


def plot_stream_statistics(stream: StreamStatistics) -> Figure:
    """Plot daily posts and purchases, below the top emerging word of each range of days."""
    days = stream.days
    dates_as_numbers = dates.date2num([date.fromisoformat(day.day) for day in days])  # type: ignore[no-untyped-call]
    figure = Figure((FIGURE_WIDTH_INCHES, 5))
    word_axes, post_axes, purchase_axes = figure.subplots(
        3, 1, sharex=True, height_ratios=[3, 2, 2]
    )
    rises = np.array([max(day.emerging.values(), default=0) for day in days])
    word_axes.bar(dates_as_numbers, rises, color=GRID_COLOR)
    min_gap_days = len(days) / MAX_ANNOTATED_WORDS
    annotated_indices: list[int] = []
    for index in np.argsort(-rises, kind="stable"):
        if rises[index] and all(abs(index - other) >= min_gap_days for other in annotated_indices):
            annotated_indices.append(index)
            word = format_single_line(next(iter(days[index].emerging)))[:16]
            word_axes.bar(dates_as_numbers[index], rises[index], color=ACCENT_COLOR)
            word_axes.annotate(
                word,
                (dates_as_numbers[index], rises[index]),
                (0, 3),
                textcoords="offset points",
                ha="center",
            )
    word_axes.set(title="The day's greatest rise, in standard deviations", ymargin=0.15)
    post_axes.plot(dates_as_numbers, [day.posts for day in days], color=ACCENT_COLOR)
    purchase_axes.plot(dates_as_numbers, [day.purchases for day in days], color=ACCENT_COLOR)
    post_axes.set(title="Posts a day", ylim=(0, None))
    purchase_axes.set(title="Purchases a day", ylim=(0, None))
    for period, indices in groupby(range(len(days)), lambda index: days[index].period):
        start = dates_as_numbers[next(indices)] - 0.5
        for axes in (word_axes, post_axes, purchase_axes):
            axes.axvline(start, color=MUTED_COLOR, linewidth=0.8, linestyle=":")
        purchase_axes.annotate(
            period, (start, 0), (4, 4), textcoords="offset points", color=MUTED_COLOR
        )
    purchase_axes.xaxis_date()
    return figure


def _label_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(format_axis_label, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
