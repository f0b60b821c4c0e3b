"""Counts the epochs in which the search reaches random search's best validation score.

Run it as `python -m benchmarks.search DATASET...`. Both searches are replayed on recorded curves:
a trial gets the curve of the nearest recorded point.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import typer
from optuna.samplers import RandomSampler
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from backdrop.cli import output
from backdrop.sweep.sampling import create_optuna_study, to_distribution
from backdrop.sweep.study import VariantStudy
from benchmarks.curve_pool import CurvePool

OBJECTIVE = "score"


@dataclass(frozen=True)
class SeedResult:
    """The validation score after each epoch that the two searches trained, in order."""

    seed: int
    random_scores: Sequence[float]
    search_scores: Sequence[float]

    @property
    def target(self) -> float:
        return max(self.random_scores)

    @property
    def best_at_half(self) -> float:
        """The search's best score in half of random search's epochs."""
        return max(self.search_scores[: len(self.random_scores) // 2])

    def count_epochs_to_target(self, scores: Sequence[float]) -> int | None:
        return next((epoch for epoch, score in enumerate(scores, 1) if score >= self.target), None)


def replay_random_search(pool: CurvePool, seed: int, trial_count: int) -> list[float]:
    """Train `trial_count` uniform samples in full. Drawing a curve again costs nothing."""
    study = create_optuna_study(sampler=RandomSampler(seed))
    distributions = {key: to_distribution(value) for key, value in pool.dimensions.items()}
    curves_by_index: dict[int, list[float]] = {}
    while len(curves_by_index) < trial_count:
        index = pool.find_nearest_index(study.ask(distributions).params)
        curves_by_index[index] = pool.entries[index][1]
    return [score for curve in curves_by_index.values() for score in curve]


def replay_search(
    pool: CurvePool, seed: int, pruner: str, trial_count: int, epoch_count: int | None = None
) -> list[float]:
    """Run the product's study until either count. Every epoch counts, even a repeated one."""
    values = {"seed": seed, "pruner": pruner, "trials": trial_count}
    space = replace(pool.space, settings=pool.space.settings.replace_values(values))
    study = VariantStudy(InMemoryStorage(), pool.variant, space, OBJECTIVE)
    scores: list[float] = []
    while study.remaining_count and len(scores) < (epoch_count or math.inf):
        trial = study.start_trial()
        for score in pool.entries[pool.find_nearest_index(trial.params)][1]:
            scores.append(score)
            if study.report_epoch(trial, {OBJECTIVE: score}) != TrialState.RUNNING:
                break
    return scores[:epoch_count]


def compare_searches(pool: CurvePool, seed: int, pruner: str, random_trials: int) -> SeedResult:
    random_scores = replay_random_search(pool, seed, random_trials)
    epoch_count = len(random_scores)
    return SeedResult(
        seed, random_scores, replay_search(pool, seed, pruner, epoch_count, epoch_count)
    )


def main(
    datasets: list[Path],
    variant: str = "shop",
    override: Annotated[list[str] | None, typer.Option(help="A key=value of the space.")] = None,
    pool_size: Annotated[int, typer.Option(min=2, help="Curves per dataset.")] = 65,
    random_trials: Annotated[int, typer.Option(min=2)] = 8,
    pruner: str = "halving",
    trials: Annotated[int, typer.Option(min=1, help="The budget whose cost is shown.")] = 8,
    first_seed: Annotated[int, typer.Option(min=0)] = 0,
    seeds: Annotated[int, typer.Option(min=1)] = 5,
    out: Annotated[Path, typer.Option(help="Caches the curves.")] = Path("runs/search-curves"),
) -> None:
    if random_trials > pool_size // 2:
        raise typer.BadParameter("--random-trials must be at most half of --pool-size")
    for dataset in datasets:
        pool = CurvePool(dataset, variant, override or [], out)
        while len(pool.entries) < pool_size:
            pool.record_next_curve()
        del pool.entries[pool_size:]
        seed_range = range(first_seed, first_seed + seeds)
        results = [compare_searches(pool, seed, pruner, random_trials) for seed in seed_range]
        _print_results(pool.name, results)
        searches = [replay_search(pool, seed, pruner, trials) for seed in seed_range]
        output.print_line(
            f"On average, {trials} trials take {statistics.fmean(map(len, searches)):.1f} epochs "
            f"and reach {statistics.fmean(map(max, searches)):.4f}."
        )


def _print_results(dataset_name: str, results: Sequence[SeedResult]) -> None:
    header = ["seed", "random's best", "its epochs", "found at", "search needs", "search at half"]
    rows = [
        [
            str(result.seed),
            f"{result.target:.4f}",
            str(len(result.random_scores)),
            str(result.count_epochs_to_target(result.random_scores)),
            str(result.count_epochs_to_target(result.search_scores) or "more"),
            f"{result.best_at_half:.4f}",
        ]
        for result in results
    ]
    output.print_heading(dataset_name, False)
    output.print_table(header, rows, numeric_columns=range(len(header)))
    differences = [result.best_at_half - result.target for result in results]
    output.print_line(
        f"With half the epochs, {sum(difference >= 0 for difference in differences)} of "
        f"{len(results)} seeds reach random search's best. "
        f"The mean difference is {statistics.fmean(differences):+.4f}."
    )


if __name__ == "__main__":
    typer.run(main)
