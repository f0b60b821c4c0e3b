"""Negative sampling.

A purchase's negatives are the items on sale at its time that its user did not buy in that segment.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recsys.arrays import Bools, Ints
from recsys.data.shop import Purchases, Shop
from recsys.data.timeline import Split

SAMPLED_NEGATIVE_COUNT = 99
MAX_BATCH_PAIRS = 2**20


class SortedCandidates(NamedTuple):
    """Each request's candidates in the order of their ids, which hides the purchased item.

    Attributes:
        items: (purchases, candidates) item indices. Padding is last, and repeats the largest index.
        valid_mask: (purchases, candidates), False for padding.
        purchased_columns: (purchases,) column of the purchased item.
    """

    items: Ints
    valid_mask: Bools
    purchased_columns: Ints


@dataclass(frozen=True)
class CandidateBatch:
    """Purchases from one segment, with the candidates to rank for each.

    Attributes:
        candidates: (purchases, 1 + negatives) item indices. Column 0 is the purchased item, which
            also pads a row that has too few negatives.
        valid_mask: (purchases, 1 + negatives), False for padding.
    """

    segment: int
    purchases: Purchases
    candidates: Ints
    valid_mask: Bools

    @cached_property
    def sorted_candidates(self) -> SortedCandidates:
        largest_items = self.candidates.max(axis=1, keepdims=True)
        items = np.sort(np.where(self.valid_mask, self.candidates, largest_items), axis=1)
        valid_mask = np.arange(items.shape[1]) < self.valid_mask.sum(axis=1, keepdims=True)
        return SortedCandidates(items, valid_mask, (items < self.candidates[:, :1]).sum(axis=1))

    def select_requests(self, rows: slice) -> "CandidateBatch":
        return CandidateBatch(
            self.segment, self.purchases[rows], self.candidates[rows], self.valid_mask[rows]
        )

    @property
    def query(self) -> tuple[int, Ints, Ints, Ints]:
        """The arguments of `Scorer.score` for evaluation."""
        return self.segment, self.purchases.user, self.sorted_candidates.items, self.purchases.time


class NegativeSampler:
    """A sampler of negatives for the purchases in one segment.

    Each purchase's negatives have consecutive ordinals from 0, so sampling needs no rejection step.

    Attributes:
        item_pool: Sorted indices of the items that are on sale at any time in the segment.
        negative_counts: (purchases,) number of negatives of each purchase.
    """

    def __init__(self, shop: Shop, segment: int) -> None:
        self.segment = segment
        self.purchases = shop.get_segment_purchases(segment)
        self.item_pool = shop.get_segment_candidates(segment).astype(np.int32)
        self._sale_changes = self._list_sale_changes(shop)

        pool_size = len(self.item_pool)
        user_keys = self.purchases.user * pool_size
        pair_keys = np.unique(user_keys + np.searchsorted(self.item_pool, self.purchases.item))
        self._purchased_indices = pair_keys % pool_size
        self._purchased_starts = np.searchsorted(pair_keys, user_keys)
        self._purchased_ends = np.searchsorted(pair_keys, user_keys + pool_size)

        no_ordinals = np.zeros((len(self.purchases), 0), np.int64)
        _, self.negative_counts = self._select_negatives(no_ordinals, slice(None))

    def sample_with_replacement(self, count: int, rng: np.random.Generator) -> CandidateBatch:
        """Sample `count` negatives per purchase, uniformly and independently."""
        shape = (len(self.negative_counts), count)
        return self._build_batch(rng.integers(self.negative_counts.clip(1)[:, None], size=shape))

    def sample_without_replacement(self, count: int, rng: np.random.Generator) -> CandidateBatch:
        """Sample `count` distinct negatives per purchase, or all of them if there are fewer."""
        ordinals = np.tile(np.arange(count), (len(self.negative_counts), 1))
        for row in np.flatnonzero(self.negative_counts > count):
            ordinals[row] = rng.choice(self.negative_counts[row], count, replace=False)
        return self._build_batch(ordinals)

    def iter_all_negatives(self, rows: Ints) -> Iterator[CandidateBatch]:
        """Yield `purchases[rows]` with all their negatives, in batches of bounded size."""
        batch_size = max(1, MAX_BATCH_PAIRS // len(self.item_pool))
        for start in range(0, len(rows), batch_size):
            batch_rows = rows[start : start + batch_size]
            ordinals = np.arange(self.negative_counts[batch_rows].max())
            yield self._build_batch(np.tile(ordinals, (len(batch_rows), 1)), batch_rows)

    def _build_batch(self, ordinals: Ints, rows: Ints | slice = slice(None)) -> CandidateBatch:
        purchases = self.purchases[rows]
        pool_indices, _ = self._select_negatives(ordinals, rows)
        is_negative = pool_indices >= 0
        positives = purchases.item[:, None]
        negatives = np.where(is_negative, self.item_pool[pool_indices], positives)
        valid_mask = np.insert(is_negative, 0, True, axis=1)
        candidates = np.hstack([positives, negatives])
        return CandidateBatch(self.segment, purchases, candidates, valid_mask)

    def _select_negatives(self, ordinals: Ints, rows: Ints | slice) -> tuple[Ints, Ints]:
        """Return the pool index of each ordinal (-1 if out of range) and the negative counts."""
        # Imported late: numba takes half a second to load, and most commands sample no negatives.
        from recsys.kernels.candidates import select_candidates

        exclusions = (
            self._purchased_starts[rows],
            self._purchased_ends[rows],
            self._purchased_indices,
        )
        times = np.array(self.purchases.time[rows])  # numba would recompile for a read-only view
        selection: tuple[Ints, Ints] = select_candidates(
            len(self.item_pool), self._sale_changes, exclusions, times, ordinals
        )
        return selection

    def _list_sale_changes(self, shop: Shop) -> tuple[Ints, Ints, Ints]:
        """List the availability changes in the segment, in time order.

        Every item counts as on sale until its first change.

        Returns:
            Times, indices into `item_pool`, and steps: 1 for going off sale, -1 for going on sale.
        """
        start, end = shop.timeline.edges[self.segment : self.segment + 2]
        items = shop.items
        gaps = items.gaps
        pool = self.item_pool
        in_pool = np.isin(gaps.item, pool)
        pool_indices = np.arange(len(pool))
        # The intervals off sale: before the first window, between windows, and after the last.
        indices = np.concatenate(
            [pool_indices, np.searchsorted(pool, gaps.item[in_pool]), pool_indices]
        )
        off_starts = np.concatenate(
            [np.full(len(pool), start), gaps.start[in_pool], items.available_until[pool]]
        )
        off_ends = np.concatenate(
            [items.available_from[pool], gaps.end[in_pool], np.full(len(pool), end)]
        )
        in_segment = off_starts.clip(min=start) < off_ends.clip(max=end)
        times = np.concatenate([off_starts[in_segment], off_ends[in_segment]])
        steps = np.repeat([1, -1], in_segment.sum())
        order = np.argsort(times, kind="stable")
        return times[order], np.tile(indices[in_segment], 2)[order], steps[order]


def list_nonempty_segments(shop: Shop, split: Split) -> list[int]:
    """List the segments of `split` that have at least one purchase."""
    segments = shop.timeline.get_split_segments(split)
    return [segment for segment in segments if len(shop.get_segment_purchases(segment))]


def build_sampled_candidates(shop: Shop, split: Split, seed: int) -> list[CandidateBatch]:
    """Build one batch per nonempty segment of `split`, with 99 negatives per purchase.

    A segment's sample depends only on `seed` and on that segment.
    """
    batches = []
    for segment in list_nonempty_segments(shop, split):
        rng = np.random.default_rng([seed, shop.timeline.get_segment_start(segment) % 2**32])
        sampler = NegativeSampler(shop, segment)
        batches.append(sampler.sample_without_replacement(SAMPLED_NEGATIVE_COUNT, rng))
    return batches


def iter_full_candidates(
    shop: Shop, split: Split, max_pairs: int, seed: int
) -> Iterator[CandidateBatch]:
    """Yield the purchases of `split` with all their negatives.

    If the (purchase, candidate) pairs exceed `max_pairs`, yield a random sample of the purchases
    that has about that many pairs.
    """
    samplers = [NegativeSampler(shop, segment) for segment in list_nonempty_segments(shop, split)]
    purchase_counts = np.array([len(sampler.purchases) for sampler in samplers])
    pair_count = sum(int((1 + sampler.negative_counts).sum()) for sampler in samplers)
    sample_size = max(1, max_pairs * int(purchase_counts.sum()) // pair_count)
    is_sampled = np.random.default_rng(seed).permutation(purchase_counts.sum()) < sample_size
    segment_masks = np.split(is_sampled, purchase_counts.cumsum()[:-1])
    for sampler, mask in zip(samplers, segment_masks, strict=True):
        yield from sampler.iter_all_negatives(np.flatnonzero(mask))
