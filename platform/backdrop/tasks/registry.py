"""The registered tasks, and the selection of the task for a dataset or a bundle."""

from collections.abc import Sequence
from pathlib import Path

from backdrop.config.search_space import SearchSpace
from backdrop.protocols.serving import ModelUpdater
from backdrop.protocols.task_data import TaskData
from backdrop.protocols.task_definition import DataRequest, TaskDefinition
from backdrop.runs.event_log import EventLog
from backdrop.runs.formats import BUNDLE_FORMAT, read_versioned_json
from backdrop.serve.static_updater import StaticModelUpdater
from backdrop.tasks.follows.definition import FOLLOWS_TASK, reject_follow_variants
from backdrop.tasks.purchases.definition import PURCHASES_TASK
from recsys.errors import CorruptArtifactError, InputError

TASKS = {task.name: task for task in (FOLLOWS_TASK, PURCHASES_TASK)}  # the first match is used
DEFAULT_TASK = PURCHASES_TASK


def open_task_data(request: DataRequest) -> tuple[SearchSpace, TaskData]:
    """Open the space and the dataset with the first task that matches them."""
    task = next(task for task in TASKS.values() if task.matches(request))
    try:
        return task.open_data(request)
    except InputError:
        if task is not FOLLOWS_TASK:
            reject_follow_variants(request)
        raise


def list_valid_keys(plugins: Sequence[str]) -> set[str]:
    """Execute the modules `plugins`, and return every setting of the tasks that accept plug-ins."""
    loaders = [task.load_plugins for task in TASKS.values() if task.load_plugins]
    return {key for load_plugins in loaders for key in load_plugins(plugins).to_flat_dict()}


def get_bundle_task(bundle: Path) -> TaskDefinition:
    """Return the task that a bundle's manifest names."""
    name = read_versioned_json(bundle / "model.json", BUNDLE_FORMAT).get("task")
    if not isinstance(name, str) or name not in TASKS:
        raise CorruptArtifactError(f"the model in {bundle} is corrupt: it names no known task")
    return TASKS[name]


def create_model_updater(
    bundle: Path, log: EventLog, replay: bool, plugins: Sequence[str] = ()
) -> ModelUpdater:
    """Open a bundle for serving from `log`."""
    task = get_bundle_task(bundle)
    log.require_metadata("task", task.name, "this model needs a server with another --state")
    if task.create_updater is None:
        return StaticModelUpdater(task.load_recommender(bundle, plugins))
    return task.create_updater(bundle, log, replay, plugins)
