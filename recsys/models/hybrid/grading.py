"""The grading process, which combines popularity, fondness and similarity."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.models.hybrid.pairs import PairFeatures
from recsys.models.hybrid.taxonomy import ACTIVE, FAKE
from recsys.settings import Between, Section


@dataclass(frozen=True)
class AlphaSettings(Section):
    """The poster's α1 by user class: popularity has weight α1 and similarity has 1 - α1.

    The grade of a fake user does not use α1.
    """

    name = "alpha"
    active: Annotated[float, Between(0, 1)] = 0.33
    inactive: Annotated[float, Between(0, 1)] = 0.18


@dataclass(frozen=True)
class Grader:
    """The poster's grade formula."""

    user_classes: Ints  # (users,)
    popularity: Floats  # (items,)
    alpha: AlphaSettings

    def compute_grades(self, pairs: PairFeatures) -> Floats:
        """Compute each pair's grade without the poster's final "- 1", which ties small grades."""
        user_class = self.user_classes[pairs.user]
        popularity = self.popularity[pairs.item]
        alpha = np.where(user_class == ACTIVE, self.alpha.active, self.alpha.inactive)
        grades = 2 * pairs.fondness * (alpha * popularity + (1 - alpha) * pairs.similarity)
        return np.where(user_class == FAKE, (1 + pairs.fondness) * popularity, grades)
