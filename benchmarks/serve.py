"""Times the endpoint against plain Ray Serve, and during snapshot and model updates."""

import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil

from backdrop.api import load_run
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.live.feed import RowUploadPlan, ServedRun
from backdrop.tasks.purchases.serving_state import ServingStateReader
from benchmarks.baseline_serve import measure_baseline_server
from benchmarks.harness import BenchmarkOptions, BenchmarkResult, Measurement, count_cores
from benchmarks.load import CONNECTIONS, RequestTimes, generate_load, make_deadline_check
from benchmarks.synthetic_data import get_day_count, write_shop
from recsys.data.times import DAY, format_time
from tests.support import cli_runner

VARIANT = "boew+iegcn"
SWEEP = (
    f"variants=[{VARIANT}]",
    "vocab.size=10000",
    "trials=1",
    "seeds=1",
    "train.epochs=1",
    "placebo=false",
    "baselines=[]",
)
QUERIES = 2000
CANDIDATES = 100
LOAD_SECONDS = 8
MIN_DAYS = 20  # for a full dictionary, and two days of test period to feed
ITEM_SCALE = 1.15  # times the paper's items, so that about 1,400 are on sale at one moment
PATH = "/v1/recommend"
JSON = {"content-type": "application/json"}

Queries = Sequence[dict[str, Any]]


def run(options: BenchmarkOptions) -> BenchmarkResult:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        os.environ["XDG_CACHE_HOME"] = temporary_directory
        return measure_servers(
            directory, create_runs(directory, max(MIN_DAYS, get_day_count(options.size))), options
        )


def create_runs(directory: Path, days: int) -> list[Path]:
    """Create two runs on one shop, for model swaps."""
    (directory / "data").mkdir()
    write_shop(directory / "data", days, item_scale=ITEM_SCALE)
    for seed in (0, 1):
        cli_runner.run_command(
            "sweep",
            "--data",
            directory / "data",
            "--out",
            directory / str(seed),
            *SWEEP,
            f"seed={seed}",
        )
    return [directory / "0", directory / "1"]


def measure_servers(
    directory: Path, runs: Sequence[Path], options: BenchmarkOptions
) -> BenchmarkResult:
    finished = load_run(runs[0])
    rng = np.random.default_rng(0)
    bundle = PurchaseBundle.load(finished.bundle(VARIANT))
    shop = bundle.shop
    start, _ = shop.timeline.get_split_range("test")
    on_sale = shop.items.is_on_sale_during(start, start + 1)
    ranking = [{"user_id": user} for user in rng.choice(shop.user_ids, QUERIES)]
    long_lived_ids = shop.items.ids[
        on_sale & (shop.items.available_until > shop.timeline.edges[-1])
    ]
    reranking = [
        query
        | {"candidates": rng.choice(long_lived_ids, CANDIDATES, False).tolist(), "k": CANDIDATES}
        for query in ranking
    ]
    starts = dict.fromkeys(("posts", "interactions"), start)
    # One day per request, so that each creates a new model version.
    requests = list(
        RowUploadPlan.from_paths(
            [directory / "data"], ServedRun(bundle.zone), starts, None
        ).iter_requests(DAY)
    )

    arguments = "--replay", "--state", directory / "state", "--replicas", count_cores()
    with cli_runner.run_server(runs[0], "--variant", VARIANT, *arguments) as (process, client):
        port = client.base_url.port
        for table, body in requests:
            if table == "items":
                _post_json(client, "/v1/items", content=body)
        backdrop = _measure_ranking(port, PATH, ranking)
        reranked = _load_after_warm_up(port, PATH, reranking, LOAD_SECONDS)
        uploads = [
            partial(_post_json, client, f"/v1/{table}", content=body)
            for table, body in requests
            if table != "items"
        ]
        swaps = [
            partial(_post_json, client, "/v1/model", json={"run": str(run), "variant": VARIANT})
            for run in runs[::-1]
        ]
        backdrop.metrics |= {"rerank_per_second": reranked.requests_per_second}
        half = len(uploads) // 2
        for name, rate, updates in (
            ("flat_out", 0, uploads[:half]),
            ("paced", reranked.requests_per_second / 4, uploads[half:]),
        ):
            backdrop.metrics |= _measure_latency_during_updates(
                name, partial(generate_load, port, PATH, reranking, rate=rate), updates, swaps
            )
        descendants = psutil.Process(process.pid).children(recursive=True)
        backdrop.peak_memory_bytes = sum(
            descendant.memory_full_info().pss for descendant in descendants
        )

    metadata: dict[str, Any] = {"items_on_sale": int(on_sale.sum()), "connections": CONNECTIONS}
    metadata["dictionary"] = ServingStateReader(finished.bundle(VARIANT)).metadata.dictionary_size
    port = cli_runner.find_free_port()
    at = format_time(start, bundle.zone)
    measure_baseline = partial(_measure_baseline, port, ranking, reranking)
    baseline = options.run_baseline(
        measure_baseline_server,
        finished.bundle(VARIANT),
        at,
        port,
        directory / "log",
        measure_baseline,
    )
    if baseline:
        metadata["rerank_ratio"] = (
            reranked.requests_per_second / baseline.metrics["empty_per_second"]
        )
    return BenchmarkResult(backdrop, baseline, metadata)


def _post_json(client: httpx.Client, path: str, **body: Any) -> None:
    client.post(path, headers=JSON, **body).raise_for_status()


def _load_after_warm_up(port: int, path: str, queries: Queries, seconds: float) -> RequestTimes:
    generate_load(port, path, queries, make_deadline_check(1))
    return generate_load(port, path, queries, make_deadline_check(seconds))


def _measure_ranking(port: int, path: str, queries: Queries) -> Measurement:
    """Measure the seconds per request. `top_score` shows that both servers rank alike."""
    replies = _load_after_warm_up(port, path, queries, LOAD_SECONDS)
    reply = httpx.post(f"http://127.0.0.1:{port}{path}", json=queries[0], trust_env=False)
    best = reply.json()["items"][0]
    metrics = {"per_second": replies.requests_per_second, "p99_ms": replies.compute_latency_ms(99)}
    return Measurement(
        1 / replies.requests_per_second,
        0,
        metrics | {"top_item": best["item_id"], "top_score": best["score"]},
    )


def _measure_baseline(port: int, ranking: Queries, reranking: Queries) -> Measurement:
    measurement = _measure_ranking(port, "/rank", ranking)
    measurement.metrics["empty_per_second"] = _load_after_warm_up(
        port, "/empty", reranking, LOAD_SECONDS
    ).requests_per_second
    return measurement


def _measure_latency_during_updates(
    name: str,
    run_load: Callable[[Callable[[], bool]], RequestTimes],
    updates: Sequence[Callable[[], None]],
    swaps: Sequence[Callable[[], None]],
) -> dict[str, float]:
    """Measure p99 latency in each stage, which lasts until its jobs finish."""
    waiting: Sequence[Callable[[], None]] = [partial(time.sleep, LOAD_SECONDS)]
    stages = {"steady": waiting, "update": updates, "swap": swaps}
    times_by_stage = {}
    with ThreadPoolExecutor(1) as executor:
        for stage, jobs in stages.items():
            future = executor.submit(list, map(call, jobs))
            times_by_stage[stage] = run_load(future.done)
            future.result()
    metrics = {
        f"{name}_{stage}_p99_ms": replies.compute_latency_ms(99)
        for stage, replies in times_by_stage.items()
    }
    worst = max(times_by_stage[stage].compute_latency_ms(99) for stage in ("update", "swap"))
    return metrics | {
        f"{name}_p99_ratio": worst / times_by_stage["steady"].compute_latency_ms(99),
        f"{name}_slowest_ms": max(
            replies.compute_latency_ms(100) for replies in times_by_stage.values()
        ),
    }
