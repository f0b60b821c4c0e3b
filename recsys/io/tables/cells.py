"""Normalizes column names, and converts the values of every file format to trimmed strings."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Context, Decimal
from functools import lru_cache
from numbers import Number
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from recsys.errors import DataError, format_truncated
from recsys.io.tables.json_reader import DecimalString

MAX_ID_LENGTH = 1000  # characters
# What databases, spreadsheets, pandas and R write for a missing value.
MISSING_VALUES = pa.array(
    [*csv.ConvertOptions().null_values, "\\N", "None", "NaT", "<NA>", "#REF!", "#VALUE!", "#NAME?"]
)
# Includes the zero dates of MySQL and .NET.
_ZERO_TIME_PATTERN = r"^(?:-|0(?:\.0+)?|000[01][-/]0[01][-/]0[01].*)$"

type CellValues = Sequence[Any] | pa.Array


def normalize_column_name(name: str) -> str:
    """Return `name` in NFKC and lowercase, with underscores for whitespace."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(maxsize=1024)
def to_match_key(name: str) -> str:
    """Return a key that is equal for `user_id`, `userId` and `User-ID`."""
    return normalize_column_name(name).replace("_", "").replace("-", "")


def _to_string_array(values: Sequence[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.string())
    except (UnicodeError, pa.ArrowException):  # JSON can hold lone surrogates and nested values
        encoded_values = [_format_value(value).encode(errors="replace") for value in values]
        return pa.array(encoded_values, pa.string())


def _format_value(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case Decimal():
            return f"{value.normalize(Context(prec=76)):f}"
        case list():
            return "|".join(map(_format_value, value))
        case dict():  # such as MongoDB's {"$date": …}
            return _format_value(list(value.values()))
    return str(value)


def format_typed_prices(values: CellValues) -> CellValues:
    """Format numbers as strings. The number 1.125 becomes `1.1250`, so it is not read as 1,125."""
    prices = values.to_pylist() if isinstance(values, pa.Array) else values
    return [
        re.sub(r"\.\d{3}$", r"\g<0>0", _format_value(price))
        if isinstance(price, DecimalString | Number)
        else price
        for price in prices
    ]


def normalize_values(values: CellValues) -> pa.ChunkedArray:
    """Convert `values` to trimmed strings, with null for a blank. Timestamps keep their type."""
    if isinstance(values, pa.Array) and (
        pa.types.is_nested(values.type) or pa.types.is_decimal(values.type)
    ):
        values = values.to_pylist()
    array = values if isinstance(values, pa.Array) else _to_string_array(values)
    column = pa.chunked_array([array])
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_floating(column.type):  # pandas stores integers as floats if any is missing
        column = pc.if_else(pc.is_nan(column), None, column)
        # A larger float has lost digits. It keeps its exponent, so `normalize_ids` rejects it.
        is_exact = pc.less(pc.abs(column), 2.0**53 if column.type == pa.float64() else 2.0**24)
        if pc.all(pc.and_(is_exact, pc.equal(column, pc.floor(column)))).as_py():
            column = column.cast(pa.int64())
    text = pc.utf8_trim_whitespace(pc.ascii_rtrim(column.cast(pa.string()), "\0"))
    return pc.if_else(pc.equal(text, ""), None, text)


def nullify_missing(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace markers such as `NULL` and `#N/A` with null."""
    return pc.if_else(pc.is_in(column, MISSING_VALUES), None, column)


def nullify_zero_times(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace placeholders such as `0000-00-00`, and missing-value markers, with null."""
    if column.type != pa.string():
        return column
    is_zero = pc.match_substring_regex(column, _ZERO_TIME_PATTERN)
    return nullify_missing(pc.if_else(is_zero, None, column))


def normalize_ids(ids: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Remove spreadsheet formatting, as in `12.0` and `="007"`, from the id column `name`.

    Raises:
        DataError: If an id exceeds `MAX_ID_LENGTH`, or was rounded to scientific notation.
    """
    long_ids = ids.filter(pc.greater(pc.utf8_length(ids), MAX_ID_LENGTH))
    if len(long_ids):
        example = format_truncated(long_ids[0].as_py())
        raise DataError(f"{name} {example} is over {MAX_ID_LENGTH:,} characters long")
    rounded_ids = ids.filter(pc.match_substring_regex(ids, r"^\d([.,]\d+)?[eE]\+\d\d?$"))
    if len(rounded_ids):
        raise DataError(
            f"{name} {rounded_ids[0]} was rounded to scientific notation; export the column as text"
        )
    return pc.replace_substring_regex(ids, r'^(?:(\d+)[.,]00?|="(.*)")$', r"\1\2")
