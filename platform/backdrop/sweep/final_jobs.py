"""The jobs after the search. Workers cannot access the run, so they return its files."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pyarrow as pa
from safetensors.numpy import load, save

from backdrop.protocols.task import (
    ArtifactTask,
    StreamTask,
    Task,
    TrainingSpec,
    Variant,
    Weights,
    find_best_epoch,
)
from backdrop.runs.result_schema import DailyStatistics, Retraining
from recsys.errors import ComponentError, ConfigError

_EXCLUSION_ADVICE = "Fix the plug-in or exclude these settings, and use another --out"


@dataclass(frozen=True)
class ModelExport:
    """The bundle of the model trained on `seed`, by relative path, and its task's artifacts."""

    seed: int
    bundle_files: Mapping[str, bytes]
    artifacts: Mapping[str, pa.Table]


@dataclass(frozen=True)
class EvaluationOutput:
    """A model's test predictions by seed, and its export if it has one.

    Attributes:
        stale_predictions: Those of the first fold's weights alone, if they were requested.
    """

    predictions: Mapping[int, pa.Table]
    export: ModelExport | None
    stale_predictions: Mapping[int, pa.Table]


def retrain_model(name: str, variant: Variant, spec: TrainingSpec, task: Task) -> bytes:
    """Train a model until it stops or diverges, and return a checkpoint.

    Returns:
        The best epoch's weights in safetensors format, with a `Retraining` as metadata.

    Raises:
        ConfigError: If a signal or a model is invalid, or if the first epoch diverges.
    """
    curve: list[float] = []
    try:
        for epoch in task.fit(spec):
            curve.append(epoch.validation_metrics[task.objective])
            if find_best_epoch(curve) == len(curve):
                best_epoch = epoch
            if variant.should_stop(curve):
                break
    except ComponentError as error:
        raise ConfigError(
            f"the best trial of {name} failed when retrained on seed {spec.seed}: {error}. "
            f"{_EXCLUSION_ADVICE}"
        ) from None
    except FloatingPointError as error:
        if not curve:
            raise ConfigError(
                f"{name} diverged on seed {spec.seed}: {error}; try a lower learning rate"
            ) from None
    metrics = dict(best_epoch.validation_metrics)
    retraining = Retraining(spec.seed, find_best_epoch(curve), metrics, curve)
    return save(dict(best_epoch.weights), {"record": json.dumps(asdict(retraining))})


def validate_checkpoints(
    checkpoints: list[tuple[TrainingSpec, bytes]], task: StreamTask
) -> dict[int, pa.Table]:
    """Return each checkpoint's predictions for the validation split, by seed.

    Raises:
        ConfigError: If a snapshot or score is invalid.
    """
    predictions = {}
    for spec, checkpoint in checkpoints:
        # A task may load the test period's snapshots with the model.
        with translate_model_errors(spec.variant, "validation or test period"):
            predictions[spec.seed] = task.predict_validation_split(spec, load(checkpoint))
    return predictions


def evaluate_checkpoints(
    checkpoints: list[tuple[TrainingSpec, bytes]],
    export_seed: int | None,
    task: Task,
    includes_stale: bool = False,
) -> EvaluationOutput:
    """Score each checkpoint on the test split, and export the one trained on `export_seed`.

    Raises:
        ConfigError: If a snapshot or score is invalid. Falling back to another trial or variant
            would select a model by its test data.
    """
    predictions = {}
    stale_predictions = {}
    export = None
    for spec, checkpoint in checkpoints:
        weights = load(checkpoint)
        with translate_model_errors(spec.variant, "test period"):
            predictions[spec.seed] = task.predict_test_split(spec, weights)
            if includes_stale:
                stale_spec = replace(spec, later_weights={})
                stale_predictions[spec.seed] = task.predict_test_split(stale_spec, weights)
            if spec.seed == export_seed:
                export = _export_model(spec, weights, task)
    return EvaluationOutput(predictions, export, stale_predictions)


def compute_stream_statistics(task: StreamTask) -> list[DailyStatistics]:
    return task.compute_daily_statistics()


@contextmanager
def translate_model_errors(variant: str, period: str) -> Iterator[None]:
    """Raise `ConfigError` for an invalid snapshot or score of `variant` in `period`."""
    try:
        yield
    except (ComponentError, FloatingPointError) as error:
        raise ConfigError(
            f"the best trial of {variant} failed in the {period}: {error}. {_EXCLUSION_ADVICE}"
        ) from None


def _export_model(spec: TrainingSpec, weights: Weights, task: Task) -> ModelExport:
    with tempfile.TemporaryDirectory() as temp_directory:
        bundle_path = Path(temp_directory)
        task.export_bundle(spec, weights, bundle_path)
        bundle_files = {
            str(path.relative_to(bundle_path)): path.read_bytes()
            for path in bundle_path.rglob("*")
            if path.is_file()
        }
        artifacts = (
            task.compute_artifacts(spec, bundle_path) if isinstance(task, ArtifactTask) else {}
        )
        return ModelExport(spec.seed, bundle_files, artifacts)
