"""The view of the past through which a `Model` scores."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints, Strings, to_read_only
from recsys.data.shop import Purchases
from recsys.models.inputs import ModelInputs


class CandidateItems:
    """The distinct candidates of some requests. Every array has one row per item."""

    def __init__(
        self, inputs: ModelInputs, segment: int, items: Ints, get_features: Callable[[Ints], Floats]
    ) -> None:
        self._inputs = inputs
        self._segment = segment
        self._items = items
        self._get_features = get_features

    @property
    def ids(self) -> Strings:
        return self._inputs.shop.items.ids[self._items]

    @property
    def codes(self) -> Ints:
        return self._inputs.codes.items.by_index[self._items]

    @property
    def vectors(self) -> Floats:
        """The (items, size) text vectors."""
        return self._inputs.features.items[self._items]

    @property
    def available_from(self) -> Ints:
        """The Unix time at which the current sale window starts, or the least int64 if unknown."""
        shop = self._inputs.shop
        start_time = shop.timeline.get_segment_start(self._segment)
        return shop.items.select_current_windows(start_time).available_from[self._items]

    @cached_property
    def features(self) -> Floats:
        """The signals' (items, width) features."""
        return self._get_features(self._items)


class Requests:
    """Requests in one segment, with the data from before `time`. Each value is computed on use.

    Only the `realtime` signal's pair features are more recent.

    Users and items are codes. Codes below `TrainingData.user_count` or `item_count` mean what they
    meant in training. Larger codes are users and items that training didn't know.

    Attributes:
        time: The start of the segment, in Unix seconds.
        users: (requests,) user codes.
        candidates: (requests, candidates) item codes. Their order says nothing about the purchase.
    """

    def __init__(
        self,
        inputs: ModelInputs,
        segment: int,
        users: Ints,
        candidates: Ints,
        times: Ints | None = None,
        masked_words: Strings | None = None,
        get_item_features: Callable[[Ints], Floats] | None = None,
    ) -> None:
        """Wrap the shop's indices.

        Args:
            masked_words: A word for each candidate of a single request.
            get_item_features: A cached equivalent of `inputs.get_item_features` in `segment`.
        """
        self.time = inputs.shop.timeline.get_segment_start(segment)
        self.users = inputs.codes.users.by_index[users]
        self.candidates = inputs.codes.items.by_index[candidates]
        self._inputs = inputs
        self._segment = segment
        self._users = users
        self._candidates = candidates
        self._times = times
        self._masked_words = masked_words
        self._get_item_features = get_item_features or partial(
            inputs.get_item_features, segment, masked_words=masked_words
        )

    @property
    def training_end(self) -> int:
        """The end of the training period, in Unix seconds."""
        return self._inputs.shop.timeline.get_split_range("train")[1]

    @property
    def item_code_count(self) -> int:
        """A number above every item code, for the length of an array that is indexed by code."""
        return self._inputs.codes.items.code_count

    @property
    def user_ids(self) -> Strings:
        """The (requests,) ids. That of an unknown user is empty."""
        ids = self._inputs.shop.user_ids
        return np.where(self._users < len(ids), ids.take(self._users, mode="clip"), "")

    @cached_property
    def items(self) -> CandidateItems:
        """The distinct candidates."""
        items, _ = self._distinct_candidates
        return CandidateItems(self._inputs, self._segment, items, self._get_item_features)

    @property
    def item_indices(self) -> Ints:
        """The (requests, candidates) row of each candidate in `items`."""
        return self._distinct_candidates[1]

    @property
    def sales(self) -> Purchases:
        """Every purchase before `time`, as arrays `user`, `item` and `time` in time order."""
        return self._inputs.get_coded_sales(self._segment)

    @cached_property
    def histories(self) -> sparse.csr_array:
        """The (requests, item_code_count) numbers of times that each user has bought each item."""
        return self.compute_decayed_histories(np.inf).astype(np.float32)

    def compute_decayed_histories(self, half_life_seconds: float) -> sparse.csr_array:
        """Return `histories` in which a purchase's weight halves with each half-life of age."""
        users, request_rows = np.unique(self._users, return_inverse=True)
        purchases = self._inputs.select_user_purchases(users).select_before(self.time)
        purchases = purchases[np.isin(purchases.user, users)]
        rows = np.searchsorted(users, purchases.user)
        columns = self._inputs.codes.items.by_index[purchases.item]
        weights = np.exp2((purchases.time - self.time) / half_life_seconds)
        shape = len(users), self.item_code_count
        return sparse.csr_array((weights, (rows, columns)), shape)[request_rows]

    @cached_property
    def text_similarities(self) -> Floats:
        """The (requests, candidates) cosines of an item's text and the user's purchases' mean."""
        key = "text", self.time, self._users, self._candidates
        # A copy, since a model may modify it.
        return self._inputs.share_features(key, self._compute_text_similarities).copy()

    @cached_property
    def user_features(self) -> Floats:
        """The (requests, width) encoded user attributes, followed by the signals' features."""
        attributes = self._inputs.features.attributes[self._users]
        signal_features = self._inputs.get_user_features(self._segment, self._users)
        return np.hstack([attributes, signal_features], dtype=np.float32)

    @cached_property
    def pair_features(self) -> Floats:
        """The signals' (requests, candidates, width) features of a user and an item."""
        return self.compute_pair_features(frozenset())

    def compute_pair_features(self, unused_groups: frozenset[str]) -> Floats:
        """Return `pair_features`, in which the columns of `unused_groups` may be left at 0."""
        query = self._segment, self._users, self._candidates, self._times
        return self._inputs.get_pair_features(*query, unused_groups)

    @cached_property
    def context(self) -> Floats:
        """The (width,) vector snapshots and mean rows of matrix snapshots, which all share."""
        return self._inputs.compute_context(self._segment)

    @cached_property
    def features(self) -> Floats:
        """All features of each candidate, as one (requests, candidates, width) float32 array.

        The columns are `text_similarities`, `items.features`, `user_features`, `pair_features` and
        `context`.
        """
        return self.stack_features(self.context)

    def stack_features(self, context: Floats) -> Floats:
        """Return `features` with other (width,) float32 values in place of a wide `context`."""
        blocks = self.list_feature_blocks(context)
        shape = self.candidates.shape
        return np.dstack([np.broadcast_to(block, (*shape, block.shape[2])) for block in blocks])

    def list_feature_blocks(self, context: Floats) -> list[Floats]:
        """Return the parts of `stack_features`, with size 1 on the axes that they don't vary on."""
        return [
            self.text_similarities[:, :, None],
            self.items.features.take(self.item_indices, axis=0),
            self.user_features[:, None],
            self.pair_features,
            context[None, None],
        ]

    @cached_property
    def _distinct_candidates(self) -> tuple[Ints, Ints]:
        first_row = self._candidates[0]
        is_sorted_set = len(self._candidates) == 1 and (first_row[:-1] < first_row[1:]).all()
        # An item may repeat with different masked words.
        if is_sorted_set or self._masked_words is not None:
            return first_row, np.arange(len(first_row))[None]
        return np.unique(self._candidates, return_inverse=True)

    def _compute_text_similarities(self) -> Floats:
        from recsys.kernels.cosines import compute_cosines  # late, since numba loads slowly

        inputs = self._inputs
        cosines: Floats = compute_cosines(
            # A copy, since numba would compile again for a read-only array.
            inputs.get_history_means(self._segment, self._users).copy(),
            to_read_only(inputs.features.items, np.float32),
            to_read_only(self._candidates, np.int64),
        )
        return cosines
