"""Numbers for users and items that keep their meaning when a server adds others."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Bools, Ints, StoredAs, Strings
from recsys.data.shop import Purchases, Shop
from recsys.text.counts import find_word_indices


@dataclass(frozen=True)
class IdCodes:
    """The code of each id.

    An id that is known in training has a fixed code below `fitted_count`. Every other id has a
    larger code, which may differ between model versions.

    Attributes:
        by_index: (ids + 1,) codes in the shop's order. The last is that of an unknown id.
    """

    by_index: Annotated[Ints, StoredAs("by_index")]
    fitted_count: Annotated[int, StoredAs("fitted_count")]

    @classmethod
    def from_mask(cls, is_fitted: Bools) -> "IdCodes":
        order = np.argsort(np.append(~is_fitted, True), kind="stable")
        return cls(np.argsort(order), int(is_fitted.sum()))

    @property
    def code_count(self) -> int:
        """One more than the largest code."""
        return int(self.by_index[-1]) + 1

    def get_fitted_indices(self) -> Ints:
        """Return the shop's indices of the fitted ids, in the order of their codes."""
        return np.flatnonzero(self.by_index < self.fitted_count)

    def reindex(self, ids: Strings, new_ids: Strings) -> "IdCodes":
        """Return the codes of `new_ids`, given that these are the codes of `ids`."""
        codes = self.by_index[np.append(find_word_indices(ids, new_ids), -1)]
        is_unfitted = codes >= self.fitted_count
        codes[is_unfitted] = self.fitted_count + np.arange(is_unfitted.sum())
        return IdCodes(codes, self.fitted_count)


@dataclass(frozen=True)
class ShopCodes:
    """The codes of a shop's users and items."""

    users: Annotated[IdCodes, StoredAs("users")]
    items: Annotated[IdCodes, StoredAs("items")]

    @classmethod
    def from_shop(cls, shop: Shop) -> "ShopCodes":
        is_training_user = np.zeros(len(shop.user_ids), bool)
        is_training_user[shop.get_training_users()] = True
        item_codes = IdCodes.from_mask(shop.get_training_item_mask())
        return cls(IdCodes.from_mask(is_training_user), item_codes)

    def reindex(self, shop: Shop, new_shop: Shop) -> "ShopCodes":
        """Return the codes for `new_shop`, given that these are the codes for `shop`."""
        return ShopCodes(
            self.users.reindex(shop.user_ids, new_shop.user_ids),
            self.items.reindex(shop.items.ids, new_shop.items.ids),
        )

    def encode_purchases(self, purchases: Purchases) -> Purchases:
        """Return a read-only copy of `purchases` with codes in place of indices."""
        columns = (
            self.users.by_index[purchases.user],
            self.items.by_index[purchases.item],
            purchases.time.copy(),  # a view would keep later purchases reachable
        )
        for column in columns:
            column.setflags(write=False)
        return Purchases(*columns)
