"""Training, testing and export for the purchases task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import pyarrow as pa

from backdrop.config.backtest_settings import BacktestSettings, RefitSettings
from backdrop.config.search_space import SweepSettings
from backdrop.ingest.stored_stream import StoredStream
from backdrop.protocols.executor import Executor
from backdrop.protocols.task import (
    ATTRIBUTIONS,
    FULL_RANKING,
    Blend,
    EpochResult,
    TrainingSpec,
    Variant,
    Weights,
)
from backdrop.runs.result_schema import DailyStatistics, DatasetSummary, LeadLag
from backdrop.tasks.purchases.attributions import compute_attributions, compute_total_effects
from backdrop.tasks.purchases.bundle import REFIT_DIRECTORY, PurchaseBundle
from backdrop.tasks.purchases.daily_statistics import compute_daily_statistics
from backdrop.tasks.purchases.ensemble_fitting import blend_scorers
from backdrop.tasks.purchases.evaluation import (
    PROTOCOLS,
    PeriodEvaluation,
    build_evaluation_glossary,
    get_objective,
    resolve_metrics,
)
from backdrop.tasks.purchases.folds import describe_folds, find_last_served_segment
from backdrop.tasks.purchases.lead_lag import measure_lead_lag
from backdrop.tasks.purchases.members import list_members
from backdrop.tasks.purchases.recommender import PurchaseRecommender
from backdrop.tasks.purchases.request_index import RequestIndex
from backdrop.tasks.purchases.serving_state import ItemEncoding, ParsingOptions, write_serving_state
from backdrop.tasks.purchases.snapshot_shards import create_snapshot_series, list_week_shards
from backdrop.tasks.purchases.variants import list_ablations, parse_variant
from recsys.data.shop import Shop
from recsys.data.timeline import SPLITS, Split
from recsys.data.times import HOUR, format_time
from recsys.evaluation.placebo import get_lagged_segments
from recsys.evaluation.slices import SLICE_DESCRIPTION
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.io.dataset import Dataset
from recsys.models.codes import ShopCodes
from recsys.models.fold_scorer import FoldScorer
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer
from recsys.registry import Registry
from recsys.settings import Settings
from recsys.signals.snapshots import Snapshots
from recsys.training.batches import TrainingSet
from recsys.training.definitions import Training, TrainingJob
from recsys.variant_names import ENSEMBLE
from recsys.variants import build_glossary, remove_feature_groups


@dataclass(frozen=True)
class PurchaseTask:
    """The purchases task's `Task`.

    Attributes:
        settings: The sweep's, before any trial changes them.
        placebo_lag_weeks: 0 if no placebo is possible. Later folds keep the first one's lag.
        later_tasks: The tasks of the later folds and the refit, by fold index.
    """

    dataset: Dataset
    shop_data: ShopData
    features: FeatureVectors
    stream: StoredStream
    parsing_options: ParsingOptions
    listings: pa.Table
    items_modified_at: float
    dropped_counts: Mapping[str, Mapping[str, int]]
    warnings: Sequence[str]
    settings: Settings
    item_encoding: ItemEncoding
    placebo_lag_weeks: int
    later_tasks: Mapping[int, PurchaseTask] = field(default_factory=dict)

    @property
    def objective(self) -> str:
        return get_objective(self.settings)

    @property
    def shop(self) -> Shop:
        return self.shop_data.shop

    def describe_dataset(self) -> DatasetSummary:
        timeline = self.shop.timeline
        training_period = timeline.get_split_range("train")
        protocol_name, _ = PROTOCOLS[self.settings[SweepSettings].protocol]
        glossary = build_glossary(Registry.from_settings(self.settings))
        lag_weeks = self.placebo_lag_weeks
        lag_text = "a week" if lag_weeks == 1 else f"{lag_weeks} weeks"
        refit_until = None
        if self.settings[RefitSettings].refit:
            refit_end = timeline.get_segment_start(self._last_served_segment)
            refit_until = format_time(refit_end, self.dataset.effective_timezone)
        return DatasetSummary(
            dataset=self.dataset.directory.name,
            synthetic=self.dataset.synthetic,
            language=self.dataset.language,
            protocol=protocol_name,
            cases={
                "train": len(self.shop.select_targets(*training_period)),
                "validation": self._validation.count_requests(),
                "test": self._test.count_requests(),
            },
            stream=self.stream.corpus.has_posts,
            placebo=f"the stream from {lag_text} earlier" if lag_weeks else None,
            left_out=self.dropped_counts,
            cautions=self.warnings,
            slicing=SLICE_DESCRIPTION,
            lower_is_better=[
                name
                for name, metric in resolve_metrics(self.settings).items()
                if not metric.higher_is_better
            ],
            glossary=glossary | build_evaluation_glossary(self.settings),
            folds=describe_folds(timeline, self.dataset, self.settings),
            refit_until=refit_until,
        )

    def compute_daily_statistics(self) -> list[DailyStatistics]:
        return compute_daily_statistics(self.shop, self.stream)

    def measure_lead_lag(self, executor: Executor) -> LeadLag:
        return measure_lead_lag(self.shop_data, self.stream, executor)

    def fit(self, spec: TrainingSpec) -> Iterator[EpochResult]:
        training = self.start_training(spec)
        validation = self._validation
        for metrics in training.iter_validations(validation.evaluator, validation.requests):
            yield EpochResult(metrics, training.export_weights())

    def train_fold(self, spec: TrainingSpec, fold_index: int, epoch_count: int) -> Weights:
        training = self.later_tasks[fold_index].start_training(spec)
        for _ in islice(training.epochs, epoch_count):
            pass
        return training.export_weights()

    def start_training(self, spec: TrainingSpec) -> Training:
        variant = parse_variant(spec.variant, spec.settings)
        snapshots = self.load_snapshots(spec, "train", "validation")
        snapshots = remove_feature_groups(snapshots, variant.removed_groups)
        inputs = ModelInputs(self.shop_data, self.features, snapshots, self._codes)
        job = TrainingJob(inputs, self._training_set, spec.settings, spec.seed, variant.reads_sales)
        return variant.model.start_training(job)

    def list_ablations(self, ranked_variants: Sequence[Variant]) -> list[Variant]:
        return list_ablations(ranked_variants, self.settings)

    def fit_ensemble(self, candidates: Sequence[tuple[TrainingSpec, Weights]]) -> Blend:
        spec = TrainingSpec(
            ENSEMBLE, self.settings, 0, members=[(spec, 1) for spec, _ in candidates]
        )
        snapshots = self.load_snapshots(spec, "train", "validation")
        inputs = ModelInputs(self.shop_data, self.features, snapshots, self._codes)
        scorers = [
            member.load_scorer(inputs, weights)
            for (_, member), (_, weights) in zip(list_members(spec), candidates, strict=True)
        ]
        return blend_scorers(candidates, scorers, inputs, self._validation)

    def load_snapshots(self, spec: TrainingSpec, *splits: Split) -> Snapshots:
        """Return the snapshots of every segment of `splits`, which must start with "train".

        For a placebo, a signal that reads posts gets the snapshots of lagged segments.
        """
        timeline = self.shop.timeline
        shards = list_week_shards(timeline, *splits)
        series_by_signal = create_snapshot_series(self.stream, self.shop_data, spec, shards)
        lagged_segments = get_lagged_segments(timeline, self.placebo_lag_weeks)
        snapshots = {}
        for name, series in series_by_signal.items():
            is_lagged = spec.is_placebo and series.signal.reads == "posts"
            source_segments = lagged_segments if is_lagged else range(len(timeline))
            stored = series.load_snapshots()
            snapshots[name] = {
                segment: stored[source_segments[segment]] for segment in range(len(stored))
            }
        return snapshots

    def predict_test_split(self, spec: TrainingSpec, weights: Weights) -> pa.Table:
        """Score the test requests with a bundle's scorer, so that serving gives equal scores."""
        scorers = self._list_fold_scorers(self._create_bundle(spec, weights), spec)
        scorer = FoldScorer({start: _share_features(scorer) for start, scorer in scorers.items()})
        return self._test.build_prediction_table(scorer, self._test.requests)

    def predict_validation_split(self, spec: TrainingSpec, weights: Weights) -> pa.Table:
        scorer = _share_features(self._create_bundle(spec, weights).scorer)
        return self._validation.build_prediction_table(scorer, self._validation.requests)

    def compute_validation_effects(
        self, spec: TrainingSpec, member_weights: Sequence[Weights]
    ) -> pa.Table:
        snapshots = self.load_snapshots(spec, "train", "validation")
        inputs = ModelInputs(self.shop_data, self.features, snapshots, self._codes)
        timezone = self.dataset.effective_timezone
        return compute_total_effects(spec, member_weights, inputs, timezone)

    def evaluate_scores(self, scores: pa.Table) -> dict[int, pa.Table]:
        return RequestIndex(self._test).evaluate_scores(scores)

    def export_bundle(self, spec: TrainingSpec, weights: Weights, directory: Path) -> None:
        refit_index = self.settings[BacktestSettings].folds
        if refit_index in spec.later_weights:
            refit_task = self.later_tasks[refit_index]
            refit = refit_task._create_bundle(spec, spec.later_weights[refit_index])
            # No test scores the refit, so this is what detects its divergence.
            PurchaseRecommender.from_bundle(refit).validate_scores()
            (directory / REFIT_DIRECTORY).mkdir()
            refit_task._write_bundle(refit, spec, directory / REFIT_DIRECTORY)
        self._write_bundle(self._create_bundle(spec, weights), spec, directory)

    def _write_bundle(self, bundle: PurchaseBundle, spec: TrainingSpec, directory: Path) -> None:
        timeline = bundle.shop.timeline
        start_segments = timeline.test, len(timeline) - 1  # for replay and for live serving
        start_hours = [timeline.get_segment_start(segment) // HOUR for segment in start_segments]
        shards = list_week_shards(self.shop.timeline, *SPLITS)
        signals = create_snapshot_series(self.stream, self.shop_data, spec, shards)
        write_serving_state(
            directory,
            self.parsing_options,
            self.listings,
            self.items_modified_at,
            self.stream,
            signals,
            start_hours,
            self.item_encoding,
        )
        bundle.save(directory)

    def compute_artifacts(self, spec: TrainingSpec, bundle: Path) -> dict[str, pa.Table]:
        model = PurchaseBundle.load_with_defaults(bundle, self.settings.get_defaults())
        artifacts = {ATTRIBUTIONS: compute_attributions(model)}
        if self.settings[SweepSettings].protocol != "full":  # else the predictions are this table
            requests = self._test.iter_full_requests()
            # These features aren't shared, since they would evict all others from the cache.
            scorer = FoldScorer(self._list_fold_scorers(model, spec))
            artifacts[FULL_RANKING] = self._test.build_prediction_table(scorer, requests)
        return artifacts

    def _list_fold_scorers(
        self, first_bundle: PurchaseBundle, spec: TrainingSpec
    ) -> dict[int, BoundScorer]:
        """Return the scorer of each fold that `spec` has weights for, by its first test segment."""
        scorers = {self.shop.timeline.test: first_bundle.scorer}
        for index, weights in spec.later_weights.items():
            if index < self.settings[BacktestSettings].folds:
                task = self.later_tasks[index]
                scorers[task.shop.timeline.test] = task._create_bundle(spec, weights).scorer
        return scorers

    def _create_bundle(self, spec: TrainingSpec, weights: Weights) -> PurchaseBundle:
        timeline = self.shop.timeline
        served_edges = timeline.edges[: self._last_served_segment + 2]
        shop = replace(self.shop, timeline=replace(timeline, edges=served_edges))
        served_segments = range(timeline.validation, len(shop.timeline))
        snapshots = {
            name: {segment: series[segment] for segment in served_segments}
            for name, series in self.load_snapshots(spec, *SPLITS).items()
        }
        return PurchaseBundle(
            variant=spec.variant,
            members=[member for _, member in list_members(spec)],
            settings=spec.settings,
            zone=self.dataset.effective_timezone,
            is_synthetic=self.dataset.synthetic,
            shop_data=ShopData(shop, self.shop_data.catalog),
            features=self.features,
            codes=self._codes,
            snapshots=snapshots,
            weights=weights,
        )

    @property
    def _last_served_segment(self) -> int:
        return find_last_served_segment(self.shop.timeline, self.stream.corpus)

    @cached_property
    def _training_set(self) -> TrainingSet:
        return TrainingSet.from_shop(self.shop, self.features)

    @cached_property
    def _codes(self) -> ShopCodes:
        return ShopCodes.from_shop(self.shop)

    @cached_property
    def _validation(self) -> PeriodEvaluation:
        timezone = self.dataset.effective_timezone
        return PeriodEvaluation(
            self.shop, self.features.items, timezone, self.settings, "validation"
        )

    @cached_property
    def _test(self) -> PeriodEvaluation:
        return replace(self._validation, split="test")


def _share_features(scorer: BoundScorer) -> BoundScorer:
    """Return a scorer whose features are cached for the other models in this process."""
    return scorer.with_inputs(scorer.inputs.with_process_cache())
