"""The interface between the sweep and a task. The sweep depends on no other model code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import pyarrow as pa

from backdrop.runs.result_schema import DailyStatistics, DatasetSummary
from recsys.arrays import Array
from recsys.settings import Settings

Weights = Mapping[str, Array]

# A prediction table has one row per test request, and includes these columns.
METRIC_PREFIX = "metric:"  # followed by a metric's name: the request's score
SLICE_PREFIX = "slice:"  # followed by a slice's name: whether the request is in the slice
# Optional. Requests with equal values are resampled together; otherwise each is independent.
RESAMPLING_COLUMN = "day"

# The names of the tables that `ArtifactTask.compute_artifacts` returns.
FULL_RANKING = "full"
ATTRIBUTIONS = "reasons"
ATTRIBUTION_SCHEMA = pa.schema(
    dict.fromkeys(["as_of", "word", "item_id", "title"], pa.string()) | {"effect": pa.float64()}
)
# The table that `AttributionTask.compute_validation_effects` returns.
PLACEBO_EFFECTS = "placebo-effects"
PLACEBO_EFFECT_SCHEMA = pa.schema(
    dict.fromkeys(["as_of", "user_id", "item_id"], pa.string()) | {"effect": pa.float64()}
)


def create_metric_field(name: str, bounds: tuple[float, float]) -> pa.Field:
    """Return the column of a metric, with the least and the greatest value that it can have."""
    metadata = {"low": str(bounds[0]), "high": str(bounds[1])}
    return pa.field(METRIC_PREFIX + name, pa.float64(), metadata=metadata)


def get_metric_bounds(column: pa.Field) -> tuple[float, float]:
    """Return the bounds of a metric's column. They are 0 and 1 unless it states others."""
    metadata = column.metadata or {}
    return float(metadata.get(b"low", 0)), float(metadata.get(b"high", 1))


@dataclass(frozen=True)
class Comparison:
    """Two variants that differ only in `component`, which `treatment` has and `reference` lacks."""

    treatment: str
    reference: str
    component: str


@dataclass(frozen=True)
class Variant:
    """A model or baseline with its own hyperparameter search.

    Attributes:
        setting_keys: The keys of the settings that it reads.
        patience: The number of epochs without improvement after which training stops.
        is_stochastic: Whether training depends on the seed.
        comparison: The comparison in which it is the treatment, and its control the reference.
        ablation: The comparison in which it is the reference, since it lacks a component.
        is_ablation: Whether it is ineligible as the best variant when the treatment of `ablation`
            is in the run.
        cpu_only: Whether it never reserves a GPU.
        required_slices: The slices without which its stored predictions are stale.
        reads_sales: Whether it has sales features, or None if the task has no such distinction.
    """

    name: str
    role: Literal["model", "baseline"]
    setting_keys: tuple[str, ...]
    max_epochs: int
    patience: int
    is_stochastic: bool = True
    comparison: Comparison | None = None
    ablation: Comparison | None = None
    is_ablation: bool = False
    cpu_only: bool = False
    required_slices: tuple[str, ...] = ()
    reads_sales: bool | None = None

    @property
    def control(self) -> str | None:
        """The same variant without the stream, or None if this variant doesn't read the stream."""
        return self.comparison.reference if self.comparison else None

    @property
    def trains_on_gpu(self) -> bool:
        return self.role == "model" and not self.cpu_only

    @property
    def tests_on_gpu(self) -> bool:
        """Whether testing uses a GPU. Scoring doesn't, but building test snapshots may."""
        return self.trains_on_gpu and self.is_fused

    @property
    def is_fused(self) -> bool:
        return self.control is not None

    def should_stop(self, curve: Sequence[float]) -> bool:
        """Return whether to stop training, given the validation score of each epoch so far."""
        return len(curve) == self.max_epochs or len(curve) - find_best_epoch(curve) >= self.patience


def find_best_epoch(curve: Sequence[float]) -> int:
    """Return the 1-based number of the first epoch with the highest score."""
    return curve.index(max(curve)) + 1


@dataclass(frozen=True)
class TrainingSpec:
    """The inputs that determine a model. `seed` seeds every random stage, including signals.

    Attributes:
        members: For an ensemble, each model with the factor of its scores.
        later_weights: The results of `BacktestTask.train_fold`, by fold index. Those of later
            folds score their test days, and those of the refit are exported for serving.
    """

    variant: str
    settings: Settings
    seed: int
    is_placebo: bool = False
    members: Sequence[tuple[TrainingSpec, float]] = ()
    later_weights: Mapping[int, Weights] = field(default_factory=dict)


@dataclass(frozen=True)
class EpochResult:
    """The validation metrics and the weights at the end of an epoch."""

    validation_metrics: Mapping[str, float]
    weights: Weights


@dataclass(frozen=True)
class Blend:
    """A fitted ensemble.

    Attributes:
        members: As in `TrainingSpec`.
        weights: Those of all the members.
        latency_ms: The measured CPU time for scoring one request.
    """

    members: Sequence[tuple[TrainingSpec, float]]
    weights: Weights
    validation_metrics: Mapping[str, float]
    latency_ms: float


class Task(Protocol):
    """Prepared data, with methods to train, test and export. It is sent once to each worker."""

    @property
    def objective(self) -> str:
        """The name of the validation metric to maximize."""

    def describe_dataset(self) -> DatasetSummary:
        """Return the description of the dataset that results.json stores."""

    def fit(self, spec: TrainingSpec) -> Iterator[EpochResult]:
        """Train a model and yield a result after each epoch, without reading test data."""

    def predict_test_split(self, spec: TrainingSpec, weights: Weights) -> pa.Table:
        """Return the prediction table. Every model has the same requests in the same order."""

    def export_bundle(self, spec: TrainingSpec, weights: Weights, directory: Path) -> None:
        """Write a self-contained bundle into the empty `directory`."""


@runtime_checkable
class StreamTask(Protocol):
    """An optional capability of a `Task` whose dataset can have a stream of posts.

    Only such a task has fused variants, and only its best variant can be a baseline.
    """

    def predict_validation_split(self, spec: TrainingSpec, weights: Weights) -> pa.Table:
        """Return a table like that of `Task.predict_test_split`, for the validation requests."""

    def compute_daily_statistics(self) -> list[DailyStatistics]:
        """Return the stream's statistics for each day, for the report."""


@runtime_checkable
class AblationTask(Protocol):
    """An optional capability of a `Task` whose ablations depend on which variant is best."""

    def list_ablations(self, ranked_variants: Sequence[Variant]) -> list[Variant]:
        """Return variants with an `ablation` of one of `ranked_variants`, whose best is first.

        Each is retrained with its treatment's settings, and is not searched or exported.
        """


class EnsembleTask(Protocol):
    """The capability of a `Task` that accepts the variant `ensemble`."""

    def fit_ensemble(self, candidates: Sequence[tuple[TrainingSpec, Weights]]) -> Blend:
        """Blend the first candidate with some of the others, without reading test data."""


class BacktestTask(Protocol):
    """The capability of a `Task` that `TaskData.add_later_folds` returns."""

    def train_fold(self, spec: TrainingSpec, fold_index: int, epoch_count: int) -> Weights:
        """Train on all the data before a later fold. The index after the last fold is the refit."""


@runtime_checkable
class AttributionTask(Protocol):
    """An optional capability of a `Task` whose models attribute scores to words of the stream."""

    def compute_validation_effects(
        self, spec: TrainingSpec, member_weights: Sequence[Weights]
    ) -> pa.Table:
        """Return the sum of each top item's word effects, in a sample of validation requests.

        `member_weights` has the weights of each of `spec.members`, or of the one model. The table
        has `PLACEBO_EFFECT_SCHEMA`, and is empty if the model links no word to an item.
        """


@runtime_checkable
class ArtifactTask(Protocol):
    """An optional capability of a `Task` that evaluates each exported model further."""

    def compute_artifacts(self, spec: TrainingSpec, bundle: Path) -> Mapping[str, pa.Table]:
        """Return tables to store under `predictions/NAME/` in the run, by name.

        The results include `FULL_RANKING`, which has predictions against every candidate, and
        `ATTRIBUTIONS`, which has the columns of `ATTRIBUTION_SCHEMA`.
        """
