"""Runs a list of ingest jobs as one stage."""

from collections.abc import Callable, Sequence
from functools import partial

from backdrop.protocols.executor import Executor, RemoteCall

# Up to this many posts, starting Ray Data's actors and extra workers is a large share of a stage.
MAX_SMALL_POST_COUNT = 200_000


def is_small_input(executor: Executor, post_count: int) -> bool:
    """Return whether a stage over `post_count` posts runs as plain tasks, and not on Ray Data.

    A `post_count` of 0 means that the size is unknown.
    """
    return not executor.is_distributed and 0 < post_count <= MAX_SMALL_POST_COUNT


def run_store_jobs[T](
    executor: Executor, label: str, jobs: Sequence[Callable[[], T]], post_count: int
) -> list[T]:
    """Run jobs that write to the store, and return their results, which must be small, in order.

    `post_count` is the size of the corpus that they read, for `is_small_input`.
    """
    if not jobs:
        return []
    results: dict[int, T] = {}
    if is_small_input(executor, post_count):
        # The jobs are sent as one object, so that a worker's jobs share a stream and its caches.
        calls = [
            RemoteCall(partial(_run_job, index), partial(results.__setitem__, index))
            for index in range(len(jobs))
        ]
        executor.run_calls(label, calls, jobs)
    else:
        executor.count_slots()  # starts the workers, which is a stage of its own
        with executor.callbacks.track_stage(label, len(jobs)) as progress:
            for index, result in executor.map_jobs(jobs):
                results[index] = result
                progress.add_steps()
    return [results[index] for index in range(len(jobs))]


def _run_job[T](index: int, jobs: Sequence[Callable[[], T]]) -> T:
    return jobs[index]()
