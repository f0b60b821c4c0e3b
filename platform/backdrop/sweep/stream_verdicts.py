"""Selects the primary variant, and adds a verdict to the result of each fused variant."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from backdrop.runs.result_schema import VariantResult
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.final_models import format_placebo_name
from backdrop.sweep.study import VariantStudy
from recsys.evaluation.sample_size import TARGET_RELATIVE_GAIN, compute_sample_size
from recsys.evaluation.verdicts import PairedLifts, compute_variant_weights, compute_verdicts


def compute_search_weights(studies: Sequence[VariantStudy], objective: str) -> dict[str, float]:
    """Return each fused variant's share of the significance level, from the search alone.

    If any has sales features, the primary is one of those: they test what the stream adds.
    """
    best_scores = {
        study.variant.name: trial.user_attrs["validation"][objective]
        for study in studies
        if (trial := study.get_best_trial())
    }
    variants = [
        variant
        for variant in (study.variant for study in studies)
        if variant.role == "model" and {variant.name, variant.control} <= best_scores.keys()
    ]
    if not variants:
        return {}
    variants.sort(key=lambda variant: variant.name)  # for reproducible ties
    has_sales_variant = any(variant.reads_sales for variant in variants)
    search_lifts = [
        best_scores[variant.name] - best_scores[str(variant.control)]
        if variant.reads_sales or not has_sales_variant
        else -math.inf
        for variant in variants
    ]
    weights = compute_variant_weights(search_lifts).tolist()
    return {variant.name: weight for variant, weight in zip(variants, weights, strict=True)}


def add_verdicts(
    rows: Sequence[VariantResult],
    scores: Mapping[str, RequestScores],
    weights: Mapping[str, float],
    objective: str,
    seed_count: int,
    day_count: int,
) -> list[VariantResult]:
    """Return `rows`, with a verdict and the intervals that it used for each variant in `weights`.

    A variant that was tested and has no evidence also gets `max_gain` and `sample_size`.
    """
    rows_by_name = {row.name: row for row in rows}
    lifts = {}
    for name in weights:
        row = rows_by_name[name]
        over_control = scores[name] - scores[str(row.control)]
        placebo_scores = scores.get(format_placebo_name(name))
        lifts[name] = pair = PairedLifts.from_comparisons(
            over_control.estimate_variance(objective),
            (scores[name] - placebo_scores).estimate_variance(objective)
            if placebo_scores
            else None,
        )
        lift, over_placebo = dict(row.lift), dict(row.over_placebo)
        lift[objective] = over_control.compute_interval(objective, pair.control)
        if pair.placebo:
            over_placebo[objective] = over_control.compute_interval(objective, pair.placebo)
        rows_by_name[name] = replace(row, lift=lift, over_placebo=over_placebo)

    for name, verdict in compute_verdicts(lifts, weights, seed_count, day_count).items():
        row = replace(rows_by_name[name], **asdict(verdict))
        max_gain = row.lift[objective].high
        is_tested = verdict.beats_placebo is not None
        if is_tested and verdict.verdict == "no evidence" and max_gain is not None:
            row = replace(row, max_gain=max_gain)
            if gain := TARGET_RELATIVE_GAIN * abs(rows_by_name[str(row.control)].test[objective]):
                sample_size = compute_sample_size(lifts[name], gain, weights[name], seed_count)
                row = replace(row, sample_size=sample_size)
        rows_by_name[name] = row
    return list(rows_by_name.values())
