"""Converts pandas, Polars and Arrow tables to Arrow tables that Parquet can store.

pandas and Polars are never imported here: a caller who passes such a table has imported them.
"""

import hashlib
import sys
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from recsys.errors import DataError, format_truncated
from recsys.io.tables.cells import normalize_values

HASH_BATCH_ROWS = 100_000
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
# Results of `pandas.api.types.infer_dtype` for which Arrow's inference is lossless. It would read
# a mix of naive and zoned datetimes in one zone, and a mix of dates and datetimes as dates.
_UNIFORM_OBJECT_KINDS = ("string", "bytes", "integer", "floating", "decimal", "boolean")

type _NamedColumns = list[tuple[object, pa.Array | pa.ChunkedArray]]


def convert_frame(frame: Any, source: str) -> pa.Table:
    """Return `frame` with string column names, no dictionary columns and no metadata.

    A named pandas index level becomes a column. A column that Parquet can't store becomes text.

    Args:
        frame: A pandas or Polars `DataFrame`, a Polars `LazyFrame`, or any object that exports an
            Arrow stream. It is not modified.
        source: The table's name in error messages.

    Raises:
        DataError: If `frame` is no such table, or has no columns or two with one name.
    """
    if _is_instance(frame, "pandas", "DataFrame"):
        columns = _convert_pandas_frame(frame)
    elif _is_instance(frame, "polars", "DataFrame") or _is_instance(frame, "polars", "LazyFrame"):
        columns = _convert_polars_frame(frame, source)
    else:
        columns = _read_arrow_stream(frame, source)
    names = [_format_column_name(label) for label, _ in columns]
    if not names:
        raise DataError(f"{source} has no columns")
    ((name, count),) = Counter(names).most_common(1)
    if count > 1:
        raise DataError(f"{source}: more than one column is named {format_truncated(name)}")
    return pa.table([_make_storable(column) for _, column in columns], names).combine_chunks()


def has_row_order(frame: object) -> bool:
    """Return False for a query, such as a `LazyFrame`, whose row order may vary between runs."""
    is_dataframe = any(_is_instance(frame, module, "DataFrame") for module in ("pandas", "polars"))
    return is_dataframe or isinstance(frame, pa.Table | pa.RecordBatch)


def hash_table(table: pa.Table, *, ordered: bool = True) -> str:
    """Hash the schema and values of a result of `convert_frame`, and the row order if `ordered`.

    Unlike a hash of Parquet bytes, it does not depend on the version of the writer.
    """
    if not ordered:
        keys = [field.name for field in table.schema if _is_sortable(field.type)]
        table = table.sort_by([(name, "ascending") for name in keys]) if keys else table
    hasher = hashlib.sha256(
        repr([(field.name, str(field.type)) for field in table.schema]).encode()
    )
    for start in range(0, len(table), HASH_BATCH_ROWS):
        for column in table.slice(start, HASH_BATCH_ROWS).columns:
            if pa.types.is_timestamp(column.type):  # formatting them is slow
                column = column.cast(pa.int64())
            sink = pa.BufferOutputStream()
            try:
                csv.write_csv(pa.table({"values": column}), sink)
                hasher.update(sink.getvalue())
            except pa.ArrowException:  # a nested or binary column
                hasher.update(repr(column.to_pylist()).encode())
    return hasher.hexdigest()


def _is_instance(value: object, module_name: str, class_name: str) -> bool:
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, getattr(module, class_name))


def _is_sortable(data_type: pa.DataType) -> bool:
    return not pa.types.is_nested(data_type) and not pa.types.is_float16(data_type)


def _format_column_name(label: object) -> str:
    """Return `label` as text. The levels of a pandas `MultiIndex` are joined with `_`."""
    parts = label if isinstance(label, tuple) else (label,)
    return "_".join(filter(None, map(str, parts)))


def _read_arrow_stream(frame: Any, source: str) -> _NamedColumns:
    cause = ""
    if hasattr(frame, "__arrow_c_stream__"):
        try:
            table = pa.table(frame)
            return list(zip(table.column_names, table.columns, strict=True))
        except _CONVERSION_ERRORS as error:
            cause = f" ({error})"
    raise DataError(
        f"{source} must be a pandas, Polars or Arrow table, or a path; can't read its "
        f"{type(frame).__name__}{cause}"
    )


def _convert_pandas_frame(frame: Any) -> _NamedColumns:
    series_by_label = list(frame.items())
    column_names = {_format_column_name(label) for label in frame.columns}
    for level, label in enumerate(frame.index.names):
        if label is not None and _format_column_name(label) not in column_names:
            series_by_label.append((label, frame.index.get_level_values(level).to_series()))
    return [(label, _convert_pandas_series(series)) for label, series in series_by_label]


def _convert_pandas_series(series: Any) -> pa.Array | pa.ChunkedArray:
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        categories = _make_storable(_convert_pandas_series(series.cat.categories.to_series()))
        return categories.take(pa.array(codes, mask=codes < 0))
    if isinstance(series.dtype, pandas.SparseDtype):
        return _convert_pandas_series(series.sparse.to_dense())

    if pandas.api.types.is_object_dtype(series.dtype):
        is_typed = pandas.api.types.infer_dtype(series) in _UNIFORM_OBJECT_KINDS or all(
            isinstance(value, list | dict | np.ndarray) for value in series.dropna()
        )
    else:  # Arrow stores a period as an ordinal and an interval as a struct
        is_typed = not isinstance(series.dtype, pandas.PeriodDtype | pandas.IntervalDtype)
    if is_typed:
        with suppress(*_CONVERSION_ERRORS):
            return pa.array(series, from_pandas=True)
    return _convert_to_text(series.astype(object).where(series.notna(), None))


def _convert_polars_frame(frame: Any, source: str) -> _NamedColumns:
    polars = sys.modules["polars"]
    try:
        collected = frame.lazy().collect()
    except (polars.exceptions.PolarsError, OSError) as error:
        raise DataError(f"can't collect {source}: {error}") from None

    def convert_series(series: Any) -> pa.Array | pa.ChunkedArray:
        if series.dtype != polars.Object:  # Arrow would get the objects' addresses
            with suppress(*_CONVERSION_ERRORS):  # Arrow has no 128-bit integers
                return series.to_arrow()
        return _convert_to_text(series.to_list())

    return [(series.name, convert_series(series)) for series in collected]


def _make_storable(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `column` in a type that Parquet stores and the readers accept."""
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        if pa.types.is_string_view(data_type.value_type):  # Arrow can't decode these directly
            column = column.cast(pa.dictionary(data_type.index_type, pa.large_string()))
        return _make_storable(column.cast(column.type.value_type))
    if pa.types.is_string(data_type) or pa.types.is_string_view(data_type):
        return column.cast(pa.large_string())
    if not isinstance(data_type, pa.BaseExtensionType):
        with suppress(pa.ArrowException):
            pq.write_table(pa.table({"values": column[:1]}), pa.BufferOutputStream())
            return column
    return _convert_to_text(column.to_pylist())


def _convert_to_text(values: Iterable[object]) -> pa.ChunkedArray:
    """Format Python objects as the readers format the values of a JSON file."""
    return normalize_values([_to_json_cell(value) for value in values]).cast(pa.large_string())


def _to_json_cell(value: object) -> object:
    match value:
        case bytes():
            return value.decode(errors="replace")
        case np.bool_():
            return bool(value)
        case set() | frozenset():
            return sorted(map(_to_json_cell, value), key=str)
        case np.ndarray():
            return _to_json_cell(value.tolist())
        case list() | tuple():
            return [_to_json_cell(element) for element in value]
    return value
