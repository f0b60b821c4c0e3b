"""`TableSource`: the files of one table, and the options for parsing them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import pyarrow as pa

from recsys.data.times import DAY
from recsys.errors import DataError
from recsys.io.tables.csv_reader import QuoteError
from recsys.io.tables.filters import RowFilters
from recsys.io.tables.formats import DELIMITED_SUFFIXES, JSON_SUFFIXES, READ_ERRORS, detect_format
from recsys.io.tables.lines import DecodingError, SkipCounts
from recsys.io.tables.reader import TableFileReader, convert_rows_to_columns
from recsys.io.tables.schema import EVENT_TIME_ROLES, TIME_ROLES
from recsys.io.tables.selection import FilteredSchema
from recsys.io.timestamp_formats import normalize_date_order
from recsys.io.timestamps import parse_times
from recsys.paths.storage_path import StoragePath

BATCH_ROWS = 20_000
DEFAULT_MAX_DROP_RATE = 0.5


@dataclass(frozen=True)
class TableSource(FilteredSchema):
    """A table's files. The other fields hold the dataset.yaml keys of the same names."""

    files: tuple[StoragePath, ...] = field(default=(), repr=False)
    encoding: str = "utf-8"
    quoted: bool | None = None
    timezone: str | None = None
    date_order: str | None = None
    last_day: bool | None = None
    may_lose: float = field(default=DEFAULT_MAX_DROP_RATE, repr=False)

    def get_parser_fingerprint(self, path: StoragePath) -> str:
        """Return every option that affects which rows are read from the bytes of `path`.

        The text is hashed into stored runs, so its keys and their order must not change, and a new
        field must appear only when it is set.
        """
        stored_values = {
            "name": self.name,
            "columns": self.columns,
            "required": self.required,
            "attributes": self.attributes,
            "only": self.only,
            "without": self.without,
            "guests": self.guests,
            "encoding": self.encoding,
            "quoted": self.quoted,
            "timezone": self.timezone,
            "date_order": self.date_order,
            "last_day": self.last_day,
        }
        fields = [f"{key}={value!r}" for key, value in stored_values.items()]
        if self.inherited_filters != RowFilters():
            fields.append(f"inherited_filters={self.inherited_filters!r}")
        return f"(Table({', '.join(fields)}), {detect_format(path)!r}, {self.get_encoding(path)!r})"

    def iter_batches(
        self, path: StoragePath, skipped: SkipCounts, batch_size: int = BATCH_ROWS
    ) -> Iterator[pa.Table]:
        """Yield the rows of `path` that pass the filters, as `map_columns_to_roles` returns them.

        Posts are streamed. Any other table gives one batch, since an order's lines may be anywhere
        in the file. Dropped rows are counted in `skipped`.

        Raises:
            DataError: If the file can't be read or parsed. The message names `path`.
        """
        reader = self._create_reader(path, skipped, batch_size)
        try:
            batches = map(self.convert_batch, reader.iter_batches(path))
            if self.name == "posts":
                yield from (self.filter_rows(batch, skipped) for batch in batches)
            elif tables := list(batches):
                yield self.filter_rows(pa.concat_tables(tables, promote_options="default"), skipped)
        except (DecodingError, UnicodeError) as error:
            location = f"{path}, {error}," if isinstance(error, DecodingError) else path
            raise DataError(
                f"{location} is not {reader.encoding} text; set the encoding, as in "
                f"{self.format_config_hint('encoding: cp932')} (Excel writes cp932 in Japan, "
                "cp1252 in Western locales, and utf-16 for Unicode text)"
            ) from None
        except QuoteError as error:
            raise DataError(
                f"{path}: {error}; if quotes are literal characters in this file, set "
                f"{self.format_config_hint('quoted: false')}"
            ) from None
        except READ_ERRORS as error:
            raise DataError(f"{path}: {error}") from None

    def read_column_names(self, path: StoragePath) -> list[str]:
        """Return the column names of the first batch of `path`, or none if it is unreadable."""
        column_names: list[str] = []

        def record_names(names: Iterable[str]) -> list[str]:
            column_names[:] = names
            return column_names[:1]

        reader = self._create_reader(path, Counter(), BATCH_ROWS)
        with suppress(UnicodeError, *READ_ERRORS):
            next(replace(reader, select_columns=record_names).iter_batches(path), None)
        return column_names

    def read_file(self, path: StoragePath, skipped: SkipCounts) -> pa.Table | None:
        """Concatenate the batches of `path`, or return None if it has none.

        Use it before `parse_time_columns`, since any row may be the one that shows the date order.
        """
        batches = list(self.iter_batches(path, skipped))
        return pa.concat_tables(batches, promote_options="default") if batches else None

    def parse_rows(self, rows: Sequence[Mapping[str, Any]], skipped: SkipCounts) -> pa.Table:
        """Read JSON objects as from a file, and count the dropped ones in `skipped` by reason."""
        names = self.select_columns(dict.fromkeys(chain.from_iterable(rows)))
        batch = convert_rows_to_columns(rows, names)
        for name in self.find_filter_columns(names):  # an explicit null is blank, not absent
            batch[name] = ["" if row.get(name, "") is None else row.get(name) for row in rows]
        return self.filter_rows(self.convert_batch(batch), skipped)

    def parse_time_columns(
        self, rows: pa.Table, path: StoragePath | None = None
    ) -> dict[str, pa.Table]:
        """Return the result of `parse_times` for each time role of `rows`.

        A post that has only a date is assigned the end of that day, so that no model sees it early.
        Dates that do not start with the year are accepted only in a file, which `path` names.
        """
        date_offsets = {
            "created_at": DAY - 1,
            "available_until": 0 if self.last_day is False else DAY,
        }
        columns = {role: rows[role] for role in TIME_ROLES if role in self.columns}
        if path:
            columns = normalize_date_order(
                columns, self.date_order, str(path), self.format_config_hint
            )
        source = path or self.name
        return {
            role: parse_times(column, self.timezone, f"{source}, {role}", date_offsets.get(role, 0))
            for role, column in columns.items()
        }

    def get_encoding(self, path: StoragePath) -> str:
        """Return the encoding of `path`.

        If the table has delimited files, `encoding` applies to those, and its JSON files are UTF-8.
        """
        if detect_format(path) in JSON_SUFFIXES and self._has_delimited_files:
            return "utf-8"
        return self.encoding

    def _create_reader(
        self, path: StoragePath, skipped: SkipCounts, batch_size: int
    ) -> TableFileReader:
        return TableFileReader(
            select_columns=self.select_columns,
            locate_required_columns=self.locate_required_columns,
            has_time_column=any(role in self.required for role in EVENT_TIME_ROLES),
            encoding=self.get_encoding(path),
            quoted=self.quoted,
            is_posts_table=self.name == "posts",
            batch_size=batch_size,
            skipped=skipped,
        )

    @cached_property
    def _has_delimited_files(self) -> bool:
        return any(detect_format(path) in DELIMITED_SUFFIXES for path in self.files)
