"""The serving baseline: Ray Serve with default settings, and an empty handler."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np

from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import RaySession
from backdrop.tasks.purchases.bundle import PurchaseBundle
from benchmarks.harness import count_cores
from recsys.io.timestamps import parse_time
from recsys.models.network_scorer import NetworkScorer
from recsys.signals.attention_keys import AttentionKeys


class BaselineRanker:
    """Runs the reference model per request, with one in-memory snapshot for all items."""

    def __init__(self, directory: Path, at: str) -> None:
        from tests.support.reference import ReferenceModel

        bundle = PurchaseBundle.load(directory)
        self.shop = bundle.shop
        self.timestamp = parse_time(at, bundle.zone, "at")
        self.segment = self.shop.timeline.find_segment(self.timestamp)
        keys = {
            name: cast(AttentionKeys, series[self.segment])
            for name, series in bundle.snapshots.items()
        }
        snapshots = {}
        for name, unique_keys in keys.items():
            repeat_counts = np.exp(unique_keys.log_repeats).round().astype(int)
            snapshots[name] = {self.segment: unique_keys.rows.repeat(repeat_counts, 0)}
        network = cast(NetworkScorer, bundle.scorer).network
        self.model = ReferenceModel(network, self.shop, bundle.features, snapshots)

    async def __call__(self, request: Any) -> dict[str, Any]:
        user = np.searchsorted(self.shop.user_ids, [(await request.json())["user_id"]])
        items = np.flatnonzero(
            self.shop.items.is_on_sale_during(self.timestamp, self.timestamp + 1)
        )
        scores = self.model.score(self.segment, user, items[None])[0]
        top_indices = np.argsort(-scores)[:10]
        pairs = zip(
            self.shop.items.ids[items[top_indices]], scores[top_indices].tolist(), strict=True
        )
        return {"items": [{"item_id": item, "score": score} for item, score in pairs]}


class EmptyHandler:
    async def __call__(self, request: Any) -> dict[str, Any]:
        return {}


def measure_baseline_server[T](
    bundle: Path, at: str, port: int, log_path: Path, measure: Callable[[], T]
) -> T:
    """Call `measure` while serving /rank, with one replica per core, and /empty."""
    with RaySession(CallbackList(), log_path) as session:
        session.start()
        from ray import serve

        serve.start(http_options={"host": "127.0.0.1", "port": port})
        # The attention buffers exceed malloc's mmap threshold, and would be remapped per request.
        options = {"num_cpus": 0, "runtime_env": {"env_vars": {"MALLOC_MMAP_MAX_": "0"}}}
        ranker = serve.deployment(
            BaselineRanker, num_replicas=count_cores(), ray_actor_options=options
        )
        serve.run(ranker.bind(bundle, at), name="rank", route_prefix="/rank")
        serve.run(serve.deployment(EmptyHandler).bind(), name="empty", route_prefix="/empty")
        return measure()
