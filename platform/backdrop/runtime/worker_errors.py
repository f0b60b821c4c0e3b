"""Translates the failures of Ray workers into Backdrop's errors."""

from collections.abc import Iterator
from contextlib import contextmanager

from backdrop.storage import CorruptEntryError
from recsys.errors import InputError, ResourceError

MAX_RETRIES = 5  # of a job whose worker died. Ray Data's default is unlimited.
_OUT_OF_MEMORY_MESSAGES = (
    "can't allocate memory",
    "out of memory",
    "_ALLOC_FAILED",
    "std::bad_alloc",
)
_RESUME_HINT = "Finished work is kept: rerun the command to resume"


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation failed. torch and CUDA mostly report that as `RuntimeError`."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return any(message in str(error) for message in _OUT_OF_MEMORY_MESSAGES)


@contextmanager
def translate_worker_errors() -> Iterator[None]:
    """Re-raise a worker's `InputError` or `CorruptEntryError` without Ray's traceback.

    Failures of the cluster become `ResourceError`. Any other exception keeps Ray's traceback.
    """
    from ray.exceptions import NodeDiedError, RayError, RayTaskError, WorkerCrashedError

    try:
        yield
    except RayError as error:
        cause: BaseException = error
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if isinstance(cause, InputError | CorruptEntryError):
            raise cause from None
        if is_out_of_memory(cause):
            raise ResourceError(
                f"a worker ran out of memory: use fewer CPUs or larger nodes. {_RESUME_HINT}"
            ) from None
        if isinstance(cause, WorkerCrashedError | NodeDiedError):
            raise ResourceError(
                f"a job's worker died {MAX_RETRIES + 1} times, possibly for lack of memory. "
                f"{_RESUME_HINT}"
            ) from None
        if isinstance(cause, RayError):  # the cluster failed, not the job's code
            summary = str(cause).strip().partition("\n")[0].rstrip(".")
            raise ResourceError(f"Ray failed: {summary}. {_RESUME_HINT}") from None
        raise
