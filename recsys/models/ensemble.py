"""The scorer of an ensemble."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recsys.arrays import Floats, Ints, Strings
from recsys.models.feature_cache import FeatureCache
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer

MAX_CHUNK_PAIRS = 2**15  # few enough that a member doesn't split them, and so shares the features


class EnsembleScorer(BoundScorer):
    """Sums its members' weighted scores. Those that read the same snapshot share its features.

    `inputs` has the snapshots of all members. Its shop and attributes replace the members' own.
    """

    def __init__(
        self, inputs: ModelInputs, members: Sequence[BoundScorer], weights: Sequence[float]
    ) -> None:
        self.inputs = inputs
        self._members = members
        self._weights = weights

    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        return self._sum_weighted(self.score_members(segment, users, candidates, times))

    def score_members(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        """Return the (members, requests, candidates) unweighted scores."""
        scores = np.empty((len(self._members), *candidates.shape))
        chunk_size = max(1, MAX_CHUNK_PAIRS // candidates.shape[1])
        for start in range(0, len(users), chunk_size):
            rows = slice(start, start + chunk_size)
            query = segment, users[rows], candidates[rows], None if times is None else times[rows]
            for index, member in enumerate(self._iter_sharing_members()):
                scores[index, rows] = member.score(*query)
        return scores

    def score_with_masked_words(
        self, segment: int, user: int, items: Ints, words: Strings, times: Ints | None = None
    ) -> Floats:
        scores = [
            member.score_with_masked_words(segment, user, items, words, times)
            for member in self._iter_sharing_members()
        ]
        return self._sum_weighted(np.array(scores, np.float64))

    def export_item_cache(self, segment: int, items: Ints) -> list[Any]:
        return [member.export_item_cache(segment, items) for member in self._members]

    def import_item_cache(self, segment: int, cache: Sequence[Any]) -> None:
        for member, member_cache in zip(self._members, cache, strict=True):
            member.import_item_cache(segment, member_cache)

    def _iter_sharing_members(self) -> Iterator[BoundScorer]:
        """Yield the members with the cache of `inputs`, or else with a new one."""
        feature_cache = self.inputs.feature_cache or FeatureCache()
        for member in self._members:
            inputs = replace(
                member.inputs,
                shop_data=self.inputs.shop_data,
                features=self.inputs.features,
                feature_cache=feature_cache,
            )
            yield member.with_inputs(inputs)

    def _sum_weighted(self, member_scores: Floats) -> Floats:
        # A matrix product could round equal scores differently, and so break their tie.
        total = np.zeros(member_scores.shape[1:])
        for weight, scores in zip(self._weights, member_scores, strict=True):
            total += weight * scores
        return total
