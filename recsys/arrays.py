"""Type aliases and annotations for arrays, and small array functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Bools = NDArray[np.bool_]
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Strings = NDArray[np.object_]


@dataclass(frozen=True)
class StoredAs:
    """A dataclass field's name in bundles and the store: `Annotated[Floats, StoredAs("mean")]`.

    The stored name is part of the file format. The field's Python name may change freely.
    """

    name: str


NOT_STORED = StoredAs("")  # for a field that has its default value whenever it is stored


def zero_columns(array: Array, columns: Sequence[int]) -> Array:
    """Return `array` with zeros at `columns` of its last axis. The argument is not modified."""
    if not columns:
        return array
    result = array.copy()
    result[..., list(columns)] = 0
    return result


def apply_log1p(values: Floats) -> None:
    """Replace each x by ln(1 + x). Without AVX-512, `np.log1p` takes five times as long."""
    values += 1
    np.log(values, out=values)


def to_read_only(array: Array, dtype: type[np.generic]) -> Array:
    """Return `array` in one numba type, whether or not it is memory-mapped. It is rarely copied."""
    view = np.ascontiguousarray(array, dtype).view()
    view.setflags(write=False)
    return view


def find_sorted_indices(sorted_ids: Array, queries: Array) -> Ints:
    """Return the index of each query in `sorted_ids`, or `len(sorted_ids)` if it is absent."""
    indices = np.searchsorted(sorted_ids, queries)
    return np.where(sorted_ids.take(indices, mode="clip") == queries, indices, len(sorted_ids))


def join_member_weights[A](member_weights: Sequence[Mapping[str, A]]) -> dict[str, A]:
    """Merge the members' arrays, with each member's index as the prefix of its names."""
    return {
        f"{index}.{name}": array
        for index, weights in enumerate(member_weights)
        for name, array in weights.items()
    }
