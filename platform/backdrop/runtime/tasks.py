"""Submits a callable as a Ray task."""

from collections.abc import Callable
from typing import Any

from backdrop.runtime.worker_errors import MAX_RETRIES

_shared_by_key: dict[str, Any] = {}  # in a worker; it has at most one entry


def submit_task(
    job: Callable[[Any], object], shared: object, cache_key: str | None = None, **options: Any
) -> Any:
    """Submit `job(shared)` with the `options` of `ray.remote`, and return its object reference.

    A worker's consecutive tasks with one `cache_key` get the same instance of `shared`, so that its
    cached properties are computed once. The worker keeps that instance until it gets another key.
    """
    import ray

    return ray.remote(max_retries=MAX_RETRIES, **options)(_call_job).remote(job, shared, cache_key)


def _call_job(job: Any, shared: Any, cache_key: str | None) -> Any:
    if cache_key is not None:
        if cache_key not in _shared_by_key:
            _shared_by_key.clear()
        shared = _shared_by_key.setdefault(cache_key, shared)
    return job(shared)
