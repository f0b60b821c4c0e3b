import numpy as np
import pytest

from benchmarks.verdict_simulation import GAIN_SCENARIOS, NULL_SCENARIOS, measure_helps_rate
from recsys.evaluation.intervals import Estimate
from recsys.evaluation.verdicts import (
    PairedLifts,
    adjust_p_values_holm,
    compute_ablation_verdicts,
    compute_variant_weights,
    compute_verdicts,
)
from tests.support.result_factories import make_mean_variance

GAIN = make_mean_variance(0.1, p=0.001)
MARGINAL_GAIN = make_mean_variance(0.1, p=0.03)
WEAK_GAIN = make_mean_variance(0.1, p=0.2)
LOSS = make_mean_variance(-0.1, p=0.001)


@pytest.mark.parametrize(
    ("label", "day_count", "run_count"),
    [
        ("No gain; long bursts", 28, 1000),
        ("Shared gain", 28, 1000),
        ("Shared gain; long bursts", 28, 2000),
        ("Shared gain; long bursts", 14, 2000),
        ("Shared gain; long bursts", 7, 2000),
        ("Shared gain in each of three; long bursts", 28, 2000),
        ("Shared gain in each of eight; long bursts", 28, 2000),
        ("Shared gain in each of eight; seed noise 0.02", 7, 2000),
    ],
)
def test_verdict_false_positive_rate_is_at_most_5_percent(label, day_count, run_count):
    rng = np.random.default_rng(0)

    assert measure_helps_rate(NULL_SCENARIOS[label], day_count, run_count, rng) <= 0.05


@pytest.mark.parametrize(
    ("label", "run_count", "expected_power"),
    [("+0.02 in one of three variants", 2000, 0.9), ("+0.02 in one of eight", 500, 0.7)],
)
def test_verdict_power_reaches_target_on_28_days(label, run_count, expected_power):
    rng = np.random.default_rng(0)

    assert measure_helps_rate(GAIN_SCENARIOS[label], 28, run_count, rng) >= expected_power


@pytest.mark.parametrize(
    ("lifts", "seed_count", "day_count", "expected_verdict", "expected_reason"),
    [
        (PairedLifts(GAIN, GAIN), 3, 7, "helps", "beats both"),
        (PairedLifts(GAIN, GAIN), 2, 7, "no evidence", "3 seeds, not 2"),
        (PairedLifts(GAIN, GAIN), 3, 6, "no evidence", "7 test days, not 6"),
        (PairedLifts(GAIN, None), 3, 7, "no evidence", "no placebo was run"),
        (PairedLifts(GAIN, WEAK_GAIN), 3, 7, "no evidence", "shown to beat its placebo"),
        (PairedLifts(GAIN, LOSS), 3, 7, "no evidence", "shown to beat its placebo"),
        (PairedLifts(WEAK_GAIN, GAIN), 3, 7, "no evidence", "beats its placebo but"),
        (PairedLifts(WEAK_GAIN, WEAK_GAIN), 3, 7, "no evidence", "can't be told from its control"),
        (PairedLifts(GAIN, MARGINAL_GAIN), 3, 7, "no evidence", "one of 2 variants"),
        (PairedLifts(LOSS, GAIN), 3, 7, "hurts", "below its control"),
    ],
)
def test_compute_verdicts_gives_reason(
    lifts, seed_count, day_count, expected_verdict, expected_reason
):
    lifts_by_variant = {"tested": lifts, "primary": PairedLifts(WEAK_GAIN, WEAK_GAIN)}
    weights = {"primary": 0.8, "tested": 0.2}

    actual = compute_verdicts(lifts_by_variant, weights, seed_count, day_count)["tested"]

    assert actual.verdict == expected_verdict
    assert expected_reason in actual.reason


def test_compute_verdicts_passes_weight_of_significant_primary_to_other_variant():
    lifts = dict.fromkeys(["primary", "other"], PairedLifts(MARGINAL_GAIN, MARGINAL_GAIN))

    verdicts = compute_verdicts(lifts, {"primary": 0.8, "other": 0.2}, 3, 28)

    assert [verdict.verdict for verdict in verdicts.values()] == ["helps", "helps"]
    assert verdicts["primary"].p == pytest.approx(0.03 / 0.8)


def test_paired_lifts_share_larger_day_variance():
    lifts = PairedLifts.from_comparisons(WEAK_GAIN, GAIN)

    assert lifts.placebo.compute_p_value() == pytest.approx(0.2)
    assert lifts.control.compute_p_value() == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("search_lifts", "expected"), [([-0.1], [1]), ([0.0, 0.02, -0.03], [0.1, 0.8, 0.1])]
)
def test_compute_variant_weights_favors_largest_lift(search_lifts, expected):
    assert compute_variant_weights(search_lifts) == pytest.approx(expected)


def test_compute_ablation_verdicts_uses_sign_and_corrected_p_value():
    gains = [Estimate(1, p=0.01), Estimate(-1, p=0.015), Estimate(1, p=0.03), Estimate(1, p=0.5)]

    results = compute_ablation_verdicts(dict(zip("abcd", gains, strict=True)))

    verdicts = [verdict for verdict, _ in results.values()]
    assert verdicts == ["helps", "hurts", "no evidence", "no evidence"]


def test_adjust_p_values_holm_is_monotonic_and_keeps_input_order():
    assert adjust_p_values_holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_adjust_p_values_holm_divides_by_share_of_remaining_weight():
    actual = adjust_p_values_holm([0.02, 0.008, 0.3], [0.1, 0.8, 0.1])

    assert actual == pytest.approx([0.04, 0.01, 0.3])
