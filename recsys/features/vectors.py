"""Item and user feature vectors. They use no ID embeddings, so new items and users are scorable."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints, StoredAs, Strings
from recsys.data.shop import Purchases, Shop
from recsys.features.attributes import AttributeEncoder, StandardScaler

_FIXED_POINT_SCALE = 2.0**24


def average_word_vectors(incidence: sparse.csr_array, vectors: Floats) -> Floats:
    """Return each text's mean nonzero word vector, or NaN if it has none.

    `incidence` is (texts, words), `vectors` is (words, size), and the result is (texts, size).
    """
    word_counts = incidence @ vectors.any(axis=1).astype(np.int32)
    means: Floats = (incidence @ vectors) / word_counts.clip(1)[:, None]
    means[word_counts == 0] = np.nan
    return means


@dataclass(frozen=True)
class FeatureVectors:
    """The model's item and user inputs.

    Attributes:
        items: (items, size) standardized results of `ItemEncoder.encode_items`.
        attributes: (users + 1, width) user attributes. The last row is for an unknown user.
        item_scaler: The scaler that produced `items`, for use on new items.
        attribute_encoder: The encoder that produced `attributes`, for use on new users.
    """

    items: Annotated[Floats, StoredAs("items")]
    attributes: Annotated[Floats, StoredAs("attributes")]
    item_scaler: Annotated[StandardScaler, StoredAs("standard")]
    attribute_encoder: Annotated[AttributeEncoder, StoredAs("encoding")]

    @classmethod
    def fit(
        cls, shop: Shop, item_vectors: Floats, attributes: Mapping[str, Strings]
    ) -> "FeatureVectors":
        """Fit scales and levels on the training period. `item_vectors` may have rows of NaN."""
        scaler = StandardScaler.fit(item_vectors[shop.get_training_item_mask()])
        encoder = AttributeEncoder.fit(attributes, shop.get_training_users())
        padded = {name: np.append(values, [None]) for name, values in attributes.items()}
        return cls(scaler(item_vectors), encoder(padded, len(shop.user_ids) + 1), scaler, encoder)

    @property
    def user_size(self) -> int:
        return int(self.attributes.shape[1] + self.items.shape[1])

    def compute_user_features(
        self, purchases: Purchases, users: Ints, before: Ints | int
    ) -> Floats:
        """Return (users, user_size) features: the attributes, then the history mean."""
        history_means = self.compute_history_means(purchases, users, before)
        return np.hstack([self.attributes[users], history_means], dtype=np.float32)

    def compute_history_means(
        self, purchases: Purchases, users: Ints, before: Ints | int
    ) -> Floats:
        """Return the mean vector of each user's purchases strictly `before` a time, or zeros."""
        if len(users) == 1:  # a server's case, which needs no sort and no prefix sums
            items = purchases.item[(purchases.user == users) & (purchases.time < before)]
            sums: Ints = self._to_fixed_point(items).sum(axis=0, keepdims=True)
            return sums / (max(len(items), 1) * _FIXED_POINT_SCALE)
        history = purchases[np.isin(purchases.user, users)]
        order = np.argsort(history.user, kind="stable")
        # One sorted key for (user, time rank) finds every user's rows by binary search.
        stride = len(history) + 1
        keys = history.user[order] * stride + order
        starts = np.searchsorted(keys, users * stride)
        ends = np.searchsorted(keys, users * stride + np.searchsorted(history.time, before))
        # Integer prefix sums are exact, so other users' rows add no rounding error to a mean.
        prefix_sums = np.zeros((stride, self.items.shape[1]), np.int64)
        prefix_sums[1:] = self._to_fixed_point(history.item[order])
        prefix_sums.cumsum(axis=0, out=prefix_sums)
        divisors = (ends - starts).clip(1) * _FIXED_POINT_SCALE
        means: Floats = (prefix_sums[ends] - prefix_sums[starts]) / divisors[:, None]
        return means

    def _to_fixed_point(self, items: Ints) -> Ints:
        return (self.items[items] * _FIXED_POINT_SCALE).astype(np.int64)
