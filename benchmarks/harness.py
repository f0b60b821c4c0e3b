"""Options, timing and process isolation that all speed benchmarks share."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from recsys.environment import SINGLE_CORE_ENVIRONMENT

SIZES = {"small": 0.05, "paper": 1.0}


@dataclass(frozen=True)
class BenchmarkOptions:
    """Command-line options. `size` is a fraction of the paper's dataset."""

    size: float
    device: str = "cpu"
    texts_file: Path | None = None
    skip_baseline: bool = False

    def run_baseline(
        self, function: Callable[..., "Measurement"], *arguments: object
    ) -> "Measurement | None":
        return None if self.skip_baseline else run_in_subprocess(function, *arguments)


@dataclass
class Measurement:
    """An implementation's time and peak memory, and metrics that show what work it did."""

    seconds: float = 0
    peak_memory_bytes: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class BenchmarkResult:
    backdrop: Measurement
    baseline: Measurement | None
    metadata: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        fields = {
            "ratio": self.baseline and self.baseline.seconds / self.backdrop.seconds,
            "ours_seconds": self.backdrop.seconds,
            "baseline_seconds": self.baseline and self.baseline.seconds,
            "peak_memory_mb": round(self.backdrop.peak_memory_bytes / 1e6),
            **self.metadata,
        }
        for name, measurement in (
            ("ours", self.backdrop),
            ("baseline", self.baseline or Measurement()),
        ):
            fields |= {f"{name}_{key}": value for key, value in measurement.metrics.items()}
        return fields


@contextmanager
def measure_time() -> Iterator[Measurement]:
    """Measure the block's wall time and this process's peak resident memory during it."""
    measurement = Measurement()
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    start_time = time.perf_counter()
    yield measurement
    measurement.seconds = time.perf_counter() - start_time
    measurement.peak_memory_bytes = int(_read_proc_field("self/status", "VmHWM").split()[0]) * 1024


def run_in_subprocess[T](function: Callable[..., T], *arguments: object) -> T:
    """Call `function` in a new process that has a trial's thread and malloc settings."""
    os.environ.update(SINGLE_CORE_ENVIRONMENT)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def print_report(report: Mapping[str, Any], *, as_json: bool) -> None:
    """Print one JSON object, or a line for each key. Floats get four significant digits."""
    fields = {
        key: float(f"{value:.4g}") if isinstance(value, float) else value
        for key, value in report.items()
    }
    if as_json:
        lines = [json.dumps(fields)]
    else:
        lines = [f"{key:<26}{value}" for key, value in fields.items()]
    sys.stdout.write("\n".join(lines) + "\n")


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def describe_hardware() -> str:
    processor = _read_proc_field("cpuinfo", "model name") or os.uname().machine
    return f"{count_cores()} cores of {processor}"


def _read_proc_field(file: str, key: str) -> str:
    return "".join(re.findall(rf"{key}\s*:\s*(.*)", Path("/proc", file).read_text())[:1])
