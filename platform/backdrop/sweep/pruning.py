"""The rules that stop a trial early by comparing it with the other trials of its variant."""

from optuna import Study
from optuna.pruners import BasePruner, MedianPruner, NopPruner
from optuna.trial import FrozenTrial, TrialState

REDUCTION_FACTOR = 3
MAX_RUNG_COUNT = 3


def create_pruner(name: str, max_epochs: int) -> BasePruner:
    """Return the pruner that the setting `pruner` names, for trials of up to `max_epochs`."""
    if name == "halving":
        return HalvingPruner(list_rung_epochs(max_epochs))
    if name == "median":
        return MedianPruner(n_startup_trials=2, n_warmup_steps=max(2, max_epochs // 5))
    return NopPruner()


def list_rung_epochs(max_epochs: int) -> list[int]:
    """Return the epochs after which successive halving compares trials."""
    first_epoch = max(1, round(max_epochs / REDUCTION_FACTOR**MAX_RUNG_COUNT))
    epochs = (first_epoch * REDUCTION_FACTOR**rung for rung in range(MAX_RUNG_COUNT))
    return [epoch for epoch in epochs if epoch < max_epochs]


class HalvingPruner(BasePruner):
    """Asynchronous successive halving: at a rung, only the top `1 / REDUCTION_FACTOR` continue.

    Optuna's `SuccessiveHalvingPruner` also ranks against failed and interrupted trials, so a
    resumed search would diverge from an uninterrupted one. It also ignores trials that ran under
    another pruner.
    """

    def __init__(self, rung_epochs: list[int]) -> None:
        self._rung_epochs = rung_epochs

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        epoch = trial.last_step
        if epoch is None or epoch not in self._rung_epochs:
            return False
        scores = [
            other.intermediate_values[epoch]
            for other in study.get_trials(deepcopy=False)  # includes `trial`
            if other.state != TrialState.FAIL and epoch in other.intermediate_values
        ]
        better_count = sum(score > trial.intermediate_values[epoch] for score in scores)
        return better_count >= max(1, len(scores) // REDUCTION_FACTOR)
