"""User taxonomy: active, inactive and fake users."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Ints
from recsys.data.social_graph import SocialGraph
from recsys.settings import Between, Section

USER_CLASSES = ("active", "inactive", "fake")
ACTIVE, INACTIVE, FAKE = range(3)


@dataclass(frozen=True)
class UserSettings(Section):
    """User class thresholds.

    A user with fewer than `min_action` actions is fake. Any other user is active with more than
    `min_activeness` tweets, and otherwise inactive.
    """

    name = "users"
    min_action: Annotated[int, Between(0, 10**9)] = 5
    min_activeness: Annotated[int, Between(0, 10**9)] = 100


def classify_users(graph: SocialGraph, settings: UserSettings) -> Ints:
    """Return each user's index in `USER_CLASSES`. As in the poster, actions on oneself count."""
    action_counts = sum(counts.sum(axis=1) for counts in graph.actions)
    activity_classes = np.where(graph.tweets > settings.min_activeness, ACTIVE, INACTIVE)
    return np.where(action_counts < settings.min_action, FAKE, activity_classes)
