"""How much more a user buys an item, or its words, than everyone did at the same times."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Annotated, ClassVar

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints, StoredAs, to_read_only, zero_columns
from recsys.data.shop import Purchases
from recsys.data.times import DAY, HOUR
from recsys.features.catalog import ShopData
from recsys.signals.base import Signal, State
from recsys.signals.features import ByItem, PairRequests
from recsys.signals.history import Past, SignalSource

# These define the columns that stored models read. Don't change them.
PERIOD_AGES = DAY * np.array([2, 6, 14, 30, 60, 120, 240])  # each period's start, but the last's
DEMAND_WEIGHTS = ((3, 1.0), (14, 1.0), (14, 0.5), (60, 1.0))  # half-life in days, size exponent
CODES_PER_LOG_UNIT = 12  # a share is stored in a byte, to within 4%

PAIR_GROUPS = {"repeat": range(5), "exposure": range(5, 9), "words": range(9, 13)}


@dataclass(frozen=True)
class AffinityFeatures(ByItem):
    """Each item's demand. Pair features use the purchases before `time`.

    Attributes:
        item_shares: (items, periods) encoded share of each period's purchases.
        word_shares: (catalog words, periods) encoded share of the words of those purchases.
    """

    time: Annotated[int, StoredAs("time")]
    item_shares: Annotated[Ints, StoredAs("item_shares")]
    word_shares: Annotated[Ints, StoredAs("word_shares")]

    def get_pair_features(self, shop_data: ShopData, requests: PairRequests) -> Floats:
        # Imported late: numba takes half a second to load, and most commands score nothing.
        from recsys.kernels.affinity import compute_affinities

        weights = shop_data.catalog.weights
        order = np.argsort(requests.users, kind="stable")
        features: Floats = compute_affinities(
            *shop_data.interaction_index.read_only_indexes,
            (
                to_read_only(weights.indptr, np.int32),
                to_read_only(weights.indices, np.int32),
                to_read_only(weights.data, np.float32),
            ),
            (
                to_read_only(self.item_shares, np.uint8),
                to_read_only(self.word_shares, np.uint8),
                _get_share_by_code(),
            ),
            self.time - PERIOD_AGES,
            requests.users[order].astype(np.int64),
            np.ascontiguousarray(requests.candidates[order], np.int64),
            self.time,
        )
        for name in self.removed_groups & PAIR_GROUPS.keys():
            features = zero_columns(features, PAIR_GROUPS[name])
        return features if len(order) == 1 else features[np.argsort(order)]


@dataclass(frozen=True)
class AffinitySignal(Signal):
    """Snapshots have 7 columns for each item.

    They are its decayed sessions under each of `DEMAND_WEIGHTS`, in which a large session counts
    less; the trend of its words; its buyers; and the fraction of its sessions that are repeats.
    """

    summary: ClassVar[str] = (
        "how much more a user buys an item, or its words, than everyone did at the same times"
    )
    reads: ClassVar[SignalSource] = "sales"
    feature_groups: ClassVar[Mapping[str, Sequence[int]]] = {
        "demand": range(6),
        "repeat": [6],
        "exposure": (),
        "words": (),
    }

    def step(self, state: State, past: Past) -> tuple[State, AffinityFeatures]:
        now = past.hour * HOUR
        item_count = len(past.item_ids)
        sales, session_sizes = _merge_session_rows(past.sales, item_count)
        ages = now - sales.time

        demand_columns = []
        for half_life_days, exponent in DEMAND_WEIGHTS:
            weights = np.exp2(-(ages / (half_life_days * DAY)).clip(max=100))
            demand = np.bincount(sales.item, weights / session_sizes**exponent, item_count)
            demand_columns.append(np.log1p(20 * demand))

        periods = np.searchsorted(PERIOD_AGES, ages)
        shape = item_count, len(PERIOD_AGES) + 1
        item_counts = sparse.coo_array(
            (np.ones(len(sales)), (sales.item, periods)), shape
        ).toarray()
        word_weights = past.catalogue.weights
        word_counts = (word_weights > 0).T @ item_counts
        word_trends = (word_counts[:, :2].sum(axis=1) + 1) / (word_counts[:, :5].sum(axis=1) + 10)

        session_counts = item_counts.sum(axis=1)
        buyer_items = np.unique(sales.user * item_count + sales.item) % item_count
        buyer_counts = np.bincount(buyer_items, minlength=item_count)
        values = np.column_stack(
            [
                *demand_columns,
                word_weights @ np.log(word_trends),
                np.log1p(buyer_counts),
                (session_counts - buyer_counts) / (session_counts + 4),
            ]
        )
        return state, AffinityFeatures(
            values.astype(np.float16), now, _encode_shares(item_counts), _encode_shares(word_counts)
        )


def _merge_session_rows(sales: Purchases, item_count: int) -> tuple[Purchases, Ints]:
    """Return the last row of each item in each session, and the item count of its session."""
    from recsys.kernels.affinity import SESSION_GAP_SECONDS

    sales = sales[np.argsort(sales.user, kind="stable")[::-1]]
    is_new_user = np.diff(sales.user, prepend=-1) != 0
    sessions = np.cumsum(is_new_user | (np.diff(sales.time, prepend=0) < -SESSION_GAP_SECONDS))
    _, rows = np.unique(sessions * item_count + sales.item, return_index=True)
    return sales[rows], np.bincount(sessions[rows])[sessions[rows]]


def _encode_shares(counts: Floats) -> Ints:
    """Return a byte for each count's share of its column. The code 255 stands for 0."""
    shares = counts / counts.sum(axis=0).clip(1)
    codes: Ints = (-CODES_PER_LOG_UNIT * np.log(shares.clip(1e-30))).round().clip(max=255)
    return codes.astype(np.uint8)


@cache
def _get_share_by_code() -> Floats:
    return np.append(np.exp(-np.arange(255) / CODES_PER_LOG_UNIT), 0).astype(np.float32)
