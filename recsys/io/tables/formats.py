"""Detects a file's format and compression from its suffixes, and opens it."""

import gzip
import lzma
import zlib
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import InputError
from recsys.paths.storage_path import READ_BLOCK_BYTES, StoragePath

DELIMITED_SUFFIXES = (".csv", ".tsv")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".js")
TEXT_SUFFIX = ".txt"  # delimited or JSON, depending on the content
PARQUET_SUFFIX = ".parquet"
FORMAT_SUFFIXES = (*DELIMITED_SUFFIXES, TEXT_SUFFIX, *JSON_SUFFIXES, PARQUET_SUFFIX)
# Python's gzip returns every byte of a truncated file. Arrow's loses the last few thousand.
_PYTHON_OPENERS: dict[str, Any] = {".gz": gzip.open, ".xz": lzma.open}
_ARROW_CODECS = {".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
COMPRESSION_SUFFIXES = (*_PYTHON_OPENERS, *_ARROW_CODECS)
READ_ERRORS = (InputError, OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException)


def detect_format(path: StoragePath) -> str | None:
    """Return the suffix before any compression suffix, or None if it is not supported."""
    name = PurePosixPath(path.name.lower())
    suffix = PurePosixPath(name.stem).suffix if name.suffix in COMPRESSION_SUFFIXES else name.suffix
    return suffix if suffix in FORMAT_SUFFIXES else None


def open_decompressed(path: StoragePath) -> Any:
    """Return a binary stream of the file's decompressed content."""
    return _decompress_stream(pa.input_stream(path.open_file(), None, READ_BLOCK_BYTES), path)


def open_parquet(path: StoragePath) -> pq.ParquetFile:
    if _get_suffix(path) in COMPRESSION_SUFFIXES:
        source = pa.BufferReader(open_decompressed(path).read())
    else:
        source = path.open_file()
    # In Arrow's default unit, nanoseconds, an INT96 date such as 9999-12-31 overflows.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us")


def estimate_row_count(path: StoragePath) -> int:
    """Return a row count for a progress bar: exact for Parquet, else extrapolated from one block.

    An unreadable file gives 0. The error is reported when the file is parsed.
    """
    with suppress(*READ_ERRORS), path.open_file() as file:
        if detect_format(path) == PARQUET_SUFFIX:
            return int(open_parquet(path).metadata.num_rows)
        stream = _decompress_stream(file, path)
        line_count = stream.read(READ_BLOCK_BYTES).count(b"\n")
        return int(line_count * file.size() // max(file.tell(), 1))
    return 0


def _decompress_stream(file: pa.NativeFile, path: StoragePath) -> Any:
    if opener := _PYTHON_OPENERS.get(_get_suffix(path)):
        return opener(file)
    return pa.input_stream(file, _ARROW_CODECS.get(_get_suffix(path)))


def _get_suffix(path: StoragePath) -> str:
    return PurePosixPath(path.name.lower()).suffix
