"""The entry points that a recommendation task provides to the platform."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backdrop.config.search_space import SearchSpace
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.external_evaluation import StoredEvaluation
from backdrop.protocols.serving import ModelUpdater, OfflineRecommender
from backdrop.protocols.task_data import TaskData
from backdrop.runs.event_log import EventLog
from backdrop.runs.result_schema import RunMetadata
from recsys.paths.storage_path import StoragePath
from recsys.settings import Settings


@dataclass(frozen=True)
class DataRequest:
    """The space and dataset to open. A `space_name` or `location` of None selects the default."""

    space_name: str | None
    overrides: Sequence[str]
    location: str | Path | None
    callbacks: CallbackList

    @property
    def directory(self) -> StoragePath | None:
        return StoragePath.from_location(self.location) if self.location else None


@dataclass(frozen=True)
class TaskDefinition:
    """A task's entry points. Each imports its own dependencies when it is called.

    Attributes:
        name: The value of `task` in a bundle's manifest.
        matches: Returns whether a request's space or dataset is for this task.
        open_data: Loads the search space, and opens and validates the dataset without Ray.
        load_recommender: Loads a bundle directory, with the plug-in modules that the user named.
        write_synthetic_data: Writes a dataset with the given settings into an empty directory,
            and returns a description of it.
        create_updater: Given a bundle, an event log, whether to replay and plug-in modules,
            returns an updater that consumes the log. None if the task's models are static.
        load_plugins: Executes plug-in modules, and returns the default of every setting, including
            theirs. None if the task has no plug-ins.
        load_evaluation: Given a bundle and its run's run.json, returns the run's evaluation. None
            if the task can't evaluate external models.
    """

    name: str
    matches: Callable[[DataRequest], bool]
    open_data: Callable[[DataRequest], tuple[SearchSpace, TaskData]]
    load_recommender: Callable[[Path, Sequence[str]], OfflineRecommender]
    write_synthetic_data: Callable[[Path, Mapping[str, Any]], str]
    create_updater: Callable[[Path, EventLog, bool, Sequence[str]], ModelUpdater] | None = None
    load_plugins: Callable[[Sequence[str]], Settings] | None = None
    load_evaluation: Callable[[Path, RunMetadata], StoredEvaluation] | None = None
