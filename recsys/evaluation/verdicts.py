"""Significance tests with Holm's correction.

The stream helps if a variant beats both its control and its placebo. A component helps if the
full model beats the ablation that lacks the component.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from recsys.arrays import Floats
from recsys.evaluation.intervals import CONFIDENCE_LEVEL, Estimate, MeanVariance

SIGNIFICANCE_LEVEL = 1 - CONFIDENCE_LEVEL
MIN_SEED_COUNT = 3
MIN_TEST_DAYS = 7
PRIMARY_WEIGHT = 0.8  # the primary variant's share of `SIGNIFICANCE_LEVEL`


@dataclass(frozen=True)
class PairedLifts:
    """A variant's paired lifts over its control and over its placebo (None if none was run)."""

    control: MeanVariance
    placebo: MeanVariance | None

    @classmethod
    def from_comparisons(cls, control: MeanVariance, placebo: MeanVariance | None) -> "PairedLifts":
        """Give both lifts the larger of their day variances.

        False positives come mostly from a day variance that is underestimated by chance, which is
        rarely so for both comparisons.
        """
        if placebo is None:
            return cls(control, None)
        variance = np.maximum(control.day_variance, placebo.day_variance)
        return cls(replace(control, day_variance=variance), replace(placebo, day_variance=variance))

    def compute_p_value(self) -> Floats:
        """Return the p-value against the control for a loss, and the larger of both for a gain."""
        control_p_value = self.control.compute_p_value()
        gain_p_value = np.maximum(control_p_value, self.compute_placebo_p_value())
        return np.where(self.control.mean < 0, control_p_value, gain_p_value)

    def compute_placebo_p_value(self) -> Floats:
        """Return the p-value of a gain over the placebo, or 1 if there is no such gain."""
        if self.placebo is None:
            return np.ones_like(self.control.mean)
        return np.where(self.placebo.mean > 0, self.placebo.compute_p_value(), 1)


@dataclass(frozen=True)
class Verdict:
    """The result of the significance test for one variant.

    Attributes:
        verdict: "helps", "hurts" or "no evidence".
        reason: A predicate that forms a sentence when appended to the variant's name.
        p: The p-value, corrected for the number of variants. None if no test was run.
        beats_placebo: Whether the gain over the placebo alone is significant after that correction.
            None if it was not tested.
    """

    verdict: str
    reason: str
    p: float | None = None
    beats_placebo: bool | None = None


def compute_variant_weights(search_lifts: ArrayLike) -> Floats:
    """Return each variant's share of `SIGNIFICANCE_LEVEL`. The primary variant has the largest.

    Args:
        search_lifts: (..., variants) validation lift of each variant's best trial over its
            control's. The retrainings' validation scores must not be used: they share their seed
            effects with the test scores, so selecting on them inflates the false positive rate.
    """
    lifts = np.asarray(search_lifts)
    variant_count = lifts.shape[-1]
    if variant_count == 1:
        return np.ones(lifts.shape)
    is_primary = np.arange(variant_count) == lifts.argmax(axis=-1, keepdims=True)
    return np.where(is_primary, PRIMARY_WEIGHT, (1 - PRIMARY_WEIGHT) / (variant_count - 1))


def compute_verdicts(
    lifts: Mapping[str, PairedLifts], weights: Mapping[str, float], seed_count: int, day_count: int
) -> dict[str, Verdict]:
    """Return the verdict for each variant.

    Args:
        lifts: Paired lifts by variant name.
        weights: The result of `compute_variant_weights`, by variant name.
        seed_count: Number of seeds with which each model was retrained.
        day_count: Number of days that have test requests.
    """
    if unmet_requirements := list_unmet_requirements(seed_count, day_count):
        reason = f"was not tested: a verdict needs at least {', and '.join(unmet_requirements)}"
        return dict.fromkeys(lifts, Verdict("no evidence", reason))

    ordered_weights = [weights[name] for name in lifts]
    p_values = adjust_p_values_holm(
        [pair.compute_p_value() for pair in lifts.values()], ordered_weights
    )
    placebo_p_values = adjust_p_values_holm(
        [pair.compute_placebo_p_value() for pair in lifts.values()], ordered_weights
    )
    verdicts = {}
    for index, (name, pair) in enumerate(lifts.items()):
        verdict = str(classify_effects(pair.control.mean, p_values[index]))
        beats_placebo = None
        if pair.placebo is not None:
            beats_placebo = verdict == "helps" or bool(placebo_p_values[index] < SIGNIFICANCE_LEVEL)
        reason = _format_reason(verdict, pair, bool(beats_placebo), len(lifts))
        verdicts[name] = Verdict(verdict, reason, float(p_values[index]), beats_placebo)
    return verdicts


def list_unmet_requirements(seed_count: int, day_count: int) -> list[str]:
    """Return a phrase such as "3 seeds, not 1" for each minimum that a verdict lacks."""
    unmet_requirements = []
    if seed_count < MIN_SEED_COUNT:
        unmet_requirements.append(f"{MIN_SEED_COUNT} seeds, not {seed_count}")
    if day_count < MIN_TEST_DAYS:
        unmet_requirements.append(f"{MIN_TEST_DAYS} test days, not {day_count}")
    return unmet_requirements


def compute_ablation_verdicts(gains: Mapping[str, Estimate]) -> dict[str, tuple[str, float]]:
    """Return (verdict, corrected p-value) by ablation, from the full model's gain over each."""
    p_values = adjust_p_values_holm([gain.p for gain in gains.values()])
    return {
        name: (str(classify_effects(gain.value, p_value)), float(p_value))
        for (name, gain), p_value in zip(gains.items(), p_values, strict=True)
    }


def classify_effects(effects: ArrayLike, adjusted_p_values: ArrayLike) -> NDArray[np.str_]:
    """Return "helps", "hurts" or "no evidence" for each effect."""
    directions = np.where(np.greater(effects, 0), "helps", "hurts")
    return np.where(np.less(adjusted_p_values, SIGNIFICANCE_LEVEL), directions, "no evidence")


def adjust_p_values_holm(p_values: ArrayLike, weights: ArrayLike = 1.0) -> Floats:
    """Apply the weighted Holm correction, which controls the family-wise error rate.

    Args:
        p_values: (..., hypotheses) p-values.
        weights: Positive weights that broadcast to `p_values`. A rejected hypothesis passes its
            weight on to the remaining ones.
    """
    ratios = np.divide(p_values, weights)
    order = np.argsort(ratios, axis=-1)
    sorted_weights = np.take_along_axis(np.broadcast_to(weights, ratios.shape), order, axis=-1)
    remaining_weights = sorted_weights[..., ::-1].cumsum(axis=-1)[..., ::-1]
    adjusted = np.maximum.accumulate(np.sort(ratios, axis=-1) * remaining_weights, axis=-1)
    return np.take_along_axis(adjusted.clip(max=1), np.argsort(order, axis=-1), axis=-1)


def _format_reason(
    verdict: str, lifts: PairedLifts, beats_placebo: bool, variant_count: int
) -> str:
    if verdict == "helps":
        return "beats both its control and its placebo"
    if verdict == "hurts":
        return "scores below its control"
    if lifts.compute_p_value() < SIGNIFICANCE_LEVEL:
        direction = "ahead" if lifts.control.mean > 0 else "behind"
        return (
            f"is {direction}, but by no more than chance could put one of {variant_count} variants"
        )
    if lifts.control.compute_p_value() >= SIGNIFICANCE_LEVEL:
        if beats_placebo:
            return "beats its placebo but can't be told from its control"
        return "can't be told from its control"
    if lifts.placebo is None:
        return "is ahead of its control, but no placebo was run to trace that to the stream"
    return "is ahead of its control but can't be shown to beat its placebo"
