"""Frequent keyword itemsets by Fast Distributed Mining (FDM).

Each shard of users proposes its locally frequent itemsets, and all shards count the proposals.
An itemset's support is the mean over users of its minimum keyword weight. Weights are fixed-point
integers, so sums are exact and the result does not depend on the sharding.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Bools, Ints, StoredAs

WEIGHT_SCALE = 10**6  # the fixed-point value of a weight of 1
MAX_SHARD_PAIRS = 4_000_000  # pairs of keywords of the same user; bounds a shard's memory
PADDING = -1

ShardFunction = Callable[[sparse.csr_array], Ints]
ShardMapper = Callable[[ShardFunction], Iterable[Ints]]  # applies it to every shard, in any order


@dataclass(frozen=True)
class FrequentItemsets:
    """Itemsets by descending support and then ascending size, so each follows all its subsets.

    Attributes:
        keywords: (itemsets, max_size) keyword indices. Each row ascends and ends with `PADDING`.
        totals: (itemsets,) support, multiplied by `WEIGHT_SCALE` and by `user_count`.
        user_count: Number of users with at least one keyword.
    """

    keywords: Annotated[Ints, StoredAs("keywords")]
    totals: Annotated[Ints, StoredAs("totals")]
    user_count: Annotated[int, StoredAs("users")]

    def __len__(self) -> int:
        return len(self.totals)

    def __getitem__(self, rows: Bools | Ints | slice) -> "FrequentItemsets":
        return FrequentItemsets(self.keywords[rows], self.totals[rows], self.user_count)

    @property
    def sizes(self) -> Ints:
        """The number of keywords in each itemset."""
        keyword_counts: Ints = (self.keywords != PADDING).sum(axis=1)
        return keyword_counts

    @property
    def min_support(self) -> float:
        """The support of the last itemset."""
        return float(self.totals[-1] / self.user_count / WEIGHT_SCALE)

    def filter_itemsets(
        self, min_support: float, max_size: int, max_count: int
    ) -> "FrequentItemsets":
        """Return the itemsets that mining with these stricter limits would find."""
        is_frequent = self.totals >= _to_fixed_point(min_support) * self.user_count
        return self[is_frequent & (self.sizes <= max_size)][:max_count]

    def get_subset_totals(self, itemsets: Ints) -> Ints:
        """Return, at [i, j], the total of `itemsets[i]` without keyword j, or 0 if infrequent."""
        size = itemsets.shape[1]
        subsets = self[self.sizes == size - 1]
        subset_keywords = subsets.keywords[:, : size - 1]
        totals = np.append(subsets.totals, 0)  # index -1 selects the 0
        columns = [
            totals[_find_rows(subset_keywords, np.delete(itemsets, column, axis=1))]
            for column in range(size)
        ]
        return np.column_stack(columns)


def split_into_shards(
    keywords: sparse.csr_array, min_shard_count: int = 1
) -> list[sparse.csr_array]:
    """Split (users, keywords) weights into fixed-point shards with about equal pair counts.

    Users without keywords are dropped. Empty shards are omitted.
    """
    weights = np.rint(keywords.data * WEIGHT_SCALE).astype(np.int64)
    matrix = sparse.csr_array((weights, keywords.indices, keywords.indptr), keywords.shape)
    matrix = matrix[np.diff(matrix.indptr) > 0].sorted_indices()
    cumulative_pairs = np.append(0, np.diff(matrix.indptr).astype(np.int64) ** 2).cumsum()
    pair_count = int(cumulative_pairs[-1])
    shard_count = max(min_shard_count, -(-pair_count // MAX_SHARD_PAIRS))
    targets = np.linspace(0, pair_count, shard_count + 1)
    boundaries = np.unique(np.searchsorted(cumulative_pairs, targets))
    return [matrix[start:end] for start, end in pairwise(boundaries)]


def mine_frequent_itemsets(
    map_shards: ShardMapper, user_count: int, min_support: float, max_size: int, max_count: int
) -> FrequentItemsets:
    """Find the `max_count` most frequent itemsets within `min_support` and `max_size`.

    A globally frequent itemset is frequent in at least one shard, and so are all its subsets.

    Args:
        map_shards: Applies a function to each shard from `split_into_shards`.
        user_count: Total number of rows in the shards.
        min_support: Minimum support of an itemset.
        max_size: Maximum number of keywords in an itemset.
        max_count: Maximum number of itemsets.
    """
    frequent = FrequentItemsets(
        np.zeros((0, max_size), np.int64), np.zeros(0, np.int64), user_count
    )
    for size in range(1, max_size + 1):
        if len(frequent) == max_count:
            # The result is full, so a new itemset must be at least as frequent as the last.
            threshold = int(frequent.totals[-1]) // user_count
        else:
            threshold = _to_fixed_point(min_support)
        proposals = map_shards(partial(_find_locally_frequent, frequent, size, threshold))
        candidates = np.unique(np.concatenate([np.zeros((0, size), int), *proposals]), axis=0)
        if size > 1:
            candidates = candidates[frequent.get_subset_totals(candidates).all(axis=1)]
        if not len(candidates):
            break

        local_totals = list(map_shards(partial(_compute_local_totals, frequent, candidates)))
        padded = np.pad(candidates, ((0, 0), (0, max_size - size)), constant_values=PADDING)
        merged = FrequentItemsets(
            np.concatenate([frequent.keywords, padded]),
            np.concatenate([frequent.totals, np.sum(local_totals, axis=0)]),
            user_count,
        )
        order = np.argsort(-merged.totals, kind="stable")
        frequent = merged[order].filter_itemsets(min_support, max_size, max_count)
    return frequent


def _to_fixed_point(support: float) -> int:
    return max(1, round(support * WEIGHT_SCALE))


def _find_locally_frequent(
    frequent: FrequentItemsets, size: int, threshold: int, shard: sparse.csr_array
) -> Ints:
    itemsets, totals = _count_itemsets(frequent, size, shard)
    locally_frequent: Ints = itemsets[totals >= threshold * shard.shape[0]]
    return locally_frequent


def _compute_local_totals(
    frequent: FrequentItemsets, candidates: Ints, shard: sparse.csr_array
) -> Ints:
    itemsets, totals = _count_itemsets(frequent, candidates.shape[1], shard)
    candidate_totals: Ints = np.append(totals, 0)[_find_rows(itemsets, candidates)]
    return candidate_totals


def _count_itemsets(
    frequent: FrequentItemsets, size: int, shard: sparse.csr_array
) -> tuple[Ints, Ints]:
    """Return the shard's itemsets of `size` keywords whose prefixes are `frequent`, and totals."""
    if size > 1:
        column_keywords = np.sort(frequent.keywords[frequent.sizes == 1, 0])
        shard = shard[:, column_keywords]
    else:
        column_keywords = np.arange(shard.shape[1])
    column_count = len(column_keywords)
    row_ends = np.repeat(shard.indptr[1:], np.diff(shard.indptr))  # by CSR entry

    # An occurrence is one itemset in one user's row. These three arrays have a value for each.
    itemset_indices = shard.indices
    min_weights = shard.data
    last_entries = np.arange(shard.nnz)  # the CSR entry of the itemset's last keyword
    itemsets = column_keywords[:, None]
    for prefix_size in range(1, size):
        # Extend each occurrence of a frequent prefix with every later keyword in its row.
        frequent_prefixes = frequent.keywords[frequent.sizes == prefix_size, :prefix_size]
        is_frequent = _find_rows(frequent_prefixes, itemsets) >= 0
        child_counts = (row_ends[last_entries] - last_entries - 1) * is_frequent[itemset_indices]
        parents = np.repeat(np.arange(len(last_entries)), child_counts)
        entry_offsets = last_entries + 1 - child_counts.cumsum() + child_counts
        last_entries = np.arange(len(parents)) + entry_offsets[parents]
        min_weights = np.minimum(min_weights[parents], shard.data[last_entries])
        codes = itemset_indices[parents].astype(np.int64) * column_count
        codes += shard.indices[last_entries]
        codes, itemset_indices = np.unique(codes, return_inverse=True)
        itemsets = np.column_stack(
            [itemsets[codes // column_count], column_keywords[codes % column_count]]
        )
    totals = np.zeros(len(itemsets), np.int64)
    np.add.at(totals, itemset_indices, min_weights)
    return itemsets, totals


def _find_rows(table: Ints, queries: Ints) -> Ints:
    """Return the index of each row of `queries` among the distinct rows of `table`, or -1."""
    all_rows = np.concatenate([table, queries])
    codes = np.zeros(len(all_rows), np.int64)
    for column in all_rows.T:
        codes = np.unique(codes * (column.max(initial=0) + 1) + column, return_inverse=True)[1]
    index_by_code = np.full(len(all_rows), -1)
    index_by_code[codes[: len(table)]] = np.arange(len(table))
    return index_by_code[codes[len(table) :]]
