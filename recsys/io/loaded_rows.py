"""The rows of one table in memory, with counts of the rows that were dropped."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import DataError
from recsys.io.tables import SkipCounts, TableSource
from recsys.io.timestamps import get_zone_sources
from recsys.paths.storage_path import StoragePath


@dataclass
class LoadedRows:
    """A table that is filtered in place. Each row is counted under the first reason that drops it.

    Attributes:
        table_name: The table's name, for error messages.
        rows: The rows that remain.
        rows_by_file: The rows of each file, as they were read.
        zone_sources: The result of `get_zone_sources` over all time columns.
        date_only_end_ids: Ids of the items whose `available_until` has no time of day.
        dropped_counts: Number of dropped rows, by reason.
        invalid_counts: The part of `dropped_counts` that may indicate a misread file. It excludes
            duplicates and the rows that dataset.yaml filters out.
    """

    table_name: str
    rows: pa.Table
    rows_by_file: dict[StoragePath, pa.Table] = field(default_factory=dict)
    zone_sources: dict[bool, str] = field(default_factory=dict)
    date_only_end_ids: list[pa.Array] = field(default_factory=list)
    dropped_counts: Counter[str] = field(default_factory=Counter)
    invalid_counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_source(cls, table: TableSource) -> "LoadedRows":
        """Read every file of `table`, with times as epoch seconds.

        Raises:
            DataError: If a file is unreadable, or the table has no rows.
        """
        loaded = cls(table.name, pa.table({}))
        for path in table.files:
            skipped: SkipCounts = Counter()
            if rows := table.read_file(path, skipped):
                times = table.parse_time_columns(rows, path)
                loaded.rows_by_file[path] = replace_time_columns(rows, times)
                for role, column in times.items():
                    loaded.zone_sources |= get_zone_sources(column, f"{path.name} ({role})")
                if ends := times.get("available_until"):
                    loaded.date_only_end_ids += rows["item_id"].filter(ends["date_only"]).chunks
            for (reason, _), count in skipped.items():
                loaded.dropped_counts[reason] += count
        if not loaded.rows_by_file:
            counts = loaded.dropped_counts
            reasons = "".join(f" ({reason}: {count:,})" for reason, count in counts.items())
            raise DataError(f"the {table.name} table has no rows: {table.files[0]}{reasons}")
        loaded.rows = pa.concat_tables(loaded.rows_by_file.values(), promote_options="default")
        return loaded

    def drop_rows(self, reason: str, mask: pa.ChunkedArray, is_invalid: bool = True) -> None:
        """Drop the rows where `mask` is true. If `is_invalid`, they count toward `may_lose`."""
        if dropped_count := self._replace_rows(reason, self.rows.filter(pc.invert(mask))):
            self.invalid_counts[reason] = dropped_count if is_invalid else 0

    def drop_incomplete_rows(self, *columns: str) -> None:
        """Drop the rows that have a null in `columns`, and then exact duplicates."""
        for column in columns:
            self.drop_rows(f"no {column}", pc.is_null(self.rows[column]))
        distinct_rows = self.rows.group_by(self.rows.column_names, use_threads=False).aggregate([])
        self._replace_rows("exact repeat", distinct_rows)

    def sort_by_id(self, column: str) -> None:
        """Sort the rows by `column`, and raise `DataError` if its values are not unique."""
        self.rows = self.rows.sort_by(column)
        ids = self.rows[column]
        duplicate_ids = ids[1:].filter(pc.equal(ids[1:], ids[: max(len(ids) - 1, 0)]))
        if len(duplicate_ids):
            first, second = self.rows.filter(pc.equal(ids, duplicate_ids[0]))[:2].to_pylist()
            hint = f"keep one row for each {column}"
            raise create_conflict_error(self.table_name, column, first, second, hint)

    def _replace_rows(self, reason: str, rows: pa.Table) -> int:
        """Keep only `rows`, and return the number of rows dropped."""
        dropped_count = len(self.rows) - len(rows)
        self.rows = rows
        self.dropped_counts += {reason: dropped_count}
        return dropped_count


def create_conflict_error(
    table_name: str,
    id_column: str,
    first: Mapping[str, object],
    second: Mapping[str, object],
    hint: str,
) -> DataError:
    """Return an error for two rows that have the same id and contradict each other."""
    differing_names = (name.split(":")[-1] for name in first if first[name] != second[name])
    return DataError(
        f"the {table_name} table has different rows for {id_column} {first[id_column]!r}, "
        f"which differ in {', '.join(differing_names)}; {hint}"
    )


def replace_time_columns(rows: pa.Table, times: Mapping[str, pa.Table]) -> pa.Table:
    """Return `rows` with the epoch seconds of `times`, a result of `parse_time_columns`."""
    for role, column in times.items():
        rows = rows.drop_columns(role).append_column(role, column["time"])
    return rows


def validate_drop_rate(
    table: TableSource, kept_count: int, dropped_counts: Mapping[str, int], hint: str = ""
) -> None:
    """Check that the fraction of dropped rows does not exceed `table.may_lose`.

    Otherwise a result from a small part of the data could be mistaken for one from all of it.

    Args:
        table: The table that was read.
        kept_count: Number of valid rows.
        dropped_counts: Number of invalid rows, by reason.
        hint: Text to append to the error message.

    Raises:
        DataError: If the limit is exceeded or `kept_count` is 0.
    """
    dropped_count = sum(dropped_counts.values())
    row_count = kept_count + dropped_count
    if kept_count > 0 and dropped_count <= table.may_lose * row_count:
        return

    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped_counts.items() if count)
    message = f"dropped {dropped_count:,} of {row_count:,} rows of {table.name} ({reasons}){hint}"
    if kept_count > 0:
        dropped_percent = math.ceil(100 * dropped_count / row_count)
        setting = table.format_config_hint(f"may_lose: {dropped_percent}%")
        message += f". The limit is {table.may_lose:.0%}; to accept this rate, set {setting}"
    raise DataError(message)
