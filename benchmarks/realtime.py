"""Times the endpoint with request-time features, while interactions arrive."""

import json
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import typer

from backdrop.api import load_run
from backdrop.tasks.purchases.bundle import PurchaseBundle
from benchmarks.harness import count_cores
from benchmarks.load import RequestTimes, generate_load, make_deadline_check
from benchmarks.serve import ITEM_SCALE, LOAD_SECONDS, MIN_DAYS, PATH, QUERIES, VARIANT
from benchmarks.synthetic_data import write_shop
from tests.support import cli_runner

SIGNALS = "shop+realtime+affinity+buzz"
VARIANTS = VARIANT, f"lightgbm:{SIGNALS}", f"mlp:{SIGNALS}", "ensemble"
SWEEP = "trials=1", "seeds=1", "train.epochs=1", "lightgbm.rounds=100", "full.pairs=1"
ROWS_PER_SECOND = 200
ROWS_PER_WRITE = 50, 1
WRITE_CONNECTIONS = 128  # enough for single rows at `ROWS_PER_SECOND`, at a latency of 0.6 s
REPLAY_SECONDS_PER_ROW = 1.22  # so that rows pass the delay, and are indexed, 4 times a second


def main(run: Path | None = None) -> None:
    """Print the requests a second of each of `VARIANTS`. `run` keeps the sweep for another call."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ["XDG_CACHE_HOME"] = temporary_directory
        run = run or directory / "run"
        if not (run / "results.json").exists():
            (directory / "data").mkdir()
            write_shop(directory / "data", MIN_DAYS, item_scale=ITEM_SCALE)
            overrides = f"variants={json.dumps(VARIANTS)}", "baselines=[]", "placebo=false", *SWEEP
            cli_runner.run_command("sweep", "--data", directory / "data", "--out", run, *overrides)
        for index, variant in enumerate(VARIANTS):
            typer.echo(json.dumps(measure_server(run, variant, directory / f"state-{index}")))


def measure_server(run: Path, variant: str, state_directory: Path) -> dict[str, object]:
    """Rank every item on sale, without writes and then with each of `ROWS_PER_WRITE`."""
    bundle = PurchaseBundle.load(load_run(run).bundle(variant))
    shop = bundle.shop
    rng = np.random.default_rng(0)
    start, _ = shop.timeline.get_split_range("test")
    queries = [{"user_id": user_id} for user_id in rng.choice(shop.user_ids, QUERIES)]
    options = "--replay", "--state", state_directory, "--replicas", count_cores()
    with cli_runner.run_server(run, "--variant", variant, *options) as (_, client):

        def run_load(seconds: float) -> RequestTimes:
            return generate_load(client.base_url.port, PATH, queries, make_deadline_check(seconds))

        ranking = client.post(PATH, json=queries[0] | {"k": 10_000}).json()["items"]
        item_ids = [item["item_id"] for item in ranking]
        run_load(1)
        idle = run_load(LOAD_SECONDS)
        results: dict[str, object] = {
            "variant": variant,
            "members": [member.variant for member in bundle.members],
            "items_on_sale": len(item_ids),
            "per_second": round(idle.requests_per_second),
        }
        row_count = LOAD_SECONDS * ROWS_PER_SECOND
        for phase, write_size in enumerate(ROWS_PER_WRITE):
            rows = [
                {
                    "user_id": rng.choice(shop.user_ids),
                    "item_id": item_ids[rng.integers(len(item_ids))],
                    "timestamp": start + int(REPLAY_SECONDS_PER_ROW * index),
                }
                for index in range(phase * row_count, (phase + 1) * row_count)
            ]
            with ThreadPoolExecutor(1) as executor:
                writing = executor.submit(send_rows, client.base_url.port, rows, write_size)
                busy = run_load(LOAD_SECONDS)
            results[f"with_writes_of_{write_size}"] = {
                "per_second": round(busy.requests_per_second),
                "p99_ms": round(busy.compute_latency_ms(99)),
                "rows_per_second": round(write_size * writing.result().requests_per_second),
                "write_p50_ms": round(writing.result().compute_latency_ms(50)),
            }
    return results


def send_rows(port: int, rows: Sequence[object], write_size: int) -> RequestTimes:
    """Post `rows` at `ROWS_PER_SECOND`, with `write_size` of them in each request."""
    writes = [rows[start : start + write_size] for start in range(0, len(rows), write_size)]
    rate = ROWS_PER_SECOND / write_size
    sent_counts = count()

    def is_done() -> bool:
        return next(sent_counts) >= len(writes)

    return generate_load(port, "/v1/interactions", writes, is_done, rate, WRITE_CONNECTIONS)


if __name__ == "__main__":
    typer.run(main)
