"""The schemas of run.json, results.json and stream.json. Field names are JSON keys."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal, NotRequired, TypedDict

from recsys.errors import make_unknown_name_error
from recsys.evaluation.intervals import Estimate
from recsys.evaluation.sample_size import SampleSize
from recsys.evaluation.slices import FIRST_TIME_SLICE, REPEAT_SLICE
from recsys.settings import SettingValue
from recsys.variant_names import VariantName, find_variant_index

Estimates = Mapping[str, Estimate]


class RunMetadata(TypedDict):
    """The schema of run.json."""

    format: int
    command: str
    settings: dict[str, Any]
    search: dict[str, Any]
    data: dict[str, Any]
    method_version: NotRequired[int]  # 1 where it is absent
    versions: dict[str, str]
    data_location: NotRequired[str]  # the absolute path or URL of `--data`
    unset_plugin_keys: NotRequired[list[str]]  # the plug-ins' settings left at their defaults
    # The variants and plug-in metrics of rolled-back extensions, each with a hash of its inputs.
    withdrawn: NotRequired[dict[str, str]]


@dataclass(frozen=True)
class Retraining:
    """One retraining. `validation` has the metrics of the best `epoch`, whose weights are kept."""

    seed: int
    epoch: int
    validation: Mapping[str, float]
    curve: Sequence[float]


@dataclass(frozen=True)
class ItemAttribution:
    """The `effect` of a word on one item's score."""

    item_id: str
    title: str
    effect: float


@dataclass(frozen=True)
class WordAttribution:
    """A word at the time of its largest effect, and the items whose scores it raised most."""

    word: str
    as_of: str
    items: Sequence[ItemAttribution]


@dataclass(frozen=True)
class Ablation:
    """The `gain` in the objective of the `whole` model over a variant that lacks `part`."""

    whole: str
    part: str
    gain: Estimate
    verdict: str
    p: float


@dataclass(frozen=True)
class EnsembleMember:
    """The retraining of `variant` on `seed`, whose scores an ensemble multiplies by `weight`."""

    variant: str
    seed: int
    weight: float


@dataclass(frozen=True)
class EnsembleSummary:
    """An ensemble's members in the order of selection, and its CPU time for one request."""

    members: Sequence[EnsembleMember]
    latency_ms: float


@dataclass(frozen=True, kw_only=True)
class VariantResult:
    """The results of a variant or a placebo. Scores are means over its retrainings.

    Estimates are keyed by metric, except `slices`, `slice_lifts` and `slices_over_best`.

    Attributes:
        kind: An `ablation` is retrained with the settings of the variant that it is `of`, as a
            `placebo` is. An `external` model was trained elsewhere, and has test scores only.
        of: For a placebo or an ablation, the name of its variant.
        reads_sales: Whether it has sales features, which its control then has too. None if unknown.
        beats_placebo: Whether its corrected lift over its placebo is significant, if tested.
        max_gain: After a test with no evidence, the upper bound of the objective's `lift`.
        sample_size: After such a test, the days and seeds that would detect a stated gain.
        seed: The exported retraining, which `full` and `movers` describe.
        slices: The objective, by slice.
        lift: The lift over `control`.
        slice_lifts: The lift in the objective, by slice.
        slices_over_best: The objective's paired difference from the best variant, by slice.
        effect_threshold: The sum of an item's word effects that its placebo reaches.
    """

    name: str
    kind: Literal["model", "baseline", "placebo", "ablation", "external"]
    control: str | None = None
    of: str | None = None
    reads_sales: bool | None = None
    trials: int
    failed: int
    trial: int
    params: Mapping[str, SettingValue]
    importance: Mapping[str, float] = field(default_factory=dict)
    validation: Mapping[str, float]
    test: Mapping[str, float]
    verdict: str | None = None
    reason: str | None = None
    p: float | None = None
    beats_placebo: bool | None = None
    max_gain: float | None = None
    sample_size: SampleSize | None = None
    ablation: Ablation | None = None
    ensemble: EnsembleSummary | None = None
    seed: int | None = None
    retrainings: Sequence[Retraining]
    intervals: Estimates
    slices: Estimates
    lift: Estimates = field(default_factory=dict)
    slice_lifts: Estimates = field(default_factory=dict)
    over_placebo: Estimates = field(default_factory=dict)
    over_best: Estimates = field(default_factory=dict)
    slices_over_best: Estimates | None = None
    full: Estimates = field(default_factory=dict)
    movers: Sequence[WordAttribution] = ()
    effect_threshold: float | None = None

    @property
    def component_variants(self) -> list[str]:
        """The variant of each member of an ensemble, and else its own name."""
        if self.ensemble is None:
            return [self.name]
        return [member.variant for member in self.ensemble.members]


@dataclass(frozen=True)
class Selection:
    """The comparisons on validation data that decide whether a fused model is served.

    Attributes:
        fused: The fused model with the highest validation score.
        leads: The paired lead in the objective over `fused`, for each variant that scores higher.
    """

    fused: str
    leads: Estimates


@dataclass(frozen=True)
class Lead:
    """The paired lead of the best variant over `reference`, in the objective on test data.

    Attributes:
        reference: The baseline with the highest validation score. If the best variant is itself a
            baseline, the trained model with the highest.
        first_time: The lead on first-time purchases, or None unless the test period has both those
            and repeats.
    """

    reference: str
    overall: Estimate
    first_time: Estimate | None = None


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    """A fold's times in ISO 8601, and its `test` scores in the objective by variant.

    Attributes:
        validation_from: None except in the first fold. A later one trains until `test_from`.
        first_day: The `day` of the predictions at `test_from`.
    """

    train_from: str
    validation_from: str | None = None
    test_from: str
    test_until: str
    first_day: date
    cases: int = 0
    test: Estimates = field(default_factory=dict)


@dataclass(frozen=True)
class Decay:
    """The change `per_week`, without retraining, in the best model's lead over `reference`."""

    reference: str
    per_week: Estimate


@dataclass(frozen=True, kw_only=True)
class TimeSeries:
    """The objective on each of the test `days`, as means over seeds. Mappings are by variant.

    Attributes:
        stale_scores: The scores of the first fold's models. It is empty with one fold.
        retraining_gains: In the later folds, the paired gain over the first fold's models.
        decay: None unless the best variant is a model, and the run has a baseline and enough days.
    """

    days: Sequence[date]
    cases: Sequence[int]
    scores: Mapping[str, Sequence[float]]
    stale_scores: Mapping[str, Sequence[float]]
    retraining_gains: Estimates
    decay: Decay | None = None


@dataclass(frozen=True, kw_only=True)
class DatasetSummary:
    """A task's description of its data.

    Attributes:
        stream: Whether the task has a stream of posts.
        placebo: A description of a placebo's input, or None if no placebo is possible.
        slicing: A description of the slices.
        left_out: The number of dropped rows, by table and reason.
        lower_is_better: The metrics whose best value is the least.
        glossary: Definitions of the parts of variant names, the protocol and the objective.
        folds: None unless the task splits its data by time.
        refit_until: The end of the refit models' training data, or None if there is no refit.
    """

    dataset: str
    synthetic: bool
    language: str
    protocol: str
    cases: Mapping[str, int]
    stream: bool = True
    placebo: str | None = None
    slicing: str = ""
    left_out: Mapping[str, Mapping[str, int]]
    cautions: Sequence[str]
    lower_is_better: Sequence[str] | None = None
    glossary: Mapping[str, str] = field(default_factory=dict)
    folds: Sequence[FoldResult] | None = None
    refit_until: str | None = None


@dataclass(frozen=True, kw_only=True)
class Results(DatasetSummary):
    """The schema of results.json. Index it by a variant's name.

    Attributes:
        days: The number of days with test requests, or 0 if the requests have no times.
        full_cases: The number of test cases that were also ranked against all items.
        primary: The fused variant with the largest share of the significance level.
        selection: None if the run has no fused model.
        lead: None unless the run has both a trained model and a baseline.
        record: run.json as of these results. A resumed sweep rewrites that file first.
    """

    format: int
    space: str
    objective: str
    seeds: int
    days: int
    full_cases: int
    slice_cases: Mapping[str, int]
    best: str
    primary: str | None = None
    selection: Selection | None = None
    lead: Lead | None = None
    over_time: TimeSeries | None = None
    variants: Sequence[VariantResult]
    record: RunMetadata

    def __getitem__(self, name: str) -> VariantResult:
        return _find_variant(name, self.variants)

    def __iter__(self) -> Iterator[str]:
        return (variant.name for variant in self.variants)

    @property
    def metrics(self) -> list[str]:
        return list(self.variants[0].test)

    @property
    def servable_variants(self) -> list[VariantResult]:
        return [variant for variant in self.variants if variant.kind in ("model", "baseline")]

    @property
    def searched_variants(self) -> list[VariantResult]:
        return [variant for variant in self.servable_variants if variant.ensemble is None]

    @property
    def best_single_variant(self) -> VariantResult:
        """The best variant or, if that is the ensemble, its first member's."""
        return self[self[self.best].component_variants[0]]

    @property
    def fused_variants(self) -> list[VariantResult]:
        return [variant for variant in self.servable_variants if variant.control]

    @property
    def ablations(self) -> dict[str, Ablation]:
        return {variant.name: variant.ablation for variant in self.variants if variant.ablation}

    @property
    def has_epochs(self) -> bool:
        return "train.epochs" in self.record["settings"]

    @property
    def used_glossary(self) -> dict[str, str]:
        """The glossary entries that this run uses."""
        names = [variant.name for variant in self.servable_variants]
        terms = {part for name in names for part in VariantName.parse(name).components}
        terms |= {*self, self.protocol, *map(str.upper, self.metrics)}
        return {name: meaning for name, meaning in self.glossary.items() if name in terms}

    def resolve_variant_name(self, variant: str | None) -> str:
        """Return the canonical name of a servable `variant`, or of the best if it is None."""
        return _find_variant(self.best if variant is None else variant, self.servable_variants).name

    def compute_lead(self) -> Lead | None:
        """Derive `lead` from `variants`. This also works for a run that doesn't store it."""
        best_kind = self[self.best].kind
        variants = [variant for variant in self.servable_variants if variant.kind != best_kind]
        if not variants:
            return None
        reference = max(variants, key=lambda variant: variant.validation[self.objective])
        first_time_difference = None
        if reference.slices_over_best and self.slice_cases.get(REPEAT_SLICE):
            first_time_difference = reference.slices_over_best.get(FIRST_TIME_SLICE)
        return Lead(
            reference.name,
            overall=-reference.over_best[self.objective],
            first_time=None if first_time_difference is None else -first_time_difference,
        )

    def get_placebo(self, fused: VariantResult) -> VariantResult | None:
        placebos = (variant for variant in self.variants if variant.kind == "placebo")
        return next((placebo for placebo in placebos if placebo.of == fused.name), None)


def _find_variant(name: str, variants: Sequence[VariantResult]) -> VariantResult:
    """Return the variant called `name`, whose signals and removed groups may be in any order."""
    names = [variant.name for variant in variants]
    if (index := find_variant_index(name, names)) is None:
        raise make_unknown_name_error("variant", name, names)
    return variants[index]


@dataclass(frozen=True)
class DailyStatistics:
    """One day's counts. `emerging` maps the words that rose most to the size of the rise."""

    day: str
    period: str
    posts: int
    purchases: int
    emerging: Mapping[str, float]


@dataclass(frozen=True)
class LeadLag:
    """The correlation of posts with the purchases that follow them by each of `lags` hours.

    Attributes:
        unavailable: Why the data gives no correlations, as a clause, or None if it does.
        words: The number of words over which the correlations are averaged.
        threshold: The correlation that a significant peak exceeds.
        peak: The lag of the largest correlation, or None unless that is significant.
    """

    unavailable: str | None = None
    words: int = 0
    lags: Sequence[int] = ()
    correlations: Sequence[float] = ()
    threshold: float = 0.0
    peak: Estimate | None = None


@dataclass(frozen=True)
class StreamStatistics:
    """The schema of stream.json. `lead_lag` is None with no posts, and in older files."""

    format: int
    days: Sequence[DailyStatistics]
    lead_lag: LeadLag | None = None
