"""Splits a text file into lines, and detects truncation, oversized lines and encoding errors.

Undecodable bytes arrive as lone surrogates, so that an encoding error has a line number.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TextIO

from recsys.errors import DataError

MAX_RECORD_LENGTH = 16_000_000  # characters
# Reasons for skipping a line. Runs store these strings.
TRUNCATED_LINE = "cut-off line"
DAMAGED_LINE = "damaged line"
NOT_A_POST = "not a post"
FOOTER_LINE = "note or total"
_PARTIAL_CHARACTER = re.compile("[\udc80-\udcff]$")

# Skipped rows by (reason, line number). The line number is 0 unless the row may be damaged.
type SkipCounts = Counter[tuple[str, int]]


class TruncatedFileError(DataError):
    """The file ends inside the record that starts at `line_number`."""

    def __init__(self, line_number: int) -> None:
        super().__init__(
            f"the file is truncated at line {line_number}; if it is complete, end it with a line "
            "break"
        )
        self.line_number = line_number


class DecodingError(DataError):
    """A line is invalid in the file's encoding. The message is only its location."""

    def __init__(self, line_number: int) -> None:
        super().__init__(f"line {line_number}")


def iter_line_chunks(text: TextIO) -> Iterator[str]:
    """Yield the lines of `text`. A line over `MAX_RECORD_LENGTH` comes in several chunks.

    A BOM is removed from the start of any line, since concatenated files each have one.
    """
    chunk_count = 0
    try:
        for chunk in iter(partial(text.readline, MAX_RECORD_LENGTH), ""):
            chunk_count += 1
            yield chunk.removeprefix("\ufeff") if chunk[-1] == "\n" or chunk_count == 1 else chunk
    except (EOFError, OSError, UnicodeDecodeError) as error:
        # Arrow's decompressors and Python's UTF-16 decoder report truncation only in the message.
        if not isinstance(error, EOFError) and "truncated" not in str(error).lower():
            raise
        raise TruncatedFileError(chunk_count + 1) from None


def iter_complete_lines(chunks: Iterable[str], allow_truncation: bool) -> Iterator[str]:
    """Yield the results of `iter_line_chunks`, and raise `DataError` for an oversized line.

    With `allow_truncation`, a partial last character raises `TruncatedFileError`. Otherwise it is
    left for `validate_encoding`.
    """
    for line_number, line in enumerate(chunks, start=1):
        if not line.endswith("\n"):
            if len(line) >= MAX_RECORD_LENGTH - 1:
                raise make_line_length_error(line_number)
            if allow_truncation and line_number > 1 and _PARTIAL_CHARACTER.search(line):
                raise TruncatedFileError(line_number)
        yield line


def make_line_length_error(line_number: int) -> DataError:
    return DataError(
        f"the row at line {line_number} exceeds the limit of {MAX_RECORD_LENGTH:,} characters"
    )


def validate_encoding(text: str, line_number: int) -> None:
    """Raise `DecodingError` if `text`, which starts at `line_number`, has undecodable bytes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DecodingError(line_number + text.count("\n", 0, error.start)) from None
