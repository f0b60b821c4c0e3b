"""Feeds a server months of rows at the paper's rate, and measures its memory and restart time."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
import numpy as np
import pyarrow.parquet as pq
import typer

from backdrop.api import load_run
from backdrop.tasks.purchases.bundle import PurchaseBundle
from benchmarks.serve import MIN_DAYS, SWEEP
from benchmarks.synthetic_data import PAPER, write_shop
from recsys.data.shop import Shop
from recsys.data.times import DAY
from tests.support import cli_runner

MAX_ROWS_PER_REQUEST = 10_000
SALE_DAYS = 10


def main(variant: str = "shop+buzz", months: int = 4) -> None:
    """Print a JSON line for each month of 30 days, and restart the server after it."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.environ["XDG_CACHE_HOME"] = temporary_directory
        data, run, state = (Path(temporary_directory, name) for name in ("data", "run", "state"))
        data.mkdir()
        write_shop(data, MIN_DAYS)
        cli_runner.run_command(
            "sweep", "--data", data, "--out", run, *SWEEP, f"variants=[{variant}]"
        )
        shop = PurchaseBundle.load(load_run(run).bundle(variant)).shop
        days = _generate_daily_rows(shop, pq.read_table(data / "posts.parquet")["text"].to_numpy())
        options = "--variant", variant, "--replay", "--state", state
        for month in range(months + 1):
            start_time = time.perf_counter()
            with cli_runner.run_server(run, *options) as (process, client):
                metrics = {"days": 30 * month, "start_seconds": time.perf_counter() - start_time}
                if month < months:
                    metrics |= _send_month(client, days)
                    for name in ("writer", "replica"):
                        (actor,) = cli_runner.find_actor_processes(process, name)
                        metrics[f"{name}_mb"] = actor.memory_full_info().pss / 1e6
                    metrics["log_mb"] = (state / "events.sqlite").stat().st_size / 1e6
            sys.stdout.write(
                json.dumps({key: round(value, 2) for key, value in metrics.items()}) + "\n"
            )
            sys.stdout.flush()


def _send_month(
    client: httpx.Client, days: Iterator[dict[str, list[dict[str, object]]]]
) -> dict[str, float]:
    seconds: dict[str, list[float]] = {}
    for _ in range(30):
        for table, rows in next(days).items():
            start_time = time.perf_counter()
            for first in range(0, len(rows), MAX_ROWS_PER_REQUEST):
                client.post(
                    f"/v1/{table}", json=rows[first:][:MAX_ROWS_PER_REQUEST]
                ).raise_for_status()
            seconds.setdefault(table, []).append(time.perf_counter() - start_time)
    return {
        f"day_of_{table}_seconds": float(np.median(durations))
        for table, durations in seconds.items()
    }


def _generate_daily_rows(
    shop: Shop, texts: np.ndarray
) -> Iterator[dict[str, list[dict[str, object]]]]:
    """Yield each day's new rows from the start of the test period, reusing texts and users."""
    rng = np.random.default_rng(0)
    start, _ = shop.timeline.get_split_range("test")
    posts, items, sales = (n // PAPER.days for n in (PAPER.posts, PAPER.items, PAPER.purchases))

    def sample_with_times(values: np.ndarray, count: int) -> Iterator[tuple[object, int]]:
        times = np.sort(rng.integers(start, start + DAY, count)).tolist()
        return zip(rng.choice(values, count), times, strict=True)

    while True:
        window = {"available_from": start, "available_until": start + SALE_DAYS * DAY}
        listed = [
            {"item_id": f"{start}-{n}", "text": text, **window}
            for n, text in enumerate(rng.choice(shop.items.texts, items))
        ]
        yield {
            "items": listed,
            "posts": [
                {"created_at": at, "text": text} for text, at in sample_with_times(texts, posts)
            ],
            "interactions": [
                {"user_id": user, "item_id": f"{start}-{rng.integers(items)}", "timestamp": at}
                for user, at in sample_with_times(shop.user_ids, sales)
            ],
        }
        start += DAY


if __name__ == "__main__":
    typer.run(main)
