"""The computation of a run's metrics from a model's scores."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from recsys.arrays import Array, Floats
from recsys.errors import ModelError
from recsys.evaluation.candidates import CandidateBatch
from recsys.evaluation.metrics import Metric
from recsys.evaluation.rankings import ItemFacts, Rankings
from recsys.models.scorer import Scorer


@dataclass(frozen=True)
class Evaluator:
    """Metrics by name, with the facts about the items of one period."""

    metrics: Mapping[str, Metric]
    items: ItemFacts

    def rank_requests(self, scorer: Scorer, batches: Iterable[CandidateBatch]) -> Rankings:
        """Score and rank every request, including those with a cold item or a new user."""
        return self.rank_scores((batch, scorer.score(*batch.query)) for batch in batches)

    def rank_scores(self, scored_batches: Iterable[tuple[CandidateBatch, Floats]]) -> Rankings:
        """Rank batches that are paired with the scores for their `query`."""
        depth = max(metric.list_length for metric in self.metrics.values())
        return Rankings.from_scores(scored_batches, self.items, depth)

    def compute_means(self, rankings: Rankings) -> dict[str, float]:
        """Compute every metric over all the requests."""
        return {name: float(self._compute(name, rankings).mean()) for name in self.metrics}

    def compute_per_request(self, rankings: Rankings, days: Array) -> dict[str, Floats]:
        """Compute (requests,) values whose mean is the metric. `days` has each request's day.

        A metric of all requests together, such as coverage, gets its day's jackknife pseudo-value.
        Those vary as the metric does when a day is omitted, so its interval is computed as usual.
        """
        values_by_name = {}
        for name in self.metrics:
            values = self._compute(name, rankings)
            if not values.ndim:
                values = values + self._compute_day_effects(name, rankings, days)
            values_by_name[name] = values
        return values_by_name

    def _compute_day_effects(self, name: str, rankings: Rankings, days: Array) -> Floats:
        """Return (requests,) deviations from the metric's value, which have a mean of 0."""
        _, day_indices, day_sizes = np.unique(days, return_inverse=True, return_counts=True)
        if len(day_sizes) == 1:
            return np.zeros(len(rankings))
        values_without_day = np.array(
            [
                self._compute(name, rankings.select_requests(day_indices != day_index))
                for day_index in range(len(day_sizes))
            ]
        )
        remaining_sizes = len(rankings) - day_sizes
        center = np.average(values_without_day, weights=remaining_sizes)
        effects: Floats = ((center - values_without_day) * remaining_sizes / day_sizes)[day_indices]
        return effects

    def _compute(self, name: str, rankings: Rankings) -> Floats:
        metric = self.metrics[name]
        rankings = replace(rankings, top_items=rankings.top_items[:, : metric.list_length])
        values = np.asarray(metric.compute(rankings))
        if values.shape not in ((), (len(rankings),)) or values.dtype.kind not in "buif":
            raise ModelError(
                f"metric {name} must give a number, or one for each of {len(rankings):,} requests, "
                f"not {values.dtype} in the shape {values.shape}"
            )
        if not np.isfinite(values).all():
            raise ModelError(f"metric {name} gave a value that is NaN or infinite")
        return values.astype(np.float64)
