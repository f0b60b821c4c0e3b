"""The view of the training period on which a `Model` is fitted."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Bools, Floats, Ints, Strings
from recsys.data.shop import Purchases
from recsys.models.inputs import ModelInputs
from recsys.models.requests import Requests

# Given a number of negatives per purchase, yields the arguments of `Scorer.score` and a valid mask.
CandidateSampler = Callable[
    [int, np.random.Generator], Iterable[tuple[int, Ints, Ints, Ints, Bools]]
]


class Examples(NamedTuple):
    """A table of training examples. The rows of one purchase are consecutive.

    Attributes:
        features: (rows, width) values of `Requests.features`.
        labels: (rows,) 1 for the purchased item and 0 for a negative.
        group_sizes: (purchases,) numbers of rows.
    """

    features: Floats
    labels: Ints
    group_sizes: Ints


class TrainingData:
    """The training period's data. Users and items are codes, from 0 to their count.

    Attributes:
        seed: The seed for everything that is random in the model.
        user_count: The number of users with a purchase in the training period.
        item_count: The number of items that were listed or bought by its end.
    """

    def __init__(self, inputs: ModelInputs, sampler: CandidateSampler, seed: int) -> None:
        self.seed = seed
        self.user_count = inputs.codes.users.fitted_count
        self.item_count = inputs.codes.items.fitted_count
        self._inputs = inputs
        self._sampler = sampler
        self._rng = np.random.default_rng(seed)

    @property
    def user_ids(self) -> Strings:
        """The (user_count,) ids."""
        return self._inputs.shop.user_ids[self._inputs.codes.users.get_fitted_indices()]

    @property
    def item_ids(self) -> Strings:
        """The (item_count,) ids."""
        return self._inputs.shop.items.ids[self._inputs.codes.items.get_fitted_indices()]

    @property
    def item_vectors(self) -> Floats:
        """The (item_count, size) text vectors."""
        return self._inputs.features.items[self._inputs.codes.items.get_fitted_indices()]

    @cached_property
    def sales(self) -> Purchases:
        """Every training purchase, as arrays `user`, `item` and `time` in time order."""
        return self._inputs.get_coded_sales(self._inputs.shop.timeline.validation)

    @property
    def matrix(self) -> sparse.csr_array:
        """The (user_count, item_count) numbers of purchases."""
        counts = np.ones(len(self.sales), np.float32)
        coordinates = self.sales.user.astype(np.int32), self.sales.item.astype(np.int32)
        return sparse.csr_array((counts, coordinates), (self.user_count, self.item_count))

    def iter_requests(
        self, negatives: int = 4, batch_size: int | None = None
    ) -> Iterator[tuple[Requests, Bools]]:
        """Yield each segment's purchases as requests, with newly sampled `negatives` each.

        Column 0 is the purchased item. The (requests, candidates) mask is False for padding, which
        occurs where nothing else was on sale. A segment with more than `batch_size` purchases is
        yielded in several batches. All are in time order.
        """
        for segment, users, candidates, times, valid_mask in self._sampler(negatives, self._rng):
            step = batch_size or len(valid_mask)
            for start in range(0, len(valid_mask), step):
                rows = slice(start, start + step)
                batch = Requests(self._inputs, segment, users[rows], candidates[rows], times[rows])
                yield batch, valid_mask[rows]

    def sample_examples(self, negatives: int = 4) -> Examples:
        """Return every purchase and `negatives` sampled items for it, with their features then."""
        features, labels, group_sizes = [], [], []
        for requests, valid_mask in self.iter_requests(negatives):
            features.append(requests.features[valid_mask])
            labels.append(valid_mask.nonzero()[1] == 0)
            group_sizes.append(valid_mask.sum(axis=1))
        return Examples(
            np.vstack(features), np.concatenate(labels, dtype=np.int64), np.concatenate(group_sizes)
        )
