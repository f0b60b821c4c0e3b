"""The model behind every variant of the follow task: scoring, and fitting its weights."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from recsys.arrays import Array, Floats, Ints
from recsys.data.social_graph import Impressions, SocialGraph
from recsys.models.hybrid.folds import iter_training_folds
from recsys.models.hybrid.grading_model import GradingModel
from recsys.models.hybrid.graph_features import GraphFeatures
from recsys.models.hybrid.listwise import LearningSettings, fit_listwise_weights
from recsys.models.hybrid.mining import FrequentItemsets
from recsys.models.hybrid.pairs import PairFeatures
from recsys.models.hybrid.popularity import count_followers
from recsys.models.hybrid.rates import (
    AcceptRateFeatures,
    LiftSettings,
    RateSettings,
    compute_accept_rates,
)
from recsys.models.hybrid.variants import VARIANT_SPECS, VariantSpec
from recsys.settings import Settings

MAX_BLOCK_USERS = 4096  # bounds memory, since interest rows are much denser than keyword rows


@dataclass(frozen=True)
class FollowModel:
    """A scorer of (user, item) pairs for one variant.

    Attributes:
        variant: A key of `VARIANT_SPECS`.
        train_log: The impressions from which accept rates are computed.
        weights: A weight of shape (1,) by feature name. Only `fit` on a trainable variant sets it.
    """

    variant: str
    settings: Settings
    graph: SocialGraph
    itemsets: FrequentItemsets
    train_log: Impressions
    weights: Mapping[str, Array] = field(default_factory=dict)

    @property
    def spec(self) -> VariantSpec:
        return VARIANT_SPECS[self.variant]

    @cached_property
    def grading_model(self) -> GradingModel | None:
        """The poster's model, or None if the variant does not use it."""
        if not self.spec.uses_grading:
            return None
        return GradingModel(self.graph, self.itemsets, self.settings, self.spec.ablated_component)

    def build_pair_features(self, users: Ints, items: Ints) -> PairFeatures:
        """Build the inputs of `score` for parallel arrays of user and item indices."""
        if self.grading_model:
            unique_users, user_rows = np.unique(users, return_inverse=True)
            interests = self.grading_model.interests.compute_user_interests(unique_users)
            fondness, similarity = self.grading_model.match_items(interests, user_rows, items)
        else:
            fondness = similarity = np.zeros(len(users))
        birth_year = self.graph.birth_year[users]
        gender = self.graph.gender[users]
        return PairFeatures(users, items, birth_year, gender, fondness, similarity)

    def score(self, pairs: PairFeatures) -> Floats:
        """Return one score per pair. Higher is better."""
        if self.spec.is_trainable:
            scores = np.zeros(len(pairs.item))
            for name, values in self._compute_features(pairs, self._rate_features).items():
                scores += self.weights[name] * values
            return scores
        if self.grading_model:
            return self.grading_model.grader.compute_grades(pairs)
        return self._baseline_scores[pairs.item]

    def score_impressions(self, impressions: Impressions) -> Floats:
        """Return one score per impression, processing `MAX_BLOCK_USERS` users at a time."""
        return np.concatenate([self.score(pairs) for pairs in self._iter_blocks(impressions)])

    def fit(self, seed: int) -> "FollowModel":
        """Return a copy with fitted weights, or this model if the variant is not trainable.

        Accept rates are computed out of fold, so that no example's label leaks into its features.
        """
        if not self.spec.is_trainable:
            return self
        feature_blocks = []
        folds = []
        for examples, is_out_of_fold in iter_training_folds(self.train_log, self.variant, seed):
            rate_features = AcceptRateFeatures(
                self.graph, self.train_log[is_out_of_fold], self.settings[LiftSettings]
            )
            for pairs in self._iter_blocks(examples):
                feature_blocks.append(self._compute_features(pairs, rate_features))
            folds.append(examples)

        features = np.concatenate(
            [np.column_stack(list(block.values())) for block in feature_blocks]
        )
        accepted = np.concatenate([examples.accepted for examples in folds])
        starts_list = np.concatenate([np.diff(examples.user, prepend=-1) > 0 for examples in folds])
        weights = fit_listwise_weights(
            features, accepted, np.flatnonzero(starts_list), self.settings[LearningSettings]
        )
        model = replace(self, weights=dict(zip(feature_blocks[0], weights[:, None], strict=True)))
        # These cached properties are slow to build and do not depend on the weights.
        vars(model).update(grading_model=self.grading_model, _graph_features=self._graph_features)
        return model

    def _compute_features(
        self, pairs: PairFeatures, rate_features: AcceptRateFeatures
    ) -> dict[str, Floats]:
        features = rate_features.compute_features(pairs)
        features |= self._graph_features.compute_features(pairs)
        if self.grading_model:
            features |= self.grading_model.compute_features(pairs)
        return features

    def _iter_blocks(self, impressions: Impressions) -> Iterator[PairFeatures]:
        block_starts = impressions.get_user_offsets()[::MAX_BLOCK_USERS]
        for start, end in pairwise([*block_starts, len(impressions)]):
            yield self.build_pair_features(impressions.user[start:end], impressions.item[start:end])

    @cached_property
    def _rate_features(self) -> AcceptRateFeatures:
        return AcceptRateFeatures(self.graph, self.train_log, self.settings[LiftSettings])

    @cached_property
    def _graph_features(self) -> GraphFeatures:
        return GraphFeatures(self.graph)

    @cached_property
    def _baseline_scores(self) -> Floats:
        """The (items,) scores of a baseline. `random` ties all items, which scores at chance."""
        item_count = len(self.graph.items)
        if self.variant == "accept-rate":
            return compute_accept_rates(self.train_log, item_count, self.settings[RateSettings])
        if self.variant == "followers":
            return count_followers(self.graph).astype(np.float64)
        return np.zeros(item_count)
