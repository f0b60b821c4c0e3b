"""The interface that runs a sweep's jobs, on Ray or in this process."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import pyarrow as pa

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task import Task
from recsys.settings import Settings

SIGNAL_FAILURE_PREFIX = "invalid signal"  # starts the failure reason after a `SignalError`
MODEL_FAILURE_PREFIX = "invalid model"  # and after a `ModelError`

type ShardMapper[S] = Callable[[Callable[[S], Any]], list[Any]]


@dataclass(frozen=True)
class RemoteCall[S, T]:
    """A `job` to run on a worker, and the handler of its result on the driver.

    A job with `uses_gpu` requests a trial's resources. Any other job requests one CPU.
    """

    job: Callable[[S], T]
    on_result: Callable[[T], object] = lambda _: None
    uses_gpu: bool = False


@dataclass(frozen=True)
class FilePipeline:
    """Reads files as chunks and processes each chunk, so that one file can occupy many CPUs.

    Attributes:
        keys: One key for each file.
        read_chunks: Yields the serialized chunks of a key's file.
        process_chunk: Returns result rows for a key and one of its chunks.
        reader_count: The number of files to read concurrently.
    """

    keys: Sequence[str]
    read_chunks: Callable[[str], Iterator[bytes]]
    process_chunk: Callable[[str, bytes], pa.Table]
    reader_count: int


class TrialSource(Protocol):
    """Proposes trials and records their results, by ids that the executor chooses."""

    @property
    def is_finished(self) -> bool:
        """Whether no trial is running or remains."""

    def start_trial(self, trial_id: str) -> dict[str, Any] | None:
        """Return a trial's `variant` and `params`, or None if none may start now."""

    def report_epoch(self, trial_id: str, validation: Mapping[str, float], node: str) -> bool:
        """Record an epoch's validation metrics, and return whether the trial continues."""

    def fail_trial(self, trial_id: str, reason: str) -> None:
        """Record that the trial's settings failed."""

    def handle_lost_trial(self, trial_id: str, cause: str, crashed: bool) -> None:
        """Record the loss of a trial's worker. `crashed` means that the trial may be the cause."""


class Executor(Protocol):
    """Runs jobs. It is a context manager, and acquires workers when a job first needs them."""

    callbacks: CallbackList

    def __enter__(self) -> Self: ...

    def __exit__(self, *exception_info: Any) -> bool | None: ...

    @property
    def is_distributed(self) -> bool:
        """Whether workers may be on machines that share only the store with the driver."""

    @property
    def name(self) -> str:
        """A name that is the same when a command is resumed, and differs between runs."""

    def count_slots(self, uses_gpu: bool = False) -> int:
        """Return how many jobs to run concurrently now."""

    def count_max_cpus(self) -> int:
        """Return the number of CPUs, including those that an autoscaler may start."""

    def get_gpu_share(self) -> float:
        """Return the fraction of a GPU that a job which can use one reserves."""

    def run_calls[S](self, label: str, calls: Sequence[RemoteCall[S, Any]], shared: S) -> None:
        """Run each call on `shared` as one stage, and handle the results as they arrive.

        Calls may get the same instance of `shared`, in later stages too, so none may modify it.
        """

    def map_jobs[T](self, jobs: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T]]:
        """Run CPU jobs, and yield each job's index and result in order of completion."""

    def map_inference_jobs(self, jobs: Sequence[Callable[[], object]]) -> Iterator[int]:
        """Run jobs that cache a model in their process, and yield the index of each finished one.

        A worker has a trial's resources, runs many jobs, and exits afterwards to free the model.
        """

    def scatter_shards[S](self, shards: Sequence[S]) -> ShardMapper[S]:
        """Send `shards` to the workers once, and return a function that maps a job over them."""

    def run_pipeline(self, pipeline: FilePipeline) -> Iterator[dict[str, Any]]:
        """Yield the pipeline's result rows in any order."""

    def run_trials(
        self, source: TrialSource, task: Task, settings: Settings, trial_count: int, uses_gpu: bool
    ) -> None:
        """Train the trials of `source`, at most `trial_count` at a time, until it is finished."""
