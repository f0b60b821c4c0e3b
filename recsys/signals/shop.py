"""Features from the shop's own data. They are the control against which a stream is measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from recsys.arrays import Floats, Ints, StoredAs, zero_columns
from recsys.data.shop import UNBOUNDED_WINDOW
from recsys.data.times import HOUR
from recsys.features.catalog import ShopData
from recsys.signals.base import Signal, State
from recsys.signals.features import ByItem, PairRequests
from recsys.signals.history import Past, SignalSource

HALF_LIFE_HOURS = (6, 24, 96, 384, 1536)
MAX_HOURS = 10_000  # caps durations, and encodes "never" and "unbounded"
PAIR_GROUPS = {"copurchase": range(5), "repeat": range(5, 7)}  # columns of the pair features


@dataclass(frozen=True)
class SalesFeatures(ByItem):
    """Each item's sales and age. User and pair features use the purchases before `time`."""

    time: Annotated[int, StoredAs("time")]

    def get_item_features(self, shop_data: ShopData, items: Ints) -> Floats:
        attributes = shop_data.catalog.attributes[items]
        if "attributes" in self.removed_groups:
            attributes = np.zeros_like(attributes)
        return np.hstack([self.values[items], attributes], dtype=np.float32)

    def get_user_features(self, shop_data: ShopData, users: Ints) -> Floats:
        """Return the purchase count, the idle time, and the mean features of purchased items."""
        items, weights, purchase_counts, idle_seconds = (
            shop_data.interaction_index.compute_user_histories(users, self.time)
        )
        activity = np.log1p([purchase_counts, np.minimum(idle_seconds / HOUR, MAX_HOURS)]).T
        history_means = weights @ self.get_item_features(shop_data, items)
        if "activity" in self.removed_groups:
            activity = np.zeros_like(activity)
        if "history" in self.removed_groups:
            history_means = np.zeros_like(history_means)
        return np.hstack([activity, history_means], dtype=np.float32)

    def get_pair_features(self, shop_data: ShopData, requests: PairRequests) -> Floats:
        features = shop_data.interaction_index.compute_pair_features(
            requests.users,
            requests.candidates,
            self.time,
            walks_from_candidate="repeat" not in self.removed_groups,
        )
        for name in self.removed_groups & PAIR_GROUPS.keys():
            features = zero_columns(features, PAIR_GROUPS[name])
        return features


@dataclass(frozen=True)
class ShopSignal(Signal):
    """Snapshots have 10 columns for each item.

    They are the decayed sales at each half-life; the hours since the first sale, since the last
    sale, since the window's start and until its end; and the fraction of a day until its start.
    """

    summary: ClassVar[str] = (
        "the shop's own data: attributes, age, time left, sales, co-purchases and repeats"
    )
    reads: ClassVar[SignalSource] = "sales"
    feature_groups: ClassVar[Mapping[str, Sequence[int]]] = {
        "sales": range(7),
        "window": range(7, 10),
        **dict.fromkeys(["attributes", "activity", "history", *PAIR_GROUPS], ()),
    }

    def step(self, state: State, past: Past) -> tuple[State, SalesFeatures]:
        items = past.items
        sales = past.sales
        now = past.hour * HOUR
        item_count = len(items.ids)
        hours_since_sale = (now - sales.time) / HOUR

        sales_columns = []
        for half_life in HALF_LIFE_HOURS:
            weights = np.exp2(-(hours_since_sale / half_life).clip(max=100))
            sales_columns.append(np.log1p(4 * np.bincount(sales.item, weights, item_count)))

        hours_since_first = np.zeros(item_count)
        hours_since_last = np.full(item_count, float(MAX_HOURS))
        np.maximum.at(hours_since_first, sales.item, hours_since_sale)
        np.minimum.at(hours_since_last, sales.item, hours_since_sale)

        # Unbounded windows would overflow in integer arithmetic.
        starts = items.available_from.astype(np.float64)
        ends = items.available_until.astype(np.float64)
        has_start = items.available_from > UNBOUNDED_WINDOW[0]
        age_hours = np.where(has_start, now - starts, np.inf) / HOUR
        remaining_hours = (ends - now) / HOUR
        durations = np.array([hours_since_first, hours_since_last, age_hours, remaining_hours])
        duration_columns = np.log1p(durations.clip(0, MAX_HOURS))
        days_until_start = ((starts - now) / HOUR).clip(0, 24) / 24

        values = np.column_stack([*sales_columns, *duration_columns, days_until_start])
        return state, SalesFeatures(values.astype(np.float16), now)
