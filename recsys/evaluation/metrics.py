"""Metrics of requests that have one purchased item among their candidates."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.errors import ConfigError, format_truncated, make_unknown_name_error
from recsys.evaluation.rankings import Rankings

MAX_CUTOFF = 10_000
STANDARD_METRIC_NAMES = ("hr@3", "hr@5", "hr@10", "ndcg@5", "ndcg@10", "map@3")


@dataclass(frozen=True)
class Metric:
    """Base class of metrics. It is constructed with the `k` of a name such as `coverage@20`.

    Attributes:
        summary: The description shown in the report.
        version: Increment it when anything outside the metric's file changes its values.
        bounds: The least and the greatest possible value, to which intervals are clipped.
        higher_is_better: If false, the metric can't be the objective.
        default_k: The `k` of a name with no cutoff. None, for `RankMetric`, is the whole list.
    """

    summary: ClassVar[str] = "a metric of your own"
    version: ClassVar[int] = 1
    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    higher_is_better: ClassVar[bool] = True
    default_k: ClassVar[int | None] = 10

    k: int | None

    @property
    def list_length(self) -> int:
        """The number of columns that `compute` needs in `Rankings.top_items`."""
        return self.k or 0

    def compute(self, rankings: Rankings) -> Floats | float:
        """Return a (requests,) value for each request, or one value for all of them together."""
        raise NotImplementedError


class RankMetric(Metric):
    """A function of the purchased item's rank that is 0 beyond rank `k`.

    Tied items get the expected value over their orders, so a constant model scores at chance level.
    """

    default_k: ClassVar[int | None] = None

    @property
    def list_length(self) -> int:
        return 0

    def compute_gains(self, ranks: Ints) -> Floats:
        """Return the metric's value at each of `ranks`, which start at 1."""
        raise NotImplementedError

    def compute(self, rankings: Rankings) -> Floats:
        last_ranks = rankings.higher_count + rankings.tie_count + 1
        gains = self.compute_gains(np.arange(1, (self.k or int(last_ranks.max())) + 1))
        cumulative_gains = np.concatenate([[0], np.cumsum(gains)])
        gain_before_ties = cumulative_gains.take(rankings.higher_count, mode="clip")
        gain_after_ties = cumulative_gains.take(last_ranks, mode="clip")
        expected_gains: Floats = (gain_after_ties - gain_before_ties) / (rankings.tie_count + 1)
        return expected_gains


class HitRate(RankMetric):
    """With one relevant item, recall is the same number."""

    summary = "the share of cases whose true item is in the top k"
    bounds = (0, 1)
    default_k = 10

    def compute_gains(self, ranks: Ints) -> Floats:
        return np.ones(len(ranks))


class Ndcg(RankMetric):
    """Normalized discounted cumulative gain (Eq. 15–16)."""

    summary = "1 if the true item is always first, and less otherwise"
    bounds = (0, 1)

    def compute_gains(self, ranks: Ints) -> Floats:
        gains: Floats = 1 / np.log2(ranks + 1)
        return gains


class ReciprocalRank(RankMetric):
    """With one relevant item, average precision is the same number."""

    summary = "the mean of 1 / rank of the true item"
    bounds = (0, 1)

    def compute_gains(self, ranks: Ints) -> Floats:
        return 1 / ranks


class Coverage(Metric):
    summary = "the share of the items on sale that are in the top k of any case"
    bounds = (0, 1)

    def compute(self, rankings: Rankings) -> float:
        top_items = rankings.top_items
        return (
            np.count_nonzero(np.bincount(top_items[top_items >= 0])) / rankings.items.on_sale_count
        )


class Novelty(Metric):
    """Mean self-information. An item with no buyer in training counts as having one."""

    summary = "the mean over the top k of −log₂ of an item's share of the training buyers"
    bounds = (0, math.inf)

    def compute(self, rankings: Rankings) -> Floats:
        bits = -np.log2(rankings.items.buyer_counts.clip(1) / rankings.items.user_count)
        novelties: Floats = bits[rankings.top_items].mean(axis=1, where=rankings.top_items >= 0)
        return novelties


METRICS: dict[str, type[Metric]] = {
    "hr": HitRate,
    "recall": HitRate,
    "ndcg": Ndcg,
    "map": ReciprocalRank,
    "mrr": ReciprocalRank,
    "coverage": Coverage,
    "novelty": Novelty,
}


def parse_metric(name: str, registry: Mapping[str, type[Metric]] = METRICS) -> Metric:
    """Return the metric for `NAME` or `NAME@K`.

    Raises:
        ConfigError: If the name is unknown, or the cutoff is invalid.
    """
    base_name, separator, cutoff = name.partition("@")
    if base_name not in registry:
        raise make_unknown_name_error("metric", base_name, registry)
    metric_type = registry[base_name]
    if not separator:
        return metric_type(metric_type.default_k)
    if not re.fullmatch("[1-9][0-9]{0,5}", cutoff) or int(cutoff) > MAX_CUTOFF:
        raise ConfigError(
            f"metric {format_truncated(name)} needs a cutoff from 1 to {MAX_CUTOFF:,}, "
            f"as in {base_name}@10"
        )
    return metric_type(int(cutoff))
