"""Subsets of the evaluated requests on which models tend to differ."""

import numpy as np

from recsys.arrays import Bools, Ints
from recsys.data.shop import Purchases, Shop
from recsys.data.timeline import Split

REPEAT_SLICE = "repeat"
FIRST_TIME_SLICE = "first-time"
SLICE_NAMES = (
    "cold items",
    "warm items",
    "new users",
    "known users",
    REPEAT_SLICE,
    FIRST_TIME_SLICE,
)
# A user's purchases up to this far apart are lines of one order. It is not a setting, so that
# every variant and every run has the same slices.
ORDER_WINDOW_SECONDS = 60
SLICE_DESCRIPTION = (
    "Cold items and new users have no purchase before the test period. A purchase is a repeat if "
    f"its user bought the item more than {ORDER_WINDOW_SECONDS} s earlier, and else first-time."
)


class SliceAssigner:
    """An assigner of slices to the purchases of `split`.

    A cold item or a new user has no purchase before `split`. A repeat is a purchase whose user
    bought the same item more than `ORDER_WINDOW_SECONDS` earlier, in any split.
    """

    def __init__(self, shop: Shop, split: Split) -> None:
        split_start, _ = shop.timeline.get_split_range(split)
        history = shop.purchases.select_before(split_start)
        self._item_count = len(shop.items.ids)
        self._is_warm_item = np.bincount(history.item, minlength=self._item_count) > 0
        self._is_known_user = np.bincount(history.user, minlength=len(shop.user_ids)) > 0
        # Purchases are sorted by time, so the first row of a pair is its earliest purchase.
        pair_keys = self._compute_pair_keys(shop.purchases)
        self._pair_keys, first_rows = np.unique(pair_keys, return_index=True)
        self._first_purchase_times = shop.purchases.time[first_rows]

    def compute_masks(self, purchases: Purchases) -> dict[str, Bools]:
        """Return a mask over `purchases`, which are rows of the shop, for each of `SLICE_NAMES`."""
        is_warm = self._is_warm_item[purchases.item]
        is_known = self._is_known_user[purchases.user]
        pair_indices = np.searchsorted(self._pair_keys, self._compute_pair_keys(purchases))
        is_repeat = self._first_purchase_times[pair_indices] < purchases.time - ORDER_WINDOW_SECONDS
        masks = ~is_warm, is_warm, ~is_known, is_known, is_repeat, ~is_repeat
        return dict(zip(SLICE_NAMES, masks, strict=True))

    def _compute_pair_keys(self, purchases: Purchases) -> Ints:
        return purchases.user.astype(np.int64) * self._item_count + purchases.item
