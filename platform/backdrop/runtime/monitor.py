"""Tracks a cluster's nodes, and enforces the `node_wait` timeout on work that none can run."""

import _thread
import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from backdrop.config import units
from backdrop.runtime.capacity import ClusterCapacity, ResourceRequest
from recsys.errors import ResourceError

logger = logging.getLogger(__name__)

MONITOR_INTERVAL_SECONDS = 2


class ClusterMonitor:
    """A cached view of the cluster. `node_wait` is that setting's text, such as `30m`."""

    def __init__(self, node_wait: str) -> None:
        self._node_wait = node_wait
        self._timeout_seconds = units.parse_duration(node_wait, "node_wait", allow_unitless=True)
        self._refresh_time = 0.0
        self._capacity: ClusterCapacity | None = None
        self._wait_start_time: float | None = None

    @property
    def capacity(self) -> ClusterCapacity:
        """The cluster's capacity, at most `MONITOR_INTERVAL_SECONDS` old."""
        age_seconds = time.monotonic() - self._refresh_time
        if self._capacity is None or age_seconds > MONITOR_INTERVAL_SECONDS:
            self._capacity = ClusterCapacity.from_ray()
            self._refresh_time = time.monotonic()
        return self._capacity

    def check_node_timeout(self, request: ResourceRequest) -> None:
        """Raise `ResourceError` if no node has offered `request` for longer than `node_wait`.

        Call this periodically while work is pending.
        """
        now = time.monotonic()
        if self.capacity.can_schedule(request):
            self._wait_start_time = None
            return

        resource_name = "GPU" if "GPU" in request else "CPU"
        if self._wait_start_time is None:
            self._wait_start_time = now
            logger.info("Waiting up to %s for a node with a %s", self._node_wait, resource_name)
        elif now - self._wait_start_time > self._timeout_seconds:
            cpu_hint = " or set gpus=0" if resource_name == "GPU" else ""
            raise ResourceError(
                f"no node with a {resource_name} became available within "
                f"node_wait={self._node_wait}. Check `ray status`, increase node_wait{cpu_hint}, "
                "and rerun the command to resume"
            )

    @contextmanager
    def enforce_node_timeout(self, request: ResourceRequest) -> Iterator[None]:
        """Call `check_node_timeout` from a thread during the block, and raise its error here.

        Ray Data has no timeout, and only an interrupt stops it. Only the main thread can be
        interrupted, so on other threads this does nothing.
        """
        block_exited = threading.Event()
        errors: list[ResourceError] = []

        def poll_nodes() -> None:
            try:
                while not block_exited.wait(MONITOR_INTERVAL_SECONDS):
                    self.check_node_timeout(request)
            except ResourceError as error:
                errors.append(error)
                _thread.interrupt_main(signal.SIGTERM)

        if threading.current_thread() is threading.main_thread():
            threading.Thread(target=poll_nodes, daemon=True).start()
        try:
            yield
        except KeyboardInterrupt:
            if errors:
                raise errors[0] from None
            raise
        finally:
            block_exited.set()
