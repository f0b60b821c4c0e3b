"""The conversion of a server's latest interactions to the purchases that `realtime` reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from backdrop.protocols.serving import PendingInteraction
from recsys.arrays import Bools, find_sorted_indices
from recsys.data.pending_purchases import IndexedPurchases, PendingPurchases
from recsys.data.shop import Items, Purchases
from recsys.data.times import MAX_TIMESTAMP
from recsys.features.catalog import ShopData


def find_off_sale_purchases(purchases: Purchases, items: Items, infers_items: bool) -> Bools:
    """Return which purchases a sweep would drop because their item was not on sale."""
    is_off_sale = ~items.is_on_sale_at(purchases.item, purchases.time)
    if infers_items:  # the purchases that precede an inferred window are history
        is_off_sale &= items.available_from[purchases.item] <= purchases.time
    return is_off_sale


@dataclass(frozen=True)
class _IndexState:
    """The result of reading the start of `source`. It is immutable, so threads can share it.

    Attributes:
        indexed_count: The number of rows of `source` that are in `rows`, unless they are invalid.
        scanned_count: The number of rows whose time has been read.
        next_time: The earliest time among the rows that are scanned and not indexed.
        new_users: The index of each user whom the shop lacks, by id.
    """

    source: Sequence[PendingInteraction]
    indexed_count: int = 0
    scanned_count: int = 0
    next_time: int = MAX_TIMESTAMP
    rows: IndexedPurchases = field(default_factory=IndexedPurchases)
    new_users: Mapping[str, int] = field(default_factory=dict)


class PendingRowIndexer:
    """An index of the interactions after a model version's `revision`.

    It is rebuilt only when a request needs a row that it lacks. For rows that arrive on time, that
    is once per `realtime.delay`.
    """

    def __init__(self, shop_data: ShopData, revision: int, infers_items: bool) -> None:
        self._shop_data = shop_data
        self._revision = revision
        self._infers_items = infers_items
        self._state = _IndexState(())

    def get_purchases(
        self, interactions: Sequence[PendingInteraction], user_id: str, cutoff: int
    ) -> PendingPurchases:
        """Return purchases that include each valid one of `interactions` before `cutoff`.

        Between two calls with the same `interactions` object, rows may only be appended to it.
        """
        state = self._state
        if state.source is not interactions:
            state = _IndexState(interactions)
        if new_rows := interactions[state.scanned_count :]:
            state = replace(
                state,
                scanned_count=state.scanned_count + len(new_rows),
                next_time=min(state.next_time, *(row.time for row in new_rows)),
            )
        if state.next_time < cutoff:
            state = self._index_scanned_rows(state)
        self._state = state
        return PendingPurchases(state.rows, state.new_users.get(user_id))

    def _index_scanned_rows(self, state: _IndexState) -> _IndexState:
        shop = self._shop_data.shop
        rows = [
            row
            for row in state.source[state.indexed_count : state.scanned_count]
            if row.sequence > self._revision
        ]
        user_ids = np.array([row.user_id for row in rows], object)
        users = find_sorted_indices(shop.user_ids, user_ids)
        new_users = dict(state.new_users)
        for position in np.flatnonzero(users == len(shop.user_ids)):
            next_index = len(shop.user_ids) + 1 + len(new_users)
            users[position] = new_users.setdefault(user_ids[position], next_index)
        items = find_sorted_indices(shop.items.ids, np.array([row.item_id for row in rows], object))
        purchases = Purchases(users, items, np.array([row.time for row in rows], np.int64))

        purchases = purchases[items < len(shop.items.ids)]
        purchases = purchases[~find_off_sale_purchases(purchases, shop.items, self._infers_items)]
        purchases = purchases[~self._find_duplicates(purchases)]
        return replace(
            state,
            indexed_count=state.scanned_count,
            next_time=MAX_TIMESTAMP,
            rows=IndexedPurchases(state.rows.purchases.concatenate(purchases).sort_distinct()),
            new_users=new_users,
        )

    def _find_duplicates(self, purchases: Purchases) -> Bools:
        """Return which purchases the version has already, as when a run's rows are sent again."""
        shop = self._shop_data.shop
        last_time = shop.purchases.time[-1]
        is_duplicate: Bools = (purchases.time <= last_time) & (purchases.user < len(shop.user_ids))
        for row in np.flatnonzero(is_duplicate):
            known = self._shop_data.get_user_purchases(purchases.user[row])
            matches = (known.item == purchases.item[row]) & (known.time == purchases.time[row])
            is_duplicate[row] = matches.any()
        return is_duplicate
