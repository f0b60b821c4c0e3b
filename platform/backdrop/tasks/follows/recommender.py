"""Query handling for a follow model."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from backdrop.protocols.recommendation import (
    Item,
    Query,
    Reason,
    Recommendation,
    partition_candidates,
)
from backdrop.protocols.serving import PendingInteraction, VersionInfo, format_snapshot_id
from backdrop.tasks.follows.bundle import FollowBundle
from recsys.arrays import Ints, find_sorted_indices
from recsys.data.social_graph import BIRTH_YEARS, SocialGraph
from recsys.data.times import MAX_TIMESTAMP, format_time
from recsys.errors import DataError, make_unknown_name_error
from recsys.models.hybrid.attribution import compute_class_attributions
from recsys.models.hybrid.pairs import PairFeatures

_ID_PATTERN = re.compile(r"([0-9]{1,18})(\.0)?")
# The `PairFeatures` fields that a query may override, and their valid values.
_ATTRIBUTE_RANGES = {"birth_year": BIRTH_YEARS, "gender": range(1, 3)}


@dataclass(frozen=True)
class FollowRecommender:
    """An `OfflineRecommender` whose scores are the same at any time after its training log."""

    bundle: FollowBundle
    end_time: int = MAX_TIMESTAMP
    timezone: str = "UTC"

    @classmethod
    def load(cls, directory: Path) -> FollowRecommender:
        return cls(FollowBundle.load(directory))

    @property
    def start_time(self) -> int:
        return self.bundle.log_end_time

    @property
    def default_time(self) -> int:
        return self.start_time

    @property
    def info(self) -> VersionInfo:
        bundle = self.bundle
        return VersionInfo(
            bundle.model.variant, bundle.model_id, bundle.is_synthetic, self.start_time, revision=0
        )

    @property
    def no_explanation_reason(self) -> str | None:
        if self.bundle.model.spec.uses_grading:
            return None
        return "reads no keyword. For reasons, use a variant with hybrid in its name."

    def get_item_texts(self, item_ids: Sequence[str]) -> list[str]:
        names = self._graph.category_names[_find_id_indices(self._item_ids, item_ids)]
        return [f"category {name}" for name in names]

    def warm_up(self) -> None:
        self.recommend(Query(str(self._graph.ids[0]), 1), self.start_time)

    def list_purchased_items(self, user_id: str, before: int) -> list[str]:
        """Return the ids of the items that the user follows. `before` has no effect."""
        (user,) = _find_id_indices(self._graph.ids, [user_id])
        return list(map(str, self._item_ids[self._get_followed_items(user)]))

    def recommend(
        self,
        query: Query,
        timestamp: int,
        excluded_item_ids: Collection[str] = (),
        interactions: Sequence[PendingInteraction] = (),
    ) -> Recommendation:
        query.validate()
        model = self.bundle.model
        as_of = format_time(self.start_time, self.timezone)
        if timestamp < self.start_time:
            raise DataError(f"at must be {as_of} or later: the model was trained on earlier times")
        (user,) = _find_id_indices(self._graph.ids, [query.user_id])
        items, unranked = self._select_candidates(user, query.candidates, excluded_item_ids)
        pairs = _override_attributes(
            model.build_pair_features(np.full(len(items), user), items), query.user or {}
        )
        scores = model.score(pairs) if len(items) else np.empty(0)
        top_indices = np.argsort(-scores, kind="stable")[: query.k]
        reasons: Sequence[list[Reason] | None] = [None] * len(top_indices)
        if query.explain:
            attributions = (
                compute_class_attributions(model, pairs[top_indices]) if len(top_indices) else []
            )
            reasons = [[Reason(*pair) for pair in classes.items()] for classes in attributions]
        ids = map(str, self._item_ids[items[top_indices]].tolist())
        return Recommendation(
            list(map(Item, ids, scores[top_indices].tolist(), reasons, strict=True)),
            model=model.variant,
            model_id=self.bundle.model_id,
            at=format_time(timestamp, self.timezone),
            as_of=as_of,
            snapshot=format_snapshot_id(as_of, 0),
            known_user=bool(user < self._graph.unknown_user_index),
            synthetic=self.bundle.is_synthetic,
            unranked=unranked or None,
        )

    def _select_candidates(
        self, user: int, candidate_ids: Sequence[str] | None, excluded_item_ids: Collection[str]
    ) -> tuple[Ints, dict[str, str]]:
        """Return the item indices to score, and the reason for each unranked candidate id.

        Without `candidate_ids`, select all items except the user and those that the user follows.
        """
        if candidate_ids is None:
            is_eligible = self._graph.items != user
            is_eligible[self._get_followed_items(user)] = False
            return np.flatnonzero(is_eligible), {}
        excluded_items = _find_id_indices(self._item_ids, list(excluded_item_ids))
        exclusion_reasons = dict.fromkeys(excluded_items.tolist(), "followed")
        return partition_candidates(
            candidate_ids,
            _find_id_indices(self._item_ids, candidate_ids),
            len(self._item_ids),
            exclusion_reasons,
        )

    def _get_followed_items(self, user: int) -> Ints:
        """Return the indices of the items that `user` follows or accepted in the training log."""
        graph = self._graph
        log = self.bundle.model.train_log
        start, end = np.searchsorted(log.user, np.array([user, user + 1], log.user.dtype))
        impressions = log[start:end]
        start, end = graph.follows.indptr[user : user + 2]
        followed_items = np.flatnonzero(np.isin(graph.items, graph.follows.indices[start:end]))
        return np.union1d(impressions.item[impressions.accepted], followed_items)

    @property
    def _graph(self) -> SocialGraph:
        return self.bundle.model.graph

    @cached_property
    def _item_ids(self) -> Ints:
        return self._graph.item_ids


def _override_attributes(pairs: PairFeatures, attributes: Mapping[str, object]) -> PairFeatures:
    """Replace the profile's attributes with `attributes`. None and 0 mean unknown."""
    for name, value in attributes.items():
        if name not in _ATTRIBUTE_RANGES:
            raise make_unknown_name_error("attribute of user", name, _ATTRIBUTE_RANGES)
        valid_range = _ATTRIBUTE_RANGES[name]
        number = 0 if value is None else _parse_id(str(value))
        if number != 0 and number not in valid_range:
            raise DataError(
                f"{name} must be from {valid_range[0]} to {valid_range[-1]}, not {value!r}"
            )
        pairs = replace(pairs, **{name: np.full(len(pairs.item), number)})
    return pairs


def _parse_id(text: str) -> int:
    """Parse a non-negative integer such as 7 or 7.0. Return -1 for any other text."""
    match = _ID_PATTERN.fullmatch(text)
    return int(match[1]) if match else -1


def _find_id_indices(ids: Ints, requested_ids: Sequence[str]) -> Ints:
    """Return the index of each requested id in the sorted `ids`, or `len(ids)` if it is absent."""
    return find_sorted_indices(ids, np.array([_parse_id(text) for text in requested_ids], np.int64))
