"""Kills the processes of a failed `ray.init`, which `ray.shutdown` does not track."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

POLL_INTERVAL_SECONDS = 0.5
KILL_TIMEOUT_SECONDS = 10


@contextmanager
def kill_new_descendants_on_error() -> Iterator[None]:
    """If the block raises, kill the child processes that it started, and their descendants.

    They are recorded while the block runs, because a raylet that crashes orphans its agents.
    """
    existing_children = set(psutil.Process().children())
    descendants: set[psutil.Process] = set()
    finished = threading.Event()

    def record_descendants() -> None:
        for child in set(psutil.Process().children()) - existing_children:
            with suppress(psutil.NoSuchProcess):
                descendants.update([child, *child.children(recursive=True)])

    def poll_descendants() -> None:
        while not finished.wait(POLL_INTERVAL_SECONDS):
            record_descendants()

    poller = threading.Thread(target=poll_descendants, daemon=True)
    poller.start()
    try:
        yield
    except BaseException:
        finished.set()
        poller.join()
        record_descendants()
        for process in descendants:
            with suppress(psutil.NoSuchProcess):  # psutil also detects a reused PID
                process.kill()
        psutil.wait_procs(descendants, timeout=KILL_TIMEOUT_SECONDS)
        raise
    finally:
        finished.set()
