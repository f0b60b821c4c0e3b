"""The scorer of a `Model`."""

from functools import partial

import numpy as np

from recsys.arrays import Floats, Ints, Strings
from recsys.errors import ModelError
from recsys.models.base import Model
from recsys.models.inputs import ModelInputs
from recsys.models.item_cache import ItemCache, store_item_cache
from recsys.models.requests import Requests
from recsys.models.scorer import BoundScorer

MAX_CHUNK_VALUES = 2**24  # in `Requests.features`


class ModelScorer(BoundScorer):
    """Passes requests to a model in chunks, and checks the shape of its scores."""

    def __init__(self, model: Model, inputs: ModelInputs) -> None:
        self.inputs = inputs
        self._model = model
        self._item_score_cache: dict[int, Floats] = {}
        self._item_caches: dict[int, ItemCache] = {}
        self._caches_item_scores = not model.is_personalized and inputs.request_delay is None
        context_width = len(inputs.compute_context(inputs.first_segment))
        attribute_width = inputs.features.attributes.shape[1]
        self._feature_width = 1 + sum(inputs.feature_widths) + context_width + attribute_width

    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        if self._caches_item_scores:
            return self._get_item_scores(segment, users[:1], candidates)
        chunk_size = max(1, MAX_CHUNK_VALUES // (self._feature_width * candidates.shape[1]))
        scores = []
        for start in range(0, len(users), chunk_size):
            rows = slice(start, start + chunk_size)
            requests = Requests(
                self.inputs,
                segment,
                users[rows],
                candidates[rows],
                None if times is None else times[rows],
                get_item_features=partial(self._get_item_features, segment),
            )
            scores.append(self._call_model(requests))
        return np.concatenate(scores)

    def score_with_masked_words(
        self, segment: int, user: int, items: Ints, words: Strings, times: Ints | None = None
    ) -> Floats:
        requests = Requests(self.inputs, segment, np.array([user]), items[None], times, words)
        scores: Floats = self._call_model(requests)[0]
        return scores

    def export_item_cache(self, segment: int, items: Ints) -> ItemCache:
        """Compute the features of the uncached ones of `items`. Return the cache for `segment`."""
        item_count = len(self.inputs.shop.items.ids)
        cache = self._item_caches.get(segment) or ItemCache.create_empty(item_count)
        uncached_items = cache.find_uncached_items(items)
        if len(uncached_items):
            features = self.inputs.get_item_features(segment, uncached_items)
            cache = cache.append_rows(uncached_items, [features])
            self.import_item_cache(segment, cache)
        return cache

    def import_item_cache(self, segment: int, cache: ItemCache) -> None:
        store_item_cache(self._item_caches, segment, cache)

    def clear_cache(self) -> None:
        """Discard the cached scores, after the model has trained further."""
        self._item_score_cache.clear()

    def _get_item_features(self, segment: int, items: Ints) -> Floats:
        cache = self.export_item_cache(segment, items)
        return cache.arrays[0].take(cache.row_by_item[items], axis=0)

    def _get_item_scores(self, segment: int, user: Ints, candidates: Ints) -> Floats:
        """Score each candidate once in a segment. Other items may not have been listed yet."""
        item_scores = self._item_score_cache.get(segment)
        if item_scores is None:
            item_scores = np.full(len(self.inputs.shop.items.ids), np.nan)
            self._item_score_cache.clear()
            self._item_score_cache[segment] = item_scores
        items = np.unique(candidates[np.isnan(item_scores[candidates])])
        if len(items):
            requests = Requests(self.inputs, segment, user, items[None])
            item_scores[items] = self._call_model(requests)[0]
        return item_scores[candidates]

    def _call_model(self, requests: Requests) -> Floats:
        expected_shape = requests.candidates.shape
        scores = np.asarray(self._model.score(requests))
        if scores.shape != expected_shape or scores.dtype.kind not in "buif":
            raise ModelError(
                f"score must return numbers in the shape of requests.candidates, {expected_shape}, "
                f"not {scores.dtype} in the shape {scores.shape}"
            )
        return scores if scores.dtype.kind == "f" else scores.astype(np.float64)
