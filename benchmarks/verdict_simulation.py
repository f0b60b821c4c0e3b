"""Simulates sweeps with known lifts, and applies the verdict rule to many of them at once."""

from dataclasses import dataclass, replace

import numpy as np

from recsys.arrays import Floats
from recsys.evaluation.intervals import MeanVariance, decompose_variance
from recsys.evaluation.sample_size import SampleSize, compute_sample_size
from recsys.evaluation.verdicts import (
    PairedLifts,
    adjust_p_values_holm,
    classify_effects,
    compute_variant_weights,
)

VALIDATION_DAYS = 7
REQUESTS_PER_DAY = 2000 / 14
DAY_SIZE_SIGMA = 0.25  # of the logarithm of a day's expected request count
BATCH_SIZE = 500


@dataclass(frozen=True)
class Noise:
    """Standard deviations of a model's NDCG@10 around the mean of all models, by source."""

    seed: float = 0.003
    day: float = 0.005
    request: float = 0.02
    request_and_seed: float = 0.1
    day_autocorrelation: float = 0.5


@dataclass(frozen=True)
class Scenario:
    """The true (variant, placebo) lifts of each variant over one control, and the noise."""

    true_lifts: tuple[tuple[float, float], ...]
    noise: Noise = Noise()
    seed_count: int = 3


NO_GAIN = ((0.0, 0.0),)
SHARED_GAIN = ((0.05, 0.05),)
GAIN = ((0.02, 0.0),)
LONG_BURSTS = Noise(day=0.01, day_autocorrelation=0.8)
NULL_SCENARIOS = {
    "No gain": Scenario(NO_GAIN),
    "No gain in any of eight variants": Scenario(NO_GAIN * 8),
    "No gain; seed noise 0.02": Scenario(NO_GAIN, Noise(seed=0.02)),
    "No gain; day noise 0.03": Scenario(NO_GAIN, Noise(day=0.03)),
    "No gain; long bursts": Scenario(NO_GAIN, LONG_BURSTS),
    "No gain in any of eight; long bursts": Scenario(NO_GAIN * 8, LONG_BURSTS),
    "Shared gain": Scenario(SHARED_GAIN),
    "Shared gain; long bursts": Scenario(SHARED_GAIN, LONG_BURSTS),
    "Shared gain in each of three; long bursts": Scenario(SHARED_GAIN * 3, LONG_BURSTS),
    "Shared gain in each of eight; long bursts": Scenario(SHARED_GAIN * 8, LONG_BURSTS),
    "Shared gain in each of eight; seed noise 0.02": Scenario(SHARED_GAIN * 8, Noise(seed=0.02)),
}
GAIN_SCENARIOS = {
    "+0.02": Scenario(GAIN),
    "+0.02 in one of three variants": Scenario(GAIN + NO_GAIN * 2),
    "+0.02 in one of eight": Scenario(GAIN + NO_GAIN * 7),
    "+0.02; the films' seed noise": Scenario(GAIN, Noise(seed=0.0055)),
    "+0.02; the films' seed noise, five seeds": Scenario(GAIN, Noise(seed=0.0055), seed_count=5),
}


def measure_helps_rate(
    scenario: Scenario, day_count: int, run_count: int, rng: np.random.Generator
) -> float:
    """Return the fraction of runs with a `helps`.

    If some variants truly beat both their control and their placebo, only those count.
    """
    has_gain = np.array([lift > max(0, placebo) for lift, placebo in scenario.true_lifts])
    is_counted = has_gain if has_gain.any() else ~has_gain
    helped_count = 0
    for start in range(0, run_count, BATCH_SIZE):
        batch_size = min(BATCH_SIZE, run_count - start)
        lifts, search_lifts = simulate_runs(scenario, day_count, batch_size, rng)
        weights = compute_variant_weights(search_lifts)
        p_values = adjust_p_values_holm(lifts.compute_p_value(), weights)
        verdicts = classify_effects(lifts.control.mean, p_values)
        helped_count += int((verdicts[:, is_counted] == "helps").any(axis=1).sum())
    return helped_count / run_count


def measure_planned_power(
    noise: Noise, gain: float, day_count: int, run_count: int, rng: np.random.Generator
) -> tuple[float, list[SampleSize]]:
    """Compute a sample size from each run with no gain, and simulate `gain` at that size.

    Returns:
        The fraction of the second runs that get `helps`, and their sample sizes.
    """
    pilot = Scenario(NO_GAIN, noise)
    lifts, _ = simulate_runs(pilot, day_count, run_count, rng)
    sample_sizes = []
    outcomes = []
    for index in range(run_count):
        control = _select_run(lifts.control, index)
        placebo = _select_run(lifts.placebo, index) if lifts.placebo else None
        size = compute_sample_size(PairedLifts(control, placebo), gain, 1, pilot.seed_count)
        if size.days and size.seeds:
            scenario = Scenario(((gain, 0.0),), noise, size.seeds)
            outcomes.append(measure_helps_rate(scenario, size.days, 1, rng))
            sample_sizes.append(size)
    return float(np.mean(outcomes)), sample_sizes


def simulate_runs(
    scenario: Scenario, day_count: int, run_count: int, rng: np.random.Generator
) -> tuple[PairedLifts, Floats]:
    """Return the test lifts and the search's validation lifts, each (runs, variants).

    Validation and test days form one AR(1) series, and a seed has the same effect on both. As in a
    sweep, the search has its own seed, and only the retraining seeds are tested.
    """
    noise = scenario.noise
    variant_lifts, placebo_lifts = zip(*scenario.true_lifts, strict=True)
    true_scores = np.array([0, *variant_lifts, *placebo_lifts])
    total_days = VALIDATION_DAYS + day_count
    shape = (run_count, len(true_scores), 1 + scenario.seed_count, total_days)

    relative_sizes = rng.lognormal(
        -(DAY_SIZE_SIGMA**2) / 2, DAY_SIZE_SIGMA, (run_count, 1, 1, total_days)
    )
    sizes = rng.poisson(REQUESTS_PER_DAY * relative_sizes)
    lags = np.abs(np.arange(total_days)[:, None] - np.arange(total_days))
    cholesky_factor = np.linalg.cholesky(noise.day_autocorrelation**lags)
    day_effects = rng.normal(0, noise.day, (*shape[:2], total_days)) @ cholesky_factor.T
    seed_effects = rng.normal(0, noise.seed, (*shape[:3], 1))
    request_noise = rng.normal(0, noise.request, (*shape[:2], 1, total_days))
    request_noise = request_noise + rng.normal(0, noise.request_and_seed, shape)
    day_scores = true_scores[:, None, None] + seed_effects + day_effects[:, :, None]
    sums = day_scores * sizes + request_noise * np.sqrt(sizes)
    control, variants, placebos = np.split(sums, [1, 1 + len(variant_lifts)], axis=1)

    search_sums = (variants - control)[:, :, 0, :VALIDATION_DAYS].sum(axis=-1)
    search_lifts = search_sums / sizes[:, :, 0, :VALIDATION_DAYS].sum(axis=-1)
    test_sizes = sizes[:, :, 0, VALIDATION_DAYS:]
    request_count = test_sizes.sum(axis=-1)
    within_day_variance = 2 * (noise.request**2 + noise.request_and_seed**2 / scenario.seed_count)
    within_day_dof = request_count - day_count

    def estimate_lifts(reference: Floats) -> MeanVariance:
        # The sample variance of normal residuals is a scaled chi-squared variable.
        sampling_ratio = rng.chisquare(within_day_dof, search_lifts.shape) / within_day_dof
        request_variance = within_day_variance * sampling_ratio / request_count
        test_sums = (variants - reference)[:, :, 1:, VALIDATION_DAYS:]
        return decompose_variance(test_sums, test_sizes, request_variance)

    lifts = PairedLifts.from_comparisons(estimate_lifts(control), estimate_lifts(placebos))
    return lifts, search_lifts


def _select_run(lifts: MeanVariance, index: int) -> MeanVariance:
    """Return the first variant's lift in the run `index`."""
    return replace(
        lifts,
        mean=lifts.mean[index, 0],
        day_variance=lifts.day_variance[index, 0],
        seed_variance=lifts.seed_variance[index, 0],
        seed_mean_variance=lifts.seed_mean_variance[index, 0],
        day_dof=lifts.day_dof[index, 0],
    )
