"""Interest extraction: a user's weight on each keyword class, and its match with an item's."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints
from recsys.data.social_graph import SocialGraph
from recsys.models.hybrid.keyword_classes import build_membership_matrix
from recsys.models.hybrid.normalization import decay, saturate, saturate_scaled
from recsys.models.hybrid.sparse_ops import (
    average_stored_entries,
    compute_row_dot_products,
    compute_squared_row_norms,
    encode_one_hot,
)
from recsys.settings import Between, Section


@dataclass(frozen=True)
class FamiliaritySettings(Section):
    """The poster's weights ω for the three action types. They are normalized by their sum."""

    name = "omega"
    at: Annotated[float, Between(0, 1)] = 1 / 3
    retweet: Annotated[float, Between(0, 1)] = 1 / 3
    comment: Annotated[float, Between(0, 1)] = 1 / 3


@dataclass(frozen=True)
class FondnessSettings(Section):
    """Fondness settings. `sharpness` is y in the poster's g(x, y)."""

    name = "fond"
    sharpness: Annotated[float, Between(0.01, 10**6)] = 100.0


def compute_familiarity(graph: SocialGraph, omega: FamiliaritySettings) -> sparse.csr_array:
    """Compute the (users, users) weighted mean of saturated action counts, with a zero diagonal."""
    weights = omega.at, omega.retweet, omega.comment
    familiarity = sparse.csr_array(graph.mentions.shape)
    for weight, counts in zip(weights, graph.actions, strict=True):
        if weight:
            values = saturate(counts.data.astype(float)) * weight / sum(weights)
            familiarity += sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)
    return familiarity - sparse.diags_array(familiarity.diagonal())


def merge_keyword_matrices(graph: SocialGraph) -> sparse.csr_array:
    """Return (users, keywords) weights. An item without user keywords gets its item keywords."""
    items = np.flatnonzero(np.diff(graph.keywords.indptr)[graph.items] == 0)
    shape = graph.unknown_user_index + 1, len(graph.items)
    item_to_user = sparse.csr_array((np.ones(len(items)), (graph.items[items], items)), shape)
    return graph.keywords + item_to_user @ graph.item_keywords


class InterestModel:
    """The weights of users, items and categories on the keyword classes.

    Args:
        keyword_classes: (classes, max_size) keyword indices, padded with `PADDING`.
        categories: (items,) category index of each item.

    Attributes:
        item_interests: (items, classes) weights.
    """

    def __init__(
        self,
        graph: SocialGraph,
        keyword_classes: Ints,
        categories: Ints,
        omega: FamiliaritySettings,
        fondness: FondnessSettings,
    ) -> None:
        self.keyword_classes = keyword_classes
        self._categories = categories
        self._sharpness = fondness.sharpness
        membership = build_membership_matrix(keyword_classes, len(graph.keyword_ids))
        class_keywords = np.flatnonzero(np.diff(membership.indptr))
        self._keywords = merge_keyword_matrices(graph)[:, class_keywords]
        self._membership = membership[class_keywords]
        self._familiarity = compute_familiarity(graph, omega)
        self.item_interests = graph.item_keywords @ membership
        self._item_squared_norms = compute_squared_row_norms(self.item_interests)
        self._category_interests = _average_by_category(self.item_interests, categories)

    def compute_user_interests(self, users: Ints) -> sparse.csr_array:
        """Compute (users, classes) weights: own or potential, or their mean where both exist."""
        own_interests = self._keywords[users] @ self._membership
        potential_interests = self._familiarity[users] @ self._keywords @ self._membership
        return average_stored_entries(own_interests, potential_interests)

    def match_items(
        self, user_interests: sparse.csr_array, rows: Ints, items: Ints
    ) -> tuple[Floats, Floats]:
        """Compare `user_interests[rows[i]]` with `items[i]` for each i.

        Returns:
            The user's fondness for the item's category, and the user's similarity to the item.
        """
        category_dots = compute_row_dot_products(
            user_interests, self._category_interests, rows, self._categories[items]
        )
        item_dots = compute_row_dot_products(user_interests, self.item_interests, rows, items)
        user_squared_norms = compute_squared_row_norms(user_interests)[rows]
        squared_distances = user_squared_norms + self._item_squared_norms[items] - 2 * item_dots
        fondness = saturate_scaled(category_dots, self._sharpness)
        similarity = decay(np.sqrt(squared_distances.clip(0)))
        return fondness, similarity


def _average_by_category(item_interests: sparse.csr_array, categories: Ints) -> sparse.csr_array:
    """Compute (categories, classes) means over the category's items that have the class."""
    category_items = encode_one_hot(categories).T.tocsr()
    inverse_counts = category_items @ item_interests.sign()
    inverse_counts.data **= -1
    return (category_items @ item_interests).multiply(inverse_counts)
