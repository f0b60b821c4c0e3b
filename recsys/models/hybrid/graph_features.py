"""Features of a (user, item) pair from the graphs of follows and actions."""

import numpy as np

from recsys.arrays import Floats
from recsys.data.social_graph import SocialGraph
from recsys.models.hybrid.pairs import PairFeatures
from recsys.models.hybrid.popularity import count_followers


class GraphFeatures:
    """An item's follower count, its two-hop paths from the user, and the user's actions on it."""

    def __init__(self, graph: SocialGraph) -> None:
        self._follows = graph.follows
        self._log_follower_counts = np.log1p(count_followers(graph))
        self._item_follows = graph.follows[:, graph.items].astype(np.int32)  # int8 would overflow
        self._item_actions = (graph.mentions + graph.retweets + graph.comments)[:, graph.items]

    def compute_features(self, pairs: PairFeatures) -> dict[str, Floats]:
        """Compute features of shape (pairs,), by stored weight name."""
        users, user_rows = np.unique(pairs.user, return_inverse=True)
        two_hop_counts = self._follows[users] @ self._item_follows
        return {
            "followers": self._log_follower_counts[pairs.item],
            "followees who follow it": np.log1p(two_hop_counts[user_rows, pairs.item]),
            "has acted on it": np.sign(self._item_actions[pairs.user, pairs.item]),
        }
