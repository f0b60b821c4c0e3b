"""Runs a search on Ray Tune, with one `Tuner` for all variants so that they reuse actors."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from backdrop.protocols.executor import TrialSource
from backdrop.protocols.task import Task
from backdrop.runtime import ray_compat
from backdrop.runtime.capacity import ResourceRequest
from backdrop.runtime.monitor import ClusterMonitor
from backdrop.runtime.process_state import override_environment
from backdrop.runtime.trials import TrialFailedError, start_training, train_next_epoch
from backdrop.runtime.worker_errors import translate_worker_errors
from recsys.settings import Settings


class _TrialTrainable(tune.Trainable):
    """Trains one epoch per step. Nested values are JSON strings, which Tune does not flatten."""

    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        self.task: Task = shared["task"]
        self.settings: Settings = shared["settings"]
        self.check_gpu: Callable[[], None] | None = shared["check_gpu"]
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.epochs = start_training(self.task, self.settings, json.loads(new_config["trial"]))
        return True

    def step(self) -> dict[str, Any]:
        if self.check_gpu:  # not in setup(), where Ray would replace the error with its own
            self.check_gpu()
        try:
            epoch = train_next_epoch(self.epochs)
        except TrialFailedError as error:
            return {"failure": str(error)}
        node_id = ray.get_runtime_context().get_node_id()
        return {"validation": json.dumps(epoch.validation_metrics), "node": node_id}


class _SourceSearcher(Searcher):
    """Supplies Tune with the trials of a `TrialSource`."""

    def __init__(self, source: TrialSource) -> None:
        super().__init__()
        self.source = source

    def suggest(self, trial_id: str) -> Any:
        if trial := self.source.start_trial(trial_id):
            return {"trial": json.dumps(trial)}
        return self.FINISHED if self.source.is_finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: `_SourceScheduler` has already reported the result."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: a run resumes from its journal."""


class _SourceScheduler(FIFOScheduler):
    """Reports results and failures to a `TrialSource`, which decides whether a trial continues."""

    def __init__(self, source: TrialSource) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.source = source

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "failure" in result:
            self.source.fail_trial(trial.trial_id, result["failure"])
            return self.STOP
        should_continue = self.source.report_epoch(
            trial.trial_id, json.loads(result["validation"]), result["node"]
        )
        return self.CONTINUE if should_continue else self.STOP

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        cause, crashed = ray_compat.diagnose_lost_trial(tune_controller, trial)
        self.source.handle_lost_trial(trial.trial_id, cause, crashed)


class _NodeTimeoutCallback(tune.Callback):
    def __init__(self, monitor: ClusterMonitor, request: ResourceRequest) -> None:
        self.monitor = monitor
        self.request = request

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self.monitor.check_node_timeout(self.request)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle no state. Tune saves its callbacks, but a run never restores them."""
        return {}


def run_tuner(
    source: TrialSource,
    task: Task,
    settings: Settings,
    trial_count: int,
    request: ResourceRequest,
    monitor: ClusterMonitor,
    check_gpu: Callable[[], None] | None,
) -> None:
    """Train the trials of `source`, each with the resources of `request`."""
    trainable = tune.with_parameters(
        _TrialTrainable, task=task, settings=settings, check_gpu=check_gpu
    )
    with (
        translate_worker_errors(),
        _unwrap_tune_errors(),
        ray_compat.treat_memory_kills_as_actor_errors(),
        override_environment(
            TUNE_DISABLE_SIGINT_HANDLER="1", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1"
        ),
        tempfile.TemporaryDirectory() as storage_directory,
    ):
        tune.Tuner(
            tune.with_resources(trainable, dict(request)),
            tune_config=tune.TuneConfig(
                search_alg=_SourceSearcher(source),
                scheduler=_SourceScheduler(source),
                num_samples=-1,  # unlimited, because a lost trial is retried as a new sample
                max_concurrent_trials=trial_count,  # `source` applies the cluster's limit
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                storage_path=storage_directory,
                verbose=0,
                callbacks=[_NodeTimeoutCallback(monitor, request)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()


@contextmanager
def _unwrap_tune_errors() -> Iterator[None]:
    """Re-raise a scheduler's exception, which Tune wraps in `TuneError`."""
    try:
        yield
    except tune.TuneError as error:
        cause: BaseException = error
        while isinstance(cause, tune.TuneError) and cause.__context__:
            cause = cause.__context__
        raise cause from None
