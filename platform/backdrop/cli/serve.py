"""The `serve` command."""

import logging
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from backdrop.app import ServeOptions
from backdrop.integrations.terminal import show_progress
from backdrop.runtime import RaySession
from backdrop.runtime.ray_compat import extract_input_error_message
from backdrop.serve.config import WRITE_TOKEN_VARIABLE, ServerConfig, create_listening_socket
from backdrop.serve.messages import ServerStatus
from backdrop.serve.state_directory import StateDirectory
from backdrop.storage import get_cache_directory, hash_values
from backdrop.tasks.registry import get_bundle_task
from recsys.errors import InputError

logger = logging.getLogger(__name__)

SHUTDOWN_GRACE_SECONDS = 5  # how long the child processes of a killed server may survive


def run_serve_command(options: ServeOptions, address: str | None) -> None:
    """Serve until SIGINT or SIGTERM. The options and the bundle are validated before Ray starts."""
    config = options.to_server_config()
    if load_plugins := get_bundle_task(config.bundle).load_plugins:
        load_plugins(options.plugins)
    if config.address:
        _wait_for_free_port(config.address)
    with StateDirectory(config.state_directory, config.replay, SHUTDOWN_GRACE_SECONDS) as state:
        bundle = state.find_resumable_model(config.model_id) or config.bundle
        config.create_updater(bundle, state.log, config.replay)  # verifies the bundle and the log
    log_path = get_cache_directory() / f"serve-{options.port}.log"
    with show_progress() as callbacks, RaySession(callbacks, log_path, address=address) as session:
        state_hash = hash_values(socket.gethostname(), str(config.state_directory))
        status = _deploy_application(session, config, f"backdrop-{state_hash[:8]}")
        stop_event = threading.Event()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: stop_event.set())
        host = f"[{options.host}]" if ":" in options.host else options.host
        label = " [synthetic data]" if status.synthetic else ""
        logger.info(f"Serving {status.model}{label} at http://{host}:{options.port}/v1/recommend")
        for warning in _iter_startup_warnings(config, status):
            logger.warning(warning)
        state_message = (
            f"Rows are kept in {config.state_directory}. " if config.accepts_writes else ""
        )
        logger.info(f"{state_message}Ray's log is {log_path}. Ctrl-C stops the server.")
        stop_event.wait()


def _wait_for_free_port(address: tuple[str, int]) -> None:
    """Raise `InputError` if `address` can't be bound within `SHUTDOWN_GRACE_SECONDS`."""
    deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    while time.monotonic() < deadline:
        with suppress(InputError):
            return create_listening_socket(address, reuse_port=False).close()
        time.sleep(0.2)
    return create_listening_socket(address, reuse_port=False).close()


def _deploy_application(session: RaySession, config: ServerConfig, name: str) -> ServerStatus:
    """Deploy on this node and wait for a replica's status. `session` deletes it on exit."""
    session.start()
    import ray
    from ray import serve

    from backdrop.serve.application import build_application

    def delete_application() -> None:
        """Delete the application. An idle Serve without proxies must not stay on a cluster."""
        serve.delete(name)
        if not serve.status().applications:
            serve.shutdown()

    with session.callbacks.track_stage("Deploy the model"):
        serve.start(proxy_location="Disabled")
        session.callback(delete_application)
        actor_options = {
            "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        }
        try:
            handle = serve.run(
                build_application(config, actor_options), name=name, route_prefix=None
            )
        except RuntimeError as error:
            if message := extract_input_error_message(error):
                raise InputError(message) from None
            raise
        status: ServerStatus = handle.get_status.remote(None).result()
    return status


def _iter_startup_warnings(config: ServerConfig, status: ServerStatus) -> Iterator[str]:
    if status.model_id != config.model_id:
        yield "This is the model that was last swapped in. To change it, use the swap command."
    if status.clock == "resting":
        yield (
            f"The run's data is not recent, so the clock rests at {status.now} until a row within "
            "30 days of now is sent. To feed older rows, serve with --replay."
        )
    if status.fault:
        yield f"The model can't be updated with new rows: {status.fault}"
    if config.accepts_writes and config.tokens.read and not config.tokens.write:
        yield f"{WRITE_TOKEN_VARIABLE} is not set, so the server rejects all writes."
