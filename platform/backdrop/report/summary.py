"""The conclusion of a run in sentences, shared by the terminal and the HTML report.

A run with a fused variant answers whether the stream helps. Any other answers which model is best.
"""

from collections import Counter
from collections.abc import Sequence

from backdrop.config.formatting import format_count
from backdrop.report.leaderboard import (
    BestModelComparison,
    list_missing_samples,
    select_validation_leader,
)
from backdrop.runs.result_schema import Results, VariantResult
from recsys.evaluation.intervals import Estimate
from recsys.evaluation.sample_size import MAX_SEED_COUNT, MAX_TEST_DAYS
from recsys.evaluation.slices import FIRST_TIME_SLICE

MAX_HEADLINE_NAMES = 2
ABLATION_LABELS = {
    "helps": "Shown to help",
    "hurts": "Shown to hurt",
    "no evidence": "No evidence for",
}


def format_headline(results: Results) -> str:
    if not results.fused_variants:
        return _format_best_model_headline(results)
    if requirements := list_missing_samples(results):
        return f"Nothing was tested: a verdict needs at least {', and '.join(requirements)}."

    helping = filter_by_verdict(results, "helps")
    if any(variant.reads_sales for variant in helping):
        return "The stream helps. It adds to the shop's own data."
    if any(variant.reads_sales is None for variant in helping):
        return "The stream helps."
    has_sales_control = any(variant.reads_sales for variant in results.fused_variants)
    if helping and not has_sales_control:
        return "The stream carries signal, but was not tested against the shop's own data."
    if filter_by_verdict(results, "hurts") == results.fused_variants:
        return "The stream hurts."
    if helping or any(variant.beats_placebo for variant in results.fused_variants):
        predicate = "add to the shop's own data" if has_sales_control else "help"
        return f"The stream carries signal, but is not shown to {predicate}."
    if not any(variant.over_placebo for variant in results.fused_variants):
        return "Nothing was tested: a gain can't be traced to the stream without a placebo."
    return "There is no evidence that the stream helps."


def format_findings(results: Results) -> list[str]:
    """Return the sentences that support the headline, and then those on any ablations."""
    if results.fused_variants:
        return [*_format_stream_findings(results), *_format_ablation_findings(results)]
    return [*_format_best_model_findings(results), *_format_ablation_findings(results)]


def format_served_model_findings(results: Results) -> list[str]:
    """Return sentences on the served model: its members, why it isn't fused, and its lead."""
    objective = results.objective.upper()
    subject = f"The served model, {results.best},"
    sentences = []
    leader = results.best_single_variant.name
    if ensemble := results[results.best].ensemble:
        seed_counts = Counter(member.variant for member in ensemble.members)
        members = [
            f"{format_count(count, 'seed')} of {name}" for name, count in seed_counts.items()
        ]
        sentences.append(
            f"{subject} blends {_join_words(members)}, and scores a request in "
            f"{ensemble.latency_ms:.1f} ms of CPU time."
        )
        subject = "It"
    selection = results.selection
    if selection and leader in selection.leads:
        sentences.append(
            f"{subject} uses no stream: on validation data {leader if ensemble else 'it'} leads "
            f"the best fused model, {selection.fused}, beyond noise, by "
            f"{format_lift(selection.leads[leader])}."
        )
        subject = "It"
    lead = results.compute_lead()
    if lead is None:
        return sentences
    role = "baseline" if results[lead.reference].kind == "baseline" else "trained model"
    sentences.append(
        f"{subject} has a lead of {format_lift(lead.overall)} in test {objective} over "
        f"{lead.reference}, the best {role} on validation data."
    )
    if lead.first_time:
        sentences.append(
            f"On first-time purchases, {results.slice_cases[FIRST_TIME_SLICE]:,} of the "
            f"{results.cases['test']:,} tested, the lead is {format_lift(lead.first_time)}."
        )
    return sentences


def filter_by_verdict(results: Results, verdict: str) -> list[VariantResult]:
    return [variant for variant in results.fused_variants if variant.verdict == verdict]


def format_lift(lift: Estimate) -> str:
    if lift.low is None:
        return f"{lift.value:+.4f}"
    return f"{lift.value:+.4f} (95% interval {lift.low:+.4f} to {lift.high:+.4f})"


def _format_stream_findings(results: Results) -> list[str]:
    """Describe the verdicts, and the lift of one variant that is selected on validation data."""
    objective = results.objective
    helping = filter_by_verdict(results, "helps")
    candidates = [variant for variant in helping if variant.reads_sales] or helping
    if not candidates:
        candidates = [results[results.primary]] if results.primary else results.fused_variants
    selected = max(candidates, key=lambda variant: variant.validation[objective])

    sentences = []
    subject = f"The variant {selected.name}"
    if len(helping) > 1:
        sentences.append(f"The stream helps in {_join_names(helping)}.")
    if selected.name == results.primary and len(results.fused_variants) > 1:
        subject = f"The primary variant, {selected.name},"
    elif len(candidates) > 1:
        subject = f"The best on validation data, {selected.name},"
    features = {True: "sales features and ", False: "no sales features and ", None: ""}
    control = f"its control ({selected.control}, with {features[selected.reads_sales]}no stream)"
    lifts = f"{format_lift(selected.lift[objective])} over {control}"
    if selected.over_placebo:
        placebo = f"its placebo (the same model, fed {results.placebo})"
        lifts += f", and {format_lift(selected.over_placebo[objective])} over {placebo}"
    sentences += [
        f"{subject} scores {selected.test[objective]:.4f} {objective.upper()} on test data.",
        f"That is {lifts}.",
        f"It {selected.reason}.",
        *_format_detection_limits(selected),
    ]
    if helping and not selected.reads_sales:
        sentences += _format_sales_findings(results)

    others = [variant for variant in results.fused_variants if variant is not selected]
    if not helping and (informative := [variant for variant in others if variant.beats_placebo]):
        sentences.append(f"The stream beats its placebo in {_join_names(informative)}.")
    if hurting := [variant for variant in others if variant.verdict == "hurts"]:
        sentences.append(f"The stream hurts in {_join_names(hurting)}.")
    return sentences


def _format_sales_findings(results: Results) -> list[str]:
    """Bound the gain over a control with sales features, if only variants without them help."""
    variants = (variant for variant in results.fused_variants if variant.reads_sales)
    leader = select_validation_leader(variants, results.objective)
    if leader is None:
        return []
    return [
        f"With sales features, {leader.name} {leader.reason}.",
        *_format_detection_limits(leader),
    ]


def _format_detection_limits(variant: VariantResult) -> list[str]:
    """State the upper bound on the variant's gain, and the sample that detects a given gain."""
    if variant.max_gain is None:
        return []
    sentences = [f"The data rules out a gain above {variant.max_gain:+.4f} over its control."]
    size = variant.sample_size
    if size is None:
        return sentences
    goal = f"detect a gain of {size.gain:.4f} in {size.power:.0%} of runs"
    if size.limit is None:
        return [*sentences, f"Its test days and seeds are enough to {goal}."]
    sample = f"about {size.days} test days and {size.seeds} seeds"
    if size.days is None:
        sample = f"more than {MAX_TEST_DAYS} test days and {MAX_SEED_COUNT} seeds"
    return [*sentences, f"To {goal} takes {sample}: the main limit is the number of {size.limit}."]


def _format_best_model_headline(results: Results) -> str:
    best = results[results.best]
    comparison = BestModelComparison.from_results(results)
    if not comparison.variants:
        return f"{best.name} is the only model in this run."
    leader = select_validation_leader(results.servable_variants, results.objective)
    subject = f"{best.name} {'leads' if leader is best else 'is selected'} on validation data"
    if list_missing_samples(results):
        return f"{subject}, but this run is too small to confirm it."
    if comparison.better:
        return f"{subject}, but on test data it loses to {_abbreviate_names(comparison.better)}."
    if comparison.tied:
        return f"{subject}, but can't be distinguished from {_abbreviate_names(comparison.tied)}."
    return f"{best.name} is the best model."


def _format_best_model_findings(results: Results) -> list[str]:
    """Compare the best model with the runner-up on validation data, and then with every other."""
    objective = results.objective
    best = results[results.best]
    comparison = BestModelComparison.from_results(results)
    sentences = [f"{best.name} scores {best.test[objective]:.4f} {objective.upper()} on test data."]

    runner_up = select_validation_leader(comparison.variants, objective)
    lead = results.compute_lead()
    if runner_up and (lead is None or lead.reference != runner_up.name):
        lift = format_lift(-runner_up.over_best[objective])
        sentences.append(f"That is {lift} over {runner_up.name}, the runner-up.")

    if not comparison.variants:
        return sentences
    if requirements := list_missing_samples(results):
        return [*sentences, f"A conclusion needs at least {', and '.join(requirements)}."]
    for variants, predicate in (
        (comparison.better, "It scores significantly below"),
        (comparison.tied, "It can't be distinguished from"),
        (comparison.worse, "It scores significantly above"),
    ):
        if variants:
            sentences.append(f"{predicate} {_join_names(variants)}.")
    return sentences


def _format_ablation_findings(results: Results) -> list[str]:
    sentences = []
    ablations = results.ablations.values()
    part_counts = Counter(ablation.part for ablation in ablations)
    for verdict, label in ABLATION_LABELS.items():
        parts = [
            ablation.part
            if part_counts[ablation.part] == 1
            else f"{ablation.part} in {ablation.whole}"
            for ablation in ablations
            if ablation.verdict == verdict
        ]
        if parts:
            sentences.append(f"{label}: {', '.join(parts)}.")
    return sentences


def _abbreviate_names(variants: Sequence[VariantResult]) -> str:
    if len(variants) > MAX_HEADLINE_NAMES:
        return f"{len(variants)} others"
    return _join_names(variants)


def _join_names(variants: Sequence[VariantResult]) -> str:
    return _join_words([variant.name for variant in variants])


def _join_words(words: Sequence[str]) -> str:
    *leading, last = words
    return f"{', '.join(leading)} and {last}" if leading else last
