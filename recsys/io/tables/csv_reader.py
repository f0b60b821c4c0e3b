"""Parses CSV and TSV exports, which may have titles, footers, repeated headers or a truncated end.

This uses the standard library's parser because `pyarrow.csv` accepts unbalanced quotes without an
error, can't skip a space before a quote or pad a short row, and does not report line numbers.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from recsys.errors import DataError
from recsys.io.tables.cells import to_match_key
from recsys.io.tables.lines import (
    FOOTER_LINE,
    MAX_RECORD_LENGTH,
    SkipCounts,
    TruncatedFileError,
    validate_encoding,
)

MAX_HEADER_SEARCH_LINES = 50
MAX_COLUMNS = 20_000  # a spreadsheet has 16,384
SAMPLE_ROW_COUNT = 1000  # the rows that an unterminated last row is compared with
MIN_SAMPLE_ROW_COUNT = 10
_BLANK_CHARACTERS = " \t\n\0\x1a\xa0\u3000"
_DATE = re.compile(r"\d+[-/.年]\w+[-/.月]\d+")
_ZERO_PADDED_DATE = re.compile(r"\d{4}[-/.](\d\d[-/.])?0\d")
_TOTALS = {"total", "total:", "totals", "subtotal", "grand total", "合計", "総計", "小計", "```"}
_PROSE = re.compile(r"[^\W\d][ :]|[^\x00-\x7f]|\d rows|^#")

# Returns the index of each required column in a header, or -1. The time column comes first.
type ColumnLocator = Callable[[Sequence[str]], list[int]]


class QuoteError(DataError):
    """A quoted field is malformed, or appears to contain other rows."""


@dataclass
class _RowClassifier:
    """Classifies a row by comparing it with the header and the preceding data rows."""

    header: list[str]
    required_indices: list[int]
    time_index: int | None  # of the required time column, if the table has one
    previous_row: list[str] | None = None
    last_column_samples: deque[str] = field(default_factory=lambda: deque(maxlen=SAMPLE_ROW_COUNT))

    def is_header(self, row: Sequence[str]) -> bool:
        return row[0].lower() == self.header[0].lower() and all(
            to_match_key(cell) == to_match_key(name)
            for cell, name in zip(row, self.header, strict=True)
        )

    def is_footer(self, row: Sequence[str]) -> bool:
        """Return whether `row` is a note such as `Exported on Monday`, or a total."""
        is_incomplete = "" in row and not all(row[index] for index in self.required_indices)
        if row[0].lower() in _TOTALS:
            follows_numeric_id = self.previous_row and re.search(r"\d", self.previous_row[0])
            return bool(is_incomplete or len(self.required_indices) == 1 or follows_numeric_id)
        return is_incomplete and not "".join(row[1:]).strip() and bool(_PROSE.search(row[0]))

    def is_truncated(self, row: Sequence[str], line: str) -> bool:
        """Return whether `row`, whose last `line` has no line break, lacks fields or characters."""
        if any(self.header[len(row) :]):
            return True
        if self.previous_row is None or len(row) != len(self.header) or line.endswith('"'):
            return False
        pattern = _to_time_pattern(row[-1])
        is_shorter = len(pattern) < len(_to_time_pattern(self.previous_row[-1]))
        if self.time_index == len(row) - 1 and is_shorter:
            return True
        # An optional time column may also have blanks, and dates with no time.
        is_new_pattern = pattern not in map(_to_time_pattern, self.last_column_samples)
        if row[-1] and is_shorter and is_new_pattern and _DATE.match(self.previous_row[-1]):
            return True
        return _is_truncated_value(row[-1], self.last_column_samples)

    def may_contain_row(self, lines: Sequence[str]) -> bool:
        """Return whether any of `lines` may be a data row, judging by the format of its time."""
        if self.previous_row is None or self.time_index is None:
            return bool(lines)
        pattern = _to_time_pattern(self.previous_row[self.time_index])
        return any(pattern in _to_time_pattern(line) for line in lines)


def iter_csv_rows(
    lines: Iterator[str],
    locate_required_columns: ColumnLocator,
    has_time_column: bool,
    quoted: bool | None,
    skipped: SkipCounts,
) -> Iterator[list[str]]:
    """Yield the header, and then each data row, padded to the header's length.

    Args:
        lines: The file's lines, with their line breaks.
        locate_required_columns: Used to choose the header line and the delimiter.
        has_time_column: Whether the first required column holds times.
        quoted: Whether quotes delimit fields. None also rejects a field that contains rows.
        skipped: Counter to which footers are added.

    Raises:
        TruncatedFileError: If the last row is incomplete.
        QuoteError: If a quoted field is malformed.
        DataError: If a row has more values than the header, or is in another encoding.
    """
    csv.field_size_limit(MAX_RECORD_LENGTH)
    head, header_index, delimiter = _find_header(lines, locate_required_columns)
    row_lines: list[str] = []  # the physical lines of the row being parsed

    def iter_recorded_lines() -> Iterator[str]:
        for line in chain(head[header_index:], lines):
            row_lines.append(line)
            yield line

    reader = csv.reader(
        iter_recorded_lines(),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if quoted is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    classifier = None
    line_number = header_index + 1
    try:
        for fields in reader:
            content = "".join(fields)
            validate_encoding(content, line_number)
            if quoted is None and len(row_lines) > 1 and _has_unclosed_quote(fields, delimiter):
                raise csv.Error("it appears to contain whole rows (`quoted: true` accepts that)")
            if not content.strip(_BLANK_CHARACTERS):
                pass
            elif classifier is None:
                if len(fields) > MAX_COLUMNS:
                    raise DataError(f"the header has over {MAX_COLUMNS:,} columns")
                required_indices = locate_required_columns(fields)
                time_index = required_indices[0] if has_time_column else None
                classifier = _RowClassifier(fields, required_indices, time_index)
                yield fields
            else:
                row = _pad_row(fields, len(classifier.header), line_number)
                is_terminated = row_lines[-1][-1] == "\n"
                if classifier.is_footer(row):
                    skipped[FOOTER_LINE, 0 if is_terminated else line_number] += 1
                elif not is_terminated and classifier.is_truncated(fields, row_lines[-1]):
                    raise TruncatedFileError(line_number)
                elif not classifier.is_header(row):
                    classifier.previous_row = row
                    classifier.last_column_samples.append(row[-1])
                    yield row
            line_number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        validate_encoding("".join(row_lines), line_number)
        may_be_truncated = "end of data" in str(error) and (
            has_time_column or row_lines[-1][-1] != "\n"
        )
        if may_be_truncated and classifier and not classifier.may_contain_row(row_lines[1:]):
            raise TruncatedFileError(line_number) from None
        raise QuoteError(f"line {line_number}: a quoted field is malformed: {error}") from None


def _find_header(
    lines: Iterator[str], locate_required_columns: ColumnLocator
) -> tuple[list[str], int, str]:
    """Choose the line and the delimiter that give the most required columns, then the most names.

    Returns:
        The lines consumed from `lines`, the header's index among them, and the delimiter.
    """
    head: list[str] = []
    best_score = (-MAX_COLUMNS, 0)
    best_index = 0
    best_delimiter = ","
    for index, line in enumerate(islice(lines, MAX_HEADER_SEARCH_LINES)):
        head.append(line)
        validate_encoding(line, index + 1)
        for delimiter in ",\t;|":
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            missing_count = locate_required_columns(names[:MAX_COLUMNS]).count(-1)
            score = (-missing_count, sum(map(bool, names)))
            if score > best_score:
                best_score = score
                best_index = index
                best_delimiter = delimiter
        if best_score[0] == 0:  # no required column is missing
            break
    return head, best_index, best_delimiter


def _pad_row(row: list[str], column_count: int, line_number: int) -> list[str]:
    if len(row) == column_count:
        return row
    if any(row[column_count:]):
        raise DataError(
            f"line {line_number}: {len(row):,} fields, but the header has {column_count:,}; quote "
            "any value that contains the delimiter"
        )
    return row[:column_count] + [""] * (column_count - len(row))


def _is_truncated_value(value: str, samples: Sequence[str]) -> bool:
    """Return whether `value` is only a prefix of the few formats that its column's `samples` have.

    A format is a value with each digit replaced, so `16` is a prefix of `2500`.
    """
    formats = {re.sub(r"\d", "9", sample) for sample in samples}
    has_few_formats = len(samples) >= MIN_SAMPLE_ROW_COUNT and len(formats) <= len(samples) / 3
    if not has_few_formats and not (value and _ZERO_PADDED_DATE.match(samples[-1])):
        return False
    value_format = re.sub(r"\d", "9", value)
    return value_format not in formats and any(other.startswith(value_format) for other in formats)


def _to_time_pattern(text: str) -> str:
    """Return a string that is equal for any two times in the same format."""
    text = re.sub(r"(?<![\d:])\d\d?(?!\d)", "#", re.sub(r"\.\d+", "", text))
    return re.sub(r"\d", "9", re.sub(r"[A-Za-z]+", "a", text))


def _has_unclosed_quote(row: Sequence[str], delimiter: str) -> bool:
    """Return whether a line inside a field matches the format of this row's ids and times.

    An unquoted text that starts with a quote extends to the next row that ends with one.
    """
    pattern_by_index = {
        index: _to_digit_pattern(value)
        for index, value in enumerate(row)
        if "\n" not in value and "9" in _to_digit_pattern(value)
    }
    if not pattern_by_index:
        return False
    embedded_rows = (line.split(delimiter) for value in row for line in value.splitlines()[1:])
    return any(
        len(cells) == len(row)
        and all(_to_digit_pattern(cells[index]) == form for index, form in pattern_by_index.items())
        for cells in embedded_rows
    )


def _to_digit_pattern(value: str) -> str:
    return re.sub(r"\d+", "9", value)
