"""CSR operations that scipy lacks, or for which scipy would first sort the column indices."""

import numpy as np
from numba import njit
from scipy import sparse

from recsys.arrays import Floats, Ints

_CsrArrays = tuple[Floats, Ints, Ints]  # data, indices, indptr


def encode_one_hot(groups: Ints) -> sparse.csr_array:
    """Return a (len(groups), max(groups) + 1) matrix with 1 at each [i, groups[i]]."""
    return sparse.csr_array((np.ones(len(groups)), (np.arange(len(groups)), groups)))


def compute_squared_row_norms(matrix: sparse.csr_array) -> Floats:
    squares = sparse.csr_array((matrix.data**2, matrix.indices, matrix.indptr), matrix.shape)
    squared_norms: Floats = squares @ np.ones(matrix.shape[1])
    return squared_norms


def compute_row_dot_products(
    left: sparse.csr_array, right: sparse.csr_array, left_rows: Ints, right_rows: Ints
) -> Floats:
    """Compute `(left @ right.T)[left_rows, right_rows]`, fastest if equal `left_rows` adjoin."""
    return _dot_csr_rows(
        _get_csr_arrays(left),
        _get_csr_arrays(right),
        left_rows,
        right_rows.astype(np.int64),
        left.shape[1],
    )


def average_stored_entries(left: sparse.csr_array, right: sparse.csr_array) -> sparse.csr_array:
    """Return the mean where both matrices store an entry, and otherwise the stored entry."""
    arrays = _average_csr_entries(_get_csr_arrays(left), _get_csr_arrays(right), left.shape[1])
    return sparse.csr_array(arrays, left.shape)


def _get_csr_arrays(matrix: sparse.csr_array) -> _CsrArrays:
    return matrix.data, matrix.indices, matrix.indptr


@njit(cache=True)
def _average_csr_entries(left: _CsrArrays, right: _CsrArrays, column_count: int) -> _CsrArrays:
    left_data, left_indices, left_indptr = left
    right_data, right_indices, right_indptr = right
    row_count = len(left_indptr) - 1
    capacity = len(left_data) + len(right_data)
    data = np.empty(capacity)
    indices = np.empty(capacity, np.int64)
    indptr = np.zeros(row_count + 1, np.int64)
    last_entry_by_column = np.full(column_count, -1)  # the latest output entry from `left`
    entry_count = 0
    for row in range(row_count):
        for entry in range(left_indptr[row], left_indptr[row + 1]):
            column = left_indices[entry]
            data[entry_count] = left_data[entry]
            indices[entry_count] = column
            last_entry_by_column[column] = entry_count
            entry_count += 1
        for entry in range(right_indptr[row], right_indptr[row + 1]):
            column = right_indices[entry]
            output_entry = last_entry_by_column[column]
            if output_entry >= indptr[row]:
                data[output_entry] = (data[output_entry] + right_data[entry]) / 2
            else:
                data[entry_count] = right_data[entry]
                indices[entry_count] = column
                entry_count += 1
        indptr[row + 1] = entry_count
    return data[:entry_count], indices[:entry_count], indptr


@njit(cache=True)
def _dot_csr_rows(
    left: _CsrArrays, right: _CsrArrays, left_rows: Ints, right_rows: Ints, column_count: int
) -> Floats:
    left_data, left_indices, left_indptr = left
    right_data, right_indices, right_indptr = right
    dot_products = np.zeros(len(left_rows))
    dense_row = np.zeros(column_count)  # the current row of `left`
    loaded_entries = range(0)
    for pair, left_row in enumerate(left_rows):
        if pair == 0 or left_row != left_rows[pair - 1]:
            for entry in loaded_entries:
                dense_row[left_indices[entry]] = 0
            loaded_entries = range(left_indptr[left_row], left_indptr[left_row + 1])
            for entry in loaded_entries:
                dense_row[left_indices[entry]] = left_data[entry]
        right_row = right_rows[pair]
        total = 0.0
        for entry in range(right_indptr[right_row], right_indptr[right_row + 1]):
            total += dense_row[right_indices[entry]] * right_data[entry]
        dot_products[pair] = total
    return dot_products
