"""Every use of Ray's private or undocumented interfaces.

Review this module when upgrading Ray. Its unit tests check that each interface still exists. Ray is
imported inside the functions, because it takes a second to load.
"""

import pickle
import re
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from recsys.errors import InputError

OFFLINE_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would reinstall the project
}
# Despite its name, this binds Ray to loopback on every platform.
LOOPBACK_VARIABLES = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Workers that are started in advance lack the job's runtime environment, so no task could use them.
NO_PRESTART_VARIABLES = {"RAY_enable_worker_prestart": "0"}
# Attributes of `get_constants_module()`, which Ray reads from those variables only on import.
OFFLINE_CONSTANTS = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}
LOOPBACK_CONSTANTS = {"ENABLE_RAY_CLUSTER": False}

TEMP_DIRECTORY_OPTION = "_temp_dir"  # a keyword of `ray.init`
BOOTSTRAP_CONFIG_NAME = "ray_bootstrap_config.yaml"  # in HOME
# Tune's default output engine prints a banner even at `verbose=0`. Notebooks use the other one.
QUIET_TUNE_VARIABLES = {"RAY_AIR_NEW_OUTPUT": "0"}
PACKAGING_LOGGER = "ray._private.runtime_env.packaging"

# Ray distinguishes these causes of a lost actor only in the text of the error.
OUT_OF_MEMORY_TEXT = "running low on memory"
NODE_DEATH_TEXT = "node has died"


@dataclass(frozen=True)
class AutoscalerNodeType:
    """A type of node that an autoscaler can start. A negative `max_count` means no limit."""

    name: str
    resources: Mapping[str, float]
    min_count: int
    max_count: int


def read_autoscaler_node_types() -> list[AutoscalerNodeType]:
    """Return the node types published in the connected cluster, as Ray Data reads them."""
    from ray._private.state import state

    config = state.get_cluster_config()
    if not config:
        return []
    return [
        AutoscalerNodeType(group.name, dict(group.resources), group.min_count, group.max_count)
        for group in config.node_group_configs
    ]


def publish_autoscaler_node_types(node_types: list[AutoscalerNodeType]) -> None:
    """Store `node_types` in the connected cluster, for `read_autoscaler_node_types`."""
    from ray.core.generated.autoscaler_pb2 import ClusterConfig  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    config = ClusterConfig()
    for node_type in node_types:
        config.node_group_configs.add(
            name=node_type.name,
            resources=node_type.resources,
            min_count=node_type.min_count,
            max_count=node_type.max_count,
        )
    internal_kv_get_gcs_client().report_cluster_config(config.SerializeToString())


def resolve_auto_address() -> str:
    """Return the HOST:PORT that `ray.init("auto")` would connect to.

    Raises:
        ConnectionError: If Ray finds no cluster.
    """
    from ray._private.services import get_ray_address_from_environment

    return str(get_ray_address_from_environment("auto", None))


def get_constants_module() -> ModuleType:
    """Return the module in which Ray caches environment variables on import."""
    from ray._private import ray_constants

    return ray_constants


def disable_auto_connect() -> None:
    """Stop Ray API calls from starting a cluster when this process is not connected to one."""
    from ray._private import auto_init_hook

    auto_init_hook.enable_auto_connect = False


def reload_authentication() -> None:
    """Make Ray's C++ core, which caches the mode and token, read the environment again."""
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def is_client_connected() -> bool:
    """Return whether this process is connected through Ray Client, as by a `ray://` address."""
    from ray.util.client import ray as client

    return bool(client.is_connected())


def is_cluster_owner() -> bool:
    """Return whether this process's `ray.init` started the cluster, instead of joining one."""
    from ray._private.worker import global_worker

    return global_worker.node is not None and bool(global_worker.node.is_head())


def upload_modules(modules: Sequence[ModuleType], retention_seconds: int) -> list[str]:
    """Upload `modules` to the connected cluster, and return their URIs for a task's `py_modules`.

    Ray accepts local modules only in a job's runtime environment, which can't be changed. No job
    refers to these packages, so the cluster deletes them after `retention_seconds`.
    """
    from ray._private.runtime_env.packaging import pin_runtime_env_uri
    from ray._private.runtime_env.py_modules import upload_py_modules_if_needed

    with tempfile.TemporaryDirectory() as scratch_directory:
        runtime_env = upload_py_modules_if_needed(
            {"py_modules": list(modules)}, include_gitignore=True, scratch_dir=scratch_directory
        )
    for uri in runtime_env["py_modules"]:
        pin_runtime_env_uri(uri, expiration_s=retention_seconds)
    return list(runtime_env["py_modules"])


@contextmanager
def isolate_tune_runs(runtime_env: Mapping[str, Any]) -> Iterator[None]:
    """Run the block's Tune trials in `runtime_env`, and release their resources when it exits.

    This is for a Ray that outlives the block. Tune has no option for a runtime environment, leaves
    its actors running after a `KeyboardInterrupt`, and never frees `with_parameters` objects.
    """
    import ray
    from ray._private.worker import _post_init_hooks
    from ray.tune import tune
    from ray.tune.registry import _ParameterRegistry

    module: Any = tune
    controller_class = module.TuneController
    previous_hooks = list(_post_init_hooks)

    def create_controller(*arguments: Any, **options: Any) -> Any:
        controller = controller_class(*arguments, **options)
        stack.callback(controller._actor_manager.cleanup)
        tune_class_cache = controller._class_cache

        def get_actor_class(trainable_class: type) -> Any:
            tune_env = tune_class_cache.get(trainable_class)._default_options["runtime_env"]
            variables = tune_env["env_vars"] | runtime_env["env_vars"]
            return ray.remote(runtime_env={**runtime_env, "env_vars": variables})(trainable_class)

        controller._class_cache = SimpleNamespace(get=cache(get_actor_class))
        return controller

    def free_parameters() -> None:
        for hook in [hook for hook in _post_init_hooks if hook not in previous_hooks]:
            if isinstance(registry := getattr(hook, "__self__", None), _ParameterRegistry):
                _post_init_hooks.remove(hook)
                _unpin_objects(registry.references.values())
                registry.references.clear()

    with ExitStack() as stack:
        stack.callback(free_parameters)
        stack.callback(setattr, module, "TuneController", controller_class)
        module.TuneController = create_controller
        yield


def _unpin_objects(references: Iterable[Any]) -> None:
    """Drop this process's references to the objects. Pickling a reference adds a permanent one."""
    from ray._private.worker import global_worker

    core_worker = global_worker.core_worker  # type: ignore[attr-defined]
    counts = core_worker.get_all_reference_counts()
    for reference in references:
        local_count = counts[reference.hex().encode()]["local"]
        for _ in range(local_count - 1):  # the last is dropped with `reference` itself
            core_worker.remove_object_ref_reference(reference)


@contextmanager
def ignore_remote_args_warning() -> Iterator[None]:
    """Hide the warning of Ray Data's `map` about `max_retries`, which has no named parameter."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        yield


def write_local_provider_config(home_directory: Path) -> None:
    """Write the file that stops a Ray with this HOME from querying cloud metadata addresses."""
    (home_directory / BOOTSTRAP_CONFIG_NAME).write_text("provider: {type: local}\n")


@contextmanager
def treat_memory_kills_as_actor_errors() -> Iterator[None]:
    """Make Tune fail one trial, not the whole search, when Ray's memory monitor kills a worker.

    Tune expects `RayActorError` from a dead actor, but such a worker raises `OutOfMemoryError`:
    from its trial's task and, if it was idle, from the metrics that its next trial requests.
    """
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError
    from ray.tune.experiment import Trial

    tune_failure_handler = RayActorManager._actor_task_failed
    tune_result_getter = Trial._get_default_result_or_future

    def handle_task_failure(manager: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg=str(exception))
        tune_failure_handler(manager, tracked_actor_task, exception)

    def get_default_result(trial: Any) -> Any:
        try:
            return tune_result_getter(trial)
        except OutOfMemoryError:
            trial._default_result_or_future = None
            return None

    with (
        patch.object(RayActorManager, "_actor_task_failed", handle_task_failure),
        patch.object(Trial, "_get_default_result_or_future", get_default_result),
    ):
        yield


def diagnose_lost_trial(tune_controller: Any, trial: Any) -> tuple[str, bool]:
    """Return why a failed Tune trial lost its worker, and whether the trial may have caused that.

    Raises:
        RayError: The trial's own error, if its code raised an exception.
    """
    from ray.exceptions import ActorUnavailableError, RayTaskError

    # `trial.get_error` would read the storage path, to which these files are not yet copied.
    error: Any = None
    if trial.pickled_error_file:
        error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
        raise error

    if trial in tune_controller._resetting_trials:  # a reused actor that died while it was idle
        return "got a dead worker", False
    error_text = Path(trial.error_file).read_text()
    if OUT_OF_MEMORY_TEXT in error_text:
        return "ran out of memory", True
    if isinstance(error, ActorUnavailableError) or NODE_DEATH_TEXT in error_text:
        return "lost its node", False
    return "its worker died", True


def extract_input_error_message(deployment_error: BaseException) -> str | None:
    """Return the message of the `InputError` that failed a Serve deployment, or None.

    `serve.run` raises a `RuntimeError` that has a constructor's error only as traceback text.
    Subclasses of `InputError` match if this process has imported them.
    """
    class_names = "|".join(_iter_class_names(InputError))
    messages = re.findall(rf"\b(?:{class_names}): (.*)", str(deployment_error))
    return messages[-1] if messages else None


def _iter_class_names(base_class: type[Exception]) -> Iterator[str]:
    yield base_class.__name__
    for subclass in base_class.__subclasses__():
        yield from _iter_class_names(subclass)
