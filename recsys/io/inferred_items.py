"""The listings of a shop that has no items table, inferred from its interactions.

An item is on sale from the segment after its first purchase. Listing it from the start would put
future items among the candidates, and listing it from that purchase would reveal the target: a
candidate with no earlier sale would have to be the one that is bought.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recsys.data.timeline import compute_segment_edges

LISTING_SCHEMA = pa.schema(
    {
        "item_id": pa.string(),
        "text": pa.string(),
        "category": pa.string(),
        "price": pa.string(),
        "available_from": pa.int64(),
        "available_until": pa.int64(),
    }
)


def infer_listings(interactions: pa.Table, timezone: str, segment_hours: Sequence[int]) -> pa.Table:
    """Return a `LISTING_SCHEMA` row with an empty text for each item, sorted by id.

    Args:
        interactions: Rows with `item_id`, and `timestamp` in epoch seconds.
        timezone: The zone of `segment_hours`.
        segment_hours: The local hours at which segments start.
    """
    if not len(interactions):
        return LISTING_SCHEMA.empty_table()
    items = interactions.group_by("item_id").aggregate([("timestamp", "min")]).sort_by("item_id")
    first_times = items["timestamp_min"].to_numpy()
    edges = compute_segment_edges(
        int(first_times.min()), int(first_times.max()), timezone, segment_hours
    )
    columns = {field.name: pa.nulls(len(items), field.type) for field in LISTING_SCHEMA} | {
        "item_id": items["item_id"],
        "text": pa.repeat("", len(items)),
        "available_from": edges[np.searchsorted(edges, first_times, side="right")],
    }
    return pa.table(columns, LISTING_SCHEMA)
