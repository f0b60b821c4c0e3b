"""The interface to a task's dataset, which is opened and validated before Ray starts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from backdrop.protocols.callbacks import SweepCallback
from backdrop.protocols.executor import Executor
from backdrop.protocols.task import Task, TrainingSpec, Variant
from backdrop.runs.result_schema import FoldResult
from backdrop.storage import ArtifactStore
from backdrop.storage.maintenance import retry_on_corruption
from recsys.paths.storage_path import StoragePath
from recsys.settings import Settings


@dataclass(frozen=True)
class DryRunStatus:
    """The state of the store, for a dry run.

    Attributes:
        stages: The label and status of each stage that precedes the trials.
        supports_placebos: Whether the dataset allows placebos.
        get_snapshot_status: Returns the status of the snapshots that a trial would read.
        folds: As in `DatasetSummary`.
        has_refit: Whether the exported models are refit on all data.
    """

    stages: Sequence[tuple[str, str]]
    supports_placebos: bool = False
    get_snapshot_status: Callable[[TrainingSpec], str] = lambda _: ""
    folds: Sequence[FoldResult] = ()
    has_refit: bool = False


@dataclass(frozen=True)
class SummaryTable:
    """A table for the terminal. `numeric_columns` has the indices of right-aligned columns."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric_columns: Sequence[int]


@dataclass(frozen=True)
class DataSummary:
    """What `prepare` reports.

    Attributes:
        title: One line that names the dataset.
        sections: Tables and lines of text, in the order of printing.
        count_kept_rows: Returns the number of kept rows by table. It may read files again.
        dropped_counts: The number of dropped rows by table and reason.
        warnings: What a reader of the results should know about the data.
    """

    title: str
    sections: Sequence[SummaryTable | str]
    count_kept_rows: Callable[[], Mapping[str, int]]
    dropped_counts: Mapping[str, Mapping[str, int]]
    warnings: Sequence[str]


def format_stage_status(label: str, total_count: int, remaining_count: int) -> tuple[str, str]:
    """Return `label` and a status such as "2 to run, 5 cached"."""
    parts = []
    if remaining_count > 0:
        parts.append(f"{remaining_count:,} to run")
    if total_count > remaining_count:
        parts.append(f"{total_count - remaining_count:,} cached")
    return label, ", ".join(parts)


class TaskData(ABC):
    """An opened dataset with its settings, from which a `Task` is built.

    Attributes:
        method_version: Incremented when the same data and settings produce different scores.
        source_stages: The store stages that are built from the dataset's files, and that a worker
            therefore can't rebuild.
    """

    method_version: ClassVar[int] = 1
    source_stages: ClassVar[Sequence[str]]
    settings: Settings

    @property
    @abstractmethod
    def objective(self) -> str:
        """The name of the validation metric to maximize."""

    @property
    @abstractmethod
    def store(self) -> ArtifactStore: ...

    @property
    @abstractmethod
    def directory(self) -> StoragePath: ...

    @property
    @abstractmethod
    def is_synthetic(self) -> bool: ...

    @abstractmethod
    def list_variants(self) -> list[Variant]:
        """Return the variants to search, including any controls that they require."""

    @abstractmethod
    def list_component_keys(self) -> set[str]:
        """Return the settings that affect only the variants whose `setting_keys` have them."""

    @abstractmethod
    def compute_fingerprints(self) -> dict[str, Any]:
        """Return the dataset's content hashes and options, independent of its location."""

    @abstractmethod
    def get_dry_run_status(self) -> DryRunStatus:
        """Return which stages are cached, without starting Ray."""

    @abstractmethod
    def summarize_dataset(self, executor: Executor) -> DataSummary:
        """Run every Ray Data stage, and describe what was read."""

    @abstractmethod
    def build_task(self, executor: Executor) -> Task:
        """Run every Ray Data stage, and return the task that trains on their results."""

    def add_later_folds(self, executor: Executor, task: Task) -> Task:
        """Return `task` as a `BacktestTask`, with features fitted for its later folds and refit."""
        return task

    def create_callbacks(self) -> list[SweepCallback]:
        """Return the callbacks that the sweep's plug-ins export."""
        return []

    def count_test_requests_before(self, timestamp: int) -> int:
        """Count the test requests in segments that end by `timestamp`, in Unix seconds.

        A task that doesn't split its data by time has none.
        """
        return 0

    def run_with_store_repair[T](self, operation: Callable[[], T]) -> T:
        """Call `operation`, and retry it after removing any corrupt store entry that it reads.

        `operation` must start from the dataset's files, so that it rebuilds `source_stages`.
        """
        return retry_on_corruption(self.store, self.source_stages, operation)
