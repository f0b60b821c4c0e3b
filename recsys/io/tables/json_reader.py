"""Streams the objects of JSON Lines, a JSON document, or a JavaScript assignment of a list."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NoReturn

from recsys.errors import DataError
from recsys.io.tables.lines import (
    DAMAGED_LINE,
    MAX_RECORD_LENGTH,
    SkipCounts,
    TruncatedFileError,
    iter_complete_lines,
    make_line_length_error,
    validate_encoding,
)

MAX_DAMAGED_LINES = 100
CHUNK_CHARACTERS = 1 << 20
_BLANK_CHARACTERS = " \t\n\0\x1a"  # a crash can leave NULs at the end of a file
_ASSIGNMENT = re.compile(r"\s*(?:window\.YTD|Grailbird\.data)\.[\w.]+\s*=")
_DOCUMENT_START = re.compile(r"\s*(?:\[|\{\s*$|\{.*[\[{]\s*\n)")
_OBJECT_START = re.compile(r'\{\s*(?:"|$)')
_OBJECT_SEPARATOR = re.compile(r"[\s\[\],;\ufeff]*")

type JsonRecord = dict[str, Any]


class DecimalString(str):
    """The source text of a JSON number that has a fraction or an exponent."""


# Decoder options that keep the source text of numbers, so that a long id loses no digit.
NUMBERS_AS_STRINGS: dict[str, Any] = {
    "parse_int": str,
    "parse_float": DecimalString,
    "parse_constant": lambda _: None,
}
_DECODER = json.JSONDecoder(strict=False, **NUMBERS_AS_STRINGS)


def get_object(record: JsonRecord, key: str) -> JsonRecord:
    """Return the object under `key`, or an empty one if the value is missing or of another type."""
    value = record.get(key)
    return value if isinstance(value, dict) else {}


def is_json(first_line: str) -> bool:
    return bool(re.match(r'\s*\[?\s*(?:\{\s*("|$)|$)', first_line) or _ASSIGNMENT.match(first_line))


def iter_json_records(
    head: list[str], rest: Iterator[str], skipped: SkipCounts | None
) -> Iterator[JsonRecord]:
    """Yield a file's top-level objects, and the objects of its top-level lists.

    Args:
        head: Results of `iter_line_chunks`, up to and including the first that is not blank.
        rest: The remaining chunks.
        skipped: Counter for partially written lines, or None to raise an error for them.

    Raises:
        TruncatedFileError: If the file ends inside an object or a list.
        DataError: If the JSON is invalid, or a row is not an object.
    """
    try:
        assignment = _ASSIGNMENT.match(head[-1])
        if assignment or _DOCUMENT_START.match(head[-1]):
            first_chunk = head[-1][assignment.end() :] if assignment else head[-1]
            yield from _parse_json_document(chain(head[:-1], [first_chunk], rest))
        else:
            lines = iter_complete_lines(chain(head, rest), allow_truncation=skipped is not None)
            yield from _parse_json_lines(lines, skipped)
    except RecursionError:
        raise DataError("the JSON is nested too deeply") from None


def _parse_json_lines(lines: Iterable[str], skipped: SkipCounts | None) -> Iterator[JsonRecord]:
    damaged_count = 0
    for line_number, line in enumerate(lines, start=1):
        text = line.strip(_BLANK_CHARACTERS)
        if not text:
            continue
        try:
            record, end = _DECODER.raw_decode(text)
            if end < len(text):
                raise json.JSONDecodeError("extra data after the object", text, end)
        except json.JSONDecodeError as error:
            is_partial_object = _OBJECT_START.match(text)
            if is_partial_object and not line.endswith("\n"):
                raise TruncatedFileError(line_number) from None
            damaged_count += 1
            if not is_partial_object or skipped is None or damaged_count > MAX_DAMAGED_LINES:
                validate_encoding(text, line_number)
                raise DataError(f"line {line_number} is not JSON: {error.msg}") from None
            skipped[DAMAGED_LINE, line_number] += 1  # a restarted collector leaves such a line
        else:
            validate_encoding(text, line_number)
            if not isinstance(record, dict):
                _raise_non_object_error(line_number)
            yield record


def _parse_json_document(chunks: Iterator[str]) -> Iterator[JsonRecord]:
    """Decode one object at a time from a bounded buffer, so that a list may be of any length."""
    buffer = ""
    offset = 0
    line_number = 1  # of the start of `buffer`
    list_depth = 0
    while True:
        separator = _OBJECT_SEPARATOR.match(buffer, offset)
        assert separator  # the pattern also matches an empty string
        offset = separator.end()
        list_depth += separator[0].count("[") - separator[0].count("]")
        try:
            record, end = _DECODER.raw_decode(buffer, offset)
        except json.JSONDecodeError as error:
            message = f"line {line_number + error.lineno - 1} is not JSON: {error.msg}"
            remaining_length = len(buffer[error.pos :].strip())
            is_at_end = "Unterminated" in error.msg or remaining_length < len("false")
            line_number += buffer.count("\n", 0, offset)
            buffer = buffer[offset:]
            offset = 0
            if len(buffer) > MAX_RECORD_LENGTH:
                raise DataError(f"{message}, or {make_line_length_error(line_number)}") from None
            if next_text := _read_chunk(chunks):
                buffer += next_text
                validate_encoding(buffer[:-3], line_number)  # the file may end inside a character
            elif not buffer and not list_depth:
                return
            elif is_at_end:
                raise TruncatedFileError(line_number) from None
            else:
                raise DataError(message) from None
        else:
            if not isinstance(record, dict):
                _raise_non_object_error(line_number + buffer.count("\n", 0, offset))
            yield record
            offset = end


def _read_chunk(chunks: Iterator[str]) -> str:
    """Join the next `chunks`, up to at least `CHUNK_CHARACTERS` or the end of the file."""
    parts = []
    length = 0
    for chunk in chunks:
        parts.append(chunk)
        length += len(chunk)
        if length >= CHUNK_CHARACTERS:
            break
    return "".join(parts)


def _raise_non_object_error(line_number: int) -> NoReturn:
    raise DataError(
        f"line {line_number} has a value that is not a JSON object; write one object for each row"
    )
