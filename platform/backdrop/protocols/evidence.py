"""What a run's results say about a model, and how that changes the model's responses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

from backdrop.protocols.recommendation import Item, Recommendation
from backdrop.runs.result_schema import Results

# An item has at most five reasons, so the largest is kept whenever their sum passes.
MIN_THRESHOLD_RATIO = 0.2


@dataclass(frozen=True)
class ModelEvidence:
    """A model's verdict and effect threshold. A bundle has neither, so they come from its run.

    Attributes:
        verdict: Whether the stream helps the model, or None if the model doesn't read the stream.
        effect_threshold: As in `VariantResult`. None if the model has no placebo.
    """

    verdict: str | None = None
    effect_threshold: float | None = None

    @classmethod
    def from_results(cls, results: Results, variant: str | None = None) -> Self:
        """Read those of `variant`, or of the best one. An ensemble has its first member's verdict.

        The first member decides whether an ensemble reads the stream.
        """
        result = results[results.resolve_variant_name(variant)]
        return cls(results[result.component_variants[0]].verdict, result.effect_threshold)

    def apply_to(self, recommendation: Recommendation) -> Recommendation:
        """Add the verdict, and drop the reasons that the placebo matches."""
        items = recommendation.items
        threshold = self.effect_threshold
        if threshold is None or not items or items[0].because is None:
            return replace(recommendation, verdict=self.verdict)
        items = [_filter_reasons(item, threshold) for item in items]
        return replace(
            recommendation, items=items, verdict=self.verdict, effect_threshold=threshold
        )


def select_significant_effects[T](
    effects: Sequence[T], get_size: Callable[[T], float], threshold: float
) -> list[T]:
    """Return those of one item's word `effects` that noise doesn't explain.

    The test is on their sum, because words that trend together share the credit, while noise comes
    from single words. If the sum exceeds `threshold`, the words above `MIN_THRESHOLD_RATIO` times
    `threshold` are kept.
    """
    if sum(map(get_size, effects)) <= threshold:
        return []
    return [effect for effect in effects if get_size(effect) > MIN_THRESHOLD_RATIO * threshold]


def _filter_reasons(item: Item, threshold: float) -> Item:
    reasons = select_significant_effects(item.because or [], attrgetter("effect"), threshold)
    return replace(item, because=reasons)
