import numpy as np
import pytest
from scipy import stats

from recsys.evaluation.intervals import (
    DAY_AUTOCORRELATION,
    Estimate,
    estimate_mean,
    estimate_variance,
)

DAYS = np.repeat(np.arange(14), 10)
REQUEST_COUNT = len(DAYS)


def measure_coverage(sample_values, days=DAYS):
    """Return the fraction of simulated intervals that contain the true mean of 0."""
    rng = np.random.default_rng(0)
    estimates = [estimate_mean(sample_values(rng), days) for _ in range(1500)]
    return np.mean([estimate.low < 0 < estimate.high for estimate in estimates])


def test_estimate_mean_equals_t_test_if_only_seeds_differ():
    seed_means = np.array([0.01, 0.02, 0.04])
    expected = stats.ttest_1samp(seed_means, 0)

    actual = estimate_mean(np.tile(seed_means[:, None], REQUEST_COUNT), DAYS)

    assert (actual.low, actual.high) == pytest.approx(tuple(expected.confidence_interval()))
    assert actual.p == pytest.approx(expected.pvalue)


def test_estimate_mean_equals_t_test_for_independent_requests():
    values = np.random.default_rng(0).random((1, 30))
    expected = stats.ttest_1samp(values[0], 0).confidence_interval()

    actual = estimate_mean(values, None)

    assert (actual.low, actual.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("seed_count", "sample_shared_noise", "max_coverage"),
    [
        pytest.param(3, lambda rng: 0, 0.99, id="requests"),
        pytest.param(1, lambda rng: 0, 0.99, id="one seed"),
        # Independent day effects are overcovered, because they are assumed to be correlated.
        pytest.param(3, lambda rng: rng.normal(size=14)[DAYS], 1, id="days"),
        pytest.param(
            3, lambda rng: rng.normal(size=(3, 14))[:, DAYS], 1, id="seed-day interaction"
        ),
        pytest.param(3, lambda rng: rng.normal(size=(3, 1)), 0.985, id="seeds"),
    ],
)
def test_estimate_mean_has_nominal_coverage_for_noise_source(
    seed_count, sample_shared_noise, max_coverage
):
    def sample_values(rng):
        return rng.normal(size=(seed_count, REQUEST_COUNT)) + sample_shared_noise(rng)

    assert 0.93 < measure_coverage(sample_values) <= max_coverage


@pytest.mark.parametrize("day_count", [7, 28])
def test_estimate_variance_is_unbiased_for_autocorrelated_days(day_count):
    days = np.arange(day_count)
    covariance = DAY_AUTOCORRELATION ** np.abs(days[:, None] - days)

    # A quadratic form's expectation is its sum over the columns of the covariance's factor.
    columns = np.linalg.cholesky(covariance).T
    actual = sum(estimate_variance(column[None], days).day_variance for column in columns)

    assert actual == pytest.approx(covariance.mean())


def test_estimate_variance_does_not_scale_request_variance():
    day_effects = np.random.default_rng(0).normal(size=14)[DAYS]
    request_noise = np.resize([10, -10], REQUEST_COUNT)

    without_noise, with_noise = (
        estimate_variance(values[None], DAYS).day_variance
        for values in (day_effects, day_effects + request_noise)
    )

    assert without_noise > 2 * with_noise > 0


def test_estimate_mean_keeps_coverage_if_single_day_dominates():
    days = np.repeat(np.arange(14), [2] * 13 + [60])

    assert measure_coverage(lambda rng: rng.normal(size=14)[days][None], days) > 0.93


def test_estimate_mean_widens_interval_for_consecutive_day_burst():
    consecutive, scattered = (
        estimate_mean(np.isin(DAYS, burst_days)[None].astype(float), DAYS)
        for burst_days in ([3, 4, 5], [3, 8, 12])
    )

    assert consecutive.value == scattered.value
    assert consecutive.high - consecutive.low > 1.3 * (scattered.high - scattered.low)


def test_estimate_mean_has_no_interval_for_three_days():
    values = np.tile(np.repeat([0.0, 1.0, 2.0], 10), (3, 1))

    assert estimate_mean(values, DAYS[:30]) == Estimate(1, None, None, 1)


def test_estimate_mean_has_no_interval_for_constant_values():
    assert estimate_mean(np.zeros((3, REQUEST_COUNT)), DAYS) == Estimate(0, None, None, 1)
