"""Item ranking: an item's popularity within its category and overall."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.data.social_graph import CATEGORY_LEVELS, SocialGraph
from recsys.models.hybrid.normalization import decay
from recsys.settings import Between, Section


@dataclass(frozen=True)
class CategorySettings(Section):
    """Category settings. The first `depth` components of `a.b.c.d` identify a category."""

    name = "category"
    depth: Annotated[int, Between(1, CATEGORY_LEVELS)] = CATEGORY_LEVELS

    def get_item_categories(self, graph: SocialGraph) -> Ints:
        """Return the (items,) category indices at `depth`."""
        categories: Ints = graph.categories[self.depth - 1]
        return categories


@dataclass(frozen=True)
class HotSettings(Section):
    """Popularity settings. The defaults follow the poster, which does not use its overall rank.

    Attributes:
        overall: Weight of the overall rank. The rank within the category has 1 - `overall`.
        scale: Divisor of both ranks.
    """

    name = "hot"
    overall: Annotated[float, Between(0, 1)] = 0.0
    scale: Annotated[float, Between(0.01, 10**9)] = 1.0


def count_followers(graph: SocialGraph) -> Ints:
    """Count the followers of each item."""
    return np.bincount(graph.follows.indices, minlength=graph.unknown_user_index)[graph.items]


def rank_within_groups(counts: Ints, groups: Ints) -> Ints:
    """Return, for each element, how many in its group have a greater count. Ties share a rank."""
    stride = int(counts.max()) + 1
    keys = groups * stride - counts
    sorted_keys = np.sort(keys)
    group_starts = np.searchsorted(sorted_keys, (groups - 1) * stride + 1)
    return np.searchsorted(sorted_keys, keys) - group_starts


def compute_popularity(graph: SocialGraph, categories: Ints, settings: HotSettings) -> Floats:
    """Compute the poster's `hot` value in [0, 1] for each item, from its follower ranks."""
    follower_counts = count_followers(graph)
    category_ranks = rank_within_groups(follower_counts, categories)
    overall_ranks = rank_within_groups(follower_counts, np.zeros_like(categories))
    category_popularity = decay(category_ranks / settings.scale)
    overall_popularity = decay(overall_ranks / settings.scale)
    return (1 - settings.overall) * category_popularity + settings.overall * overall_popularity
