"""Measures how `sweep hybrid` scales with the user count, from an empty store each time.

Run it as `python -m benchmarks.growth [KEY=VALUE]...`. It prints seconds and peak memory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import CLI
from benchmarks.harness import Measurement, measure_time
from benchmarks.hybrid import ITEMS, USERS
from benchmarks.ray_memory import track_peak_memory


def time_sweep(directory: Path, settings: list[str]) -> Measurement:
    path_arguments = (
        "--data",
        directory / "data",
        "--out",
        directory / "run",
        f"store={directory / 'store'}",
    )
    with measure_time() as measurement:
        subprocess.run(
            [*CLI, "sweep", "hybrid", *path_arguments, *settings], check=True, stdout=sys.stderr
        )
    return measurement


def main() -> None:
    for users in (USERS // 10, USERS):
        with tempfile.TemporaryDirectory() as temporary_directory:
            sizes = "task=follows", f"users={users}", f"items={ITEMS}"
            subprocess.run(
                [*CLI, "synth", f"{temporary_directory}/data", *sizes],
                check=True,
                stdout=sys.stderr,
            )
            measurement = track_peak_memory(time_sweep, Path(temporary_directory), sys.argv[1:])
        gigabytes = measurement.peak_memory_bytes / 1e9
        sys.stdout.write(f"{users:,} users: {measurement.seconds:.0f} s, {gigabytes:.1f} GB\n")


if __name__ == "__main__":
    main()
