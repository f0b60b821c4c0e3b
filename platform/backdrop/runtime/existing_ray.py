"""Use of a Ray to which the caller has connected this process with `ray.init`.

The caller's job configuration can't be changed, so each task gets its own runtime environment.
"""

import logging
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import Any

from backdrop.runtime import ray_compat
from backdrop.runtime.capacity import ClusterCapacity
from backdrop.runtime.process_state import redirect_loggers
from backdrop.runtime.startup import UPLOADED_PACKAGES
from recsys.data.times import DAY
from recsys.environment import SINGLE_CORE_ENVIRONMENT
from recsys.errors import ConfigError

logger = logging.getLogger(__name__)

LIBRARY_MODULES = ("ray.data", "ray.tune")
PACKAGE_RETENTION_SECONDS = 14 * DAY  # a node that joins a sweep later than this has no code


def is_connected() -> bool:
    """Return whether this process is connected to Ray, without importing it."""
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


def validate_connection(address: str | None, cpus: int | None) -> None:
    """Raise `ConfigError` if the connection can't run a sweep with this `address` and `cpus`."""
    import ray

    if ray_compat.is_client_connected():
        raise ConfigError(
            "this process is connected through Ray Client (ray://), which Ray Data does not "
            "support: run the sweep on a node of the cluster, or call ray.shutdown() first"
        )
    connected_address = ray.get_runtime_context().gcs_address
    if address not in (None, "auto", connected_address):
        raise ConfigError(
            f"address is {address}, but this process is connected to Ray at {connected_address}: "
            "omit address, or call ray.shutdown() first"
        )
    if cpus:
        raise ConfigError(
            f"cpus={cpus} applies only when Backdrop starts Ray, and this process has already "
            "called ray.init(): omit cpus, or call ray.shutdown() first"
        )


def may_have_remote_nodes() -> bool:
    """Return False only for a single node that this process started.

    A cluster that it joined may have an autoscaler which publishes no node types.
    """
    return not ray_compat.is_cluster_owner() or len(ClusterCapacity.from_ray().running) > 1


def create_runtime_env(variables: Mapping[str, str], upload_code: bool) -> dict[str, Any]:
    """Return the runtime environment of Backdrop's tasks, which Ray merges with the job's.

    Args:
        variables: Environment variables to set, besides those for single-core training.
        upload_code: Whether to send the driver's packages, as `connect_to_cluster` does.
    """
    import ray

    runtime_env: dict[str, Any] = {"env_vars": {**SINGLE_CORE_ENVIRONMENT, **variables}}
    if upload_code:
        modules = [import_module(name) for name in UPLOADED_PACKAGES]
        # A task's `py_modules` replace the job's, which a plug-in may import.
        job_uris = ray.get_runtime_context().runtime_env.get("py_modules", [])
        uris = ray_compat.upload_modules(modules, PACKAGE_RETENTION_SECONDS)
        runtime_env["py_modules"] = list(dict.fromkeys([*uris, *job_uris]))
    return runtime_env


def redirect_library_logs(log_path: Path) -> AbstractContextManager[None]:
    """Return a context in which Ray Data, Tune and code uploads log to `log_path`."""
    for name in LIBRARY_MODULES:
        import_module(name)  # the first import configures the logger
    return redirect_loggers([*LIBRARY_MODULES, ray_compat.PACKAGING_LOGGER], log_path)


def warn_if_no_free_cpu() -> None:
    """Log a warning if the caller's own tasks and actors hold every CPU."""
    import ray

    if ray.cluster_resources().get("CPU") and ray.available_resources().get("CPU", 0) < 1:
        logger.warning("Every CPU of the connected Ray is in use: waiting until one is free")
