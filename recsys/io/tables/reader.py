"""Reads the selected columns of a file, in any supported format, in batches."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from recsys.errors import DataError
from recsys.io.tables import formats, parquet
from recsys.io.tables.csv_reader import ColumnLocator, iter_csv_rows
from recsys.io.tables.jetstream import BackfillDetector
from recsys.io.tables.json_reader import JsonRecord, is_json, iter_json_records
from recsys.io.tables.lines import (
    TRUNCATED_LINE,
    SkipCounts,
    TruncatedFileError,
    iter_complete_lines,
    iter_line_chunks,
)
from recsys.io.tables.social_formats import EXTENDED_FIELDS, expand_tweet, iter_posts
from recsys.paths.storage_path import StoragePath

type ColumnBatch = dict[str, Any]  # a list or an Arrow array, by the column's name in the file


@dataclass(frozen=True)
class TableFileReader:
    """The options for reading the files of one table.

    Attributes:
        select_columns: Chooses among a file's column names, and raises if one is missing.
        locate_required_columns: Identifies the header of a delimited file.
        has_time_column: Whether the table requires a time column.
        encoding: The encoding of a text file.
        quoted: The `quoted` key of dataset.yaml.
        is_posts_table: Whether to unwrap collector formats and tolerate truncation. A collector
            is routinely interrupted, whereas a truncated export has failed.
        batch_size: Maximum number of rows in a batch.
        skipped: Counter to which skipped lines are added.
    """

    select_columns: Callable[[Iterable[str]], list[str]]
    locate_required_columns: ColumnLocator
    has_time_column: bool
    encoding: str
    quoted: bool | None
    is_posts_table: bool
    batch_size: int
    skipped: SkipCounts

    def iter_batches(self, path: StoragePath) -> Iterator[ColumnBatch]:
        if formats.detect_format(path) == formats.PARQUET_SUFFIX:
            yield from self._read_parquet(formats.open_parquet(path))
            return
        with _open_text(path, self.encoding) as text:
            rest = iter_line_chunks(text)
            head = _read_head(self._stop_at_truncation(rest))
            if not head:
                return
            if _is_json_file(path, head):
                yield from self._read_json(head, rest)
            else:
                yield from self._read_delimited(head, rest)

    def _read_parquet(self, file: pq.ParquetFile) -> Iterator[ColumnBatch]:
        selected_names = self.select_columns(file.schema_arrow.names)
        schema = parquet.read_schema(file)
        nested_names = [
            field.name
            for field in schema
            if field.name in EXTENDED_FIELDS and pa.types.is_nested(field.type)
        ]
        for batch in file.iter_batches(
            self.batch_size, columns=[*{*selected_names, *nested_names}]
        ):
            batch = batch.cast(pa.schema(map(schema.field, batch.schema.names)))
            if nested_names and self.is_posts_table:
                rows = [expand_tweet(row) for row in batch.to_pylist()]
                yield convert_rows_to_columns(rows, self.select_columns(rows[0]))
            else:
                yield {name: batch[name] for name in selected_names}

    def _read_json(self, head: list[str], rest: Iterator[str]) -> Iterator[ColumnBatch]:
        damaged_line_counts = self.skipped if self.is_posts_table else None
        records = self._stop_at_truncation(iter_json_records(head, rest, damaged_line_counts))
        rows = iter_posts(records, self.skipped) if self.is_posts_table else _unwrap_rows(records)
        names: dict[str, None] = {}  # an ordered set of the fields of all rows so far
        backfill_detector = BackfillDetector()
        while batch_rows := list(islice(rows, self.batch_size)):
            names |= dict.fromkeys(chain.from_iterable(batch_rows))
            columns = convert_rows_to_columns(batch_rows, self.select_columns(names))
            # `created_at` is not read if dataset.yaml chooses between `time_us` and `createdAt`.
            if self.is_posts_table and "time_us" in names and "created_at" in columns:
                backfill_detector.add_rows(batch_rows)
            yield columns
        backfill_detector.validate_counts()

    def _read_delimited(self, head: list[str], rest: Iterator[str]) -> Iterator[ColumnBatch]:
        lines = iter_complete_lines(chain(head, rest), allow_truncation=self.is_posts_table)
        rows = self._stop_at_truncation(
            iter_csv_rows(
                lines, self.locate_required_columns, self.has_time_column, self.quoted, self.skipped
            )
        )
        header = next(rows, [])
        if not header:
            return
        index_by_name = {name: header.index(name) for name in self.select_columns(header)}
        for name in index_by_name:
            if header.count(name) > 1:
                raise DataError(f"more than one column is named {name!r}")
        while batch_rows := list(islice(rows, self.batch_size)):
            yield {
                name: [row[index] for row in batch_rows] for name, index in index_by_name.items()
            }

    def _stop_at_truncation[T](self, rows: Iterator[T]) -> Iterator[T]:
        """Yield `rows`. In a posts table, count a `TruncatedFileError` instead of raising it."""
        try:
            # With `yield from`, closing this generator would close `rows` too.
            while (row := next(rows, None)) is not None:
                yield row
        except TruncatedFileError as error:
            if not self.is_posts_table:
                raise
            self.skipped[TRUNCATED_LINE, error.line_number] += 1


def read_json_records(
    path: StoragePath, encoding: str, skipped: SkipCounts
) -> Iterator[JsonRecord]:
    """Yield the objects of a file of posts, up to any truncation. A delimited file has none."""
    with _open_text(path, encoding) as text, suppress(TruncatedFileError):
        rest = iter_line_chunks(text)
        head = _read_head(rest)
        if head and _is_json_file(path, head):
            yield from iter_json_records(head, rest, skipped)


def convert_rows_to_columns(rows: Sequence[Mapping[str, Any]], names: Iterable[str]) -> ColumnBatch:
    """Return the fields `names` of `rows` as lists, with None where a row lacks a field."""
    return {name: [row.get(name) for row in rows] for name in names}


def _open_text(path: StoragePath, encoding: str) -> TextIO:
    return io.TextIOWrapper(formats.open_decompressed(path), encoding, "surrogateescape")


def _read_head(lines: Iterator[str]) -> list[str]:
    """Return the lines up to the first that isn't blank, or no lines if all are blank."""
    head = []
    for line in lines:
        head.append(line)
        if line.strip():
            return head
    return []


def _is_json_file(path: StoragePath, head: Sequence[str]) -> bool:
    suffix = formats.detect_format(path)
    return suffix in formats.JSON_SUFFIXES or (suffix == formats.TEXT_SUFFIX and is_json(head[-1]))


def _unwrap_rows(records: Iterable[JsonRecord]) -> Iterator[JsonRecord]:
    """Yield `records`, replacing an API response such as `{"products": […]}` with its rows."""
    for record in records:
        match list(record.values()):
            case [list(rows)] if all(isinstance(row, dict) for row in rows):
                yield from rows
            case [dict(column), *_] if len(column) > 1 and all(map(str.isdecimal, column)):
                raise DataError("the JSON is stored by column; save it with orient='records'")
            case _:
                yield record
