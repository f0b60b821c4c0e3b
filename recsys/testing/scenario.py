"""The shop and stream on which contracts run, and copies that differ from some hour on."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recsys.arrays import Array
from recsys.data.shop import Purchases
from recsys.data.times import HOUR
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.settings import Section, Settings
from recsys.signals import Past, Signal, State, run_signal
from recsys.signals.features import CandidateFeatures
from recsys.testing.factories import (
    MemoryStream,
    make_features,
    make_random_shop,
    make_shop_data,
    make_topical_stream,
)

SEGMENT_HOURS = 6
SEGMENT_COUNT = 12


@dataclass(frozen=True)
class Scenario:
    """A shop of 30 users and 40 items with its stream, over `SEGMENT_COUNT` segments."""

    shop_data: ShopData
    features: FeatureVectors
    stream: MemoryStream

    @classmethod
    def generate(cls) -> "Scenario":
        seconds = SEGMENT_HOURS * HOUR
        shop = make_random_shop(0, purchases=600, segments=SEGMENT_COUNT, seconds=seconds)
        stream = make_topical_stream(0, hours=SEGMENT_COUNT * SEGMENT_HOURS)
        rng = np.random.default_rng(0)
        item_shape = len(shop.items.ids), stream.vectors.shape[1]
        features = make_features(
            rng.standard_normal(item_shape, np.float32),
            rng.standard_normal((len(shop.user_ids) + 1, 2), np.float32),
        )
        return cls(make_shop_data(shop), features, stream)

    def replace_future(self, hour: int) -> "Scenario":
        """Return a scenario whose posts and purchases are different from `hour` on."""
        rng = np.random.default_rng(1)
        stream = self.stream
        first_words = np.arange(stream.bits.shape[1]) < 9
        posts = np.where(stream.hours[:, None] >= hour, first_words, stream.bits)
        shop = self.shop_data.shop
        purchases = shop.purchases
        is_future = purchases.time >= hour * HOUR
        users = np.where(is_future, rng.permutation(purchases.user), purchases.user)
        purchases = Purchases(users, purchases.item, purchases.time)
        purchases = purchases[~is_future | (rng.random(len(purchases)) < 0.5)]
        return Scenario(
            make_shop_data(replace(shop, purchases=purchases)),
            self.features,
            MemoryStream(stream.hours, posts, stream.vectors),
        )

    def prepend_ids(self) -> "Scenario":
        """Return a scenario with one more user and item, as a server may have. Both sort first."""
        shop = self.shop_data.shop
        items = shop.items

        def prepend(array: Array, value: object) -> Array:
            return np.insert(array, 0, np.asarray(value, array.dtype), axis=0)

        ids = prepend(items.ids, "a")
        starts = prepend(items.available_from, items.available_from[0])
        ends = prepend(items.available_until, items.available_until[0])
        purchases = shop.purchases
        shop = replace(
            shop,
            items=replace(items, ids=ids, texts=ids, available_from=starts, available_until=ends),
            user_ids=prepend(shop.user_ids, "a"),
            purchases=Purchases(purchases.user + 1, purchases.item + 1, purchases.time),
        )
        catalog = self.shop_data.catalog
        rows = np.append(0, np.arange(len(items.ids)))  # the new item has the first one's text
        catalog = replace(
            catalog,
            weights=catalog.weights[rows],
            title_indices=catalog.title_indices[rows],
            attributes=catalog.attributes[rows],
        )
        features = self.features
        features = replace(
            features, items=features.items[rows], attributes=prepend(features.attributes, 0)
        )
        return Scenario(ShopData(shop, catalog), features, self.stream)

    def run_signal(
        self, signal: Signal, hours: Sequence[int], seed: int = 0
    ) -> list[tuple[State, Array | CandidateFeatures]]:
        """Return the state and the output of a step at each of `hours`."""
        state = signal.start(Past(self.stream, hours[0], self.shop_data, signal.reads), seed)
        return list(run_signal(signal, state, self.stream, hours, self.shop_data))


def create_settings(section_types: Iterable[type[Section]], values: Mapping[str, Any]) -> Settings:
    return Settings(section_type() for section_type in section_types).replace_values(values)
