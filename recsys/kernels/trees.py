"""Inference for a sum of decision trees, without branches on the data.

A tree is its splits in the order of their creation: split k moves some rows of one leaf to the new
leaf k + 1. Replaying the splits on a block of rows reads memory in order and compares bytes, so
LLVM vectorizes it. The cost is proportional to the number of leaves, whatever the depth. A
split that can move no row of a block is skipped, as are many below a split on a user's feature.

The arguments are described at `recsys.models.lightgbm.forest.Forest`.
"""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints

BLOCK_SIZE = 2048  # rows, so that the bins of 200 columns fit in the L2 cache
ROW_STRIDE = 128  # rows in one iteration of an unrolled AVX2 loop over bytes
THRESHOLD_STRIDE = 8  # must divide the width of `thresholds`
_BINNING_ROWS = 256  # so that their features stay in the cache while each column is read
_TREE_STRIDE = 4  # trees whose values are added in one pass over the scores
_MAX_VALUE = np.finfo(np.float32).max  # replaces infinity, so that a split can separate it from NaN

type Splits = tuple[Ints, Ints, Ints]


@njit(cache=True, nogil=True)
def compute_bins(
    features: Floats, column_features: Ints, nan_values: Floats, thresholds: Floats
) -> Ints:
    """Return the (columns, rows) bins of (rows, width) `features`. No index is checked."""
    bins = np.empty((len(column_features), len(features)), np.uint8)
    values = np.empty(_BINNING_ROWS, np.float32)
    counts = np.empty(_BINNING_ROWS, np.int32)  # as wide as `values`, so that lanes align
    for start in range(0, len(features), _BINNING_ROWS):
        block = features[start : start + _BINNING_ROWS]
        for column in range(len(column_features)):
            feature = np.uint64(column_features[column])
            nan_value = nan_values[column]
            for row in range(len(block)):
                values[row] = block[row, feature]
            for row in range(len(block)):
                values[row] = nan_value if np.isnan(values[row]) else min(values[row], _MAX_VALUE)
                counts[row] = 0
            # Counting vectorizes, and takes less time than a binary search.
            for first in range(0, thresholds.shape[1], THRESHOLD_STRIDE):
                if thresholds[column, first] == np.inf:
                    break
                for row in range(len(block)):
                    count = counts[row]
                    for offset in range(THRESHOLD_STRIDE):
                        count += values[row] > thresholds[column, np.uint64(first + offset)]
                    counts[row] = count
            for row in range(len(block)):
                bins[column, np.uint64(start + row)] = counts[row]
    return bins


@njit(cache=True, nogil=True)
def sum_trees(bins: Ints, row_count: int, splits: Splits, leaf_values: Floats) -> Floats:
    """Return the (row_count,) float64 sums of the values of the leaves that each row reaches.

    `bins` is (columns, rows), padded to a multiple of `ROW_STRIDE` rows with any values. No index
    is checked.
    """
    split_leaves, split_columns, split_bins = splits
    tree_count, leaf_count = leaf_values.shape
    scores = np.zeros(row_count, np.float64)
    leaves = np.zeros((_TREE_STRIDE, BLOCK_SIZE), np.uint8)
    values = np.zeros((_TREE_STRIDE, leaf_count), np.float64)
    bin_ranges = np.zeros((len(bins), 2), np.uint8)
    may_have_rows = np.zeros(leaf_count, np.bool_)
    for start in range(0, row_count, BLOCK_SIZE):
        offset = np.uint64(start)  # unsigned, since a check for negative indices prevents SIMD
        block_scores = scores[start : start + BLOCK_SIZE]
        padded_count = min(BLOCK_SIZE, bins.shape[1] - start)
        for column in range(len(bins)):
            low = high = bins[column, offset]
            for row in range(len(block_scores)):
                low = min(low, bins[column, offset + np.uint64(row)])
                high = max(high, bins[column, offset + np.uint64(row)])
            bin_ranges[column, 0], bin_ranges[column, 1] = low, high

        for tree in range(tree_count + -tree_count % _TREE_STRIDE):
            slot = tree % _TREE_STRIDE
            for leaf in range(leaf_count):
                values[slot, leaf] = leaf_values[tree, leaf] if tree < tree_count else 0
            for row in range(padded_count):
                leaves[slot, row] = 0
            may_have_rows[0] = True
            for split in range(leaf_count - 1 if tree < tree_count else 0):
                old_leaf, new_leaf = split_leaves[tree, split], np.uint8(split + 1)
                column, last_left_bin = split_columns[tree, split], split_bins[tree, split]
                moves_rows = may_have_rows[old_leaf] & (bin_ranges[column, 1] > last_left_bin)
                may_have_rows[new_leaf] = moves_rows
                may_have_rows[old_leaf] &= bin_ranges[column, 0] <= last_left_bin
                for row in range(padded_count if moves_rows else 0):
                    is_right = bins[column, offset + np.uint64(row)] > last_left_bin
                    is_moved = (leaves[slot, row] == old_leaf) & is_right
                    # `max` gives a plain store, where `if` would prevent vectorization.
                    leaves[slot, row] = max(leaves[slot, row], np.uint8(new_leaf * is_moved))
            if slot == _TREE_STRIDE - 1:
                for row in range(len(block_scores)):
                    score = block_scores[row]
                    for other_slot in range(_TREE_STRIDE):
                        score += values[other_slot, leaves[other_slot, row]]
                    block_scores[row] = score
    return scores
