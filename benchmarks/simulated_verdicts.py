"""Prints the verdicts' simulated error rates and power, as the tables of docs/results.md.

Run it as `python -m benchmarks.simulated_verdicts`. It fails if a false `helps` rate exceeds 5%.
"""

from statistics import median
from typing import Annotated

import numpy as np
import typer

from benchmarks.verdict_simulation import (
    GAIN_SCENARIOS,
    LONG_BURSTS,
    NULL_SCENARIOS,
    Noise,
    measure_helps_rate,
    measure_planned_power,
)
from recsys.evaluation.verdicts import MIN_TEST_DAYS, SIGNIFICANCE_LEVEL

DEFAULT_DAY_COUNTS = (28, 14, 7)
PLANNED_GAIN = 0.01
PLANNING_NOISES = {
    "As above": Noise(),
    "The films' seed noise": Noise(seed=0.0055),
    "Long bursts": LONG_BURSTS,
}


def main(
    runs: Annotated[int, typer.Option(min=1, help="For each rate of `helps`.")] = 10_000,
    planning_runs: Annotated[int, typer.Option(min=1, help="For each sample size.")] = 300,
    days: Annotated[list[int] | None, typer.Option(min=MIN_TEST_DAYS, help="Repeatable.")] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    day_counts = days or DEFAULT_DAY_COUNTS
    rng = np.random.default_rng(seed)
    headings = [f"{day_count} test days" for day_count in day_counts]

    _print_header("Truth", headings)
    max_false_rate = 0.0
    for label, scenario in (NULL_SCENARIOS | GAIN_SCENARIOS).items():
        rates = [measure_helps_rate(scenario, day_count, runs, rng) for day_count in day_counts]
        _print_row(label, [f"{rate:.1%}" for rate in rates])
        if label in NULL_SCENARIOS:
            max_false_rate = max(max_false_rate, *rates)

    rng = np.random.default_rng(seed)  # so that the second table is independent of `runs`
    typer.echo()
    _print_header("Noise", headings)
    for label, noise in PLANNING_NOISES.items():
        cells = []
        for day_count in day_counts:
            power, sizes = measure_planned_power(noise, PLANNED_GAIN, day_count, planning_runs, rng)
            median_days = median(size.days for size in sizes if size.days)
            median_seeds = median(size.seeds for size in sizes if size.seeds)
            cells.append(f"{power:.0%} ({median_days:.0f} days, {median_seeds:.0f} seeds)")
        _print_row(label, cells)
    if max_false_rate > SIGNIFICANCE_LEVEL:
        raise typer.Exit(1)


def _print_header(label: str, headings: list[str]) -> None:
    _print_row(label, headings)
    typer.echo(f"|---|{'--:|' * len(headings)}")


def _print_row(label: str, cells: list[str]) -> None:
    typer.echo(f"| {' | '.join([label, *cells])} |")


if __name__ == "__main__":
    typer.run(main)
