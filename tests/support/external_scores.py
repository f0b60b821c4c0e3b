"""Scores an exported run as an external model would."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.tasks.purchases.bundle import PurchaseBundle


def score_export(export_directory, bundle_directory, plugins=()):
    """Score the test candidates with a bundle's model, from the exported ids and cutoffs alone."""
    bundle = PurchaseBundle.load(bundle_directory, plugins)
    shop = bundle.shop
    requests = pq.read_table(export_directory / "test_requests.parquet").to_pylist()
    candidates = pq.read_table(export_directory / "test_candidates.parquet")
    item_lists = candidates.group_by("request_id", use_threads=False).aggregate(
        [("item_id", "list")]
    )
    item_ids_by_request = dict(zip(*item_lists.to_pydict().values(), strict=True))
    columns = {"request_id": [], "item_id": [], "score": []}
    for request in requests:
        item_ids = item_ids_by_request[request["request_id"]]
        segment = shop.timeline.find_segment(int(request["as_of"].timestamp()))
        users = np.searchsorted(shop.user_ids, [request["user_id"]])
        items = np.searchsorted(shop.items.ids, item_ids)
        columns["request_id"] += [request["request_id"]] * len(item_ids)
        columns["item_id"] += item_ids
        times = np.array([int(request["timestamp"].timestamp())])
        columns["score"] += bundle.scorer.score(segment, users, items[None], times)[0].tolist()
    return pa.table(columns)


def create_random_scores(export_directory, seed=0):
    candidates = pq.read_table(export_directory / "test_candidates.parquet")
    return candidates.append_column("score", [np.random.default_rng(seed).random(len(candidates))])
