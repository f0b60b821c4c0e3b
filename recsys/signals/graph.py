"""The word graph (section 4.2): an edge joins two words whose mutual information exceeds φ."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints, StoredAs
from recsys.settings import Between, Section


@dataclass(frozen=True)
class GraphSettings(Section):
    name = "graph"
    costly = True
    phi: Annotated[float, Between(-20, 20)] = 2.0
    window: Annotated[int, Between(1, 720)] = 24
    min_count: Annotated[int, Between(1, 10**9)] = 2


@dataclass(frozen=True)
class GcnSettings(Section):
    """`epochs` and `lr` apply to the link prediction training on each snapshot."""

    name = "gcn"
    costly = True
    depth: Annotated[int, Between(1, 8)] = 2
    size: Annotated[int, Between(2, 512)] = 32
    epochs: Annotated[int, Between(1, 200)] = 3
    lr: Annotated[float, Between(1e-6, 1)] = 0.003


@dataclass(frozen=True)
class WordPairs:
    """Sorted pairs of word indices, with their pointwise mutual information."""

    first: Annotated[Ints, StoredAs("first")]
    second: Annotated[Ints, StoredAs("second")]
    mi: Annotated[Floats, StoredAs("mi")]

    def filter_by_threshold(self, phi: float) -> "WordPairs":
        """Return the pairs with `mi > phi`, which are the graph's edges."""
        is_edge = self.mi > phi
        return WordPairs(self.first[is_edge], self.second[is_edge], self.mi[is_edge])


def compute_pmi(
    posts: sparse.csr_array, min_count: int, target_words: Ints | None = None
) -> WordPairs:
    """Compute the pointwise mutual information ln(N(w1,w2)·|T| / (N(w1)·N(w2))).

    Args:
        posts: (posts, words) incidence matrix. |T| counts every row, including empty ones.
        min_count: Pairs that share fewer posts are omitted.
        target_words: If set, return the pairs of any `first` word with a different `second` word
            from this array. Otherwise return all pairs with `first < second`.
    """
    if target_words is None:
        from recsys.kernels.cooccurrence import count_cooccurrences  # loads numba

        counts = count_cooccurrences(posts, min_count).tocoo()
        first, second = counts.row, counts.col
        pair_counts = counts.data
    else:
        target_words = np.sort(target_words)
        counts = sparse.csr_array(posts.T @ posts[:, target_words]).sorted_indices().tocoo()
        is_kept = (counts.row != target_words[counts.col]) & (counts.data >= min_count)
        first = counts.row[is_kept]
        second = target_words[counts.col[is_kept]]
        pair_counts = counts.data[is_kept]
    post_count, word_count = posts.shape
    word_counts = np.bincount(posts.indices, minlength=word_count).astype(np.float64)
    ratios = (
        pair_counts.astype(np.float64) * post_count / (word_counts[first] * word_counts[second])
    )
    return WordPairs(first.astype(np.int32), second.astype(np.int32), np.log(ratios))
