"""Snapshots that give features for each candidate. They contain only arrays, for storage."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.arrays import NOT_STORED, Floats, Ints, StoredAs, Strings, zero_columns
from recsys.features.catalog import Catalog, ShopData
from recsys.hashing import hash_content
from recsys.text.counts import find_word_indices


class PairRequests(NamedTuple):
    """The (requests,) `users` and Unix `times`, with (requests, candidates) `candidates`.

    Attributes:
        item_vectors: The (items, size) text vectors of all items.
    """

    users: Ints
    candidates: Ints
    times: Ints
    item_vectors: Floats


@dataclass(frozen=True)
class CandidateFeatures:
    """A feature table. `values` is (rows, columns), with the same columns at every step.

    Attributes:
        removed_groups: The ablated groups. A subclass zeroes those that aren't columns of `values`.
    """

    values: Annotated[Floats, StoredAs("values")]
    removed_groups: Annotated[frozenset[str], NOT_STORED] = field(default=frozenset(), kw_only=True)

    @property
    def request_delay(self) -> int | None:
        """The seconds before a request up to which purchases count. None: its segment's start."""
        return None

    @cached_property
    def content_hash(self) -> bytes:
        """A digest of the type and of every field, including `removed_groups`."""
        return hash_content(self)

    def remove_group(self, name: str, columns: Sequence[int]) -> Self:
        """Return a copy in which the group `name`, with `columns` of `values`, is zero."""
        values = zero_columns(self.values, columns)
        return replace(self, values=values, removed_groups=self.removed_groups | {name})

    def get_row_count(self, catalog: Catalog) -> int:
        """Return the number of rows that `values` must have."""
        raise NotImplementedError

    def get_item_features(self, shop_data: ShopData, items: Ints) -> Floats:
        """Return (items, width) features."""
        raise NotImplementedError

    def get_user_features(self, shop_data: ShopData, users: Ints) -> Floats:
        """Return (users, width) features."""
        return np.zeros((len(users), 0), np.float32)

    def get_pair_features(self, shop_data: ShopData, requests: PairRequests) -> Floats:
        """Return (requests, candidates, width) features."""
        return np.zeros((*requests.candidates.shape, 0), np.float32)


@dataclass(frozen=True)
class ByItem(CandidateFeatures):
    """Features with one row for each item of the shop."""

    def get_row_count(self, catalog: Catalog) -> int:
        return len(catalog.title_indices)

    def get_item_features(self, shop_data: ShopData, items: Ints) -> Floats:
        return self.values[items]


@dataclass(frozen=True)
class ByWord(CandidateFeatures):
    """Features with one row for each catalog word: 0 at its baseline level, positive if rising.

    An item's features are the weighted mean of its words' rows. A word's effect on a score is the
    change when its row is masked, that is, replaced by zeros.
    """

    def get_row_count(self, catalog: Catalog) -> int:
        return len(catalog.words)

    def get_row_words(self, catalog: Catalog) -> Strings:
        """Return the word of each row."""
        return catalog.words

    def get_item_projections(self, catalog: Catalog, items: Ints) -> list[sparse.csr_array]:
        """Return new (items, rows) weight matrices, one for each group of item features."""
        return [catalog.weights[items]]

    def get_attention_keys(self) -> tuple[Ints, Floats]:
        """Return the rows to which every item attends, and their word vectors."""
        return np.zeros(0, np.int64), np.zeros((0, 0), np.float32)

    def get_item_features(
        self, shop_data: ShopData, items: Ints, masked_rows: Ints | None = None
    ) -> Floats:
        """Return (items, width) features. `masked_rows` has a row to mask, or -1, for each item."""
        projections = self.get_item_projections(shop_data.catalog, items)
        if masked_rows is not None:
            for projection in projections:
                masked_by_entry = np.repeat(masked_rows, np.diff(projection.indptr))
                projection.data[projection.indices == masked_by_entry] = 0
        values = self.values.astype(np.float32)
        return np.hstack([projection @ values for projection in projections])

    def find_rising_words(self, catalog: Catalog, items: Ints) -> tuple[Ints, Strings]:
        """Return the pairs (index in `items`, rising word that affects that item) as two arrays."""
        zeros = sparse.csr_array((len(items), len(self.values)))
        item_indices, rows = sum(self.get_item_projections(catalog, items), zeros).nonzero()
        attention_rows, _ = self.get_attention_keys()
        attending_items = np.repeat(np.arange(len(items)), len(attention_rows))
        item_indices = np.append(item_indices, attending_items)
        rows = np.append(rows, np.tile(attention_rows, len(items)))
        is_rising = (self.values[rows] > 0).any(axis=1)
        return item_indices[is_rising], self.get_row_words(catalog)[rows[is_rising]]

    def find_word_rows(self, catalog: Catalog, words: Strings) -> Ints:
        """Return the row of each of `words`, or -1."""
        return find_word_indices(self.get_row_words(catalog), words)
