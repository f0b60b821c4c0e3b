"""The trainings after model selection: one before each later fold, and the refit on all data.

They repeat a first-fold retraining's settings, seed and number of epochs, so nothing is selected.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from backdrop.protocols.task import BacktestTask, Task, TrainingSpec
from backdrop.runs.result_schema import FoldResult
from backdrop.sweep.final_jobs import translate_model_errors

REFIT_LABEL = "refit"


@dataclass(frozen=True)
class BacktestPlan:
    """A task's folds. The refit's fold index follows the last of them."""

    folds: Sequence[FoldResult] = ()
    has_refit: bool = False

    def list_fold_indices(self, includes_refit: bool) -> list[int]:
        """Return the indices of the later folds, followed by the refit's if there is one."""
        return list(range(1, len(self.folds) + (self.has_refit and includes_refit)))

    def get_fold_label(self, fold_index: int) -> str:
        """Return a file name that identifies the fold's training data within a run."""
        if fold_index == len(self.folds):
            return REFIT_LABEL
        return f"until-{self.folds[fold_index].first_day}"

    def format_stage_label(self) -> str:
        if len(self.folds) == 1:
            return "Refit on all data"
        return "Retrain for later folds" + (" and on all data" if self.has_refit else "")


@dataclass(frozen=True)
class FoldTraining:
    """One training for a later fold or for the refit.

    Attributes:
        label: The result of `BacktestPlan.get_fold_label`.
        source_hash: The hash of the first fold's checkpoint, whose training it repeats.
    """

    spec: TrainingSpec
    fold_index: int
    label: str
    epoch_count: int
    source_hash: str
    uses_gpu: bool
    checkpoint_path: Path

    @property
    def is_finished(self) -> bool:
        """Whether the checkpoint is readable, and repeats the first fold's current one."""
        try:
            with safe_open(self.checkpoint_path, "numpy") as file:
                return bool(file.metadata()["source"] == self.source_hash)
        except FileNotFoundError, SafetensorError:
            return False

    def train_checkpoint(self, task: Task) -> bytes:
        """Return the weights in safetensors format. This runs on a worker.

        Raises:
            ConfigError: If a signal or the model is invalid in the longer training period.
        """
        period = "refit, which refit=false omits" if self.label == REFIT_LABEL else "backtest"
        with translate_model_errors(self.spec.variant, period):
            weights = cast(BacktestTask, task).train_fold(
                self.spec, self.fold_index, self.epoch_count
            )
        return save(dict(weights), {"source": self.source_hash})
