"""A cache of what a scorer computes for each item, which is constant within a segment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recsys.arrays import Array, Ints

MAX_CACHED_SEGMENTS = 4


@dataclass(frozen=True)
class ItemCache:
    """Arrays with a row for each cached item. Immutable, so request threads can share it."""

    row_by_item: Ints  # (item_count,) row in `arrays`, or -1 if the item is not cached
    arrays: Sequence[Array] = ()

    @classmethod
    def create_empty(cls, item_count: int) -> Self:
        return cls(np.full(item_count, -1))

    def find_uncached_items(self, items: Ints) -> Ints:
        """Return the distinct ones of `items` that have no row."""
        uncached_items = items[self.row_by_item[items] < 0]
        return np.unique(uncached_items) if len(uncached_items) else uncached_items

    def append_rows(self, items: Ints, arrays: Sequence[Array]) -> Self:
        """Return a copy that also has `arrays`, whose rows are those of uncached `items`."""
        row_by_item = self.row_by_item.copy()
        row_by_item[items] = row_by_item.max() + 1 + np.arange(len(items))
        if self.arrays:
            arrays = [np.concatenate(parts) for parts in zip(self.arrays, arrays, strict=True)]
        return replace(self, row_by_item=row_by_item, arrays=arrays)


def store_item_cache[C: ItemCache](caches: dict[int, C], segment: int, cache: C) -> None:
    """Set `caches[segment]`, and keep only the `MAX_CACHED_SEGMENTS` segments added last."""
    caches[segment] = cache
    for evicted_segment in list(caches)[:-MAX_CACHED_SEGMENTS]:
        caches.pop(evicted_segment, None)
