"""Purchases indexed by user and by item, for user histories and co-purchase features."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints, apply_log1p, to_read_only
from recsys.data.shop import Purchases, Shop
from recsys.kernels.copurchase import count_rows_before, score_walks
from recsys.kernels.purchase_index import Index

# Only the latest purchases are read, so the cost of a request does not grow with the history.
MAX_HISTORY_LENGTH = 50  # purchases of a user from which walks start
MAX_RECENT_ROWS = 500  # purchases of an item in a walk, and of a user when counting repeats


@dataclass(frozen=True)
class InteractionIndex:
    """An index of all purchases. Each query reads only the purchases before its `now`."""

    by_user: Index
    by_item: Index

    @classmethod
    def from_shop(cls, shop: Shop) -> "InteractionIndex":
        return cls.from_purchases(shop.purchases, len(shop.user_ids) + 1, len(shop.items.ids))

    @classmethod
    def from_purchases(
        cls, purchases: Purchases, user_count: int, item_count: int
    ) -> "InteractionIndex":
        def build_index(keys: Ints, values: Ints, key_count: int) -> Index:
            order = np.argsort(keys, kind="stable")
            offsets = np.append(0, np.bincount(keys, minlength=key_count).cumsum())
            return offsets, values[order], purchases.time[order]

        by_user = build_index(purchases.user, purchases.item, user_count)
        by_item = build_index(purchases.item, purchases.user, item_count)
        return cls(by_user, by_item)

    @cached_property
    def read_only_indexes(self) -> tuple[Index, Index]:
        """`by_user` and `by_item` with one numba type, whether or not they are memory-mapped."""
        return _to_read_only(self.by_user), _to_read_only(self.by_item)

    def __getstate__(self) -> dict[str, Index]:
        return {"by_user": self.by_user, "by_item": self.by_item}

    def compute_user_histories(
        self, users: Ints, now: int
    ) -> tuple[Ints, sparse.csr_array, Ints, Floats]:
        """Summarize the purchases of `users` before `now`.

        Returns:
            The distinct items among each user's latest `MAX_HISTORY_LENGTH` purchases.
            (users, distinct items) recency weights, with an entry for each purchase. A row sums to
                1, or to 0 with no purchases.
            (users,) purchase counts.
            (users,) seconds since the last purchase, or infinity.
        """
        offsets, items, times = self.by_user
        purchase_counts = self._count_purchases(users, now)
        ends = offsets[users] + purchase_counts
        lengths = np.minimum(purchase_counts, MAX_HISTORY_LENGTH)
        row_offsets = np.append(0, lengths.cumsum())
        rows = np.repeat(np.arange(len(users)), lengths)
        recency_ranks = np.arange(len(rows)) - row_offsets[rows]
        history_items, columns = np.unique(
            items[ends[rows] - 1 - recency_ranks], return_inverse=True
        )
        weights = 1 / (recency_ranks + 3.0)
        weights /= np.bincount(rows, weights)[rows]
        matrix = sparse.csr_array((weights, columns, row_offsets), (len(users), len(history_items)))
        has_history = purchase_counts > 0
        idle_seconds = np.full(len(users), np.inf)
        idle_seconds[has_history] = now - times[ends[has_history] - 1]
        return history_items, matrix, purchase_counts, idle_seconds

    def get_latest_items(self, users: Ints, now: int, length: int) -> Ints:
        """Return (users, length) items bought before `now`, newest last, padded with leading -1."""
        offsets, items, _ = self.by_user
        starts = offsets[users]
        rows = (starts + self._count_purchases(users, now))[:, None] - length
        rows = rows + np.arange(length)
        return np.where(rows >= starts[:, None], items.take(rows, mode="clip"), -1)

    def compute_pair_features(
        self, users: Ints, candidates: Ints, now: int, walks_from_candidate: bool = True
    ) -> Floats:
        """Return (users, candidates, columns) results of `score_walks` on a log1p scale.

        A walk that starts at the candidate reveals that the user has bought it. Such walks are
        omitted unless `walks_from_candidate` is set.
        """
        features = self._score_walks(users, np.full(len(users), -1), candidates, now)
        if not walks_from_candidate:
            history = self.get_latest_items(users, now, MAX_HISTORY_LENGTH)
            rows, columns = (candidates[:, :, None] == history[:, None]).any(axis=2).nonzero()
            items = candidates[rows, columns].astype(np.int64)
            rescored = self._score_walks(users[rows], items, items[:, None], now)
            features[rows, columns] = rescored[:, 0]
        apply_log1p(features)
        return features

    def _count_purchases(self, users: Ints, now: int) -> Ints:
        by_user, _ = self.read_only_indexes
        counts: Ints = count_rows_before(by_user, np.array(users, np.int64), now)
        return counts

    def _score_walks(self, users: Ints, skipped_items: Ints, candidates: Ints, now: int) -> Floats:
        order = np.lexsort((skipped_items, users))
        # One type for each argument, so that the kernel is compiled once.
        users, skipped_items, candidates = (
            np.ascontiguousarray(array[order], np.int64)
            for array in (users, skipped_items, candidates)
        )
        by_user, by_item = self.read_only_indexes
        arguments = users, skipped_items, candidates, now, MAX_HISTORY_LENGTH, MAX_RECENT_ROWS
        features: Floats = score_walks(by_user, by_item, *arguments)
        return features if len(order) == 1 else features[np.argsort(order)]


def _to_read_only(index: Index) -> Index:
    offsets, values, times = (to_read_only(array, np.int64) for array in index)
    return offsets, values, times
