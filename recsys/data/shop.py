"""A shop as arrays: items with sale windows, users, and purchases on a timeline."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Bools, Ints, StoredAs, Strings
from recsys.data.timeline import Timeline
from recsys.data.times import DAY

UNBOUNDED_WINDOW = (np.iinfo(np.int64).min, np.iinfo(np.int64).max)
TEXT_SEPARATOR = " / "  # joins the text columns of an item


def extract_title(text: str) -> str:
    """Return the first line of an item's first text column."""
    # If that column is empty, trimming may have removed the separator's leading space.
    return f" {text}".partition(TEXT_SEPARATOR)[0].partition("\n")[0].strip()


def is_blank_text(text: str) -> bool:
    """Return whether every text column of an item is empty."""
    return not text.strip(TEXT_SEPARATOR)


@dataclass(frozen=True)
class SaleGaps:
    """Intervals `[start, end)` between two sale windows of an `item`, sorted by item and time."""

    item: Annotated[Ints, StoredAs("item")]
    start: Annotated[Ints, StoredAs("start")]
    end: Annotated[Ints, StoredAs("end")]

    def is_in_gap(self, items: Ints, times: Ints) -> Bools:
        """Return whether `times[i]` is in a gap of `items[i]`, for each `i`."""
        if not len(self.item):
            return np.zeros(len(items), bool)
        # Replacing times by their ranks lets one sorted integer key encode (item, time).
        starts = np.unique(self.start)
        stride = len(starts) + 1
        keys = self.item * stride + np.searchsorted(starts, self.start, "right")
        queries = items * stride + np.searchsorted(starts, times, "right")
        gap = np.searchsorted(keys, queries, "right") - 1
        return np.asarray((gap >= 0) & (self.item[gap] == items) & (times < self.end[gap]))


NO_GAPS = SaleGaps(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True)
class Items:
    """Items sorted by id.

    Item `i` is on sale during `[available_from[i], available_until[i])`, except in its `gaps`.
    """

    ids: Annotated[Strings, StoredAs("ids")]
    texts: Annotated[Strings, StoredAs("texts")]
    available_from: Annotated[Ints, StoredAs("available_from")]
    available_until: Annotated[Ints, StoredAs("available_until")]
    gaps: Annotated[SaleGaps, StoredAs("gaps")] = NO_GAPS

    @property
    def has_text(self) -> bool:
        """Whether any item has a text."""
        return not all(map(is_blank_text, self.texts))

    def extract_titles(self) -> list[str]:
        return list(map(extract_title, self.texts))

    def is_on_sale_during(self, start: int, end: int) -> Bools:
        """Return whether each item is on sale at any time in `[start, end)`."""
        overlaps = (self.available_from < end) & (self.available_until > start)
        overlaps[self.gaps.item[(self.gaps.start <= start) & (end <= self.gaps.end)]] = False
        return overlaps

    def is_on_sale_at(self, items: Ints, times: Ints) -> Bools:
        """Return whether `items[i]` is on sale at `times[i]`, for each `i`."""
        in_window = (self.available_from[items] <= times) & (times < self.available_until[items])
        return in_window & ~self.gaps.is_in_gap(items, times)

    def count_on_sale(self, times: Ints) -> Ints:
        """Return the number of items that are on sale at each of `times`."""
        starts = np.sort(np.append(self.available_from, self.gaps.end))
        ends = np.sort(np.append(self.available_until, self.gaps.start))
        return np.searchsorted(starts, times, "right") - np.searchsorted(ends, times, "right")

    def select_current_windows(self, time: int) -> "Items":
        """Return the items with one window each, for features of a segment that starts at `time`.

        That is the first window that hasn't ended. A later listing is not visible until a day
        before it starts, so an item that is between listings keeps its ended window until then.
        """
        gaps = self.gaps
        is_past = (gaps.start <= time) & (gaps.end < time + DAY)
        starts = self.available_from.copy()
        ends = self.available_until.copy()
        np.maximum.at(starts, gaps.item[is_past], gaps.end[is_past])
        np.minimum.at(ends, gaps.item[~is_past], gaps.start[~is_past])
        return Items(self.ids, self.texts, starts, ends)


@dataclass(frozen=True)
class Purchases:
    """User indices, item indices and Unix times, sorted by time."""

    user: Annotated[Ints, StoredAs("user")]
    item: Annotated[Ints, StoredAs("item")]
    time: Annotated[Ints, StoredAs("time")]

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Purchases":
        return Purchases(self.user[rows], self.item[rows], self.time[rows])

    def select_between(self, start: int, end: int) -> "Purchases":
        """Return a view of the purchases in `[start, end)`."""
        return self[slice(*np.searchsorted(self.time, [start, end]))]

    def select_before(self, time: int) -> "Purchases":
        """Return a view of the purchases strictly before `time`."""
        return self[: np.searchsorted(self.time, time)]

    def concatenate(self, other: "Purchases") -> "Purchases":
        """Return these purchases followed by `other`, which may leave them unsorted."""
        return Purchases(*map(np.append, vars(self).values(), vars(other).values()))

    def sort_distinct(self) -> "Purchases":
        """Return the distinct purchases, sorted by time, user and item."""
        ordered = self[np.lexsort((self.item, self.user, self.time))]
        return ordered[np.diff([ordered.time, ordered.user, ordered.item], prepend=-1).any(axis=0)]


NO_PURCHASES = Purchases(*np.zeros((3, 0), np.int64))


@dataclass(frozen=True)
class Shop:
    """A purchase dataset. `user_ids` is sorted, and index `len(user_ids)` is any unknown user.

    If the items are inferred from the purchases, an item's first purchases precede its sale
    window. They are history for features, but never targets of training or evaluation.
    """

    items: Annotated[Items, StoredAs("items")]
    user_ids: Annotated[Strings, StoredAs("user_ids")]
    purchases: Annotated[Purchases, StoredAs("purchases")]
    timeline: Annotated[Timeline, StoredAs("timeline")]

    def select_targets(self, start: int, end: int) -> Purchases:
        """Return the purchases in `[start, end)` whose item was already listed."""
        purchases = self.purchases.select_between(start, end)
        is_listed = self.items.available_from[purchases.item] <= purchases.time
        return purchases if is_listed.all() else purchases[is_listed]

    def get_segment_purchases(self, segment: int) -> Purchases:
        """Return the targets of `segment`."""
        return self.select_targets(*self.timeline.edges[segment : segment + 2])

    def get_segment_candidates(self, segment: int) -> Ints:
        """Return the indices of the items that are on sale at any time in `segment`."""
        start, end = self.timeline.edges[segment : segment + 2]
        return np.flatnonzero(self.items.is_on_sale_during(start, end))

    def get_training_item_mask(self) -> Bools:
        """Return which items were known by the end of training. Only these may be used in fitting.

        An item with no `available_from` is known from its first purchase.
        """
        _, end = self.timeline.get_split_range("train")
        available_from = self.items.available_from
        is_known = (available_from > UNBOUNDED_WINDOW[0]) & (available_from < end)
        is_known[self.purchases.select_before(end).item] = True
        return np.asarray(is_known)

    def get_training_users(self) -> Ints:
        """Return the sorted indices of the users with a purchase in the training period."""
        start, end = self.timeline.get_split_range("train")
        return np.unique(self.purchases.select_between(start, end).user)
