"""Reads one file of the KDD Cup 2012 layout as typed columns."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv

from recsys.errors import DataError, format_truncated
from recsys.io.follows.files import COLUMNS_BY_FILE, FollowFiles
from recsys.io.tables import READ_ERRORS, open_decompressed
from recsys.paths.storage_path import READ_BLOCK_BYTES, StoragePath

FILES_ALLOWED_EMPTY = ("user_action",)
MAX_TITLE_LINES = 20  # before the first row
DELIMITER_NAMES = {"\t": "tabs", ",": "commas", ";": "semicolons"}
_NOT_TEXT_MESSAGE = "the file is not plain UTF-8 text; save it as UTF-8"
# pandas and spreadsheets write 12 as `12.0`, whereas `12.000` may be twelve thousand.
_INTEGER_PATTERN = r"^\+?(?P<digits>-?\d{1,18})(?:\.00?)?$"

type ColumnTypes = Mapping[str, pa.DataType]


@dataclass(frozen=True)
class _FileLayout:
    skipped_line_count: int  # titles and headers before the first row
    delimiter: str
    field_count: int  # in the first row


def read_contest_file(files: FollowFiles, name: str) -> pa.Table:
    """Return the columns `COLUMNS_BY_FILE[name]`, without titles, a header or blank rows.

    Strings are trimmed, and integers are never null.

    Raises:
        DataError: If the file is unreadable or empty, or a row does not match the columns.
    """
    file = files[name]
    column_types = COLUMNS_BY_FILE[name]
    try:
        layout = _detect_layout(file, list(column_types))
        if layout is None:
            table = pa.schema(column_types).empty_table()
        else:
            table = _read_rows(file, layout, column_types)
        if not len(table) and name not in FILES_ALLOWED_EMPTY:
            raise DataError("the file is empty")
    except READ_ERRORS as error:
        raise DataError(f"{file} (with the columns {', '.join(column_types)}): {error}") from None
    return table


def parse_integers(texts: pa.Array | pa.ChunkedArray, name: str) -> pa.Array:
    """Convert the strings of the column `name` to int64. An empty string becomes null."""
    matches = pc.extract_regex(texts, _INTEGER_PATTERN)
    invalid_texts = texts.filter(pc.and_(matches.is_null(), pc.not_equal(texts, "")))
    if len(invalid_texts):
        raise DataError(
            f"{name} must be a whole number of up to 18 digits, not "
            f"{format_truncated(invalid_texts[0].as_py())}"
        )
    return pc.struct_field(matches, "digits").cast(pa.int64())


def _detect_layout(file: StoragePath, column_names: Sequence[str]) -> _FileLayout | None:
    """Find the first line with a field that starts with a digit. Return None if there is no row."""
    with open_decompressed(file) as stream:
        text = stream.read(READ_BLOCK_BYTES).decode("utf-8-sig", "replace")
    if "\0" in text:
        raise DataError(_NOT_TEXT_MESSAGE)
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=MAX_TITLE_LINES + 1)[: MAX_TITLE_LINES + 1]

    def count_matching_lines(delimiter: str) -> int:
        """Count the lines whose first field ends at `delimiter`. No field may contain a tab."""
        other_delimiters = "" if delimiter == "\t" else ",;"
        pattern = rf'[" ]*\d[^\t{other_delimiters}]*{delimiter}'
        return sum(bool(re.match(pattern, line)) for line in lines)

    delimiter = max(DELIMITER_NAMES, key=count_matching_lines)
    for line_index, line in enumerate(lines):
        fields = [field.strip('" ').casefold() for field in line.split(delimiter)]
        if any(field[:1].isdigit() for field in fields):
            if count_matching_lines(delimiter):
                return _FileLayout(line_index, delimiter, _count_fields(line, delimiter))
            break
        for index, field in enumerate(fields):
            if field in column_names and column_names.index(field) != index and len(fields) > 1:
                raise DataError(
                    f"the header has {field} in column {index + 1}, but it must be in column "
                    f"{column_names.index(field) + 1}"
                )
    if re.search(r"\d|\S\s*[\r\n]\s*\w", text):  # more than a header
        raise DataError(
            f"none of the first {MAX_TITLE_LINES} lines starts with an id (an integer) followed by "
            "a tab, a comma or a semicolon"
        )
    return None


def _count_fields(line: str, delimiter: str) -> int:
    return re.sub('"[^"]*"', "", line).count(delimiter) + 1


def _read_rows(file: StoragePath, layout: _FileLayout, column_types: ColumnTypes) -> pa.Table:
    extra_indices = range(len(column_types), layout.field_count)
    extra_types = {f"column {index + 1}": pa.string() for index in extra_indices}
    all_types = {**column_types, **extra_types}
    try:
        table = _parse_csv(file, layout, all_types)
    except pa.ArrowInvalid:  # Arrow's own conversion is fast and compact, but strict
        table = _parse_csv(file, layout, dict.fromkeys(all_types, pa.binary()))
    table = pa.table(
        {name: _convert_column(table[name], name, dtype) for name, dtype in all_types.items()}
    )
    for name in extra_types:
        if pc.any(pc.not_equal(table[name], "")).as_py():
            message = f"the file has a {name}, but only {len(column_types)} are expected"
            if layout.delimiter == ";":
                message += "; a field that holds semicolons needs quotes"
            raise DataError(message)
    return _drop_blank_rows(table.select(list(column_types)))


def _parse_csv(file: StoragePath, layout: _FileLayout, column_types: ColumnTypes) -> pa.Table:
    invalid_rows = []

    def handle_invalid_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{layout.delimiter}"):
            return "skip"
        invalid_rows.append(row)
        return "error"

    # With threads, the invalid row that is reported would not be deterministic.
    read_options = csv.ReadOptions(
        use_threads=False, skip_rows=layout.skipped_line_count, column_names=list(column_types)
    )
    try:
        with open_decompressed(file) as stream:
            return csv.read_csv(
                stream,
                read_options,
                csv.ParseOptions(
                    delimiter=layout.delimiter, invalid_row_handler=handle_invalid_row
                ),
                csv.ConvertOptions(column_types=column_types, null_values=[""]),
            )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        row = invalid_rows[0]
        raise DataError(
            f"the row {format_truncated(row.text)} should have {len(column_types)} fields with "
            f"{DELIMITER_NAMES[layout.delimiter]} between them, but has {row.actual_columns}"
        ) from None


def _convert_column(column: pa.ChunkedArray, name: str, dtype: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_integer(column.type):
        return column
    try:
        texts = pc.utf8_trim_whitespace(column.cast(pa.string()))
    except pa.ArrowInvalid:
        raise DataError(_NOT_TEXT_MESSAGE) from None
    return parse_integers(texts, name) if pa.types.is_integer(dtype) else texts


def _drop_blank_rows(table: pa.Table) -> pa.Table:
    """Drop the rows that have no value, and raise `DataError` for any other null."""
    if any(column.null_count for column in table.columns):
        has_value_expressions = [
            pc.field(name) != "" if dtype == pa.string() else pc.field(name).is_valid()
            for name, dtype in zip(table.schema.names, table.schema.types, strict=True)
        ]
        table = table.filter(reduce(or_, has_value_expressions))
    for name in table.column_names:
        if table[name].null_count:
            row = table.filter(table[name].is_null()).slice(0, 1).to_pylist()[0]
            row_text = ", ".join("" if value is None else str(value) for value in row.values())
            raise DataError(f"the row {format_truncated(row_text)} has no {name}")
    return table
