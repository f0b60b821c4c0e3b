"""Query handling for a purchase model."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
import pyarrow as pa

from backdrop.protocols.recommendation import (
    Item,
    Query,
    Reason,
    Recommendation,
    partition_candidates,
)
from backdrop.protocols.serving import PendingInteraction, VersionInfo, format_snapshot_id
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.pending_rows import PendingRowIndexer
from recsys.arrays import Floats, Ints, Strings, find_sorted_indices
from recsys.data.shop import Purchases
from recsys.data.times import DAY, format_time
from recsys.errors import DataError, ModelError, make_unknown_name_error
from recsys.io.tables import normalize_column_name, normalize_ids
from recsys.models.attribution import compute_word_attributions
from recsys.models.scorer import BoundScorer

PROFILE_CACHE_SIZE = 4096


@dataclass(frozen=True)
class PurchaseRecommender:
    """A model version with snapshots for `[start_time, end_time)`. Later queries use the last one.

    Attributes:
        revision: The last event log row that it includes, or 0 for a run's own data.
        excluded_purchases: Purchases that the model's features omit, but that count as bought.
        item_caches: Results of the scorer's `export_item_cache`, by segment.
        infers_items: As in `ParsingOptions`.
        is_live: Whether an updater built it. Its segment, which is where a refit's training period
            ends, may start shortly after a query.
    """

    bundle: PurchaseBundle
    start_time: int
    revision: int = 0
    excluded_purchases: Purchases | None = None
    item_caches: Mapping[int, object] = field(default_factory=dict)
    infers_items: bool = False
    is_live: bool = False

    @classmethod
    def from_bundle(cls, bundle: PurchaseBundle) -> PurchaseRecommender:
        return cls(bundle, bundle.shop.timeline.get_split_range("validation")[0])

    @property
    def end_time(self) -> int:
        return int(self.bundle.shop.timeline.edges[-1])

    @property
    def timezone(self) -> str:
        return self.bundle.zone

    @cached_property
    def info(self) -> VersionInfo:
        bundle = self.bundle
        timeline = bundle.shop.timeline
        as_of = timeline.get_segment_start(len(timeline) - 1)
        is_realtime = bundle.inputs.request_delay is not None
        return VersionInfo(
            bundle.variant, bundle.model_id, bundle.is_synthetic, as_of, self.revision, is_realtime
        )

    @cached_property
    def default_time(self) -> int:
        """The latest segment start at which an item is on sale, or else the latest one."""
        shop = self.bundle.shop
        starts = [
            start for start in shop.timeline.edges[-2::-1].tolist() if start >= self.start_time
        ]
        for start in starts:  # latest first
            if shop.items.is_on_sale_during(start, start + 1).any():
                return int(start)
        return int(starts[0])

    @property
    def no_explanation_reason(self) -> str | None:
        if self.bundle.supports_explanations:
            return None
        return "ties no word to an item. For reasons, use a variant with buzz."

    def get_item_texts(self, item_ids: Sequence[str]) -> list[str]:
        items = self.bundle.shop.items
        return list(items.texts[_find_id_indices(items.ids, item_ids)])

    def prepare_for_replicas(self) -> Self:
        """Return a picklable copy with the item encodings of its latest segment precomputed.

        Raises:
            ModelError: If the model's scores are not finite.
        """
        bundle = replace(self.bundle)  # a copy without the cached scorer
        segment = bundle.shop.timeline.find_segment(self.default_time)
        start, end = bundle.shop.timeline.edges[segment : segment + 2]
        items = np.flatnonzero(bundle.shop.items.is_on_sale_during(start, end + DAY))
        item_caches = {segment: bundle.scorer.export_item_cache(segment, items)}
        prepared = replace(self, bundle=bundle, item_caches=item_caches)
        prepared.warm_up()
        prepared.validate_scores()
        return replace(prepared, bundle=_strip_for_replicas(bundle))

    def validate_scores(self) -> None:
        """Answer one query, and so raise `ModelError` if the model's scores are not finite."""
        self.recommend(Query(""), self.default_time)

    def warm_up(self) -> None:
        """Load the scorer and compile its kernels, so that the first query is not delayed."""
        for cached_segment, cache in self.item_caches.items():
            self.bundle.scorer.import_item_cache(cached_segment, cache)
        segment = self.bundle.shop.timeline.find_segment(self.default_time)
        indices = np.zeros(1, np.int64)
        self.bundle.scorer.score(segment, indices, indices[None])

    def list_purchased_items(self, user_id: str, before: int) -> list[str]:
        shop = self.bundle.shop
        (user,) = _find_id_indices(shop.user_ids, [user_id])
        purchase_sets = [self.bundle.shop_data.get_user_purchases(user)]
        if self.excluded_purchases:
            purchase_sets.append(self.excluded_purchases[self.excluded_purchases.user == user])
        return [
            item_id
            for purchases in purchase_sets
            for item_id in shop.items.ids[purchases.select_before(before).item]
        ]

    def recommend(
        self,
        query: Query,
        timestamp: int,
        excluded_item_ids: Collection[str] = (),
        interactions: Sequence[PendingInteraction] = (),
    ) -> Recommendation:
        """Return the top items on sale at `timestamp`, other than `excluded_item_ids`."""
        bundle = self.bundle
        shop = bundle.shop
        self._validate_query(query, timestamp)
        segment = shop.timeline.find_segment(max(timestamp, self.start_time))
        items, unranked = self._select_candidates(query.candidates, timestamp, excluded_item_ids)
        user = _find_id_indices(shop.user_ids, [query.user_id])
        scorer = self._get_scorer(query.user)
        cutoff, revision = shop.timeline.get_segment_start(segment), self.revision
        if (delay := bundle.scorer.inputs.request_delay) is not None:
            cutoff = max(cutoff, timestamp - delay)
            if interactions:
                revision = max(revision, interactions[-1].sequence)
                pending = self._indexer.get_purchases(
                    interactions, query.user_id, timestamp - delay
                )
                scorer = scorer.with_inputs(scorer.inputs.with_pending_purchases(pending))
        times = np.array([timestamp])
        scores = scorer.score(segment, user, items[None], times)[0] if len(items) else np.empty(0)
        if not np.isfinite(scores).all():
            raise ModelError(f"{bundle.variant} gives scores that are NaN or infinite")
        top_indices = np.argsort(-scores, kind="stable")[: query.k]
        item_ids = shop.items.ids[items[top_indices]]
        reasons: Sequence[list[Reason] | None] = [None] * len(top_indices)
        if query.explain:
            reasons = self._explain_items(scorer, segment, user[0], items[top_indices], times)
        as_of = format_time(cutoff, self.timezone)
        return Recommendation(
            list(map(Item, item_ids, scores[top_indices].tolist(), reasons, strict=True)),
            model=bundle.variant,
            model_id=bundle.model_id,
            at=format_time(timestamp, self.timezone),
            as_of=as_of,
            snapshot=format_snapshot_id(as_of, revision),
            known_user=bool(user[0] < len(shop.user_ids)),
            synthetic=bundle.is_synthetic,
            unranked=unranked or None,
        )

    def _validate_query(self, query: Query, timestamp: int) -> None:
        query.validate()
        training_end = self.bundle.shop.timeline.get_split_range("train")[1]
        if timestamp < training_end and not self.is_live:
            min_time = format_time(training_end, self.timezone)
            raise DataError(
                f"at must be {min_time} or later: the model was trained on earlier times"
            )

    def _select_candidates(
        self,
        candidate_ids: Sequence[str] | None,
        timestamp: int,
        excluded_item_ids: Collection[str],
    ) -> tuple[Ints, dict[str, str]]:
        """Return the item indices to score, and the reason for each unranked candidate id."""
        items = self.bundle.shop.items
        # The extra last element is for unknown ids, whose index is `len(items.ids)`.
        is_eligible = np.append(items.is_on_sale_during(timestamp, timestamp + 1), False)
        excluded_items = _find_id_indices(items.ids, list(excluded_item_ids))
        is_eligible[excluded_items] = False
        if candidate_ids is None:
            return np.flatnonzero(is_eligible), {}
        candidates = _find_id_indices(items.ids, candidate_ids)
        exclusion_reasons = dict.fromkeys(
            candidates[~is_eligible[candidates]].tolist(), "not on sale"
        )
        exclusion_reasons |= dict.fromkeys(excluded_items.tolist(), "bought")
        return partition_candidates(candidate_ids, candidates, len(items.ids), exclusion_reasons)

    def _get_scorer(self, attributes: Mapping[str, object] | None) -> BoundScorer:
        """Return a scorer that uses `attributes`, unless the model reads no user attributes."""
        bundle = self.bundle
        if not attributes or bundle.is_baseline or not len(bundle.features.attribute_encoder.names):
            return bundle.scorer
        profile = {
            normalize_column_name(name): None if value is None else str(value)
            for name, value in attributes.items()
        }
        encoded_profile = self._profile_encoder(*profile.items())
        return bundle.scorer.with_inputs(bundle.scorer.inputs.with_attributes(encoded_profile))

    @cached_property
    def _indexer(self) -> PendingRowIndexer:
        return PendingRowIndexer(self.bundle.shop_data, self.revision, self.infers_items)

    @cached_property
    def _profile_encoder(self) -> Callable[..., Floats]:
        """A cached function from (name, value) pairs to a (1, width) attribute encoding."""
        encoder = self.bundle.features.attribute_encoder

        @lru_cache(PROFILE_CACHE_SIZE)
        def encode_profile(*profile: tuple[str, str | None]) -> Floats:
            for name, _ in profile:
                if name not in encoder.names:
                    raise make_unknown_name_error("attribute of user", name, encoder.names)
            return encoder({name: np.array([value], object) for name, value in profile}, 1)

        return encode_profile

    def _explain_items(
        self, scorer: BoundScorer, segment: int, user: int, items: Ints, times: Ints
    ) -> list[list[Reason]]:
        if not self.bundle.supports_explanations:
            return [[] for _ in items]
        attributions = compute_word_attributions(scorer, segment, user, items, times)
        return [[Reason(*pair) for pair in words.items()] for words in attributions]


def _strip_for_replicas(bundle: PurchaseBundle) -> PurchaseBundle:
    """Return a copy that has the purchase index, but no scorer and no item texts or words.

    The scorer can't be pickled. No query reads the strings, and unpickling them blocks a replica.
    """
    shop = bundle.shop
    catalog = bundle.shop_data.catalog
    no_strings = np.zeros(0, object)
    shop_data = bundle.shop_data.replace_keeping_index(
        shop=replace(shop, items=replace(shop.items, texts=no_strings)),
        catalog=replace(catalog, statistics=replace(catalog.statistics, words=no_strings)),
    )
    return replace(bundle, shop_data=shop_data)


def _find_id_indices(ids: Strings, requested_ids: Sequence[str]) -> Ints:
    """Return the index of each requested id in the sorted `ids`, or `len(ids)` if it is absent."""
    if not requested_ids:
        return np.zeros(0, np.int64)
    # Normalization is slow, and only changes ids that are written as floats.
    if any("." in text or "+" in text for text in requested_ids):
        requested_ids = normalize_ids(
            pa.chunked_array([requested_ids], pa.string()), "the id"
        ).to_pylist()
    return find_sorted_indices(ids, np.array(requested_ids, object))
