"""The cross-correlation of hourly series, pooled over words, with a test and an interval."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from recsys.arrays import Floats
from recsys.evaluation.intervals import CONFIDENCE_LEVEL, Estimate

MAX_LAG_HOURS = 72
LAGS = np.arange(-MAX_LAG_HOURS, MAX_LAG_HOURS + 1)
SMOOTHING_HOURS = 2  # the standard deviation of the Gaussian kernel over lags
SIGNIFICANCE_LEVEL = 0.01
RESAMPLE_COUNT = 2000
MIN_BLOCK_COUNT = 14
MAX_BLOCK_DAYS = 7
# Of the largest overlap. It limits the noise at a lag at which few hours have data in both series.
MIN_OVERLAP_FRACTION = 0.1


@dataclass(frozen=True)
class HourlyDeviations:
    """Deviations of words' counts from their expected counts.

    Attributes:
        counts: (hours, words) observed minus expected counts.
        totals: (hours,) the number of all posts or purchases, of which a count is a share.
    """

    counts: Floats
    totals: Floats

    def standardize(self) -> tuple[Floats, Floats]:
        """Return Pearson residuals and the hours' weights, each with unit norm over the hours."""
        weights = np.sqrt(self.totals)
        residuals = self.counts / weights.clip(1)[:, None]
        residuals /= np.linalg.norm(residuals, axis=0).clip(1e-3)  # a constant share stays near 0
        return residuals, weights / np.linalg.norm(weights)


@dataclass(frozen=True)
class CrossCorrelation:
    """The correlation of one series with the other at each of `LAGS` hours later.

    Attributes:
        threshold: With independent series, the largest of `values` exceeds this with probability
            `SIGNIFICANCE_LEVEL`.
        peak: The lag of the largest value in hours, or None unless it exceeds `threshold`. Its `p`
            is that of the largest value.
    """

    values: Floats
    threshold: float
    peak: Estimate | None


def estimate_cross_correlation(
    posts: HourlyDeviations, purchases: HourlyDeviations, word_weights: Floats, seed: int = 0
) -> CrossCorrelation:
    """Estimate the weighted mean over words of the correlation of posts with later purchases.

    The curve is a sum over blocks of days. Random signs for the blocks give its null distribution,
    which remains valid if both series vary most in the same weeks. A bootstrap of the blocks gives
    the peak's interval. The series must cover at least `MIN_BLOCK_COUNT` days.
    """
    post_residuals, post_weights = posts.standardize()
    purchase_residuals, purchase_weights = purchases.standardize()
    purchase_residuals *= word_weights / word_weights.sum()
    products = _sum_lagged_products(post_residuals, purchase_residuals)
    # Without this divisor, the daily rhythm would pull the peak towards a multiple of 24 hours.
    overlaps = _sum_lagged_products(post_weights[:, None], purchase_weights[:, None]).sum(axis=0)
    products /= overlaps.clip(MIN_OVERLAP_FRACTION * overlaps.max() + 1e-9)
    block_curves = ndimage.gaussian_filter1d(products, SMOOTHING_HOURS, axis=1, mode="nearest")
    values = block_curves.sum(axis=0)

    rng = np.random.default_rng(seed)
    block_count = len(block_curves)
    signs = rng.choice([-1.0, 1.0], (RESAMPLE_COUNT, block_count))
    null_maxima = (signs @ block_curves).max(axis=1)
    threshold = float(np.quantile(null_maxima, 1 - SIGNIFICANCE_LEVEL))
    if values.max() <= threshold:
        return CrossCorrelation(values, threshold, None)
    draws = rng.multinomial(block_count, np.full(block_count, 1 / block_count), RESAMPLE_COUNT)
    tail = (1 - CONFIDENCE_LEVEL) / 2
    low, high = np.quantile(_find_peak_lags(draws @ block_curves), [tail, 1 - tail]).tolist()
    lag = float(_find_peak_lags(values[None])[0])
    p = float(1 + (null_maxima >= values.max()).sum()) / (1 + RESAMPLE_COUNT)
    return CrossCorrelation(values, threshold, Estimate(lag, min(low, lag), max(high, lag), p))


def _sum_lagged_products(earlier: Floats, later: Floats) -> Floats:
    """Return (blocks, lags) sums of `earlier[hour - lag] @ later[hour]` over each block's hours."""
    hour_count = len(later)
    block_count = max(MIN_BLOCK_COUNT, hour_count // (24 * MAX_BLOCK_DAYS))
    padded = np.pad(earlier, ((MAX_LAG_HOURS, MAX_LAG_HOURS), (0, 0)))
    sums = []
    for start, end in pairwise(np.linspace(0, hour_count, block_count + 1).astype(int)):
        products = later[start:end] @ padded[start : end + 2 * MAX_LAG_HOURS].T
        rows = np.arange(end - start)[:, None]
        sums.append(products[rows, rows + MAX_LAG_HOURS - LAGS].sum(axis=0))
    return np.array(sums)


def _find_peak_lags(curves: Floats) -> Floats:
    """Return the lag of each row's maximum, refined by a parabola through its two neighbors."""
    indices = curves.argmax(axis=1)
    centers = indices.clip(1, len(LAGS) - 2)
    left, center, right = (curves[np.arange(len(curves)), centers + step] for step in (-1, 0, 1))
    offsets = (right - left) / (2 * (2 * center - left - right).clip(1e-12))
    return np.asarray(LAGS[indices] + np.where(indices == centers, offsets, 0))
