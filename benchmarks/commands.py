"""Times every command and the Python API on shops of several shapes, each from an empty store.

Run it as `python -m benchmarks.commands [SHAPE]...`. It prints a Markdown table of seconds.
"""

import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
import typer

from backdrop.api import load_run
from benchmarks.shops import NEUMF_VARIANTS
from tests.support.cli_runner import run_server

CLI = sys.executable, str(Path(__file__).parent.parent / "cli.py")
MINIMAL_SWEEP = "trials=1", "train.epochs=1", "seeds=1", "placebo=false", *NEUMF_VARIANTS
REQUEST_TIME = "2017-06-20 10:00"
USER = "u000007"
POSTS_JOINED = 50


def _set_segment_hours(hours: range, data: Path) -> None:
    with (data / "dataset.yaml").open("a") as file:
        file.write(f"segments: {list(hours)}\n")


def _remove_sale_windows(data: Path) -> None:
    items = csv.read_csv(data / "items.csv")
    csv.write_csv(items.drop_columns(["available_from", "available_until"]), data / "items.csv")


def _join_posts(data: Path) -> None:
    """Concatenate every `POSTS_JOINED` consecutive posts into one."""
    posts = pq.read_table(data / "posts.parquet")
    starts = np.arange(0, len(posts) + 1, POSTS_JOINED, dtype=np.int32)
    texts = pc.binary_join(pa.ListArray.from_arrays(starts, posts["text"].combine_chunks()), "")
    joined_posts = posts.drop_columns("text").take(starts[:-1]).append_column("text", texts)
    pq.write_table(joined_posts, data / "posts.parquet")


SHAPES: dict[str, tuple[str, Callable[[Path], None] | None]] = {
    "tiny": ("tiny", None),
    "paper": ("paper", None),
    "daily-segments": ("small", partial(_set_segment_hours, range(1))),
    "hourly-segments": ("small", partial(_set_segment_hours, range(24))),
    "no-windows": ("small", _remove_sale_windows),
    "long-posts": ("small", _join_posts),
}


def main(shapes: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    if unknown := set(shapes or ()) - SHAPES.keys():
        raise typer.BadParameter(f"{min(unknown)} is not one of {', '.join(SHAPES)}")
    columns = {}
    for shape in shapes or SHAPES:
        with tempfile.TemporaryDirectory() as directory:
            columns[shape] = _time_commands(Path(directory), *SHAPES[shape])
    rows = [["", *columns], ["---", *["--:"] * len(columns)]]
    for label in next(iter(columns.values())):
        rows.append([label, *(f"{column[label]:.3g}" for column in columns.values())])
    sys.stdout.writelines(f"| {' | '.join(row)} |\n" for row in rows)


def _time_commands(
    directory: Path, scale: str, reshape: Callable[[Path], None] | None
) -> dict[str, float]:
    data = directory / "data"
    run = directory / "run"
    store = f"store={directory / 'store'}"
    times = {
        "`--help`": _time_command("--help"),
        "A usage error": _time_command("report", status=2),
    }
    times["`synth`"] = _time_command("synth", data, f"scale={scale}")
    if reshape:
        reshape(data)
    sweep = "sweep", "--data", data, "--out", run, store, *MINIMAL_SWEEP
    for label, arguments in {
        "`prepare`": ("prepare", "--data", data, store),
        "`prepare` again": ("prepare", "--data", data, store),
        "`trends`": ("trends", "--data", data, "--at", REQUEST_TIME, store),
        "`sweep --dry-run`": (*sweep, "--dry-run"),
        "`sweep`": sweep,
        "`report`": ("report", run),
        "`recommend --explain`": (
            "recommend",
            run,
            "--user",
            USER,
            "--explain",
            "--variant=shop+buzz",
        ),
    }.items():
        times[label] = _time_command(*arguments)
    finished = load_run(run)
    times["`run.recommend()`"] = _measure_median(
        lambda: finished.recommend(USER, variant="shop+buzz")
    )
    return times | _time_server(run)


def _time_command(*arguments: object, status: int = 0) -> float:
    start_time = time.perf_counter()
    process = subprocess.run([*CLI, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode != status:
        sys.exit(process.stderr)
    sys.stderr.writelines(line for line in process.stderr.splitlines(True) if line.startswith("✓"))
    return time.perf_counter() - start_time


def _time_server(run: Path) -> dict[str, float]:
    start_time = time.perf_counter()
    with run_server(run, "--variant=shop+buzz") as (_, client):

        def send_request() -> None:
            client.post("/v1/recommend", json={"user_id": USER}).raise_for_status()

        send_request()
        startup_seconds = time.perf_counter() - start_time
        return {
            "`serve`, to its first answer": startup_seconds,
            "A request over HTTP": _measure_median(send_request),
        }


def _measure_median(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=1, repeat=50))


if __name__ == "__main__":
    typer.run(main)
