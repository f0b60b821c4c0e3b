"""Converts the cells of an embedding column to packed strings, and those to a matrix.

A packed string is `float32:` and the base64 of a little-endian vector. Like every other value of a
row, it can be grouped, compared and stored as JSON.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Floats, Ints
from recsys.errors import DataError, format_truncated
from recsys.io.tables.cells import MISSING_VALUES, CellValues

EMBEDDING_ROLE = "embedding"
MIN_EMBEDDING_WIDTH = 2
MAX_EMBEDDING_WIDTH = 4096

_PACKED_PREFIX = "float32:"
_PACKED_DTYPE = np.dtype("<f4")
_BLANK_TEXTS = frozenset(MISSING_VALUES.to_pylist())
_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)", re.DOTALL)
# A cell has one kind of separator, so that a decimal comma is rejected instead of misread.
_SEPARATORS = "|;,"


def pack_embeddings(cells: CellValues, item_ids: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Return a packed string for each of the `cells` of the column `name`, or null for a blank.

    Raises:
        DataError: If a cell is not an array of finite numbers. The message has its item's id.
    """
    if isinstance(cells, pa.ExtensionArray):  # such as a fixed-shape tensor
        cells = cells.storage
    values = cells.to_numpy(zero_copy_only=False) if isinstance(cells, pa.Array) else cells
    packed_cells = []
    for row_index, cell in enumerate(values):
        try:
            packed_cells.append(_pack_cell(cell))
        except DataError as error:
            item_id = format_truncated(item_ids[row_index].as_py())
            raise DataError(f"{name} of item_id {item_id} {error}") from None
    return pa.chunked_array([packed_cells], pa.large_string())


def unpack_embeddings(packed: pa.ChunkedArray, width: int) -> Floats:
    """Return (rows, width) vectors, with zeros for a null and for a vector of another width."""
    vectors = np.zeros((len(packed), width), np.float32)
    for row_index in np.flatnonzero(measure_embedding_widths(packed) == width):
        vectors[row_index] = _unpack_cell(packed[row_index].as_py())
    return vectors


def measure_embedding_widths(packed: pa.ChunkedArray) -> Ints:
    """Return the number of values in each packed string, or 0 for a null."""
    lengths = pc.binary_length(packed).fill_null(len(_PACKED_PREFIX)).to_numpy()
    # The padding of base64 adds at most two bytes, which is less than one value.
    return np.asarray((lengths - len(_PACKED_PREFIX)) // 4 * 3 // _PACKED_DTYPE.itemsize)


def _pack_cell(cell: Any) -> str | None:
    if isinstance(cell, str):
        cell = _split_text(cell.strip())
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return None
    if not isinstance(cell, list | np.ndarray):
        raise DataError(f"must be an array of numbers, not {format_truncated(cell)}")
    if not len(cell):
        return None
    try:
        with np.errstate(over="ignore"):
            vector = np.asarray(cell, np.float64).astype(_PACKED_DTYPE)
    except (TypeError, ValueError) as error:
        raise DataError(f"must be a flat array of numbers: {str(error)[:100]}") from None
    if vector.ndim != 1 or not MIN_EMBEDDING_WIDTH <= len(vector) <= MAX_EMBEDDING_WIDTH:
        raise DataError(
            f"must be a flat array of {MIN_EMBEDDING_WIDTH} to {MAX_EMBEDDING_WIDTH:,} numbers, "
            f"but has the shape {vector.shape}"
        )
    is_finite = np.isfinite(vector)
    if not is_finite.all():
        raise DataError(f"has a value that is null, NaN or infinite, at index {is_finite.argmin()}")
    return _PACKED_PREFIX + base64.b64encode(vector.tobytes()).decode()


def _split_text(text: str) -> Sequence[str] | Floats | None:
    """Split an array as JSON, Python, NumPy or PostgreSQL prints it, or unpack a packed string."""
    if text in _BLANK_TEXTS:
        return None
    if text.startswith(_PACKED_PREFIX):
        return _unpack_cell(text)
    if "..." in text:
        raise DataError("was abbreviated with `...`; save the arrays as lists, or as Parquet")
    if match := _BRACKETED.fullmatch(text):
        text = "".join(match.groups(""))
    return text.split(next((separator for separator in _SEPARATORS if separator in text), None))


def _unpack_cell(text: str) -> Floats:
    try:
        content = base64.b64decode(text.removeprefix(_PACKED_PREFIX), validate=True)
        return np.frombuffer(content, _PACKED_DTYPE)
    except ValueError:
        raise DataError(f"is not the base64 of float32 values: {format_truncated(text)}") from None
