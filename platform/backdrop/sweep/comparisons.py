"""Test scores and paired differences between models, with confidence intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from backdrop.protocols.task import (
    METRIC_PREFIX,
    RESAMPLING_COLUMN,
    SLICE_PREFIX,
    get_metric_bounds,
)
from recsys.arrays import Array, Bools, Floats, Ints
from recsys.evaluation.intervals import Estimate, MeanVariance, estimate_variance


@dataclass(frozen=True)
class RequestScores:
    """One model's scores on the test requests, or the difference between two models' scores.

    Attributes:
        metrics: (seeds, requests) scores, by metric.
        slices: (requests,) membership masks, by slice.
        days: (requests,) resampling unit of each request, or None if requests are independent.
        bounds: The least and the greatest possible score, by metric. Intervals are clipped to them.
    """

    metrics: Mapping[str, Floats]
    slices: Mapping[str, Bools]
    days: Ints | None
    bounds: Mapping[str, tuple[float, float]]

    @classmethod
    def from_parquet(cls, path: Path) -> RequestScores:
        """Read a predictions file, whose rows are ordered by seed and then by request."""
        table = pq.read_table(path)
        seed_count = pc.count_distinct(table["seed"]).as_py()

        def read_column(name: str) -> Array:
            values: Array = table[name].to_numpy().reshape(seed_count, -1)
            return values

        def read_columns(prefix: str) -> dict[str, Array]:
            names = [name for name in table.column_names if name.startswith(prefix)]
            return {name.removeprefix(prefix): read_column(name) for name in names}

        slices = {name: masks[0] for name, masks in read_columns(SLICE_PREFIX).items()}
        has_days = RESAMPLING_COLUMN in table.column_names
        days = read_column(RESAMPLING_COLUMN)[0] if has_days else None
        metrics = read_columns(METRIC_PREFIX)
        bounds = {name: get_metric_bounds(table.field(METRIC_PREFIX + name)) for name in metrics}
        return cls(metrics, slices, days, bounds)

    @property
    def seed_count(self) -> int:
        return len(next(iter(self.metrics.values())))

    def select_requests(self, rows: Ints) -> RequestScores:
        return replace(
            self,
            metrics={name: values[:, rows] for name, values in self.metrics.items()},
            slices={name: mask[rows] for name, mask in self.slices.items()},
            days=None if self.days is None else self.days[rows],
        )

    def __sub__(self, other: RequestScores) -> RequestScores:
        """Subtract the shared metrics by request and by seed.

        A single seed is broadcast. Otherwise the larger number of seeds is pooled to the smaller.
        """
        group_count = min(self.seed_count, other.seed_count)
        differences = {
            name: _pool_seeds(values, group_count) - _pool_seeds(other.metrics[name], group_count)
            for name, values in self.metrics.items()
            if name in other.metrics
        }
        bounds = {name: (low - high, high - low) for name, (low, high) in self.bounds.items()}
        return replace(self, metrics=differences, bounds=bounds)

    def estimate_metrics(self) -> dict[str, Estimate]:
        """Estimate the mean of each metric over all requests."""
        return {
            metric: self.compute_interval(metric, self.estimate_variance(metric))
            for metric in self.metrics
        }

    def estimate_slices(self, metric: str) -> dict[str, Estimate]:
        """Estimate the mean of `metric` in each nonempty slice."""
        return {
            name: self.compute_interval(metric, self.estimate_variance(metric, mask))
            for name, mask in self.slices.items()
            if mask.any()
        }

    def estimate_variance(self, metric: str, requests: Bools | slice = slice(None)) -> MeanVariance:
        """Estimate the mean of `metric` over `requests`, and its variance components."""
        days = None if self.days is None else self.days[requests]
        return estimate_variance(self.metrics[metric][:, requests], days)

    def compute_interval(self, metric: str, variance: MeanVariance) -> Estimate:
        """Return the interval that `variance` gives, clipped to the bounds of `metric`."""
        estimate = variance.to_estimate()
        if estimate.low is None or estimate.high is None:
            return estimate
        low, high = self.bounds[metric]
        return replace(estimate, low=max(estimate.low, low), high=min(estimate.high, high))


def _pool_seeds(values: Floats, group_count: int) -> Floats:
    """Reduce (seeds, requests) `values` to (groups, requests). Seed `i` is in group `i % groups`.

    A group's deviation from the mean is weighted by its size. The rows then have the mean of all
    seeds, and their variance gives the cluster-robust variance of that mean.
    """
    if group_count in (1, len(values)):
        return values
    mean = values.mean(axis=0)
    sums = [(values[group::group_count] - mean).sum(axis=0) for group in range(group_count)]
    pooled: Floats = mean + np.array(sums) * group_count / len(values)
    return pooled
