"""The `ensemble` variant: its candidates, its checkpoint, and whether it is served."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Self, cast

from safetensors import safe_open
from safetensors.numpy import load, save

from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.protocols.task import EnsembleTask, Task, TrainingSpec, Variant, Weights
from backdrop.runs.result_schema import EnsembleMember, EnsembleSummary, Retraining
from backdrop.storage import hash_values
from backdrop.sweep.backtest import FoldTraining
from backdrop.sweep.final_jobs import translate_model_errors
from backdrop.sweep.final_models import FinalModel
from backdrop.sweep.selection import average_validation
from recsys.arrays import join_member_weights
from recsys.settings import Settings
from recsys.variant_names import ENSEMBLE

MAX_CANDIDATE_VARIANTS = 4


@dataclass(frozen=True, kw_only=True)
class EnsembleModel(FinalModel):
    """A blend of the retrainings of `candidates`. Blending takes the place of its retraining.

    Attributes:
        candidates: The models whose seeds may be members. The first one's best seed always is.
    """

    candidates: Sequence[FinalModel]
    objective: str

    @classmethod
    def from_ranking(
        cls, ranked_models: Sequence[FinalModel], settings: Settings, objective: str
    ) -> Self | None:
        """Create it from the models of `select_best_model`, or return None if all are baselines.

        Fused models are candidates only if one was selected, so the stream is never added.
        """
        uses_stream = ranked_models[0].variant.is_fused
        models = [
            model
            for model in ranked_models
            if model.variant.role == "model" and (uses_stream or not model.variant.is_fused)
        ]
        if not models:
            return None
        leader, *others = models
        others.sort(key=lambda model: -average_validation(model)[objective])
        variant = Variant(
            ENSEMBLE, "model", (), max_epochs=1, patience=1, is_stochastic=False, cpu_only=True
        )
        candidates = [leader, *others][:MAX_CANDIDATE_VARIANTS]
        return cls(
            leader.run,
            variant,
            0,
            settings,
            backtest=leader.backtest,
            candidates=candidates,
            objective=objective,
        )

    def is_retrained(self, seed: int) -> bool:
        """Return whether the checkpoint was blended from the current candidates and budget."""
        return super().is_retrained(seed) and self._read_metadata()["inputs"] == self._hash_inputs()

    def create_retraining_job(self, seed: int) -> Callable[[Task], bytes]:
        checkpoints = [pair for model in self.candidates for pair in model.read_checkpoints()]
        best_seed = self.candidates[0].select_best_seed(self.objective)
        checkpoints.sort(key=lambda pair: pair[0].seed != best_seed)  # stable
        return partial(blend_checkpoints, checkpoints, seed, self._hash_inputs())

    def read_summary(self) -> EnsembleSummary:
        fields = json.loads(self._read_metadata()["ensemble"])
        members = [EnsembleMember(**member) for member in fields["members"]]
        return EnsembleSummary(**fields | {"members": members})

    def improves_on(self, model: FinalModel) -> bool:
        """Return whether it has several members, and beats each seed of `model` on validation."""
        best_score = max(record.validation[self.objective] for record in model.read_retrainings())
        is_blend = len(self.read_summary().members) > 1
        return is_blend and average_validation(self)[self.objective] > best_score

    def create_training_spec(self, seed: int) -> TrainingSpec:
        members = [
            (model.create_training_spec(member.seed), member.weight)
            for model, member in self._list_members()
        ]
        return replace(super().create_training_spec(seed), members=members)

    def list_fold_trainings(self, objective: str) -> list[FoldTraining]:
        """Return its members' trainings. Later folds keep the first one's members and factors."""
        return [
            model.create_fold_training(member.seed, fold_index)
            for model, member in self._list_members()
            for fold_index in self.list_fold_indices(self.seeds[0], objective)
        ]

    def read_fold_weights(self, seed: int, fold_index: int) -> Weights:
        return join_member_weights(
            [
                model.read_fold_weights(member.seed, fold_index)
                for model, member in self._list_members()
            ]
        )

    def _list_members(self) -> list[tuple[FinalModel, EnsembleMember]]:
        models = {model.name: model for model in self.candidates}
        return [(models[member.variant], member) for member in self.read_summary().members]

    def _hash_inputs(self) -> str:
        checkpoint_hashes = [(model.name, model.hash_checkpoints()) for model in self.candidates]
        return hash_values(checkpoint_hashes, self.settings[EnsembleSettings])

    def _read_metadata(self) -> dict[str, Any]:
        with safe_open(self.get_checkpoint_path(self.seeds[0]), "numpy") as file:
            return dict(file.metadata())


def blend_checkpoints(
    checkpoints: Sequence[tuple[TrainingSpec, bytes]], seed: int, input_hash: str, task: Task
) -> bytes:
    """Return a checkpoint like that of `retrain_model`, with the weights of every member."""
    candidates = [(spec, load(checkpoint)) for spec, checkpoint in checkpoints]
    with translate_model_errors(ENSEMBLE, "validation period"):
        blend = cast(EnsembleTask, task).fit_ensemble(candidates)
    members = [EnsembleMember(spec.variant, spec.seed, weight) for spec, weight in blend.members]
    metrics = dict(blend.validation_metrics)
    metadata = {
        "record": json.dumps(asdict(Retraining(seed, 1, metrics, [metrics[task.objective]]))),
        "ensemble": json.dumps(asdict(EnsembleSummary(members, blend.latency_ms))),
        "inputs": input_hash,
    }
    return save(dict(blend.weights), metadata)
