"""Confidence intervals that account for variation across seeds and across days."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special

from recsys.arrays import Floats, Ints

CONFIDENCE_LEVEL = 0.95
MIN_INTERVAL_DAYS = 4
# The lag-1 autocorrelation assumed for day effects. A few weeks are too short to estimate it.
DAY_AUTOCORRELATION = 0.7


@dataclass(frozen=True)
class Estimate:
    """A mean, its 95% confidence interval and its two-sided p-value against 0.

    `low` and `high` are None if the variance is 0 or cannot be estimated.
    """

    value: float
    low: float | None = None
    high: float | None = None
    p: float = 1.0

    def __neg__(self) -> "Estimate":
        low = None if self.high is None else -self.high
        high = None if self.low is None else -self.low
        return Estimate(-self.value, low, high, self.p)


@dataclass(frozen=True)
class MeanVariance:
    """A mean and the two components of its variance. The arrays share one shape, which may be ().

    Attributes:
        day_variance: The part due to days and their requests.
        seed_variance: The part due to the seeds' main effects.
        seed_mean_variance: `seed_variance` without subtracting the seed-day interaction. It is
            biased upward, but is not clipped to 0 by chance.
        day_dof: The degrees of freedom (dof) of `day_variance`.
    """

    mean: Floats
    day_variance: Floats
    seed_variance: Floats
    seed_mean_variance: Floats
    day_dof: Floats
    day_count: int
    seed_count: int

    @property
    def standard_error(self) -> Floats:
        return np.sqrt(self.day_variance + self.seed_variance)

    @property
    def seed_dof(self) -> int:
        return max(1, self.seed_count - 1)

    @property
    def dof(self) -> Floats:
        """Satterthwaite's degrees of freedom."""
        variance = self.day_variance + self.seed_variance
        seed_fraction = self.seed_variance / np.where(variance > 0, variance, 1)
        day_fraction = 1 - seed_fraction
        dof: Floats = 1 / (day_fraction**2 / self.day_dof + seed_fraction**2 / self.seed_dof)
        return dof

    def compute_p_value(self) -> Floats:
        """Return the two-sided p-value against 0, which is 1 where the variance is 0."""
        standard_error = np.where(self.standard_error > 0, self.standard_error, np.inf)
        p_value: Floats = 2 * special.stdtr(self.dof, -np.abs(self.mean) / standard_error)
        return p_value

    def to_estimate(self) -> Estimate:
        """Return the t interval of a mean of shape ()."""
        mean = float(self.mean)
        if not self.standard_error:
            return Estimate(mean)
        margin = float(special.stdtrit(self.dof, (1 + CONFIDENCE_LEVEL) / 2) * self.standard_error)
        return Estimate(mean, mean - margin, mean + margin, float(self.compute_p_value()))

    def extrapolate_sample(self, day_count: int, seed_count: int) -> "MeanVariance":
        """Return the variance expected from `day_count` equal days and `seed_count` seeds."""
        day_ratio = _compute_ar1_variance(day_count) / _compute_ar1_variance(self.day_count)
        return replace(
            self,
            day_variance=self.day_variance * day_ratio,
            seed_variance=self.seed_variance * self.seed_count / seed_count,
            seed_mean_variance=self.seed_mean_variance * self.seed_count / seed_count,
            day_dof=_compute_day_dof(np.ones(day_count, np.int64), math.isqrt(day_count)),
            day_count=day_count,
            seed_count=seed_count,
        )


def estimate_mean(values: Floats, days: Ints | None) -> Estimate:
    """Estimate the mean of `values`, with the arguments of `estimate_variance`."""
    return estimate_variance(values, days).to_estimate()


def estimate_variance(
    values: Floats, days: Ints | None, corrects_autocorrelation: bool = True
) -> MeanVariance:
    """Estimate the variance of the mean of `values`. It is 0 with under `MIN_INTERVAL_DAYS` days.

    Args:
        values: (seeds, requests) metric values or paired differences.
        days: (requests,) day of each request. If None, the requests are independent, and each is
            omitted alone.
        corrects_autocorrelation: Whether to widen the variance for `DAY_AUTOCORRELATION`.
    """
    seed_count, request_count = values.shape
    cluster_labels = np.arange(request_count) if days is None else days
    _, day_indices, day_sizes = np.unique(cluster_labels, return_inverse=True, return_counts=True)
    day_count = len(day_sizes)
    mean = np.asarray(values.mean())
    if day_count < MIN_INTERVAL_DAYS:
        zero = np.zeros(())
        return MeanVariance(mean, zero, zero, zero, np.ones(()), day_count, seed_count)

    day_sums = np.array([np.bincount(day_indices, seed_values) for seed_values in values])
    request_variance = None
    if days is not None and not corrects_autocorrelation:
        request_variance = np.asarray(np.inf)  # no part of the variance is then scaled
    elif days is not None:
        residuals = values.mean(axis=0) - (day_sums.mean(axis=0) / day_sizes)[day_indices]
        request_variance = (residuals**2).sum() / max(1, request_count - day_count) / request_count
    return replace(decompose_variance(day_sums, day_sizes, request_variance), mean=mean)


def decompose_variance(
    day_sums: Floats, day_sizes: Ints, request_variance: Floats | None
) -> MeanVariance:
    """Estimate the variance of per-request means with a two-way jackknife.

    Each block of consecutive days is omitted in turn, and so is each seed. The seed-day interaction
    appears in both variances and is counted once. Blocks miss the correlation between distant days,
    so the part of their variance that exceeds `request_variance` is scaled to be unbiased at
    `DAY_AUTOCORRELATION`.

    Args:
        day_sums: (..., seeds, days) sums of the requests' values.
        day_sizes: (..., days) request counts.
        request_variance: (...) variance of the mean due to variation within days. If None, the days
            are independent.
    """
    seed_count, day_count = day_sums.shape[-2:]
    block_size = 1 if request_variance is None else math.isqrt(day_count)
    seed_means = day_sums.sum(axis=-1) / day_sizes.sum(axis=-1, keepdims=True)
    mean_day_sums = day_sums.mean(axis=-2)

    day_variance = _compute_block_variance(mean_day_sums, day_sizes, block_size)
    if request_variance is not None:
        day_effect_variance = np.maximum(0, day_variance - request_variance)
        correction = _compute_bias_correction(day_count, block_size)
        day_variance = day_variance + (correction - 1) * day_effect_variance

    seed_variance = seed_mean_variance = np.zeros_like(day_variance)
    if seed_count > 1:
        residual_sums = day_sums - mean_day_sums[..., None, :]
        residuals = _compute_block_variance(residual_sums, day_sizes[..., None, :], block_size)
        interaction_variance = residuals.sum(axis=-1) / (seed_count - 1)
        seed_mean_variance = seed_means.var(axis=-1, ddof=1) / seed_count
        seed_variance = np.maximum(0, seed_mean_variance - interaction_variance / seed_count)

    day_dof = _compute_day_dof(day_sizes, block_size)
    mean = seed_means.mean(axis=-1)
    return MeanVariance(
        mean, day_variance, seed_variance, seed_mean_variance, day_dof, day_count, seed_count
    )


def _compute_block_variance(day_sums: Floats, day_sizes: Ints, block_size: int) -> Floats:
    """Compute the jackknife variance of the per-request mean for each row of `day_sums`.

    Both arrays are (..., days). Blocks of `block_size` days overlap and wrap around.
    """
    day_count = day_sizes.shape[-1]
    total = day_sums.sum(axis=-1, keepdims=True)
    request_count = day_sizes.sum(axis=-1, keepdims=True)
    remaining_sums, remaining_sizes = total, request_count
    for offset in range(block_size):
        remaining_sums = remaining_sums - np.roll(day_sums, offset, axis=-1)
        remaining_sizes = remaining_sizes - np.roll(day_sizes, offset, axis=-1)
    deviations = remaining_sums / remaining_sizes - total / request_count
    variance: Floats = (day_count - block_size) / block_size * (deviations**2).mean(axis=-1)
    return variance


def _compute_day_dof(day_sizes: Ints, block_size: int) -> Floats:
    """Return the block jackknife's dof. Unequal `day_sizes` reduce the effective day count."""
    effective_days = day_sizes.sum(axis=-1) ** 2 / (day_sizes**2).sum(axis=-1)
    dof: Floats = (effective_days - block_size) * 3 * block_size / (2 * block_size**2 + 1)
    return np.maximum(1, dof)


def _compute_bias_correction(day_count: int, block_size: int) -> float:
    """Return the variance of an AR(1) series' mean divided by its expected jackknife estimate."""
    lags = np.abs(np.arange(1 - block_size, block_size))
    # In blocks that wrap around, `lag` of the `day_count` pairs are `day_count - lag` days apart.
    correlations = (
        (day_count - lags) * DAY_AUTOCORRELATION**lags
        + lags * DAY_AUTOCORRELATION ** (day_count - lags)
    ) / day_count
    block_mean_variance = float((block_size - lags) @ correlations) / block_size**2
    variance = _compute_ar1_variance(day_count)
    return variance * (day_count - block_size) / block_size / (block_mean_variance - variance)


@cache
def _compute_ar1_variance(day_count: int) -> float:
    """Return the variance of the mean of `day_count` unit-variance AR(1) day effects."""
    lags = np.abs(np.arange(1 - day_count, day_count))
    return float((day_count - lags) @ DAY_AUTOCORRELATION**lags) / day_count**2
