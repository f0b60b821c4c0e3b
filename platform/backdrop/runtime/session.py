"""The lifecycle of a connection to Ray."""

import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import existing_ray, ray_compat
from backdrop.runtime.monitor import ClusterMonitor
from backdrop.runtime.process_state import (
    configure_ray,
    override_environment,
    preserve_signal_handlers,
    redirect_output,
)
from backdrop.runtime.startup import connect_to_cluster, start_private_ray, validate_cpu_count
from backdrop.runtime.store_check import validate_shared_store
from backdrop.storage import ArtifactStore
from recsys.errors import ConfigError, ResourceError
from recsys.kernels.precompile import compile_kernels_in_background

MAX_BLOCK_BYTES = 2 << 20  # small Ray Data blocks spread one file over all CPUs

# A started session changes process-wide state, and may shut Ray down when it exits.
_session_lock = threading.Lock()


class RaySession(ExitStack):
    """A context in which Ray runs from the first call of `start`.

    If the caller has already called `ray.init`, it uses that Ray and leaves it running. Otherwise,
    with an `address` it connects to a running cluster, and without one it starts a private Ray. A
    cluster's nodes need to share only the `store`. Ray's output is appended to `log_path`.

    Attributes:
        task_options: The options of `ray.remote` that each task needs. `start` sets them.
        uses_existing_ray: Whether the caller had already called `ray.init`.
    """

    def __init__(
        self,
        callbacks: CallbackList,
        log_path: Path,
        settings: ClusterSettings | None = None,
        address: str | None = None,
        store: ArtifactStore | None = None,
    ) -> None:
        super().__init__()
        self.callbacks = callbacks
        self.log_path = log_path
        self.address = address
        self._store = store
        self.settings = settings or ClusterSettings()
        self.monitor = ClusterMonitor(self.settings.node_wait)
        self.task_options: dict[str, Any] = {}
        self._is_started = False
        self.uses_existing_ray = existing_ray.is_connected() and not _session_lock.locked()
        if self.uses_existing_ray:
            existing_ray.validate_connection(address, self.settings.cpus)
        if address and self.settings.cpus:
            raise ConfigError(
                f"cpus={self.settings.cpus} applies only when Backdrop starts Ray: "
                "omit it with --address"
            )
        validate_cpu_count(self.settings.cpus)

    @cached_property
    def is_distributed(self) -> bool:
        """Whether workers may run on other machines."""
        if self.uses_existing_ray:
            return existing_ray.may_have_remote_nodes()
        return self.address is not None

    def start(self) -> None:
        """Start or connect to Ray, unless this session already has.

        Raises:
            ResourceError: If another session of this process is started.
        """
        if self._is_started:
            return
        with ExitStack() as stack:  # unwound on failure, so that `start` can be called again
            if not _session_lock.acquire(blocking=False):
                raise ResourceError(
                    "this process is already connected to Ray for another sweep: wait for it to "
                    "finish, or use another process"
                )
            stack.callback(_session_lock.release)
            stack.enter_context(preserve_signal_handlers())
            if not self.uses_existing_ray:
                stack.enter_context(redirect_output(self.log_path))
            is_private = not (self.address or self.uses_existing_ray)
            if is_private and self._store:  # a server has no store, and needs only some kernels
                stack.enter_context(compile_kernels_in_background())
            with self.callbacks.track_stage("Start Ray" if is_private else "Join Ray"):
                self._initialize_ray(stack)
                _handle_sigterm_as_interrupt()
                stack.enter_context(_configure_ray_data())
                if self._store:
                    self.monitor.capacity.select_trial_request(self.settings.gpus)  # may raise
                if self._store and not is_private:
                    stack.enter_context(self._store.hold_marker())
                    validate_shared_store(self._store, self.monitor.capacity, **self.task_options)
            self.enter_context(stack.pop_all())
        self._is_started = True

    @contextmanager
    def configure_tune(self) -> Iterator[None]:
        """Keep a `Tuner` that runs in the block from affecting the caller's Ray and output."""
        with ExitStack() as stack:
            if self.uses_existing_ray:
                stack.enter_context(override_environment(**ray_compat.QUIET_TUNE_VARIABLES))
                stack.enter_context(ray_compat.isolate_tune_runs(self.task_options["runtime_env"]))
            yield

    def _initialize_ray(self, stack: ExitStack) -> None:
        # Ray leaves GPUs visible to a worker that requests none.
        variables = {"CUDA_VISIBLE_DEVICES": ""} if self.settings.gpus == 0 else {}
        if self.uses_existing_ray:
            stack.enter_context(existing_ray.redirect_library_logs(self.log_path))
            existing_ray.warn_if_no_free_cpu()
            runtime_env = existing_ray.create_runtime_env(variables, self.is_distributed)
            self.task_options = {"runtime_env": runtime_env}
            return
        stack.enter_context(configure_ray(is_private=self.address is None))
        if self.address:
            stack.enter_context(connect_to_cluster(self.address, variables, self.log_path))
        else:
            stack.enter_context(start_private_ray(self.settings.cpus, variables, self.log_path))


def _configure_ray_data() -> AbstractContextManager[None]:
    """Return a context with a new `DataContext`. The caller's might ignore failed blocks."""
    from ray.data import DataContext

    context = DataContext(
        enable_progress_bars=False,
        raise_original_map_exception=True,
        target_max_block_size=MAX_BLOCK_BYTES,
    )
    return DataContext.current(context)


def _handle_sigterm_as_interrupt() -> None:
    """Raise `KeyboardInterrupt` on SIGTERM. The handler that `ray.init` installs would abort."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)
