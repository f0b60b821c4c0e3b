"""The results by fold and by test day, and how they change as a model ages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from backdrop.runs.result_schema import Decay, FoldResult, Results, TimeSeries
from backdrop.runs.run_files import RunFiles
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.final_models import STALE_PREDICTIONS
from recsys.arrays import Array, Floats, Ints
from recsys.evaluation.trends import estimate_trend

DAYS_PER_WEEK = 7


def add_time_results(
    run: RunFiles,
    results: Results,
    folds: Sequence[FoldResult],
    scores: Mapping[str, RequestScores],
) -> Results:
    """Return `results` with each fold's scores, and with `over_time`.

    Args:
        run: The run, which has the predictions without retraining if it has several folds.
        results: The other results.
        folds: The folds' dates.
        scores: The test scores, by variant.
    """
    objective = results.objective
    request_days = cast(Array, scores[results.best].days)
    days, day_indices, day_sizes = np.unique(request_days, return_inverse=True, return_counts=True)
    first_days = np.array([fold.first_day for fold in folds], days.dtype)
    fold_indices: Ints = np.searchsorted(first_days, request_days, side="right") - 1
    later_rows = np.flatnonzero(fold_indices)
    stale_scores = {
        variant.name: RequestScores.from_parquet(
            run.get_artifact_path(STALE_PREDICTIONS, variant.name)
        )
        for variant in results.servable_variants
        if len(later_rows)
    }

    def average_by_day(scores_by_name: Mapping[str, RequestScores]) -> dict[str, list[float]]:
        return {
            name: (np.bincount(day_indices, _average_seeds(values, objective)) / day_sizes).tolist()
            for name, values in scores_by_name.items()
        }

    def score_fold(index: int, fold: FoldResult) -> FoldResult:
        rows = np.flatnonzero(fold_indices == index)
        estimates = {
            name: values.select_requests(rows).estimate_metrics()[objective]
            for name, values in scores.items()
            if len(rows)
        }
        return replace(fold, cases=len(rows), test=estimates)

    over_time = TimeSeries(
        days=days.tolist(),
        cases=day_sizes.tolist(),
        scores=average_by_day(scores),
        stale_scores=average_by_day(stale_scores),
        retraining_gains={
            name: (scores[name] - stale).select_requests(later_rows).estimate_metrics()[objective]
            for name, stale in stale_scores.items()
        },
        decay=_estimate_decay(results, stale_scores or scores),
    )
    scored_folds = [score_fold(index, fold) for index, fold in enumerate(folds)]
    return replace(results, folds=scored_folds, over_time=over_time)


def _average_seeds(scores: RequestScores, metric: str) -> Floats:
    means: Floats = scores.metrics[metric].mean(axis=0)
    return means


def _estimate_decay(results: Results, stale_scores: Mapping[str, RequestScores]) -> Decay | None:
    """Estimate the trend of the best model's lead over a baseline, which cancels easier days."""
    if results.lead is None or results[results.best].kind != "model":
        return None
    leads = stale_scores[results.best] - stale_scores[results.lead.reference]
    day_numbers = cast(Array, leads.days).astype(np.int64)
    trend = estimate_trend(DAYS_PER_WEEK * leads.metrics[results.objective], day_numbers)
    return None if trend.low is None else Decay(results.lead.reference, trend)
