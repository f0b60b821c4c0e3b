"""The poster's complete model, with an optional ablation."""

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints
from recsys.data.social_graph import SocialGraph
from recsys.models.hybrid.grading import AlphaSettings, Grader
from recsys.models.hybrid.interests import FamiliaritySettings, FondnessSettings, InterestModel
from recsys.models.hybrid.keyword_classes import ClassSettings, select_keyword_classes
from recsys.models.hybrid.mining import FrequentItemsets
from recsys.models.hybrid.pairs import PairFeatures
from recsys.models.hybrid.popularity import CategorySettings, HotSettings, compute_popularity
from recsys.models.hybrid.taxonomy import ACTIVE, UserSettings, classify_users
from recsys.models.hybrid.variants import GradingComponent
from recsys.settings import Settings


class GradingModel:
    """Keyword analysis, user taxonomy, item ranking, interest extraction and grading."""

    def __init__(
        self,
        graph: SocialGraph,
        itemsets: FrequentItemsets,
        settings: Settings,
        ablated_component: GradingComponent | None,
    ) -> None:
        max_class_size = itemsets.keywords.shape[1]
        categories = settings[CategorySettings].get_item_categories(graph)
        omega = settings[FamiliaritySettings]
        alpha = settings[AlphaSettings]
        user_classes = classify_users(graph, settings[UserSettings])
        popularity = compute_popularity(graph, categories, settings[HotSettings])
        match ablated_component:
            case "classes":
                max_class_size = 1
            case "taxonomy":
                user_classes = np.full_like(user_classes, ACTIVE)
            case "popularity":
                popularity = np.ones_like(popularity)
                alpha = AlphaSettings(active=0, inactive=0)
            case "potential":
                omega = FamiliaritySettings(at=0, retweet=0, comment=0)
            case "similarity":
                alpha = AlphaSettings(active=1, inactive=1)
        keyword_classes = select_keyword_classes(itemsets, settings[ClassSettings], max_class_size)
        self.interests = InterestModel(
            graph, keyword_classes, categories, omega, settings[FondnessSettings]
        )
        self.grader = Grader(user_classes, popularity, alpha)
        self._uses_fondness = ablated_component != "fondness"

    def match_items(
        self, user_interests: sparse.csr_array, rows: Ints, items: Ints
    ) -> tuple[Floats, Floats]:
        """Call `InterestModel.match_items`, and set the fondness to 1 if it is ablated."""
        fondness, similarity = self.interests.match_items(user_interests, rows, items)
        if not self._uses_fondness:
            fondness = np.ones_like(fondness)
        return fondness, similarity

    def compute_features(self, pairs: PairFeatures) -> dict[str, Floats]:
        """Compute the grade and its terms, each of shape (pairs,), by stored weight name."""
        return {
            "grade": self.grader.compute_grades(pairs),
            "popularity": self.grader.popularity[pairs.item],
            "fondness": pairs.fondness,
            "similarity": pairs.similarity,
        }
