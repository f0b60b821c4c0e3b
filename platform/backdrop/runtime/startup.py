"""Starts a private Ray on loopback, or connects to a running cluster."""

import os
import socket
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from backdrop.runtime import ray_compat
from backdrop.runtime.descendants import kill_new_descendants_on_error
from backdrop.runtime.process_state import override_environment
from recsys.environment import SINGLE_CORE_ENVIRONMENT
from recsys.errors import ConfigError, InputError, ResourceError

UPLOADED_PACKAGES = ("backdrop", "recsys", "search_spaces")
MIN_WORKER_BYTES = 250_000_000
MAX_START_ATTEMPTS = 2
CONNECT_TIMEOUT_SECONDS = 10
# An AF_UNIX path has at most 107 bytes. Ray appends /session_DATE_PID/sockets/plasma_store.
MAX_TEMP_DIRECTORY_BYTES = 107 - 70
SHORT_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def start_private_ray(
    cpus: int | None, variables: Mapping[str, str], log_path: Path
) -> Iterator[None]:
    """Run a private Ray until the context exits.

    Enter it inside `configure_ray` and `redirect_output(log_path)`. `variables` are set in the
    workers' environment.

    Raises:
        ResourceError: If Ray does not start. The message names `log_path`.
    """
    import ray

    with ExitStack() as stack:
        with _report_start_failure("Ray did not start", log_path):
            temporary_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="backdrop-"))
            ray_compat.write_local_provider_config(Path(temporary_home))
            temp_directory = stack.enter_context(_open_temp_directory())
            stack.callback(ray.shutdown)
            runtime_env = {"env_vars": {"HOME": str(Path.home()), **variables}}
            node_variables = SINGLE_CORE_ENVIRONMENT | ray_compat.NO_PRESTART_VARIABLES
            with override_environment(HOME=temporary_home, **node_variables):
                _init_with_retry(
                    address="local",
                    include_dashboard=False,
                    num_cpus=cpus or _count_affinity_cpus(),
                    runtime_env=runtime_env,
                    **{ray_compat.TEMP_DIRECTORY_OPTION: str(temp_directory)},
                )
        yield


@contextmanager
def connect_to_cluster(
    address: str, variables: Mapping[str, str], log_path: Path
) -> Iterator[None]:
    """Stay connected to the cluster at `address`, `auto` or HOST:PORT, until the context exits.

    The driver's packages are uploaded to the workers, so that no other version writes to the store.

    Raises:
        ConfigError: If `address` has another form.
        ResourceError: If the connection fails.
    """
    import ray
    from ray.exceptions import AuthenticationError

    if "://" in address or address == "local":
        raise ConfigError(f"--address must be auto or the head node's HOST:PORT, not {address}")
    runtime_env = {
        "py_modules": [import_module(name) for name in UPLOADED_PACKAGES],
        "env_vars": {**SINGLE_CORE_ENVIRONMENT, **variables},
    }
    summary = f"can't join Ray at {address}"
    try:
        with _report_start_failure(summary, log_path):
            try:
                _check_head_port(address)
                ray.init(address, runtime_env=runtime_env)
            except (OSError, ValueError, AuthenticationError) as error:
                raise ResourceError(f"{summary}: {error}") from None
        yield
    finally:
        ray.shutdown()


def validate_cpu_count(cpus: int | None) -> None:
    """Raise `ConfigError` if `cpus` workers would not fit in memory.

    Ray starts a process for each requested CPU, even if the machine has fewer.
    """
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    max_cpus = max(os.cpu_count() or 1, memory_bytes // MIN_WORKER_BYTES)
    if cpus and cpus > max_cpus:
        raise ConfigError(
            f"cpus={cpus} would exhaust this machine's {memory_bytes / 1e9:.0f} GB of memory: "
            f"each CPU has a worker process, and at most {max_cpus} fit"
        )


def _check_head_port(address: str) -> None:
    """Raise `OSError` if the head's port is closed, as after a reboot. Ray retries for minutes."""
    head_address = ray_compat.resolve_auto_address() if address == "auto" else address
    head = urlsplit(f"//{head_address}")
    socket.create_connection((head.hostname, head.port or 0), CONNECT_TIMEOUT_SECONDS).close()


@contextmanager
def _open_temp_directory() -> Iterator[Path]:
    """Yield a path to Ray's temporary directory that is short enough for its sockets.

    A long path is replaced with a symlink in a private directory, so that logs and spilled
    objects stay on the file system that RAY_TMPDIR or TMPDIR selects.
    """
    directory = Path(os.environ.get("RAY_TMPDIR") or tempfile.gettempdir(), "ray").absolute()
    # Standard error is Ray's log file here. The logger would write to the terminal.
    sys.stderr.write(f"Ray's session logs are in {directory}\n")
    if len(bytes(directory)) <= MAX_TEMP_DIRECTORY_BYTES:
        yield directory
        return

    parent = next((path for path in SHORT_DIRECTORIES if os.access(path, os.W_OK | os.X_OK)), None)
    if parent is None:
        raise ResourceError(
            f"{directory} is too long for Ray's sockets and none of {', '.join(SHORT_DIRECTORIES)} "
            "is writable: set RAY_TMPDIR or TMPDIR to a shorter path"
        )
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="backdrop-", dir=parent) as private_directory:
        symlink = Path(private_directory, "ray")
        symlink.symlink_to(directory)
        yield symlink


@contextmanager
def _report_start_failure(summary: str, log_path: Path) -> Iterator[None]:
    """Convert an unexpected error to a one-line `ResourceError`, and log its traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Ray raises a bare Exception on a startup timeout
        with suppress(OSError):
            traceback.print_exc()
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ResourceError(f"{summary}: {cause}. See {log_path}, and rerun the command") from None


def _init_with_retry(**options: Any) -> None:
    """Call `ray.init`, and retry after a timeout, which a cold start can exceed."""
    import ray

    for attempt in range(1, MAX_START_ATTEMPTS + 1):
        try:
            with kill_new_descendants_on_error():
                ray.init(**options)
        except Exception as error:
            if attempt == MAX_START_ATTEMPTS or "timed out" not in str(error).lower():
                raise
            ray.shutdown()
        else:
            return


def _count_affinity_cpus() -> int | None:
    """Return the size of the CPU affinity mask, or None if it includes every CPU.

    Ray respects a container's CPU quota, but not the mask that `taskset` or Slurm sets.
    """
    cpu_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return cpu_count if cpu_count != os.cpu_count() else None
