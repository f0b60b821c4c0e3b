"""Reads an external model's scores: one row for each request, candidate and seed."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import DataError, format_truncated
from recsys.io.tables import cells
from recsys.io.tables.formats import FORMAT_SUFFIXES, READ_ERRORS, detect_format
from recsys.io.tables.lines import DecodingError
from recsys.io.tables.reader import ColumnBatch, TableFileReader
from recsys.io.tables.schema import TableSchema
from recsys.paths.storage_path import StoragePath

SCORES_SCHEMA = pa.schema(
    {"request_id": pa.string(), "item_id": pa.string(), "score": pa.float64(), "seed": pa.int64()}
)
REQUIRED_COLUMNS = ("request_id", "item_id", "score")
BATCH_ROWS = 200_000
_NUMBER_PATTERN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED_NUMBER_PATTERN = r"^[+-]?[1-9]\d{0,2}(,\d{3})+$"


def read_scores(path: StoragePath) -> pa.Table:
    """Read a file in any table format as `SCORES_SCHEMA`. `seed` defaults to 0.

    Raises:
        DataError: If the file is unreadable, or a column or a value is missing or invalid.
    """
    if not path.is_file():
        raise DataError(f"the scores file {path} doesn't exist, or is not a file")
    if detect_format(path) is None:
        raise DataError(f"{path} must have one of the suffixes {', '.join(FORMAT_SUFFIXES)}")
    schema = TableSchema("scores", {name: (name,) for name in REQUIRED_COLUMNS}, REQUIRED_COLUMNS)
    reader = TableFileReader(
        select_columns=lambda names: list(_match_columns(names).values()),
        locate_required_columns=schema.locate_required_columns,
        has_time_column=False,
        encoding="utf-8",
        quoted=True,
        is_posts_table=False,
        batch_size=BATCH_ROWS,
        skipped=Counter(),
    )
    try:
        return _parse_batches(reader.iter_batches(path))
    except (DecodingError, UnicodeError):
        raise DataError(f"{path} is not UTF-8 text: save it as UTF-8 or as Parquet") from None
    except READ_ERRORS as error:
        raise DataError(f"{path}: {error}") from None


def convert_scores(frame: Any) -> pa.Table:
    """Convert a pandas, Polars or Arrow table, as `read_scores` reads a file."""
    try:
        table = pa.table(frame)
        names = _match_columns(table.column_names).values()
        batches = table.to_batches(BATCH_ROWS)
        return _parse_batches({name: batch[name] for name in names} for batch in batches)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise DataError(
            f"scores must be a path or a table, and this {type(frame).__name__} can't be converted "
            f"to a table: {error}"
        ) from None


def _match_columns(file_names: Iterable[str]) -> dict[str, str]:
    """Return the file's spelling of each column of `SCORES_SCHEMA` that it has."""
    names = list(file_names)
    spellings = {}
    for column in SCORES_SCHEMA.names:
        matches = [name for name in names if cells.to_match_key(name) == cells.to_match_key(column)]
        if len(matches) > 1:
            raise DataError(f"more than one column is named {column!r}")
        if matches:
            spellings[column] = matches[0]
        elif column in REQUIRED_COLUMNS:
            raise DataError(
                f"no column {column!r} among {format_truncated(names)}: scores need "
                f"{', '.join(REQUIRED_COLUMNS)}, and may have seed"
            )
    return spellings


def _parse_batches(batches: Iterable[ColumnBatch]) -> pa.Table:
    tables = [
        pa.table(
            {
                column: _normalize_column(column, batch[name])
                for column, name in _match_columns(batch).items()
            }
        )
        for batch in batches
    ]
    if not sum(map(len, tables)):
        raise DataError("there are no rows of scores")
    table = pa.concat_tables(tables, promote_options="default")
    for name in table.column_names:
        _check_values(table, name, pc.is_valid(table[name]), "must not be empty or NaN")
    seeds = pa.repeat(0, len(table))
    if "seed" in table.column_names:
        is_integer = pc.match_substring_regex(table["seed"], r"^-?\d{1,18}$")
        _check_values(table, "seed", is_integer, "must be an integer")
        seeds = table["seed"]
    columns = [table["request_id"], table["item_id"], _parse_scores(table), seeds]
    return pa.table(columns, SCORES_SCHEMA.names).cast(SCORES_SCHEMA)


def _normalize_column(name: str, values: cells.CellValues) -> pa.ChunkedArray:
    """Return trimmed strings. Floating-point scores stay numbers, so that no digit is lost."""
    if name == "score" and isinstance(values, pa.Array) and pa.types.is_floating(values.type):
        return pa.chunked_array([values.cast(pa.float64())])
    text = cells.normalize_values(values).cast(pa.string())
    return text if name == "score" else cells.normalize_ids(text, name)


def _parse_scores(table: pa.Table) -> pa.ChunkedArray:
    scores = table["score"]
    if scores.type == pa.string():
        # A comma is a decimal mark only if some value rules out a thousands separator.
        with_commas = scores.filter(pc.match_substring(scores, ","))
        is_grouped = pc.match_substring_regex(with_commas, _GROUPED_NUMBER_PATTERN)
        has_points = pc.any(pc.match_substring(scores, ".")).as_py()
        if pc.any(pc.invert(is_grouped)).as_py() and not has_points:
            scores = pc.replace_substring(scores, ",", ".")
        is_number = pc.match_substring_regex(scores, _NUMBER_PATTERN)
        _check_values(table, "score", is_number, "must be a finite number, such as 1234.5")
        scores = scores.cast(pa.float64())
    _check_values(table, "score", pc.is_finite(scores), "must be a finite number")
    return scores


def _check_values(table: pa.Table, name: str, is_valid: pa.ChunkedArray, requirement: str) -> None:
    """Raise `DataError` for the first row of the column `name` that is not valid."""
    index = pc.index(is_valid, False).as_py()
    if index >= 0:
        value = table[name][index].as_py()
        description = "has no value" if value is None else f"has {format_truncated(value)}"
        invalid_count = len(table) - pc.sum(is_valid).as_py()
        raise DataError(
            f"{name} {requirement}, but data row {index + 1:,} {description} "
            f"({invalid_count:,} of {len(table):,} rows are invalid)"
        )
