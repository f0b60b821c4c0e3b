"""Runs a sweep's work in the calling process, one job at a time, without Ray."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any, Self

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import FilePipeline, RemoteCall, ShardMapper, TrialSource
from backdrop.protocols.task import Task
from backdrop.runtime.thread_limits import limit_to_one_thread
from backdrop.runtime.trials import TrialFailedError, start_training, train_next_epoch
from recsys.settings import Settings


class LocalExecutor(ExitStack):
    """An `Executor` for debuggers, profilers and tests. It trains on a GPU if torch has one.

    As a context, it limits the process to one compute thread, so that results equal Ray's.
    """

    is_distributed = False
    name = "local"

    def __init__(self, callbacks: CallbackList | None = None) -> None:
        super().__init__()
        self.callbacks = callbacks or CallbackList()

    def __enter__(self) -> Self:
        self.enter_context(limit_to_one_thread())
        return self

    def count_slots(self, uses_gpu: bool = False) -> int:
        return 1

    def count_max_cpus(self) -> int:
        return 1

    def get_gpu_share(self) -> float:
        return 0

    def run_calls[S](self, label: str, calls: Sequence[RemoteCall[S, Any]], shared: S) -> None:
        if not calls:
            return
        with self.callbacks.track_stage(label, len(calls)) as progress:
            for call in calls:
                call.on_result(call.job(shared))
                progress.add_steps()

    def map_jobs[T](self, jobs: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        return enumerate(job() for job in jobs)

    def map_inference_jobs(self, jobs: Sequence[Callable[[], object]]) -> Iterator[int]:
        return (index for index, _ in self.map_jobs(jobs))

    def scatter_shards[S](self, shards: Sequence[S]) -> ShardMapper[S]:
        return lambda job: [job(shard) for shard in shards]

    def run_pipeline(self, pipeline: FilePipeline) -> Iterator[dict[str, Any]]:
        for key in pipeline.keys:
            for chunk in pipeline.read_chunks(key):
                yield from pipeline.process_chunk(key, chunk).to_pylist()

    def run_trials(
        self, source: TrialSource, task: Task, settings: Settings, trial_count: int, uses_gpu: bool
    ) -> None:
        hostname = socket.gethostname()
        for trial_id in map(str, count()):
            trial = source.start_trial(trial_id)
            if trial is None:  # no trial is running, so the search is finished
                return
            epochs = start_training(task, settings, trial)
            try:
                should_continue = True
                while should_continue:
                    validation = train_next_epoch(epochs).validation_metrics
                    should_continue = source.report_epoch(trial_id, validation, hostname)
            except TrialFailedError as error:
                source.fail_trial(trial_id, str(error))
