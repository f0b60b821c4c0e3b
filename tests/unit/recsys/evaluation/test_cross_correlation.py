import numpy as np
import pytest
from scipy import ndimage

from recsys.evaluation.cross_correlation import HourlyDeviations, estimate_cross_correlation

HOUR_COUNT = 28 * 24
WORD_COUNT = 8
DAILY_RHYTHM = 100 * (1 - 0.9 * np.cos(2 * np.pi * np.arange(HOUR_COUNT) / 24))


def sample_shares(rng):
    return ndimage.gaussian_filter1d(rng.normal(size=(HOUR_COUNT, WORD_COUNT)), 6, axis=0)


def correlate_shares(post_shares, purchase_shares):
    posts, purchases = (
        HourlyDeviations(shares * DAILY_RHYTHM[:, None], DAILY_RHYTHM)
        for shares in (post_shares, purchase_shares)
    )
    return estimate_cross_correlation(posts, purchases, np.ones(WORD_COUNT))


@pytest.mark.parametrize("lag", [-30, -1, 0, 6.5, 48])
def test_estimate_cross_correlation_recovers_lag_despite_daily_rhythm(lag):
    shares = sample_shares(np.random.default_rng(0))

    correlation = correlate_shares(shares, ndimage.shift(shares, (lag, 0)))

    assert correlation.peak.value == pytest.approx(lag, abs=0.5)
    assert correlation.peak.high - correlation.peak.low < 2
    assert correlation.values.max() == pytest.approx(1, abs=0.1)


def test_estimate_cross_correlation_rarely_finds_peak_in_independent_series_with_shared_variance():
    rng = np.random.default_rng(0)
    scales = np.where(np.arange(HOUR_COUNT) < 7 * 24, 10, 1)[:, None]

    peaks = [
        correlate_shares(scales * sample_shares(rng), scales * sample_shares(rng)).peak
        for _ in range(40)
    ]

    assert sum(peak is not None for peak in peaks) <= 2


def test_estimate_cross_correlation_of_constant_shares_is_zero():
    shares = np.zeros((HOUR_COUNT, WORD_COUNT))

    correlation = correlate_shares(shares, shares)

    assert correlation.peak is None
    assert not correlation.values.any()
