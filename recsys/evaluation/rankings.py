"""The result of scoring requests: the purchased item's rank, and each request's best items."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recsys.arrays import Bools, Floats, Ints, Strings
from recsys.data.shop import Shop
from recsys.data.timeline import Split
from recsys.evaluation.candidates import CandidateBatch


@dataclass(frozen=True)
class ItemFacts:
    """What metrics know about the items, by item index.

    Attributes:
        vectors: (items, size) text vectors.
        buyer_counts: (items,) numbers of distinct buyers in the training period.
        user_count: The number of distinct buyers of any item in the training period.
        on_sale_count: The number of items that are on sale at any time in the evaluated period.
    """

    ids: Strings
    vectors: Floats
    buyer_counts: Ints
    user_count: int
    on_sale_count: int

    @classmethod
    def from_shop(cls, shop: Shop, vectors: Floats, split: Split) -> "ItemFacts":
        item_count = len(shop.items.ids)
        purchases = shop.purchases.select_between(*shop.timeline.get_split_range("train"))
        pairs = np.unique(purchases.user * item_count + purchases.item)
        is_on_sale = shop.items.is_on_sale_during(*shop.timeline.get_split_range(split))
        return cls(
            shop.items.ids,
            vectors,
            np.bincount(pairs % item_count, minlength=item_count),
            len(shop.get_training_users()),
            int(is_on_sale.sum()),
        )


class _RequestColumns(NamedTuple):
    purchased_items: Ints
    score: Floats
    higher_count: Ints
    tie_count: Ints
    top_items: Ints


@dataclass(frozen=True)
class Rankings:
    """How one model ranked the candidates of each request.

    Attributes:
        purchased_items: (requests,) item indices.
        score: (requests,) score of the purchased item.
        higher_count: (requests,) number of negatives with a higher score.
        tie_count: (requests,) number of negatives with an equal score.
        top_items: (requests, k) item indices, best first and padded with -1. Equal scores are in
            the order of the items' ids, as in a server's reply.
    """

    purchased_items: Ints
    score: Floats
    higher_count: Ints
    tie_count: Ints
    top_items: Ints
    items: ItemFacts

    @classmethod
    def from_scores(
        cls, scored_batches: Iterable[tuple[CandidateBatch, Floats]], items: ItemFacts, depth: int
    ) -> "Rankings":
        """Rank batches that are paired with the scores of their `sorted_candidates`.

        Raises:
            FloatingPointError: If a score is NaN or infinite.
        """
        columns = [_rank_batch(batch, scores, depth) for batch, scores in scored_batches]
        return cls(*_RequestColumns(*map(np.concatenate, zip(*columns, strict=True))), items)

    def __len__(self) -> int:
        return len(self.score)

    def select_requests(self, rows: Bools | Ints) -> "Rankings":
        return replace(
            self, **{name: getattr(self, name)[rows] for name in _RequestColumns._fields}
        )


def _rank_batch(batch: CandidateBatch, scores: Floats, depth: int) -> _RequestColumns:
    if not np.isfinite(scores).all():
        raise FloatingPointError("the model returned a score that is NaN or infinite")
    candidates, is_valid, purchased_columns = batch.sorted_candidates
    purchased_scores = np.take_along_axis(scores, purchased_columns[:, None], axis=1)
    top_items = np.full((len(scores), depth), -1)
    if depth:
        order = np.argsort(np.where(is_valid, -scores, np.inf), axis=1, kind="stable")[:, :depth]
        top_items[:, : order.shape[1]] = np.take_along_axis(
            np.where(is_valid, candidates, -1), order, axis=1
        )
    return _RequestColumns(
        purchased_items=batch.purchases.item,
        score=purchased_scores[:, 0],
        higher_count=((scores > purchased_scores) & is_valid).sum(axis=1),
        tie_count=((scores == purchased_scores) & is_valid).sum(axis=1) - 1,
        top_items=top_items,
    )
