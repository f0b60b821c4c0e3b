"""A network with frozen weights, whose item encodings are cached across requests."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property

import torch

from recsys.arrays import Array, Floats, Ints
from recsys.models.inputs import ModelInputs
from recsys.models.item_cache import ItemCache, store_item_cache
from recsys.models.network_scorer import ItemEncoding, NetworkFactory, NetworkScorer
from recsys.tensors import flush_denormals, to_tensor


@dataclass(frozen=True)
class ItemEncodingCache(ItemCache):
    """The item encoder's outputs for one segment."""

    is_single: bool = False  # as in `ItemEncoding`

    @cached_property
    def encoding(self) -> ItemEncoding:
        """`arrays` as tensors. Converting a read-only array is too slow for every request."""
        tensors = [to_tensor(array, torch.device("cpu")) for array in self.arrays]
        return ItemEncoding(tensors, self.is_single)

    def __getstate__(self) -> dict[str, object]:
        """Pickle no tensor, since only arrays are shared through Ray's object store."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


class InferenceScorer(NetworkScorer):
    """A `NetworkScorer` on the CPU that encodes each item at most once per cached segment."""

    def __init__(
        self, create_network: NetworkFactory, inputs: ModelInputs, weights: Mapping[str, Array]
    ) -> None:
        super().__init__(create_network, inputs, seed=0, device=torch.device("cpu"))
        self.import_weights(weights)
        self._item_caches: dict[int, ItemEncodingCache] = {}

    @torch.inference_mode()
    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        user_batch = self._build_user_batch(segment, users, candidates, times)
        cache = self.export_item_cache(segment, candidates)
        rows = to_tensor(cache.row_by_item[candidates], self.device)
        with flush_denormals():
            logits = self.score_pairs(user_batch, cache.encoding, rows)
        return logits.numpy()

    @torch.no_grad()
    def export_item_cache(self, segment: int, items: Ints) -> ItemEncodingCache:
        """Encode the uncached items among `items` and return the cache for `segment`."""
        item_count = len(self.item_vectors)
        cache = self._item_caches.get(segment) or ItemEncodingCache.create_empty(item_count)
        uncached_items = cache.find_uncached_items(items)
        if len(uncached_items):
            with flush_denormals():
                encoding = self.encode_items(self._build_item_batch(segment, uncached_items))
            arrays = [tensor.contiguous().numpy() for tensor in encoding.tensors]
            cache = replace(cache.append_rows(uncached_items, arrays), is_single=encoding.is_single)
            self.import_item_cache(segment, cache)
        return cache

    def import_item_cache(self, segment: int, cache: ItemEncodingCache) -> None:
        store_item_cache(self._item_caches, segment, cache)
