"""The replies of a tracker's subprocess. They are pickled, so they can't be in its `__main__`."""

from dataclasses import dataclass

CALL_TIMEOUT_SECONDS = 120  # for importing the library, and for each request


@dataclass(frozen=True)
class WorkerReady:
    """The attributes of the `TrackerWriter`, whose library is now imported."""

    destination: str
    is_remote: bool


@dataclass(frozen=True)
class WorkerFailure:
    cause: str
