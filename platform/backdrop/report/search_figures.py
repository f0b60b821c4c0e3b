"""Figures of the search on validation data. A trial is a row of trials.parquet."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from backdrop.report.plot_style import (
    ACCENT_COLOR,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    create_subplot_grid,
)
from backdrop.runs.result_schema import Results, VariantResult

PLACEBO_LABEL = "placebo, each seed"

Trials = Sequence[Mapping[str, Any]]


def plot_parameters(
    variant: VariantResult, trials: Trials, search: Mapping[str, Any], objective: str
) -> Figure:
    """Plot the score against each key of run.json's `search`, in order of importance."""
    scored_trials = [
        trial
        for trial in trials
        if trial["variant"] == variant.name and trial["validation"] is not None
    ]
    scored_trials.sort(
        key=lambda trial: trial["trial"] == variant.trial
    )  # the winner is drawn on top
    scores = [trial["validation"] for trial in scored_trials]
    colors = [
        ACCENT_COLOR if trial["trial"] == variant.trial else MUTED_COLOR for trial in scored_trials
    ]
    face_colors = [
        "white" if trial["state"] == "pruned" else color
        for trial, color in zip(scored_trials, colors, strict=True)
    ]
    keys = sorted(variant.params, key=lambda key: -variant.importance.get(key, 0))
    figure, grid = create_subplot_grid(len(keys), 1.7)
    for key, axes in zip(keys, grid, strict=True):
        choices = sorted(search[key]) if isinstance(search[key], list) else None
        positions = [
            choices.index(trial[key]) if choices else trial[key] for trial in scored_trials
        ]
        axes.scatter(positions, scores, facecolors=face_colors, edgecolors=colors, clip_on=False)
        if choices:
            axes.set_xticks(range(len(choices)), [_format_choice(choice) for choice in choices])
            axes.set_xlim(-0.5, len(choices) - 0.5)
        else:
            low, high, log = (search[key][part] for part in ("low", "high", "log"))
            ticks = [low, (low * high) ** 0.5 if log else (low + high) / 2, high]
            ticks = [
                round(tick) if isinstance(low, int) else float(f"{tick:.2g}") for tick in ticks
            ]
            axes.set_xscale("log" if log else "linear")
            axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
            axes.xaxis.set_minor_locator(NullLocator())
        importance = (
            f"\nimportance {variant.importance[key]:.0%}" if key in variant.importance else ""
        )
        axes.set(title=key + importance, ymargin=0.12)
    grid[0].set_ylabel(objective.upper())
    return figure


def _format_choice(choice: object) -> str:
    return f"{choice:g}" if isinstance(choice, float) else str(choice)


def plot_learning_curves(results: Results, trials: Trials) -> Figure:
    models = [variant for variant in results.searched_variants if variant.kind == "model"]
    line_styles: dict[str, dict[str, Any]] = {
        "search trials": {"color": GRID_COLOR},
        PLACEBO_LABEL: {"color": TEXT_COLOR, "linestyle": ":", "linewidth": 1},
        "winner, each seed": {"color": ACCENT_COLOR, "linewidth": 1.2},
    }
    figure, grid = create_subplot_grid(len(models), 2.1)
    for variant, axes in zip(models, grid, strict=True):
        placebo = results.get_placebo(variant)
        curves = (
            [trial["curve"] or [] for trial in trials if trial["variant"] == variant.name],
            [record.curve for record in placebo.retrainings] if placebo else [],
            [record.curve for record in variant.retrainings],
        )
        for group, line_style in zip(curves, line_styles.values(), strict=True):
            for curve in group:
                axes.plot(range(1, len(curve) + 1), curve, marker=".", markersize=4, **line_style)
        axes.set(title=variant.name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    grid[0].set_ylabel(f"validation {results.objective.upper()}")
    if not any(map(results.get_placebo, models)):
        del line_styles[PLACEBO_LABEL]
    handles = [
        Line2D([], [], label=label, **line_style) for label, line_style in line_styles.items()
    ]
    figure.legend(handles=handles[::-1], loc="outside lower center", ncols=3)
    return figure
