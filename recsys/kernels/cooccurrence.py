"""Word co-occurrence counts. Unlike XᵀX, the kernel visits each pair once and drops rare pairs."""

import numpy as np
from numba import njit
from scipy import sparse

from recsys.arrays import Ints


def count_cooccurrences(posts: sparse.csr_array, min_count: int = 1) -> sparse.csr_array:
    """Count the posts that contain each pair of words.

    Args:
        posts: (posts, words) incidence matrix.
        min_count: Pairs with a lower count are omitted.

    Returns:
        A (words, words) strictly upper triangular matrix with sorted indices.
    """
    if not posts.has_sorted_indices:
        posts = posts.sorted_indices()
    word_count = posts.shape[1]
    # Each entry holds its own offset in `posts.indices`. The post's lower-indexed words precede it.
    offsets = sparse.csr_array(
        (np.arange(posts.nnz), posts.indices, posts.indptr), posts.shape
    ).tocsc()
    post_starts = posts.indptr[offsets.indices]
    csc_arrays = _count_pairs(offsets.indptr, post_starts, offsets.data, posts.indices, min_count)
    return sparse.csc_array(csc_arrays, (word_count, word_count)).tocsr()


@njit(cache=True)
def _count_pairs(
    word_indptr: Ints, starts: Ints, stops: Ints, words: Ints, min_count: int
) -> tuple[Ints, Ints, Ints]:
    """Return the data, indices and indptr of the counts in CSC format.

    Occurrence `i` of a word is paired with `words[starts[i]:stops[i]]`.
    """
    word_count = len(word_indptr) - 1
    counts, neighbors, indptr = np.zeros((3, word_count + 1), np.int32)
    pairs = np.empty((word_count, 2), np.int32)
    pair_count = 0
    # Both loops always write and conditionally advance, which avoids unpredictable branches.
    for word in range(word_count):
        neighbor_count = 0
        for occurrence in range(word_indptr[word], word_indptr[word + 1]):
            for neighbor in words[starts[occurrence] : stops[occurrence]]:
                neighbors[neighbor_count] = neighbor
                neighbor_count += counts[neighbor] == 0
                counts[neighbor] += 1
        if pair_count + neighbor_count > len(pairs):
            pairs = np.concatenate((pairs, pairs))
        for neighbor in neighbors[:neighbor_count]:
            pairs[pair_count, 0] = counts[neighbor]
            pairs[pair_count, 1] = neighbor
            pair_count += counts[neighbor] >= min_count
            counts[neighbor] = 0
        indptr[word + 1] = pair_count
    return pairs[:pair_count, 0].copy(), pairs[:pair_count, 1].copy(), indptr
