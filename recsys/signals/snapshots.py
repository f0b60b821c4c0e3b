"""Snapshot types and their validation. They hold only arrays, so a model needs no signal code."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from recsys.arrays import Array
from recsys.errors import SignalError
from recsys.features.catalog import ShopData
from recsys.signals.affinity import AffinityFeatures
from recsys.signals.attention_keys import AttentionKeys
from recsys.signals.buzz import BuzzFeatures
from recsys.signals.features import ByItem, ByWord, CandidateFeatures
from recsys.signals.realtime import RealtimeFeatures
from recsys.signals.shop import SalesFeatures

Snapshot = AttentionKeys | CandidateFeatures
Snapshots = Mapping[str, Mapping[int, Snapshot]]  # by signal name, then by segment

# These keys are stored with each snapshot, so they are part of the bundle format.
SNAPSHOT_TYPES: dict[str, type[Snapshot]] = {
    "keys": AttentionKeys,
    "by item": ByItem,
    "by word": ByWord,
    "sales": SalesFeatures,
    "mentions": BuzzFeatures,
    "realtime": RealtimeFeatures,
    "affinity": AffinityFeatures,
}


def validate_snapshot(
    name: str, output: Array | CandidateFeatures, shop_data: ShopData | None
) -> Snapshot:
    """Convert the `output` of a step of signal `name` to its stored form.

    Raises:
        SignalError: If its type or shape is invalid, or a value is not finite.
    """
    if not isinstance(output, CandidateFeatures) or type(output) not in SNAPSHOT_TYPES.values():
        values = _validate_values(name, output)
        if values.ndim not in (1, 2) or not values.size:
            raise SignalError(
                f"signal {name} must give a vector or a matrix, not the shape {values.shape}"
            )
        return AttentionKeys.from_snapshot(values)

    values = _validate_values(name, output.values)
    row_count = output.get_row_count(shop_data.catalog) if shop_data else len(values)
    if values.ndim not in (1, 2) or len(values) != row_count or 0 in values.shape[1:]:
        raise SignalError(
            f"signal {name}'s {type(output).__name__} must have {row_count:,} rows, "
            f"not the shape {values.shape}"
        )
    return replace(output, values=values.reshape(row_count, -1))


def validate_consistent_shapes(name: str, snapshots: Iterable[Snapshot]) -> None:
    """Check that one network can read all `snapshots`: only the row count may vary."""
    layouts = {
        (type(snapshot), snapshot.rows.ndim, snapshot.rows.shape[-1])
        if isinstance(snapshot, AttentionKeys)
        else (type(snapshot), 2, snapshot.values.shape[1])
        for snapshot in snapshots
    }
    if len(layouts) > 1:
        raise SignalError(f"signal {name} must give the same form and columns at every step")


def _validate_values(name: str, values: object) -> Array:
    """Return `values` as a finite uint8, float16 or float32 array."""
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "buif":
        raise SignalError(
            f"signal {name} must give a NumPy array of numbers, optionally wrapped in ByWord or "
            f"ByItem, not {type(values).__name__}"
        )
    if values.dtype not in (np.uint8, np.float16):
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise SignalError(f"signal {name} gave a value that is NaN or infinite")
    return values
