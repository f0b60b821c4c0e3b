"""The executors and Ray's lifecycle. Ray itself is imported only when a session starts."""

from pathlib import Path

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import Executor
from backdrop.runtime.local_executor import LocalExecutor
from backdrop.runtime.ray_executor import RayExecutor
from backdrop.runtime.session import RaySession
from backdrop.storage import ArtifactStore
from recsys.errors import ConfigError

__all__ = ["LocalExecutor", "RayExecutor", "RaySession", "create_executor"]


def create_executor(
    settings: ClusterSettings,
    store: ArtifactStore,
    callbacks: CallbackList,
    log_path: Path,
    address: str | None = None,
) -> Executor:
    """Return the executor that `settings.executor` names. Ray's output goes to `log_path`."""
    if settings.executor == "ray":
        return RayExecutor(RaySession(callbacks, log_path, settings, address, store))
    if address or settings.cpus or settings.gpus is not None:
        raise ConfigError("executor=local uses no Ray, so --address, cpus and gpus don't apply")
    return LocalExecutor(callbacks)
