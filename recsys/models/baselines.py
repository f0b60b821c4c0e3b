"""Baselines that need no training."""

import zlib
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Floats, Ints, Strings
from recsys.data.shop import UNBOUNDED_WINDOW
from recsys.data.times import HOUR
from recsys.models.base import Model
from recsys.models.requests import Requests
from recsys.settings import Between, Section
from recsys.signals.realtime import (
    GROUP_COLUMNS,
    ITEM_WINDOWS,
    SALES_COUNT_COLUMNS,
    WALK_SUM_COLUMN,
)

_SPLITMIX64_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_MAX_HALF_LIVES = 1000  # a smaller weight than 2^-1000 risks underflow
_TIE_BREAK_WEIGHT = 1e-3


class Baseline(Model):
    is_baseline = True
    is_stochastic = False


class RandomBaseline(Baseline):
    """A hash of (segment, user, item), so that a repeated request gets the same ranking."""

    summary = "a random order"

    def score(self, requests: Requests) -> Floats:
        user_hashes = _hash_ids(requests.user_ids)
        item_hashes = _hash_ids(requests.items.ids)
        pair_hashes = user_hashes[:, None] << 32 | item_hashes[requests.item_indices]
        bits = pair_hashes + np.uint64(requests.time % 2**32)
        for multiplier in _SPLITMIX64_MULTIPLIERS:
            bits = (bits ^ bits >> 31) * np.uint64(multiplier)
        scores: Floats = bits / 2.0**64
        return scores


class PopularityBaseline(Baseline):
    """The number of past purchases of an item within the training period."""

    summary = "by sales in the training period"
    is_personalized = False

    def score(self, requests: Requests) -> Floats:
        sales = requests.sales.select_before(requests.training_end)
        purchase_counts = np.bincount(sales.item, minlength=requests.item_code_count)
        return purchase_counts[requests.candidates].astype(np.float64)


@dataclass(frozen=True)
class RecentSettings(Section):
    name = "recent"
    half_life: Annotated[float, Between(1, 100_000)] = 168.0  # hours


class DecayedPopularityBaseline(Baseline):
    """The number of past purchases of an item, with exponential decay by age."""

    summary = "by sales so far, the latest counting most"
    settings_type = RecentSettings
    is_personalized = False

    def score(self, requests: Requests) -> Floats:
        sales = requests.sales
        half_lives = (requests.time - sales.time) / (self.settings.half_life * HOUR)
        decay_weights = np.exp2(-half_lives.clip(max=_MAX_HALF_LIVES))
        decayed_counts = np.bincount(sales.item, decay_weights, requests.item_code_count)
        return decayed_counts[requests.candidates].astype(np.float64)


class NewestBaseline(Baseline):
    """Minus the hours since an item went on sale or, if that is unknown, since its first purchase.

    An item with neither time ranks last, because an item that never sold is usually not new.
    One that is listed during the segment scores above 0. That reveals nothing of the future, since
    a request's candidates are already on sale.
    """

    summary = "the newest items first"
    is_personalized = False

    def score(self, requests: Requests) -> Floats:
        sales = requests.sales
        first_purchase_times = np.full(requests.item_code_count, np.inf)
        np.minimum.at(first_purchase_times, sales.item, sales.time.astype(np.float64))
        first_purchase_times[np.isinf(first_purchase_times)] = UNBOUNDED_WINDOW[0]
        sale_starts = requests.items.available_from
        start_times = np.where(
            sale_starts > UNBOUNDED_WINDOW[0],
            sale_starts,
            first_purchase_times[requests.items.codes],
        )
        scores: Floats = (start_times[requests.item_indices] - requests.time) / HOUR
        return scores


class ContentSimilarityBaseline(Baseline):
    """The cosine between an item's text vector and the user's history, or 0 without a history."""

    summary = "by how near an item's text is to what the user has bought"

    def score(self, requests: Requests) -> Floats:
        return requests.text_similarities


@dataclass(frozen=True)
class RealtimeRecentSettings(Section):
    name = "recent-realtime"
    half_life: Annotated[float, Between(0.01, 100_000)] = 24.0  # hours


class RealtimePopularityBaseline(Baseline):
    """`DecayedPopularityBaseline` with the `realtime` signal's counts."""

    summary = "by sales up to a moment before the request, the latest counting most"
    settings_type = RealtimeRecentSettings
    baseline_signals = ("realtime",)

    def score(self, requests: Requests) -> Floats:
        features = _compute_realtime_groups(requests, "velocity")
        return _estimate_decayed_sales(features, self.settings.half_life)


@dataclass(frozen=True)
class RepeatSettings(Section):
    name = "repeat"
    half_life: Annotated[float, Between(1, 100_000)] = 1440.0  # hours
    sales_half_life: Annotated[float, Between(0.01, 100_000)] = 168.0  # hours


class RepeatBaseline(Baseline):
    """The user's own decayed purchases of an item. Recent sales order the other items.

    The user's purchases are those before the segment, for the reason given at `RealtimeFeatures`.
    """

    summary = "what the user has bought, the latest counting most, and then by recent sales"
    settings_type = RepeatSettings
    baseline_signals = ("realtime",)

    def score(self, requests: Requests) -> Floats:
        histories = requests.compute_decayed_histories(self.settings.half_life * HOUR)
        rows = np.broadcast_to(np.arange(len(requests.users))[:, None], requests.candidates.shape)
        own_counts = histories[rows, requests.candidates].toarray()
        features = _compute_realtime_groups(requests, "velocity")
        sales = _estimate_decayed_sales(features, self.settings.sales_half_life)
        return _break_ties(own_counts, sales)


@dataclass(frozen=True)
class ItemKnnSettings(Section):
    name = "itemknn"
    alpha: Annotated[float, Between(0, 1)] = 0.25  # the exponent that discounts popular items
    sales_half_life: Annotated[float, Between(0.01, 100_000)] = 168.0  # hours


class ItemKnnBaseline(Baseline):
    """The summed similarity to the user's latest items. Recent sales order the other items."""

    summary = "by how many buyers an item shares with the user's latest items"
    settings_type = ItemKnnSettings
    baseline_signals = ("realtime",)

    def score(self, requests: Requests) -> Floats:
        features = _compute_realtime_groups(requests, "velocity", "cooccurrence")
        walk_sums = np.expm1(features[:, :, WALK_SUM_COLUMN], dtype=np.float64)
        log_sales = features[:, :, SALES_COUNT_COLUMNS.stop - 1]
        similarities = walk_sums * np.exp(-self.settings.alpha * log_sales)
        sales = _estimate_decayed_sales(features, self.settings.sales_half_life)
        return _break_ties(similarities, sales)


BASELINES: dict[str, type[Model]] = {
    "random": RandomBaseline,
    "popular": PopularityBaseline,
    "recent": DecayedPopularityBaseline,
    "recent-realtime": RealtimePopularityBaseline,
    "newest": NewestBaseline,
    "similar": ContentSimilarityBaseline,
    "repeat": RepeatBaseline,
    "itemknn": ItemKnnBaseline,
}


def _compute_realtime_groups(requests: Requests, *groups: str) -> Floats:
    """Return the `realtime` signal's pair features, with zeros outside `groups`."""
    return requests.compute_pair_features(frozenset(GROUP_COLUMNS).difference(groups))


def _estimate_decayed_sales(features: Floats, half_life_hours: float) -> Floats:
    """Return (requests, candidates) sales, each aged to the middle of its `realtime` window."""
    counts = np.expm1(features[:, :, SALES_COUNT_COLUMNS], dtype=np.float64).round()
    edges = np.array([0, *ITEM_WINDOWS, 4 * ITEM_WINDOWS[-1]])
    half_lives = (edges[:-1] + edges[1:]) / (2 * half_life_hours * HOUR)
    weights = np.exp2(-half_lives.clip(max=_MAX_HALF_LIVES))
    # A matrix product could round equal counts differently, and so break their tie.
    sales: Floats = (np.diff(counts, prepend=0) * weights).sum(axis=2)
    return sales


def _break_ties(scores: Floats, sales: Floats) -> Floats:
    """Add a term that grows with `sales`, and exceeds only a negligible score."""
    result: Floats = scores + _TIE_BREAK_WEIGHT * np.log1p(sales)
    return result


def _hash_ids(ids: Strings) -> Ints:
    return np.array([zlib.crc32(identifier.encode()) for identifier in ids], np.uint64)
