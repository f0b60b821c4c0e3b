"""The state that is sent to a tracker, and the interface of the classes that write it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

type RunStatus = Literal["running", "complete", "pruned", "failed", "interrupted"]

DEFAULT_PROJECT = "backdrop"


@dataclass(frozen=True, kw_only=True)
class TrackedRun:
    """The whole current state of a sweep or of a trial.

    Attributes:
        key: Identifies it in every start of the sweep.
        name: Its display name.
        params: The values that never change.
        mutable_params: The values that may change when the sweep is resumed.
        history: The metrics of each epoch, starting with epoch 1.
        summary: The final metrics.
        summary_step: The number of epochs of a trial, or of trials of a sweep, behind `summary`.
        files: The content of the report's files, by path relative to the run directory.
    """

    key: str
    kind: Literal["sweep", "trial"]
    name: str
    status: RunStatus = "running"
    params: Mapping[str, Any] = field(default_factory=dict)
    mutable_params: Mapping[str, Any] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    history: Sequence[Mapping[str, float]] = ()
    summary: Mapping[str, float] = field(default_factory=dict)
    summary_step: int = 0
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def revision(self) -> str:
        """A text that differs between any two states of a trial."""
        return f"{self.status} after epoch {len(self.history)}"

    @property
    def has_metrics(self) -> bool:
        return bool(self.history or self.summary)

    def is_stored(self, revision_path: Path) -> bool:
        """Return whether this is a trial whose `revision` is in the file `revision_path`."""
        is_recorded = revision_path.exists() and revision_path.read_text() == self.revision
        return self.kind == "trial" and is_recorded

    def list_epochs_after(self, epoch: int) -> list[tuple[int, Mapping[str, float]]]:
        """Return the number and the metrics of each epoch after `epoch`."""
        return list(enumerate(self.history[epoch:], start=epoch + 1))

    def write_files(self, directory: Path) -> None:
        for name, content in self.files.items():
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


class TrackerWriter(ABC):
    """Writes one sweep to a tracker. It has a process of its own, whose state it may change.

    The constructor must not use the network, since the shorter timeouts start after it.

    Attributes:
        destination: Where the runs go, for the user.
        is_remote: Whether `write_run` waits for a server.
    """

    destination: str
    is_remote: bool

    @abstractmethod
    def __init__(self, run_directory: Path) -> None: ...

    @abstractmethod
    def write_run(self, run: TrackedRun) -> None:
        """Write the part of `run` that the tracker lacks, whichever process wrote the rest.

        The first call has the sweep, and later ones have the sweep or its trials.
        """
