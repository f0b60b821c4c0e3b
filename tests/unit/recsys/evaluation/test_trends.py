import numpy as np
import pytest

from recsys.evaluation.trends import estimate_trend

DAYS = np.repeat(np.arange(28), 10)


def test_estimate_trend_equals_least_squares_slope():
    rng = np.random.default_rng(0)
    days = rng.integers(28, size=300)
    values = rng.normal(0.5 - 0.01 * days, 0.1, (3, 300))

    expected_slope, _ = np.polyfit(days, values.mean(axis=0), 1)
    assert estimate_trend(values, days).value == pytest.approx(expected_slope)


def test_estimate_trend_interval_covers_true_slope():
    rng = np.random.default_rng(0)
    trends = [
        estimate_trend(rng.normal(0.5 - 0.01 * DAYS, 0.3, (1, len(DAYS))), DAYS) for _ in range(200)
    ]

    assert np.mean([trend.low <= -0.01 <= trend.high for trend in trends]) >= 0.93
    assert np.mean([trend.high < 0 for trend in trends]) >= 0.4


def test_estimate_trend_has_no_interval_for_one_day():
    assert estimate_trend(np.ones((1, 3)), np.zeros(3, int)).low is None
