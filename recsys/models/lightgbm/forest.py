"""LightGBM's trees as arrays, which are stored and evaluated without LightGBM."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from recsys.arrays import Array, Floats, Ints, to_read_only
from recsys.errors import ModelError

MAX_LEAVES = 256  # the kernel holds a leaf's index in a byte
MAX_BINS = 255  # of one feature, also in a byte
_THRESHOLD_SLOTS = 256  # a multiple of the kernel's THRESHOLD_STRIDE

# The stored name and the type of each field of `Forest`, which are part of the bundle format.
_STORED_FIELDS = {
    "column_features": ("column.feature", np.int32),
    "nan_values": ("column.nan_value", np.float32),
    "thresholds": ("column.thresholds", np.float32),
    "split_leaves": ("split.leaf", np.uint8),
    "split_columns": ("split.column", np.int32),
    "split_bins": ("split.bin", np.uint8),
    "leaf_values": ("leaf.value", np.float64),
}
_PADDING_BIN = MAX_BINS  # no value has a higher bin, so such a split moves no row
_ZERO_THRESHOLD = np.float32(1e-35)  # LightGBM reads a value up to this magnitude as 0


class _Split(NamedTuple):
    tree: int
    position: int
    leaf: int
    column: tuple[int, float]  # a feature, and the value that replaces NaN in it
    threshold: float


@dataclass(frozen=True, eq=False)
class Forest:
    """A sum of trees. Each starts with every row in leaf 0, and its split k creates leaf k + 1.

    A column is a feature with a replacement for NaN. A value's bin is the number of the column's
    thresholds that are below it.

    Attributes:
        column_features: (columns,) index of the feature.
        nan_values: (columns,) value that replaces NaN.
        thresholds: (columns, 256) in ascending order, padded with infinity.
        split_leaves: (trees, splits) leaf that is split.
        split_columns: (trees, splits) column that is compared.
        split_bins: (trees, splits) highest bin that stays. The other rows move to the new leaf.
        leaf_values: (trees, splits + 1) scores.
    """

    column_features: Ints
    nan_values: Floats
    thresholds: Floats
    split_leaves: Ints
    split_columns: Ints
    split_bins: Ints
    leaf_values: Floats

    @classmethod
    def from_model_dump(cls, dump: Mapping[str, Any]) -> "Forest":
        """Convert the result of `Booster.dump_model`.

        The booster must have numerical features, `zero_as_missing=False`, `max_bin <= MAX_BINS` and
        `num_leaves <= MAX_LEAVES`.
        """
        trees = dump["tree_info"]
        leaf_count = max((tree["num_leaves"] for tree in trees), default=1)
        leaf_values = np.zeros((len(trees), leaf_count))
        splits = [
            split
            for index, tree in enumerate(trees)
            for split in _iter_splits(tree["tree_structure"], index, 0, leaf_values[index])
        ]
        splits_by_column: dict[tuple[int, float], list[_Split]] = {}
        for split in splits:
            splits_by_column.setdefault(split.column, []).append(split)

        shape = len(trees), leaf_count - 1
        split_leaves = np.zeros(shape, np.uint8)
        split_columns = np.zeros(shape, np.int32)
        split_bins = np.full(shape, _PADDING_BIN, np.uint8)
        thresholds = np.full((len(splits_by_column), _THRESHOLD_SLOTS), np.inf, np.float32)
        for column, column_splits in enumerate(splits_by_column.values()):
            tree_indices, positions, leaves, _, values = zip(*column_splits, strict=True)
            distinct, bins = np.unique(_round_down(np.array(values)), return_inverse=True)
            thresholds[column, : len(distinct)] = distinct
            split_leaves[tree_indices, positions] = leaves
            split_columns[tree_indices, positions] = column
            split_bins[tree_indices, positions] = bins
        return cls(
            np.array([feature for feature, _ in splits_by_column], np.int32),
            np.array([nan_value for _, nan_value in splits_by_column], np.float32),
            thresholds,
            split_leaves,
            split_columns,
            split_bins,
            leaf_values,
        )

    @classmethod
    def from_state(cls, state: Mapping[str, Array]) -> "Forest":
        """Invert `to_state`.

        Raises:
            ModelError: If the arrays are inconsistent. The kernel would read out of bounds.
        """
        arrays = {
            field: np.ascontiguousarray(state[name], dtype)
            for field, (name, dtype) in _STORED_FIELDS.items()
        }
        forest = cls(**arrays)
        column_count = len(forest.column_features)
        tree_count, leaf_count = forest.leaf_values.shape
        split_arrays = forest.split_leaves, forest.split_columns, forest.split_bins
        if (
            forest.nan_values.shape != (column_count,)
            or forest.thresholds.shape != (column_count, _THRESHOLD_SLOTS)
            or any(array.shape != (tree_count, leaf_count - 1) for array in split_arrays)
            or not np.isin(forest.split_columns, np.arange(column_count)).all()
            or (forest.column_features < 0).any()
        ):
            raise ModelError("the stored trees have inconsistent shapes or indices: train again")
        return forest

    def to_state(self) -> dict[str, Array]:
        """Return the arrays by their stored names."""
        return {name: getattr(self, field) for field, (name, _) in _STORED_FIELDS.items()}

    def predict(self, *blocks: Floats) -> Floats:
        """Return the scores of features, which are rounded to float32.

        The last axes of `blocks`, concatenated, are the features. Their other axes are broadcast to
        the shape of the result, and a value that is shared in that way is binned only once.
        """
        # Imported late: numba takes half a second to load.
        from recsys.kernels.trees import ROW_STRIDE, compute_bins, sum_trees

        edges = [0, *accumulate(block.shape[-1] for block in blocks)]
        features, nan_values, thresholds, split_columns = self._columns_by_feature
        if len(features) and features[-1] >= edges[-1]:
            raise ModelError(
                f"the trees read {features[-1] + 1} features, but only {edges[-1]} were given"
            )
        shape = np.broadcast_shapes(*(block.shape[:-1] for block in blocks))
        row_count = math.prod(shape)
        bins = np.empty((len(features), row_count + -row_count % ROW_STRIDE), np.uint8)
        unpadded_bins = bins[:, :row_count].reshape(len(features), *shape)  # a view
        column_ranges = pairwise(features.searchsorted(edges).tolist())
        for block, edge, (start, end) in zip(blocks, edges[:-1], column_ranges, strict=True):
            if start < end:
                columns = features[start:end] - edge, nan_values[start:end], thresholds[start:end]
                rows = to_read_only(block, np.float32).reshape(-1, block.shape[-1])
                block_bins = compute_bins(rows, *columns)
                unpadded_bins[start:end] = block_bins.reshape(end - start, *block.shape[:-1])
        splits = self.split_leaves, split_columns, self.split_bins
        scores: Floats = sum_trees(bins, row_count, splits, self.leaf_values)
        return scores.reshape(shape)

    @cached_property
    def _columns_by_feature(self) -> tuple[Ints, Floats, Floats, Ints]:
        """The columns' features, NaN values and thresholds, and `split_columns`, by feature."""
        order = np.argsort(self.column_features)
        columns = self.column_features[order], self.nan_values[order], self.thresholds[order]
        return *columns, np.argsort(order)[self.split_columns]


def _iter_splits(
    node: Mapping[str, Any], tree: int, leaf: int, leaf_values: Floats
) -> Iterator[_Split]:
    """Yield the splits below `node`, which began as `leaf`, and fill the tree's `leaf_values`."""
    if "split_index" not in node:
        leaf_values[leaf] = node["leaf_value"]
        return
    # LightGBM reads NaN as 0 in a feature that had none in training.
    nan_value = 0.0
    if node["missing_type"] == "NaN":
        nan_value = -np.inf if node["default_left"] else np.inf
    position = node["split_index"]
    yield _Split(tree, position, leaf, (node["split_feature"], nan_value), node["threshold"])
    yield from _iter_splits(node["left_child"], tree, leaf, leaf_values)
    yield from _iter_splits(node["right_child"], tree, position + 1, leaf_values)


def _round_down(thresholds: Floats) -> Floats:
    """Round to float32 such that `x <= threshold` is unchanged for every finite float32 x."""
    limits = np.finfo(np.float32)
    rounded = thresholds.clip(limits.min, limits.max).astype(np.float32)
    is_above = (rounded > thresholds) & (rounded > limits.min)
    is_above |= rounded == -_ZERO_THRESHOLD
    return np.nextafter(rounded, -np.inf, out=rounded, where=is_above)
