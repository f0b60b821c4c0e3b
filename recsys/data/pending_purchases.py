"""The purchases that a server has received since it built a model version."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recsys.arrays import Ints
from recsys.data.shop import NO_PURCHASES, Purchases

if TYPE_CHECKING:
    from recsys.data.interaction_index import InteractionIndex
    from recsys.kernels.realtime import Tiers


@dataclass(frozen=True, eq=False)
class IndexedPurchases:
    """Purchases with a lazily built index."""

    purchases: Purchases = NO_PURCHASES

    @cached_property
    def index(self) -> "InteractionIndex":
        # Imported late: it loads numba, which most commands don't need.
        from recsys.data.interaction_index import InteractionIndex

        return InteractionIndex.from_purchases(self.purchases, 0, 0)


@dataclass(frozen=True)
class PendingPurchases:
    """Purchases of a shop's items that the shop lacks, as one request sees them.

    Attributes:
        rows: A user whom the shop lacks has an index above that of its unknown user.
        new_user: The index in `rows` of the request's user, if the shop lacks that user.
    """

    rows: IndexedPurchases = IndexedPurchases()
    new_user: int | None = None

    def resolve_users(self, users: Ints) -> Ints:
        """Return the index of each request's user among the pending and the shop's purchases."""
        return np.asarray(
            users if self.new_user is None else [self.new_user] * len(users), np.int64
        )

    def get_tiers(self, shop_index: "InteractionIndex") -> "tuple[Tiers, Tiers]":
        """Return the shop's and the pending purchases, by user and by item."""
        shop_by_user, shop_by_item = shop_index.read_only_indexes
        pending_by_user, pending_by_item = self.rows.index.read_only_indexes
        return (shop_by_user, pending_by_user), (shop_by_item, pending_by_item)


NO_PENDING_PURCHASES = PendingPurchases()
