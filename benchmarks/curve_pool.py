"""Validation curves of real trainings, recorded once so that searches can be replayed on them."""

import json
import math
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from optuna.exceptions import ExperimentalWarning
from optuna.samplers import QMCSampler

from backdrop.config.search_space import Dimension, Range
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task import Task
from backdrop.protocols.task_definition import DataRequest
from backdrop.runtime.local_executor import LocalExecutor
from backdrop.runtime.trials import start_training
from backdrop.storage import hash_values
from backdrop.sweep.sampling import Params, create_optuna_study, to_distribution
from backdrop.tasks.registry import open_task_data


class CurvePool:
    """The curves of one variant on one dataset, at quasi-random points of the space `quick`.

    Attributes:
        entries: The parameters and the validation curve of each recorded point.
    """

    def __init__(
        self, dataset: Path, variant_name: str, overrides: Sequence[str], cache_directory: Path
    ) -> None:
        self.name = dataset.name
        overrides = [f"variants=[{variant_name}]", "baselines=[]", *overrides]
        self.space, self._task_data = open_task_data(
            DataRequest("quick", overrides, dataset, CallbackList())
        )
        self.variant = self._task_data.list_variants()[-1]  # its control, if any, comes first
        self.dimensions = {
            key: self.space.search[key]
            for key in self.variant.setting_keys
            if key in self.space.search
        }
        cache_key = hash_values(
            self._task_data.compute_fingerprints(),
            self._task_data.method_version,
            overrides,
            repr(self.dimensions),
        )
        self._path = cache_directory / f"{self.name}-{cache_key[:8]}.jsonl"
        lines = self._path.read_text().splitlines() if self._path.exists() else []
        self.entries: list[tuple[Params, list[float]]] = [tuple(json.loads(line)) for line in lines]

    def record_next_curve(self) -> None:
        """Train the next point with early stopping, and append its curve to the cache."""
        params = self._sample_point(len(self.entries))
        trial = {"variant": self.variant.name, "params": params}
        curve = []
        for epoch in start_training(self._task, self.space.settings, trial):
            curve.append(epoch.validation_metrics[self._task.objective])
            if self.variant.should_stop(curve):
                break
        self.entries.append((params, curve))
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(json.dumps([params, curve]) + "\n")

    def find_nearest_index(self, params: Params) -> int:
        """Return the index of the entry that is nearest to `params`."""
        distances = [_compute_distance(params, point, self.dimensions) for point, _ in self.entries]
        return distances.index(min(distances))

    @cached_property
    def _task(self) -> Task:
        return self._task_data.build_task(LocalExecutor())

    def _sample_point(self, index: int) -> Params:
        """Return the defaults for index 0, and then a Sobol sequence, whose prefixes are even."""
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            study = create_optuna_study(sampler=QMCSampler(scramble=True, seed=0))
        defaults = self.space.settings.to_flat_dict()
        study.enqueue_trial({key: defaults[key] for key in self.dimensions})
        distributions = {key: to_distribution(value) for key, value in self.dimensions.items()}
        for _ in range(index + 1):
            trial = study.ask(distributions)
            study.tell(trial, 0)
        return trial.params


def _compute_distance(first: Params, second: Params, dimensions: Mapping[str, Dimension]) -> float:
    """Return the Euclidean distance with each range scaled to 1. Unequal choices differ by 1."""
    differences = []
    for key, dimension in dimensions.items():
        if isinstance(dimension, Range):
            scale = math.log if dimension.log else float
            width = scale(dimension.high) - scale(dimension.low)
            differences.append((scale(float(first[key])) - scale(float(second[key]))) / width)
        else:
            differences.append(float(first[key] != second[key]))
    return math.hypot(*differences)
