"""Measures the peak memory of a benchmark that runs Ray, summed over its processes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import psutil

from benchmarks.harness import Measurement, run_in_subprocess

SAMPLE_INTERVAL_SECONDS = 1.0


def track_peak_memory(function: Callable[..., Measurement], *arguments: object) -> Measurement:
    """Call `run_in_subprocess` and record the peak total PSS, which counts a shared page once."""
    peak = 0
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(run_in_subprocess, function, *arguments)
        while not wait([future], SAMPLE_INTERVAL_SECONDS).done:
            peak = max(peak, sum(map(_read_pss_bytes, psutil.Process().children(recursive=True))))
    future.result().peak_memory_bytes = peak
    return future.result()


def _read_pss_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_full_info().pss)
    return 0
