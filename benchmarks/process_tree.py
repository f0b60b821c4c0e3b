"""Measures the CPU time of a command and all of its descendants."""

import os
import resource
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

SAMPLE_INTERVAL_SECONDS = 0.25


def measure_cpu_seconds(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> float:
    """Run `command` with its output on stderr, and return its process tree's user and system time.

    The kernel adds a process's time to its parent's only if the parent waits for it, which Ray
    doesn't always do. So each descendant is also sampled, which misses its last
    `SAMPLE_INTERVAL_SECONDS` at most. Both totals are lower bounds, and the larger is returned.

    Args:
        command: The program and its arguments.
        environment: Variables to add to this process's environment.

    Raises:
        subprocess.CalledProcessError: If the exit status is not 0.
    """
    initial_seconds = _get_reaped_cpu_seconds()
    sampled_seconds: dict[psutil.Process, float] = {}
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(command, stdout=sys.stderr, env=variables) as process:
        root = psutil.Process(process.pid)
        while process.returncode is None:
            # An orphan is no longer a descendant, so earlier members are sampled too.
            for member in {root, *sampled_seconds, *root.children(recursive=True)}:
                with suppress(psutil.NoSuchProcess):
                    if member.is_running():  # False if its pid has been reused
                        times = member.cpu_times()
                        sampled_seconds[member] = times.user + times.system
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_INTERVAL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return max(sum(sampled_seconds.values()), _get_reaped_cpu_seconds() - initial_seconds)


def _get_reaped_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
