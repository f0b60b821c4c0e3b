"""Features of the purchases up to a short delay before each request."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np

from recsys.arrays import Floats, Ints, StoredAs, apply_log1p, to_read_only
from recsys.data.times import DAY, HOUR
from recsys.features.catalog import ShopData
from recsys.settings import Between, Section
from recsys.signals.base import Signal, State
from recsys.signals.features import ByItem, PairRequests
from recsys.signals.history import Past, SignalSource

# These define the columns that stored models read. Don't change them.
ITEM_WINDOWS = np.array([300, 900, HOUR, 3 * HOUR, 8 * HOUR, DAY, 3 * DAY, 7 * DAY, 28 * DAY])
ITEM_RANKS = np.array([1, 3, 10])
USER_WINDOWS = np.array([HOUR, DAY])
USER_RANKS = np.array([1])
MAX_WINDOW_SECONDS = 1e8  # caps an item's age and remaining time, and encodes "unbounded"
WALK_SCALE = 100  # brings a typical sum of walks to about 1, before the logarithm

GROUP_COLUMNS = {
    "velocity": slice(0, 14),
    "age": slice(14, 16),
    "activity": slice(16, 21),
    "cooccurrence": slice(21, 26),
    "content": slice(26, 33),
}
COLUMN_COUNT = GROUP_COLUMNS["content"].stop
SALES_COUNT_COLUMNS = slice(0, len(ITEM_WINDOWS) + 1)
WALK_SUM_COLUMN = GROUP_COLUMNS["cooccurrence"].start


@dataclass(frozen=True)
class RealtimeSettings(Section):
    name = "realtime"
    delay: Annotated[int, Between(1, DAY)] = 60  # seconds
    history: Annotated[int, Between(1, 1000)] = 10  # of a user's latest purchases
    buyers: Annotated[int, Between(1, 10_000)] = 100  # of an item's latest purchases


@dataclass(frozen=True)
class RealtimeFeatures(ByItem):
    """Pair features, computed for each request from the purchases before its time minus `delay`.

    None tells whether the user has bought the candidate. A segment's negatives omit the items that
    the user buys in it, so a candidate bought a moment ago would always be the target.

    Attributes:
        values: (items, 2) seconds at `time` since each sale window's start, and until its end.
    """

    time: Annotated[int, StoredAs("time")]
    delay: Annotated[int, StoredAs("delay")]
    history_length: Annotated[int, StoredAs("history_length")]
    buyer_limit: Annotated[int, StoredAs("buyer_limit")]

    @property
    def request_delay(self) -> int:
        return self.delay

    def get_item_features(self, shop_data: ShopData, items: Ints) -> Floats:
        return np.zeros((len(items), 0), np.float32)

    def get_pair_features(self, shop_data: ShopData, requests: PairRequests) -> Floats:
        """Return the `GROUP_COLUMNS` on a log1p scale."""
        # Imported late: numba takes half a second to load, and most commands score nothing.
        from recsys.kernels.realtime import (
            compute_cooccurrences,
            compute_distances,
            compute_recency,
        )

        pending = shop_data.pending_purchases
        by_user, by_item = pending.get_tiers(shop_data.interaction_index)
        order = np.lexsort((requests.users, requests.times))
        # Indexing makes contiguous, writable copies, so that each kernel is compiled once.
        users = pending.resolve_users(requests.users)[order]
        candidates = np.ascontiguousarray(requests.candidates[order], np.int64)
        times = requests.times[order]
        cutoffs = times - self.delay
        query = users, candidates, cutoffs, self.history_length

        def compute_ages() -> Floats:
            elapsed_seconds = (times - self.time)[:, None, None] * np.array([1, -1])
            ages: Floats = self.values.take(candidates, axis=0) + elapsed_seconds
            return ages.clip(0, MAX_WINDOW_SECONDS)

        def compute_content() -> Floats:
            catalog = shop_data.catalog
            word_offsets = catalog.weights.indptr
            text_vectors = to_read_only(requests.item_vectors, np.float32)
            attributes = to_read_only(catalog.attributes, np.float32)
            blocks = (
                compute_distances(by_user, text_vectors, True, *query),
                compute_distances(by_user, attributes, False, *query),
                word_offsets[candidates + 1] - word_offsets[candidates],
            )
            return np.dstack(blocks)

        functions: dict[str, Callable[[], Floats]] = {
            "velocity": partial(
                compute_recency, by_item, candidates, cutoffs, ITEM_WINDOWS, ITEM_RANKS
            ),
            "age": compute_ages,
            "activity": partial(
                compute_recency, by_user, users[:, None], cutoffs, USER_WINDOWS, USER_RANKS
            ),
            "cooccurrence": lambda: (
                WALK_SCALE * compute_cooccurrences(by_user, by_item, *query, self.buyer_limit)
            ),
            "content": compute_content,
        }
        features = np.zeros((*candidates.shape, COLUMN_COUNT), np.float32)
        for name, columns in GROUP_COLUMNS.items():
            if name not in self.removed_groups:
                features[:, :, columns] = functions[name]()
        apply_log1p(features)
        return features if len(order) == 1 else features[np.argsort(order)]


@dataclass(frozen=True)
class RealtimeSignal(Signal):
    """Snapshots hold the sale windows and the settings. The features are computed on request."""

    summary: ClassVar[str] = (
        "the purchases up to a moment before each request: an item's velocity and age, and its "
        "relation to the user's latest items"
    )
    reads: ClassVar[SignalSource] = "sales"
    feature_groups: ClassVar[Mapping[str, Sequence[int]]] = dict.fromkeys(GROUP_COLUMNS, ())

    settings: RealtimeSettings

    def step(self, state: State, past: Past) -> tuple[State, RealtimeFeatures]:
        items = past.items
        now = past.hour * HOUR
        # Unbounded windows would overflow in integer arithmetic.
        ages = now - items.available_from.astype(np.float64)
        remaining_times = items.available_until.astype(np.float64) - now
        values = np.column_stack([ages, remaining_times]).astype(np.float32)
        settings = self.settings
        return state, RealtimeFeatures(
            values, now, settings.delay, settings.history, settings.buyers
        )
