"""The data that models read, and the lookup of the signals' features in it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from recsys.arrays import Floats, Ints, Strings
from recsys.data.pending_purchases import PendingPurchases
from recsys.data.shop import Purchases, Shop
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.hashing import hash_content
from recsys.models.codes import ShopCodes
from recsys.models.feature_cache import PROCESS_STORE, FeatureCache
from recsys.signals.attention_keys import AttentionKeys
from recsys.signals.features import ByWord, CandidateFeatures, PairRequests
from recsys.signals.snapshots import Snapshots

# Up to this size, a catalog's `ByWord` features take about as long to compute as a batch's.
MAX_TABULATED_ITEMS = 4096


@dataclass(frozen=True, eq=False)
class ModelInputs:
    """A shop with its vectors and snapshots. It includes the future, so plug-ins get views of it.

    Users and items are the shop's indices. A feature is as of the start of its `segment`, unless
    its signal has a `request_delay`.

    Attributes:
        feature_cache: If set, it keeps features for models to share. Reset it when replacing
            `shop_data` or `features.items`.
    """

    shop_data: ShopData
    features: FeatureVectors
    snapshots: Snapshots
    codes: ShopCodes
    feature_cache: FeatureCache | None = None
    _sales_cache: dict[int, Purchases] = field(default_factory=dict)

    @classmethod
    def from_shop(
        cls, shop_data: ShopData, features: FeatureVectors, snapshots: Snapshots
    ) -> "ModelInputs":
        return cls(shop_data, features, snapshots, ShopCodes.from_shop(shop_data.shop))

    @property
    def shop(self) -> Shop:
        return self.shop_data.shop

    @property
    def first_segment(self) -> int:
        """The first segment that has snapshots."""
        return min(next(iter(self.snapshots.values()), [0]))

    @cached_property
    def feature_widths(self) -> tuple[int, int, int]:
        """The numbers of item, user and pair features that the signals give."""
        segment = self.first_segment
        indices = np.zeros(1, np.int64)
        return (
            self.get_item_features(segment, indices).shape[1],
            self.get_user_features(segment, indices).shape[1],
            self.get_pair_features(segment, indices, indices[None]).shape[2],
        )

    @cached_property
    def request_delay(self) -> int | None:
        """The least `request_delay` of the signals, or None if none has one."""
        snapshots = self.select_snapshots(self.first_segment, CandidateFeatures).values()
        delays = [snapshot.request_delay for snapshot in snapshots]
        return min((delay for delay in delays if delay is not None), default=None)

    def with_process_cache(self) -> "ModelInputs":
        """Return inputs that share features with all others of equal content in this process."""
        shop_data, catalog = self.shop_data, self.shop_data.catalog
        data_hash = hash_content(
            (shop_data.shop.purchases, shop_data.pending_purchases),
            (catalog.weights, catalog.title_indices, catalog.attributes, self.features.items),
        )
        return replace(self, feature_cache=FeatureCache(data_hash, PROCESS_STORE))

    def with_pending_purchases(self, pending_purchases: PendingPurchases) -> "ModelInputs":
        shop_data = self.shop_data.replace_keeping_index(pending_purchases=pending_purchases)
        return replace(self, shop_data=shop_data, feature_cache=None)

    def with_attributes(self, encoded_attributes: Floats) -> "ModelInputs":
        """Return inputs in which every user has the (1, width) `encoded_attributes`."""
        attributes = np.broadcast_to(encoded_attributes, self.features.attributes.shape)
        return replace(self, features=replace(self.features, attributes=attributes))

    def select_snapshots[S](self, segment: int, snapshot_type: type[S]) -> dict[str, S]:
        """Return the segment's snapshots of `snapshot_type`, by signal name."""
        return {
            name: snapshot
            for name, by_segment in self.snapshots.items()
            if isinstance(snapshot := by_segment[segment], snapshot_type)
        }

    def get_coded_sales(self, segment: int) -> Purchases:
        """Return the purchases before `segment`, with codes. The last result is cached."""
        sales = self._sales_cache.get(segment)
        if sales is None:
            start_time = self.shop.timeline.get_segment_start(segment)
            sales = self.codes.encode_purchases(self.shop.purchases.select_before(start_time))
            self._sales_cache.clear()
            self._sales_cache[segment] = sales
        return sales

    def select_user_purchases(self, users: Ints) -> Purchases:
        """Return purchases that include all those of `users`. One user's are found by index."""
        if len(users) == 1:
            return self.shop_data.get_user_purchases(users[0])
        return self.shop.purchases

    def get_item_features(
        self, segment: int, items: Ints, masked_words: Strings | None = None
    ) -> Floats:
        """Return (items, width) features. `masked_words` has a word to mask for each item."""
        blocks = [np.zeros((len(items), 0), np.float32)]
        for snapshot in self.select_snapshots(segment, CandidateFeatures).values():
            if masked_words is not None and isinstance(snapshot, ByWord):
                masked_rows = snapshot.find_word_rows(self.shop_data.catalog, masked_words)
                blocks.append(snapshot.get_item_features(self.shop_data, items, masked_rows))
            else:
                blocks.append(self._get_unmasked_item_features(snapshot, items))
        return np.hstack(blocks, dtype=np.float32)

    def get_user_features(self, segment: int, users: Ints) -> Floats:
        """Return (users, width) features."""
        blocks = self._list_snapshot_features(
            self.select_snapshots(segment, CandidateFeatures).values(),
            ("user", users),
            lambda snapshot: snapshot.get_user_features(self.shop_data, users),
        )
        return np.hstack([np.zeros((len(users), 0), np.float32), *blocks])

    def get_pair_features(
        self,
        segment: int,
        users: Ints,
        candidates: Ints,
        times: Ints | None = None,
        unused_groups: frozenset[str] = frozenset(),
    ) -> Floats:
        """Return (requests, candidates, width) features. `times` is as in `Scorer.score`.

        The columns of `unused_groups` may be left at 0.
        """
        if times is None:
            times = np.full(len(users), self.shop.timeline.get_segment_start(segment))
        requests = PairRequests(users, candidates, times, self.features.items)

        def compute(snapshot: CandidateFeatures) -> Floats:
            if unused_groups:
                snapshot = replace(snapshot, removed_groups=snapshot.removed_groups | unused_groups)
            return snapshot.get_pair_features(self.shop_data, requests)

        blocks = self._list_snapshot_features(
            self.select_snapshots(segment, CandidateFeatures).values(),
            ("pair", users, candidates, times, unused_groups),
            compute,
        )
        return np.dstack([np.zeros((*candidates.shape, 0), np.float32), *blocks])

    def get_history_means(self, segment: int, users: Ints) -> Floats:
        """Return the (users, size) mean text vectors of the purchases before `segment`.

        Never modify the result.
        """
        time = self.shop.timeline.get_segment_start(segment)

        def compute() -> Floats:
            purchases = self.select_user_purchases(users)
            return self.features.compute_history_means(purchases, users, time)

        return self.share_features(("history", time, users), compute)

    def compute_context(self, segment: int) -> Floats:
        """Concatenate the vector snapshots and the mean rows of the matrix snapshots."""
        snapshots = self.select_snapshots(segment, AttentionKeys).values()
        means = [snapshot.compute_mean_row() for snapshot in snapshots]
        return np.concatenate([np.zeros(0), *means], dtype=np.float32)

    def find_rising_words(self, segment: int, items: Ints) -> tuple[Ints, Strings]:
        """Return the distinct (position in `items`, rising word) pairs that any signal links.

        The pairs are sorted, and are returned as two parallel arrays.
        """
        pairs: set[tuple[int, str]] = set()
        for features in self.select_snapshots(segment, ByWord).values():
            positions, words = features.find_rising_words(self.shop_data.catalog, items)
            pairs.update(zip(positions, words, strict=True))
        table = np.array(sorted(pairs), object).reshape(-1, 2)
        return table[:, 0].astype(np.int64), table[:, 1]

    def share_features(self, key: tuple[object, ...], compute: Callable[[], Floats]) -> Floats:
        """Return `compute()`, or its cached result for an equal `key`. Never modify the result."""
        cache = self.feature_cache
        return compute() if cache is None else cache.get_or_compute(hash_content(key), compute)

    def _list_snapshot_features(
        self,
        snapshots: Iterable[CandidateFeatures],
        key: tuple[object, ...],
        compute: Callable[[CandidateFeatures], Floats],
    ) -> list[Floats]:
        """Return `compute(snapshot)` for each snapshot, shared as in `share_features`."""
        cache = self.feature_cache
        if cache is None:
            return list(map(compute, snapshots))
        key_hash = hash_content(key)
        return [
            cache.get_or_compute((snapshot.content_hash, key_hash), partial(compute, snapshot))
            for snapshot in snapshots
        ]

    def _get_unmasked_item_features(self, snapshot: CandidateFeatures, items: Ints) -> Floats:
        item_count = len(self.shop.items.ids)
        is_tabulated = isinstance(snapshot, ByWord) and item_count <= MAX_TABULATED_ITEMS
        if self.feature_cache is None or not is_tabulated:
            return snapshot.get_item_features(self.shop_data, items)
        compute = partial(snapshot.get_item_features, self.shop_data, np.arange(item_count))
        return self.share_features(("item", snapshot.content_hash), compute)[items]
