"""Process-wide state that Ray needs, set for a context and restored when it exits."""

import logging
import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path

from backdrop.runtime import ray_compat
from recsys.errors import InputError

_VARIABLES_SET_BY_RAY = ("PYTHONBREAKPOINT",)


@contextmanager
def configure_ray(is_private: bool) -> Iterator[None]:
    """Configure Ray in this process and its children, whether or not `ray` is already imported.

    Args:
        is_private: Bind to loopback and require a random token. Otherwise, use the caller's token.

    Raises:
        InputError: If this process is already connected to Ray.
    """
    import ray

    if ray.is_initialized():
        raise InputError("this process is already connected to Ray: call ray.shutdown() first")

    # Never restored: a late call from one of Ray's threads would start an unconfigured cluster.
    ray_compat.disable_auto_connect()

    variables = dict(ray_compat.OFFLINE_VARIABLES)
    constants = dict(ray_compat.OFFLINE_CONSTANTS)
    if is_private or _has_token():
        variables["RAY_AUTH_MODE"] = "token"
    if is_private:
        variables["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        variables.update(ray_compat.LOOPBACK_VARIABLES)
        constants.update(ray_compat.LOOPBACK_CONSTANTS)

    with ExitStack() as stack:
        stack.callback(ray_compat.reload_authentication)
        stack.enter_context(_preserve_environment(*_VARIABLES_SET_BY_RAY))
        stack.enter_context(override_environment(**variables))
        stack.enter_context(override_attributes(ray_compat.get_constants_module(), **constants))
        ray_compat.reload_authentication()
        yield


@contextmanager
def override_environment(**values: str) -> Iterator[None]:
    """Set environment variables until the context exits."""
    with _preserve_environment(*values):
        os.environ.update(values)
        yield


@contextmanager
def override_attributes(target: object, **values: object) -> Iterator[None]:
    """Set existing attributes of `target` until the context exits."""
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@contextmanager
def preserve_signal_handlers() -> Iterator[None]:
    """Restore the handlers of SIGTERM and SIGUSR1, which `ray.init` and Tune replace, on exit."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


@contextmanager
def redirect_loggers(names: Iterable[str], log_path: Path) -> Iterator[None]:
    """Send the records of the loggers `names` only to `log_path` until the context exits."""
    with ExitStack() as stack:
        handler = logging.FileHandler(log_path, encoding="utf-8")
        stack.callback(handler.close)
        handler.setLevel(logging.INFO)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        for logger in map(logging.getLogger, names):
            stack.enter_context(override_attributes(logger, handlers=[handler], propagate=False))
        yield


@contextmanager
def redirect_output(log_path: Path) -> Iterator[None]:
    """Append standard output and error to `log_path` until the context exits.

    Ray writes through `logging`, `print` and C++, so the file descriptors must be redirected.
    """
    with (
        log_path.open("ab") as log_file,
        os.fdopen(os.dup(1)) as original_stdout,
        os.fdopen(os.dup(2)) as original_stderr,
    ):
        _replace_output_descriptors(log_file.fileno(), log_file.fileno())
        try:
            # In a notebook, `sys.stdout` and `sys.stderr` write to the cell, not the descriptors.
            with redirect_stdout(sys.__stdout__), redirect_stderr(sys.__stderr__):
                yield
        finally:
            _replace_output_descriptors(original_stdout.fileno(), original_stderr.fileno())


def _replace_output_descriptors(stdout_descriptor: int, stderr_descriptor: int) -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # a full disk is reported by the next write of data
            stream.flush()
    os.dup2(stdout_descriptor, 1)
    os.dup2(stderr_descriptor, 2)


@contextmanager
def _preserve_environment(*names: str) -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _has_token() -> bool:
    token_variables = {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys()
    return bool(token_variables) or Path.home().joinpath(".ray", "auth_token").exists()
