"""Conversion of data files to write requests, in the order that a replay requires."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.serve.clock import MAX_CLOCK_SKEW_SECONDS, ServerClock
from backdrop.serve.messages import MAX_WRITE_BYTES
from backdrop.tasks.purchases.live.run_filters import apply_run_filters
from backdrop.tasks.purchases.live.table_specs import NO_POSTS_MESSAGE, TABLE_NAMES
from recsys.data.times import HOUR, format_time
from recsys.errors import DataError
from recsys.io.dataset import REQUIRED_ROLES, open_dataset, open_file
from recsys.io.listings import WINDOW_COLUMNS, get_windows
from recsys.io.loaded_rows import replace_time_columns
from recsys.io.loading import get_modification_time
from recsys.io.optional_data import resolve_text_column
from recsys.io.tables import (
    ATTRIBUTE_PREFIX,
    RowFilters,
    SkipCounts,
    TableSource,
    normalize_column_name,
)
from recsys.io.tables.deletions import DeletionIndex, read_deletions

MAX_ROWS_PER_REQUEST = 2000
TIME_COLUMNS = {"posts": "created_at", "interactions": "timestamp", "items": "available_from"}
# No file has columns of these names.
_ORDER_COLUMN = "\0time"  # rows with one value are sent together, in ascending order
_WINDOW_COLUMN = "\0window"  # a listing's start, its end, and the index of its file


@dataclass(frozen=True)
class ServedRun:
    """How the served run reads rows, as `/v1/status` reports it."""

    timezone: str
    row_filters: Mapping[str, RowFilters] = field(default_factory=dict)
    item_attributes: Sequence[str] = ()
    has_posts: bool = True


@dataclass(frozen=True)
class RowUploadPlan:
    """The rows that `feed` sends.

    Attributes:
        tables: Each table's rows, in the order of sending.
        dropped_counts: The number of rows that are not sent, by table and reason.
        items_modified_at: The modification time of the newest items file, in Unix seconds.
    """

    tables: dict[str, pa.Table]
    dropped_counts: Counter[tuple[str, str]]
    items_modified_at: float = 0

    @classmethod
    def from_paths(
        cls, paths: Sequence[Path], run: ServedRun, starts: Mapping[str, int], end: int | None
    ) -> RowUploadPlan:
        """Read the rows before `end`. A table that is in `starts` is read from that time on."""
        chunks_by_table: dict[str, list[pa.Table]] = defaultdict(list)
        dropped_counts: Counter[tuple[str, str]] = Counter()
        items_modified_at = 0.0
        sources = _select_sources(list(_open_tables(paths, dropped_counts)), run, dropped_counts)
        deletions = read_deletions(sources)
        for table in sources:
            name = table.name
            if name == "items":
                items_modified_at = max(items_modified_at, get_modification_time(table))
            for rows, parsed_rows in _read_files(table, run, deletions, dropped_counts):
                is_kept = np.ones(len(rows), bool)
                for reason, mask in _find_unsent_rows(
                    name, parsed_rows, run, starts.get(name), end
                ):
                    is_dropped = is_kept & mask.fill_null(False).to_numpy(False)
                    dropped_counts[name, reason] += int(is_dropped.sum())
                    is_kept &= ~is_dropped
                if name == "items":
                    file_indices = np.full(len(rows), len(chunks_by_table[name]))
                    windows = np.column_stack([*get_windows(parsed_rows), file_indices])
                    rows = rows.append_column(_WINDOW_COLUMN, pa.array(windows.tolist()))
                rows = rows.append_column(
                    _ORDER_COLUMN, parsed_rows[TIME_COLUMNS[name]].fill_null(0)
                )
                chunks_by_table[name].append(rows.filter(is_kept))
        tables = {
            name: pa.concat_tables(chunks, promote_options="default")
            for name, chunks in chunks_by_table.items()
        }
        if "items" in tables:
            items = _select_last_listings(tables["items"])
            if not any(table.columns["text"] for table in sources if table.name == "items"):
                # A run with texts then rejects the rows. Empty texts would replace its own.
                items = items.drop_columns("text")
            dropped_counts["items", "a later row replaces it"] = len(tables["items"]) - len(items)
            tables["items"] = items
        tables = {name: rows.sort_by(_ORDER_COLUMN) for name, rows in tables.items()}
        positive_counts = +dropped_counts
        return cls(tables, positive_counts, items_modified_at)

    def __len__(self) -> int:
        return sum(map(len, self.tables.values()))

    def iter_requests(self, span_seconds: int = HOUR) -> Iterator[tuple[str, bytes]]:
        """Yield table names and JSON bodies: all items, then each span's posts and purchases."""
        if "items" in self.tables:
            for body in _iter_request_bodies(self.tables["items"]):
                yield "items", body
        span_indices = {
            name: self.tables[name][_ORDER_COLUMN].to_numpy() // span_seconds
            for name in TABLE_NAMES
            if name in self.tables and name != "items"
        }
        for span_index in sorted(set().union(*map(np.unique, span_indices.values()))):
            for name, indices in span_indices.items():
                start, end = np.searchsorted(indices, [span_index, span_index + 1])
                for body in _iter_request_bodies(self.tables[name][start:end]):
                    yield name, body


def _open_tables(
    paths: Sequence[Path], dropped_counts: Counter[tuple[str, str]]
) -> Iterator[TableSource]:
    for path in paths:
        if not path.exists():
            raise DataError(f"there is no file or directory {path}")
        dataset = (
            open_file(path) if path.is_file() else open_dataset(path, allow_missing_tables=True)
        )
        names = [name for name in TABLE_NAMES if name in dataset.tables]
        if not names:
            raise DataError(f"{path} has no posts, interactions or items")
        if path.is_dir():
            for unused_path in dataset.list_unused_paths():
                dropped_counts[unused_path.name, "a file or directory that is in no table"] += 1
        yield from (dataset.tables[name] for name in names)


def _select_sources(
    tables: Sequence[TableSource], run: ServedRun, dropped_counts: Counter[tuple[str, str]]
) -> list[TableSource]:
    """Return the tables that the run accepts, with the text column of each items table resolved."""
    sources = []
    for table in tables:
        if table.name == "posts" and not run.has_posts:
            dropped_counts["posts", "files, since the served run has no posts"] += len(table.files)
        else:
            sources.append(resolve_text_column(table) if table.name == "items" else table)
    if tables and not sources:
        raise DataError(NO_POSTS_MESSAGE)
    items_tables = [table for table in sources if table.name == "items"]
    textless_tables = [table for table in items_tables if not table.columns["text"]]
    if 0 < len(textless_tables) < len(items_tables):
        raise DataError(
            f"{textless_tables[0].files[0]} has no text column, unlike other items files; add one"
        )
    return sources


def _read_files(
    table: TableSource,
    run: ServedRun,
    deletions: DeletionIndex,
    dropped_counts: Counter[tuple[str, str]],
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield each file's rows twice: as they are to be sent, and with times in Unix seconds.

    If neither a time nor a dataset.yaml specifies its zone, the server applies the run's zone.
    """
    table = apply_run_filters(table, run.row_filters.get(table.name, RowFilters()))
    attributes = {*map(normalize_column_name, table.attributes or ()), *run.item_attributes}
    if table.name == "items" and not table.attributes and run.item_attributes:
        table = replace(table, attributes=None)  # reads any of the run's attributes in a file
    table = deletions.filter_table_source(table)
    zoned_table = replace(table, timezone=table.timezone or run.timezone)
    for path in table.files:
        skip_counts: SkipCounts = Counter()
        if rows := table.read_file(path, skip_counts):
            columns = {
                name.removeprefix(ATTRIBUTE_PREFIX): rows[name]
                for name in rows.column_names
                if not name.startswith(ATTRIBUTE_PREFIX)
                or name.removeprefix(ATTRIBUTE_PREFIX) in attributes
            }
            for role, times in table.parse_time_columns(rows, path).items():
                time_strings = times["time"].cast(pa.timestamp("s")).cast(pa.string())
                columns[role] = pc.binary_join_element_wise(
                    time_strings, pc.if_else(times["zoned"], "Z", ""), ""
                )
            yield (
                pa.table(columns),
                replace_time_columns(rows, zoned_table.parse_time_columns(rows, path)),
            )
        for (reason, line), count in skip_counts.items():
            dropped_counts[table.name, f"{reason} {line:,} of {path.name}" if line else reason] += (
                count
            )


def _find_unsent_rows(
    table_name: str, rows: pa.Table, run: ServedRun, start: int | None, end: int | None
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """Yield each reason not to send a row, with the mask of the `rows` that it applies to."""
    for role in REQUIRED_ROLES[table_name]:
        yield f"no {role}", rows[role].is_null()
    times = rows[TIME_COLUMNS[table_name]].fill_null(0)
    if start is not None:
        yield f"before {format_time(start, run.timezone)}; see --from", pc.less(times, start)
        yield (
            "dated in the future",
            pc.greater(times, ServerClock("live").get_time() + MAX_CLOCK_SKEW_SECONDS),
        )
    if end is not None:
        yield "after --until", pc.greater_equal(times, end)


def _select_last_listings(rows: pa.Table) -> pa.Table:
    """Resolve the listings that a later row contradicts, and keep an item's rows together.

    A row replaces any overlapping window of an earlier file. Within a file, it replaces those
    that a sweep would reject as conflicting. If its own sale has started, the part of the replaced
    window before that start remains, so that the purchases in it still count.
    """
    fields = rows.drop_columns([_WINDOW_COLUMN, _ORDER_COLUMN, *WINDOW_COLUMNS]).to_pylist()
    windows = rows[_WINDOW_COLUMN].to_pylist()
    indices_by_item: dict[str, list[int]] = defaultdict(list)
    for index, row in enumerate(fields):
        indices_by_item[row["item_id"]].append(index)

    replacements: dict[int, int] = {}  # for each replaced row, the one that starts first
    for indices in indices_by_item.values():
        for earlier, later in _find_overlaps(indices, windows):
            start, _, file_index = windows[earlier]
            later_start, _, later_file_index = windows[later]
            differs = file_index != later_file_index or fields[earlier] != fields[later]
            if differs or start == later_start:
                replacements.setdefault(earlier, later)

    now = ServerClock("live").get_time()
    starts, ends = (rows[column].to_pylist() for column in WINDOW_COLUMNS)
    kept_indices = []
    item_numbers = []
    for item_number, indices in enumerate(indices_by_item.values()):
        for index in indices:
            if index in replacements:
                if not windows[index][0] < windows[replacements[index]][0] <= now:
                    continue
                ends[index] = starts[replacements[index]]
            kept_indices.append(index)
            item_numbers.append(item_number)
    rows = rows.drop_columns([_WINDOW_COLUMN, _ORDER_COLUMN, "available_until"])
    rows = rows.append_column("available_until", pa.array(ends, pa.string()))
    kept = rows.take(pa.array(kept_indices, pa.int64()))
    return kept.append_column(_ORDER_COLUMN, pa.array(item_numbers, pa.int64()))


def _find_overlaps(
    indices: Sequence[int], windows: Sequence[Sequence[int]]
) -> Iterator[tuple[int, int]]:
    """Yield each ascending pair of `indices` whose windows overlap or start together.

    The pairs of one index come in order of the other window's start.
    """
    open_indices: list[int] = []
    for index in sorted(indices, key=lambda index: windows[index][0]):
        start = windows[index][0]
        open_indices = [
            other
            for other in open_indices
            if windows[other][1] > start or windows[other][0] == start
        ]
        yield from ((min(other, index), max(other, index)) for other in open_indices)
        open_indices.append(index)


def _iter_request_bodies(rows: pa.Table) -> Iterator[bytes]:
    """Split `rows` recursively until each part fits in a request.

    Rows of one second stay together if possible: identical posts in separate requests count once.
    """
    if not len(rows):
        return
    if len(rows) <= MAX_ROWS_PER_REQUEST:
        body = json.dumps(rows.drop_columns(_ORDER_COLUMN).to_pylist(), ensure_ascii=False).encode()
        if len(body) <= MAX_WRITE_BYTES or len(rows) == 1:
            yield body
            return
    boundaries = np.flatnonzero(np.diff(rows[_ORDER_COLUMN].to_numpy())) + 1
    if len(boundaries):
        split_index = int(boundaries[np.abs(2 * boundaries - len(rows)).argmin()])
    else:
        split_index = len(rows) // 2
    yield from _iter_request_bodies(rows[:split_index])
    yield from _iter_request_bodies(rows[split_index:])
