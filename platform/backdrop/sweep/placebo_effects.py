"""The word effects of placebos on validation requests, which give each model's effect threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from backdrop.protocols.executor import RemoteCall
from backdrop.protocols.task import PLACEBO_EFFECTS, AttributionTask, Task, TrainingSpec
from backdrop.storage import hash_values
from backdrop.sweep.final_jobs import translate_model_errors
from backdrop.sweep.final_models import FinalModel, format_placebo_name
from backdrop.sweep.prediction_files import get_weights_hash, write_seed_tables

# If the stream helps, the placebo's maximum would drop many real effects. Without that verdict all
# effects may be noise, so the threshold is the maximum.
QUANTILE_IF_HELPS = 0.97


@dataclass(frozen=True)
class PlaceboEffects:
    """The stored word effects of the placebo of `model`.

    An ensemble's placebo is the same blend, with each fused member replaced by its placebo.

    Attributes:
        models: The run's final models, by name.
    """

    model: FinalModel
    models: Mapping[str, FinalModel]

    @property
    def path(self) -> Path:
        return self.model.run.get_artifact_path(PLACEBO_EFFECTS, self.model.name)

    @property
    def is_current(self) -> bool:
        """Whether the run holds the effects of the current checkpoints."""
        if not self.path.exists():
            return False
        return get_weights_hash(pq.read_schema(self.path)) == self._hash_inputs()

    def create_job(self) -> partial[dict[int, pa.Table]]:
        checkpoints = []
        for seed in self.model.seeds:
            spec = self.model.create_training_spec(seed)
            member_checkpoints = [
                self._get_source(member).get_checkpoint_path(member.seed).read_bytes()
                for member in _list_member_specs(spec)
            ]
            checkpoints.append((replace(spec, is_placebo=True), member_checkpoints))
        return partial(compute_effects_by_seed, checkpoints)

    def save_tables(self, tables_by_seed: Mapping[int, pa.Table], synthetic: bool) -> None:
        metadata = {"weights": self._hash_inputs()}
        write_seed_tables(self.model.run, self.path, tables_by_seed, synthetic, metadata)

    def compute_threshold(self, verdict: str | None) -> float | None:
        """Return a quantile of all seeds' effects, or None if the model links no word to items."""
        effects = pq.read_table(self.path, columns=["effect"])["effect"].to_numpy()
        quantile = QUANTILE_IF_HELPS if verdict == "helps" else 1.0
        return float(np.quantile(effects, quantile)) if len(effects) else None

    def list_sources(self) -> list[FinalModel]:
        """Return the model whose checkpoints take the place of each member's."""
        spec = self.model.create_training_spec(self.model.seeds[0])
        return [self._get_source(member) for member in _list_member_specs(spec)]

    def _get_source(self, member: TrainingSpec) -> FinalModel:
        return self.models.get(format_placebo_name(member.variant), self.models[member.variant])

    def _hash_inputs(self) -> str:
        models = self.model, *self.list_sources()
        return hash_values([model.hash_checkpoints() for model in models])


def list_placebo_effects(models: Sequence[FinalModel], task: Task) -> list[PlaceboEffects]:
    """Return an entry for each exported model that has a placebo, or a member with one."""
    if not isinstance(task, AttributionTask):
        return []
    models_by_name = {model.name: model for model in models}
    entries = [PlaceboEffects(model, models_by_name) for model in models if model.is_exported]
    return [entry for entry in entries if any(model.is_placebo for model in entry.list_sources())]


def create_placebo_effect_calls(
    models: Sequence[FinalModel], task: Task, synthetic: bool
) -> list[RemoteCall[Any, Any]]:
    """Return a call for each model whose placebo effects are missing or stale."""
    return [
        RemoteCall(
            job=effects.create_job(),
            on_result=partial(effects.save_tables, synthetic=synthetic),
        )
        for effects in list_placebo_effects(models, task)
        if not effects.is_current
    ]


def compute_effects_by_seed(
    checkpoints: Sequence[tuple[TrainingSpec, Sequence[bytes]]], task: AttributionTask
) -> dict[int, pa.Table]:
    """Compute the effects of each spec, from the checkpoint of each of its members.

    Raises:
        ConfigError: If a snapshot or score is invalid.
    """
    tables = {}
    for spec, member_checkpoints in checkpoints:
        with translate_model_errors(spec.variant, "validation period"):
            member_weights = [load(checkpoint) for checkpoint in member_checkpoints]
            tables[spec.seed] = task.compute_validation_effects(spec, member_weights)
    return tables


def _list_member_specs(spec: TrainingSpec) -> list[TrainingSpec]:
    return [member for member, _ in spec.members] or [spec]
