"""Compares two finished runs: their inputs, and their scores on the requests that they share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from backdrop.runs.result_schema import Estimates, Results
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import format_metric_key, get_method_version
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.request_matching import RequestKey, match_requests, read_request_keys
from recsys.arrays import Ints
from recsys.errors import CorruptArtifactError
from recsys.evaluation.intervals import Estimate
from recsys.evaluation.metrics import METRICS, Metric, RankMetric


@dataclass(frozen=True)
class InputDifference:
    """A key of run.json with its value in each run, which is None where the key is absent."""

    key: str
    a: Any
    b: Any


@dataclass(frozen=True)
class VariantScores:
    """A variant's mean of each metric: on the shared requests if paired, and else on its own."""

    variant: str
    seeds: int
    test: Mapping[str, float]


@dataclass(frozen=True)
class VariantComparison:
    """A variant of each run. `difference` is B minus A by metric, and is empty unless paired."""

    a: VariantScores
    b: VariantScores
    difference: Estimates


@dataclass(frozen=True)
class SliceComparison:
    """One metric on the `cases` shared requests of a slice. `difference` is `b` minus `a`."""

    cases: int
    a: float
    b: float
    difference: Estimate


@dataclass(frozen=True)
class RequestCounts:
    """The numbers of test requests.

    Attributes:
        same_candidates: The shared requests that have equal candidates, or None if unknown.
    """

    a: int
    b: int
    shared: int
    same_candidates: int | None


@dataclass(frozen=True)
class RunComparison:
    """The result of `compare`. Field names are the keys of its JSON output.

    Attributes:
        metric: The objective of A if both runs have it, else that of B, else any shared metric.
        differences: The keys that differ, by section of run.json.
        paired: Whether the runs share requests, the protocol and the `method_version`.
        selected: The best variant of each run, unless others were named.
        slices: `metric` of the selected variants in each nonempty slice. Empty unless paired.
        variants: Each variant that both runs have.
    """

    run_a: str
    run_b: str
    synthetic: bool
    metric: str
    differences: Mapping[str, Sequence[InputDifference]]
    requests: RequestCounts
    paired: bool
    selected: VariantComparison
    slices: Mapping[str, SliceComparison]
    variants: Sequence[VariantComparison]
    cautions: Sequence[str]


@dataclass(frozen=True)
class ComparedRun:
    """A finished run, with the canonical name of its selected `variant`."""

    files: RunFiles
    results: Results
    variant: str

    @cached_property
    def request_keys(self) -> list[RequestKey]:
        return self._read_predictions(self.variant, read_request_keys)

    def read_scores(self, variant: str) -> RequestScores:
        return self._read_predictions(variant, RequestScores.from_parquet)

    def _read_predictions[T](self, variant: str, read: Callable[[Path], T]) -> T:
        path = self.files.download_path(self.files.get_predictions_path(variant))
        try:
            return read(path)
        except FileNotFoundError, pa.ArrowException:
            raise CorruptArtifactError(f"{path} is missing or damaged") from None


def compare_runs(
    run_a: ComparedRun,
    run_b: ComparedRun,
    count_same_candidates: Callable[[Ints, Ints], int | None],
) -> RunComparison:
    """Compare two runs of one task.

    Args:
        run_a: The reference.
        run_b: The run from whose scores those of `run_a` are subtracted.
        count_same_candidates: Given the shared requests' indices in each run, returns how many
            have equal candidates, or None if that is unknown.
    """
    results_a, results_b = run_a.results, run_b.results
    rows_a, rows_b = match_requests(run_a.request_keys, run_b.request_keys)
    obstacle = _find_pairing_obstacle(results_a, results_b, len(rows_a))
    counts = RequestCounts(
        len(run_a.request_keys),
        len(run_b.request_keys),
        len(rows_a),
        None if obstacle else count_same_candidates(rows_a, rows_b),
    )
    omitted_metrics = _find_incomparable_metrics(run_a, run_b, counts)

    def read_score_pair(name_a: str, name_b: str) -> tuple[RequestScores, RequestScores]:
        scores_a, scores_b = run_a.read_scores(name_a), run_b.read_scores(name_b)
        if obstacle:
            return scores_a, scores_b
        return (
            _select_scores(scores_a, rows_a, omitted_metrics),
            _select_scores(scores_b, rows_b, omitted_metrics),
        )

    def compare_variants(name_a: str, name_b: str) -> VariantComparison:
        scores_a, scores_b = read_score_pair(name_a, name_b)
        difference = {} if obstacle else (scores_b - scores_a).estimate_metrics()
        return VariantComparison(
            _summarize_scores(name_a, scores_a), _summarize_scores(name_b, scores_b), difference
        )

    selected = compare_variants(run_a.variant, run_b.variant)
    shared_metrics = [name for name in selected.a.test if name in selected.b.test]
    objectives = [results_a.objective, results_b.objective]
    metric = next(name for name in (*objectives, *shared_metrics) if name in shared_metrics)
    slices = {}
    if obstacle:
        warnings = [f"{obstacle}, so no difference is given: each score is on its run's requests."]
    else:
        slices = _compare_slices(*read_score_pair(run_a.variant, run_b.variant), metric)
        warnings = [
            *_iter_request_warnings(counts),
            *(f"{name} is omitted: {reason}." for name, reason in omitted_metrics.items()),
            *_iter_seed_warnings(run_a, run_b, selected),
        ]
    return RunComparison(
        run_a=str(run_a.files.root),
        run_b=str(run_b.files.root),
        synthetic=results_a.synthetic or results_b.synthetic,
        metric=metric,
        differences=list_input_differences(results_a, results_b),
        requests=counts,
        paired=not obstacle,
        selected=selected,
        slices=slices,
        variants=[compare_variants(name, name) for name in results_a if name in list(results_b)],
        cautions=warnings,
    )


def list_input_differences(
    results_a: Results, results_b: Results
) -> dict[str, list[InputDifference]]:
    """Return the differing keys of `settings`, `search`, `data` and `versions`."""
    sections_a, sections_b = _get_input_sections(results_a), _get_input_sections(results_b)
    return {
        section: [
            InputDifference(key, values_a.get(key), sections_b[section].get(key))
            for key in values_a | sections_b[section]
            if values_a.get(key) != sections_b[section].get(key)
        ]
        for section, values_a in sections_a.items()
    }


def _get_input_sections(results: Results) -> dict[str, dict[str, Any]]:
    record = results.record
    return {
        "settings": record["settings"],
        "search": record["search"],
        "data": record["data"],
        "versions": {**record["versions"], "method_version": get_method_version(record)},
    }


def _find_pairing_obstacle(results_a: Results, results_b: Results, shared_count: int) -> str | None:
    if results_a.protocol != results_b.protocol:
        return f"The protocols differ ({results_a.protocol} in A, {results_b.protocol} in B)"
    version_a, version_b = map(get_method_version, (results_a.record, results_b.record))
    if version_a != version_b:
        return f"The evaluation methods differ (method_version {version_a} in A, {version_b} in B)"
    return None if shared_count else "The runs share no test request"


def _find_incomparable_metrics(
    run_a: ComparedRun, run_b: ComparedRun, counts: RequestCounts
) -> dict[str, str]:
    """Return the reason for each metric of both runs whose values can't be paired."""
    scores = run_a.read_scores(run_a.results.best)
    reasons = {}
    for name in filter(run_b.results.metrics.__contains__, scores.metrics):
        base_name = name.partition("@")[0]
        key = format_metric_key(base_name)
        if run_a.results.record["data"].get(key) != run_b.results.record["data"].get(key):
            reasons[name] = "its code differs between the runs"
        elif counts.shared < max(counts.a, counts.b) and _is_aggregate_metric(name, scores):
            reasons[name] = "it describes all of a run's requests together"
    return reasons


def _is_aggregate_metric(name: str, scores: RequestScores) -> bool:
    """Return whether the metric is stored as one jackknife pseudo-value a day, as coverage is."""
    if scores.days is None or issubclass(METRICS.get(name.partition("@")[0], Metric), RankMetric):
        return False
    _, first_rows, day_indices = np.unique(scores.days, return_index=True, return_inverse=True)
    values = scores.metrics[name]
    return bool((values == values[:, first_rows[day_indices]]).all())


def _select_scores(
    scores: RequestScores, rows: Ints, omitted_metrics: Mapping[str, str]
) -> RequestScores:
    metrics = {name: scores.metrics[name] for name in scores.metrics if name not in omitted_metrics}
    return replace(scores, metrics=metrics).select_requests(rows)


def _compare_slices(
    scores_a: RequestScores, scores_b: RequestScores, metric: str
) -> dict[str, SliceComparison]:
    """Compare paired scores by slice. A request counts if every run with that slice includes it."""
    masks = {
        name: mask & scores_a.slices.get(name, mask)
        for name, mask in {**scores_a.slices, **scores_b.slices}.items()
    }
    differences = replace(scores_b - scores_a, slices=masks).estimate_slices(metric)
    return {
        name: SliceComparison(
            cases=int(masks[name].sum()),
            a=float(scores_a.metrics[metric][:, masks[name]].mean()),
            b=float(scores_b.metrics[metric][:, masks[name]].mean()),
            difference=difference,
        )
        for name, difference in differences.items()
    }


def _summarize_scores(variant: str, scores: RequestScores) -> VariantScores:
    means = {name: float(values.mean()) for name, values in scores.metrics.items()}
    return VariantScores(variant, scores.seed_count, means)


def _iter_request_warnings(counts: RequestCounts) -> Iterator[str]:
    if counts.shared < max(counts.a, counts.b):
        yield "Scores are on the shared requests only, so they differ from those in the reports."
    if counts.same_candidates is None:
        yield (
            "The candidates may differ between the runs, and can't be checked. Each difference "
            "includes any effect of that."
        )
    elif counts.same_candidates < counts.shared:
        yield (
            f"The candidates differ in {counts.shared - counts.same_candidates:,} of the "
            f"{counts.shared:,} shared requests. Each difference includes the effect of that."
        )


def _iter_seed_warnings(
    run_a: ComparedRun, run_b: ComparedRun, selected: VariantComparison
) -> Iterator[str]:
    for label, run, scores in (("A", run_a, selected.a), ("B", run_b, selected.b)):
        if scores.seeds == 1 and run.results[scores.variant].kind != "baseline":
            yield (
                f"{scores.variant} has one seed in {label}, so the interval omits any variation "
                "between its seeds."
            )
