"""CPU kernel for the link prediction gradient, which avoids copying embeddings for each pair."""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints


@njit(cache=True, fastmath=True, error_model="numpy")
def accumulate_link_gradient(
    gradient: Floats, embeddings: Floats, pairs: Ints, is_positive: bool
) -> None:
    """Add the gradient of the summed logistic loss of `pairs` to `gradient`.

    Args:
        gradient: (nodes, size), updated in place.
        embeddings: (nodes, size). A pair's logit is the dot product of its embeddings.
        pairs: (2, pairs) int64 node indices.
        is_positive: Whether the pairs are edges or negative samples.
    """
    # Unsigned indices skip numba's negative-index wraparound.
    first_nodes = pairs[0].view(np.uint64)
    second_nodes = pairs[1].view(np.uint64)
    size = embeddings.shape[1]
    logits = np.empty(len(first_nodes), np.float32)
    for pair in range(len(first_nodes)):
        first = embeddings[first_nodes[pair]]
        second = embeddings[second_nodes[pair]]
        logit = np.float32(0)
        for k in range(size):
            logit += first[k] * second[k]
        logits[pair] = logit
    errors = np.float32(1) / (
        np.float32(1) + np.exp((logits if is_positive else -logits).clip(-80, 80))
    )
    for nodes, neighbors in ((first_nodes, second_nodes), (second_nodes, first_nodes)):
        for pair in range(len(first_nodes)):
            gradient_row = gradient[nodes[pair]]
            neighbor = embeddings[neighbors[pair]]
            error = -errors[pair] if is_positive else errors[pair]
            for k in range(size):
                gradient_row[k] += error * neighbor[k]
