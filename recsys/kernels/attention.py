"""CPU kernels for attention and its gradient. Each SIMD lane of a tile holds one query.

`keys` is (keys, size) float32, or rows of bits packed into bytes. A byte has only 256 values, so
a product with packed bits is computed with a small lookup table.
"""

import numpy as np
from numba import njit

from recsys.arrays import Array, Floats
from recsys.kernels.simd import VECTOR_WIDTH, broadcast, exp, load_row, maximum, store_row

KEY_BLOCK_SIZE = 128  # a block of keys and its weights fit in the L1 cache
_BYTE_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


@njit(cache=True, nogil=True, error_model="numpy")
def compute_attention(
    keys: Array, bias: Floats, queries: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Compute unnormalized softmax attention, with the keys as values.

    Args:
        keys: (keys, size) floats or packed bits.
        bias: (keys,) added to the scores.
        queries: (tiles, size, VECTOR_WIDTH).
        weights: (tiles, keys, VECTOR_WIDTH) output for the unnormalized weights. With a single
            tile it is a scratch buffer.

    Returns:
        Contexts with the shape of `queries`, and (tiles, 1, VECTOR_WIDTH) sums of the weights.
    """
    contexts = np.zeros_like(queries)
    weight_sums = np.empty((len(queries), 1, VECTOR_WIDTH), np.float32)
    for tile in range(len(queries)):
        scores = weights[tile % len(weights)]
        _score_keys(keys, queries[tile], scores)
        max_score = broadcast(-np.inf)
        weight_sum = broadcast(0)
        for key in range(len(keys)):
            max_score = maximum(load_row(scores, key) + broadcast(bias[key]), max_score)
        for start in range(0, len(keys), KEY_BLOCK_SIZE):
            block_sum = broadcast(0)  # a single running sum would lose precision
            for key in range(start, min(start + KEY_BLOCK_SIZE, len(keys))):
                weight = exp(load_row(scores, key) + broadcast(bias[np.uintp(key)]) - max_score)
                store_row(scores, key, weight)
                block_sum = block_sum + weight
            weight_sum = weight_sum + block_sum
        store_row(weight_sums[tile], 0, weight_sum)
        _accumulate_values(keys, scores, contexts[tile])
    return contexts, weight_sums


@njit(cache=True, nogil=True, error_model="numpy")
def compute_query_gradients(
    keys: Array, weights: Floats, upstream: Floats, centers: Floats
) -> Floats:
    """Compute Σⱼ aⱼ·(u·bⱼ − u·c)·bⱼ for each query, with the shape of `upstream`.

    a is `weights`, b is `keys`, u is `upstream`, c is the context, and `centers` holds u·c.
    """
    gradients = np.zeros_like(upstream)
    score_gradients = np.empty_like(weights[0])
    for tile in range(len(upstream)):
        _score_keys(keys, upstream[tile], score_gradients)
        tile_weights = weights[tile]
        center = load_row(centers[tile], 0)
        for key in range(len(keys)):
            centered = load_row(score_gradients, key) - center
            store_row(score_gradients, key, centered * load_row(tile_weights, key))
        _accumulate_values(keys, score_gradients, gradients[tile])
    return gradients


@njit()
def _score_keys(keys: Array, queries: Floats, out: Floats) -> None:
    """Compute `out = keys @ queries`."""
    if isinstance(keys[0, 0], np.float32):
        _multiply_matrices(keys, queries, out, False)
        return
    table = np.empty((256 * keys.shape[1], VECTOR_WIDTH), np.float32)
    for byte in range(keys.shape[1]):
        _multiply_matrices(_BYTE_BITS, queries[8 * byte :], table[256 * byte :], False)
    for key in range(len(keys)):
        score = broadcast(0)
        for byte in range(keys.shape[1]):
            score = score + load_row(table, 256 * byte + keys[key, byte])
        store_row(out, key, score)


@njit()
def _accumulate_values(keys: Array, weights: Floats, out: Floats) -> None:
    """Compute `out += keys.T @ weights`."""
    if isinstance(keys[0, 0], np.float32):
        for start in range(0, len(keys), KEY_BLOCK_SIZE):
            _multiply_matrices(keys[start : start + KEY_BLOCK_SIZE].T, weights[start:], out, True)
        return
    table = np.zeros((256 * keys.shape[1], VECTOR_WIDTH), np.float32)
    for key in range(len(keys)):
        for byte in range(keys.shape[1]):
            row = 256 * byte + keys[key, byte]
            store_row(table, row, load_row(table, row) + load_row(weights, key))
    for byte in range(keys.shape[1]):
        _multiply_matrices(_BYTE_BITS.T, table[256 * byte :], out[8 * byte :], True)


@njit()
def _multiply_matrices(left: Floats, right: Floats, out: Floats, accumulate: bool) -> None:
    """Write or add `left @ right` to `out`, four rows at a time.

    A final group of fewer than four rows repeats the last row.
    """
    last_row = len(left) - 1
    for row0 in range(0, len(left), 4):
        row1 = min(row0 + 1, last_row)
        row2 = min(row0 + 2, last_row)
        row3 = min(row0 + 3, last_row)
        sum0 = sum1 = sum2 = sum3 = broadcast(0)
        for k in range(left.shape[1]):
            right_row = load_row(right, k)
            sum0 = sum0 + right_row * broadcast(left[np.uintp(row0), k])
            sum1 = sum1 + right_row * broadcast(left[np.uintp(row1), k])
            sum2 = sum2 + right_row * broadcast(left[np.uintp(row2), k])
            sum3 = sum3 + right_row * broadcast(left[np.uintp(row3), k])
        if accumulate:  # all loads precede the stores, because rows may repeat
            sum0 = sum0 + load_row(out, row0)
            sum1 = sum1 + load_row(out, row1)
            sum2 = sum2 + load_row(out, row2)
            sum3 = sum3 + load_row(out, row3)
        store_row(out, row0, sum0)
        store_row(out, row1, sum1)
        store_row(out, row2, sum2)
        store_row(out, row3, sum3)
