"""The models that are retrained and tested after the search, and their files in the run."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.task import SLICE_PREFIX, StreamTask, Task, TrainingSpec, Variant, Weights
from backdrop.runs.result_schema import Retraining
from backdrop.runs.run_directory import RunDirectory
from backdrop.storage import hash_file, hash_values
from backdrop.sweep import final_jobs
from backdrop.sweep.backtest import BacktestPlan, FoldTraining
from backdrop.sweep.prediction_files import get_weights_hash, write_seed_tables
from backdrop.sweep.study import VariantStudy
from recsys.settings import Settings
from recsys.variant_names import ABLATION_SUFFIX, PLACEBO_SUFFIX

FORMAT_1_ARTIFACTS = b"full reasons"  # format-1 predictions do not list their artifacts
# Directories under predictions/.
VALIDATION_PREDICTIONS = "validation"
STALE_PREDICTIONS = "stale"  # by the first fold's models, for the whole test period


@dataclass(frozen=True)
class FinalModel:
    """A variant, its placebo or its ablation, with the `settings` of the variant's best trial.

    Attributes:
        origin: For a placebo or an ablation, the name of the variant whose trial it uses.
    """

    run: RunDirectory
    variant: Variant
    trial_number: int
    settings: Settings
    is_placebo: bool = False
    origin: str | None = None
    backtest: BacktestPlan = field(default_factory=BacktestPlan)

    @property
    def is_exported(self) -> bool:
        return self.origin is None

    @property
    def kind(self) -> Literal["model", "baseline", "placebo", "ablation"]:
        if self.is_placebo:
            return "placebo"
        return self.variant.role if self.is_exported else "ablation"

    @property
    def name(self) -> str:
        return format_placebo_name(self.variant.name) if self.is_placebo else self.variant.name

    @property
    def seeds(self) -> range:
        return list_retraining_seeds(self.variant, self.settings)

    def get_checkpoint_path(self, seed: int, fold: str = "") -> Path:
        # The same name may later be searched as a variant, whose trial numbers are its own.
        name = f"{self.name}{ABLATION_SUFFIX}" if self.kind == "ablation" else self.name
        return self.run.get_checkpoint_path(name, self.trial_number, seed, fold)

    def is_retrained(self, seed: int) -> bool:
        """Return whether the checkpoint is readable. A power failure can leave a corrupt one."""
        try:
            _read_retraining(self.get_checkpoint_path(seed))
        except FileNotFoundError, SafetensorError:
            return False
        return True

    def create_retraining_job(self, seed: int) -> Callable[[Task], bytes]:
        spec = self.create_training_spec(seed)
        return partial(final_jobs.retrain_model, self.name, self.variant, spec)

    def save_checkpoint(self, seed: int, checkpoint: bytes) -> None:
        self.run.save_bytes(self.get_checkpoint_path(seed), checkpoint)

    def read_retrainings(self) -> list[Retraining]:
        return [_read_retraining(self.get_checkpoint_path(seed)) for seed in self.seeds]

    def select_best_seed(self, objective: str) -> int:
        """Return the retraining seed with the highest validation score."""
        retrainings = self.read_retrainings()
        return max(retrainings, key=lambda retraining: retraining.validation[objective]).seed

    @property
    def validation_predictions_path(self) -> Path:
        return self.run.get_artifact_path(VALIDATION_PREDICTIONS, self.name)

    @property
    def has_validation_predictions(self) -> bool:
        """Whether the run holds validation predictions of the current checkpoints."""
        path = self.validation_predictions_path
        return path.exists() and get_weights_hash(pq.read_schema(path)) == self.hash_checkpoints()

    def create_validation_job(self) -> Callable[[StreamTask], dict[int, pa.Table]]:
        """Return a job that scores the validation requests with every seed."""
        return partial(final_jobs.validate_checkpoints, self.read_checkpoints())

    def save_validation_predictions(
        self, predictions: Mapping[int, pa.Table], synthetic: bool
    ) -> None:
        metadata = {"weights": self.hash_checkpoints()}
        path = self.validation_predictions_path
        write_seed_tables(self.run, path, predictions, synthetic, metadata)

    def create_fold_training(self, seed: int, fold_index: int) -> FoldTraining:
        """Return the training that repeats the retraining on `seed` for a later fold."""
        label = self.backtest.get_fold_label(fold_index)
        source_path = self.get_checkpoint_path(seed)
        return FoldTraining(
            self.create_training_spec(seed),
            fold_index,
            label,
            _read_retraining(source_path).epoch,
            hash_file(source_path),
            self.variant.trains_on_gpu,
            self.get_checkpoint_path(seed, label),
        )

    def list_fold_trainings(self, objective: str) -> list[FoldTraining]:
        """Return the trainings whose checkpoints `create_test_job` reads."""
        return [
            self.create_fold_training(seed, fold_index)
            for seed in self.seeds
            for fold_index in self.list_fold_indices(seed, objective)
        ]

    def list_fold_indices(self, seed: int, objective: str) -> list[int]:
        """Return the later folds of `seed`. Only the exported seed is refit."""
        return self.backtest.list_fold_indices(seed == self._select_export_seed(objective))

    def read_fold_weights(self, seed: int, fold_index: int) -> Weights:
        return load_file(self.get_checkpoint_path(seed, self.backtest.get_fold_label(fold_index)))

    def create_test_job(self, objective: str) -> Callable[[Task], final_jobs.EvaluationOutput]:
        """Return a job that tests every seed and, if `is_exported`, exports the best one."""
        checkpoints = []
        for spec, checkpoint in self.read_checkpoints():
            indices = self.list_fold_indices(spec.seed, objective)
            later_weights = {index: self.read_fold_weights(spec.seed, index) for index in indices}
            checkpoints.append((replace(spec, later_weights=later_weights), checkpoint))
        return partial(
            final_jobs.evaluate_checkpoints,
            checkpoints,
            self._select_export_seed(objective),
            includes_stale=self._has_stale_predictions,
        )

    def _select_export_seed(self, objective: str) -> int | None:
        return self.select_best_seed(objective) if self.is_exported else None

    @property
    def _has_stale_predictions(self) -> bool:
        return self.is_exported and len(self.backtest.folds) > 1

    def save_test_output(self, output: final_jobs.EvaluationOutput, synthetic: bool) -> None:
        """Write the bundle, the artifacts and the predictions.

        The predictions are removed first and written last, so they mark the output as complete.
        """
        export = output.export
        artifacts = export.artifacts if export else {}
        metadata = {
            "weights": self._hash_tested_weights(),
            "artifacts": " ".join(artifacts),
            "metrics": self._format_metric_names(),
        }
        predictions_path = self.run.get_predictions_path(self.name)
        self.run.remove_path(predictions_path)
        if export:
            with self.run.write_and_upload(self.run.get_bundle_path(self.name)) as directory:
                for name, content in export.bundle_files.items():
                    (directory / name).parent.mkdir(parents=True, exist_ok=True)
                    (directory / name).write_bytes(content)
            for name, table in artifacts.items():
                artifact_path = self.run.get_artifact_path(name, self.name)
                write_seed_tables(
                    self.run, artifact_path, {export.seed: table}, synthetic, metadata
                )
        stale_path = self.run.get_artifact_path(STALE_PREDICTIONS, self.name)
        if output.stale_predictions:
            write_seed_tables(self.run, stale_path, output.stale_predictions, synthetic, metadata)
        elif stale_path.exists():
            self.run.remove_path(stale_path)
        write_seed_tables(self.run, predictions_path, output.predictions, synthetic, metadata)

    @property
    def is_tested(self) -> bool:
        """Whether the run holds every file of `save_test_output`, for the current checkpoints."""
        predictions_path = self.run.get_predictions_path(self.name)
        checkpoint_paths = map(self.get_checkpoint_path, self.seeds)
        if not all(path.exists() for path in (predictions_path, *checkpoint_paths)):
            return False
        schema = pq.read_schema(predictions_path)
        if any(SLICE_PREFIX + name not in schema.names for name in self.variant.required_slices):
            return False
        metadata = schema.metadata
        if metadata.get(b"metrics", b"").decode() != self._format_metric_names():
            return False
        if self.is_exported:
            artifact_names = metadata.get(b"artifacts", FORMAT_1_ARTIFACTS).decode().split()
            if self._has_stale_predictions:
                artifact_names.append(STALE_PREDICTIONS)
            paths = [self.run.get_artifact_path(name, self.name) for name in artifact_names]
            if not all(path.exists() for path in (self.run.get_bundle_path(self.name), *paths)):
                return False
        return get_weights_hash(schema) == self._hash_tested_weights()

    def _hash_tested_weights(self) -> str:
        """Hash the first fold's checkpoints and the later folds, which they determine."""
        indices = self.backtest.list_fold_indices(includes_refit=self.is_exported)
        labels = [self.backtest.get_fold_label(index) for index in indices]
        return hash_values(self.hash_checkpoints(), labels) if labels else self.hash_checkpoints()

    def read_checkpoints(self) -> list[tuple[TrainingSpec, bytes]]:
        return [
            (self.create_training_spec(seed), self.get_checkpoint_path(seed).read_bytes())
            for seed in self.seeds
        ]

    def create_training_spec(self, seed: int) -> TrainingSpec:
        return TrainingSpec(self.variant.name, self.settings, seed, self.is_placebo)

    def _format_metric_names(self) -> str:
        return " ".join(sorted({name.lower() for name in self.settings[SweepSettings].metrics}))

    def hash_checkpoints(self) -> str:
        file_hashes = [hash_file(self.get_checkpoint_path(seed)) for seed in self.seeds]
        return hash_values(self.trial_number, file_hashes)


def format_placebo_name(variant_name: str) -> str:
    return f"{variant_name}{PLACEBO_SUFFIX}"


def list_retraining_seeds(variant: Variant, settings: Settings) -> range:
    """Return the seeds that follow the search's seed. A deterministic variant has only one."""
    sweep_settings = settings[SweepSettings]
    first_seed = sweep_settings.seed + 1
    seed_count = sweep_settings.seeds if variant.is_stochastic else 1
    return range(first_seed, first_seed + seed_count)


def select_final_models(
    studies: Sequence[VariantStudy],
    settings: Settings,
    run: RunDirectory,
    include_placebos: bool,
    backtest: BacktestPlan,
) -> list[FinalModel]:
    """Return a model for each study's best trial, then optionally a placebo for each fused one."""
    models = [
        FinalModel(
            run,
            study.variant,
            trial.number,
            settings.replace_values(trial.params),
            backtest=backtest,
        )
        for study in studies
        if (trial := study.get_best_trial())
    ]
    if not include_placebos:
        return models
    fused_models = [model for model in models if model.variant.is_fused]
    return models + [replace(model, is_placebo=True, origin=model.name) for model in fused_models]


def create_ablated_models(
    ablations: Sequence[Variant], models: Sequence[FinalModel]
) -> list[FinalModel]:
    """Return a model with its treatment's settings for each ablation that `models` lacks."""
    models_by_name = {model.name: model for model in models}
    return [
        replace(models_by_name[comparison.treatment], variant=variant, origin=comparison.treatment)
        for variant in ablations
        if (comparison := variant.ablation) and variant.name not in models_by_name
    ]


def _read_retraining(checkpoint_path: Path) -> Retraining:
    with safe_open(checkpoint_path, "numpy") as file:
        return Retraining(**json.loads(file.metadata()["record"]))
