"""The ranking of a run's models, and the comparison of the best one with all the others."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from backdrop.runs.result_schema import Ablation, Results, VariantResult
from recsys.evaluation.verdicts import (
    MIN_SEED_COUNT,
    MIN_TEST_DAYS,
    SIGNIFICANCE_LEVEL,
    adjust_p_values_holm,
    list_unmet_requirements,
)

RANKED_KINDS = ("model", "baseline", "external")


def rank_variants(results: Results) -> list[VariantResult]:
    """Return the models, baselines and external models in descending order of test score."""
    objective = results.objective
    variants = [
        variant
        for variant in results.variants
        if variant.kind in RANKED_KINDS and objective in variant.test
    ]
    return sorted(variants, key=lambda variant: -variant.test[objective])


def sort_ablations(results: Results) -> dict[str, Ablation]:
    """Return the ablations by variant name, in descending order of the removed part's gain."""
    return dict(sorted(results.ablations.items(), key=lambda entry: -entry[1].gain.value))


def select_validation_leader(
    variants: Iterable[VariantResult], objective: str
) -> VariantResult | None:
    """Return the variant with the highest validation score, or None if none has such a score."""
    scored = (variant for variant in variants if objective in variant.validation)
    return max(scored, key=lambda variant: variant.validation[objective], default=None)


def select_explaining_variant(results: Results) -> VariantResult | None:
    """Return the best variant on validation data that has word attributions, if there is one."""
    variants = (variant for variant in results.searched_variants if variant.movers)
    return select_validation_leader(variants, results.objective)


def get_seed_count(results: Results) -> int:
    """Return the setting `seeds`. `results.seeds` is 1 if every model is deterministic."""
    return int(results.record["settings"].get("seeds", results.seeds))


def has_too_few_seeds(results: Results) -> bool:
    has_models = any(variant.kind == "model" for variant in results.variants)
    return has_models and get_seed_count(results) < MIN_SEED_COUNT


def list_missing_samples(results: Results) -> list[str]:
    """Return the sample sizes that a conclusion needs and the run lacks, as `3 seeds, not 1`."""
    seed_count = get_seed_count(results) if has_too_few_seeds(results) else MIN_SEED_COUNT
    return list_unmet_requirements(seed_count, results.days or MIN_TEST_DAYS)


@dataclass(frozen=True)
class BestModelComparison:
    """The other ranked variants, by the paired test of their objective against `results.best`.

    The p-values are corrected for the number of variants (Holm).

    Attributes:
        better: Those that score significantly higher on test data.
        tied: Those whose difference is not significant.
        worse: Those that score significantly lower.
    """

    better: list[VariantResult]
    tied: list[VariantResult]
    worse: list[VariantResult]

    @classmethod
    def from_results(cls, results: Results) -> Self:
        objective = results.objective
        others = [
            variant
            for variant in rank_variants(results)
            if variant.name != results.best and objective in variant.over_best
        ]
        p_values = adjust_p_values_holm([variant.over_best[objective].p for variant in others])
        comparison = cls([], [], [])
        for variant, p_value in zip(others, p_values, strict=True):
            if p_value >= SIGNIFICANCE_LEVEL:
                comparison.tied.append(variant)
            elif variant.over_best[objective].value > 0:
                comparison.better.append(variant)
            else:
                comparison.worse.append(variant)
        return comparison

    @property
    def variants(self) -> list[VariantResult]:
        return [*self.better, *self.tied, *self.worse]
