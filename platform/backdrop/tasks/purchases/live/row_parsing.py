"""Conversion of a write request's rows to events, by the rules that a sweep applies to files."""

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from backdrop.protocols.serving import EventBatch
from backdrop.runs.event_log import Event
from backdrop.tasks.purchases.live.run_filters import apply_run_filters
from backdrop.tasks.purchases.live.table_specs import (
    NO_POSTS_MESSAGE,
    list_required_roles,
    list_roles,
)
from backdrop.tasks.purchases.serving_state import ParsingOptions
from recsys.data.times import DAY, MAX_TIMESTAMP
from recsys.errors import DataError
from recsys.io.dataset import ROLES
from recsys.io.listings import sort_listings, validate_embeddings, validate_listings
from recsys.io.loaded_rows import LoadedRows, replace_time_columns
from recsys.io.prices import match_free_prices
from recsys.io.tables import (
    EMBEDDING_ROLE,
    MAX_ATTRIBUTES,
    MAX_ID_LENGTH,
    RowFilters,
    SkipCounts,
    TableSource,
    expand_tweet,
    normalize_column_name,
    to_match_key,
)
from recsys.io.timestamp_formats import is_unambiguous_time
from recsys.io.timestamps import get_zone_sources
from recsys.text.tokenizer import tokenize_texts

type Row = Mapping[str, Any]


def parse_rows(
    table: str, json_rows: Sequence[Row], options: ParsingOptions, attributes: Collection[str]
) -> EventBatch:
    """Validate, filter and convert the rows of one request.

    Args:
        table: The name of the table.
        json_rows: The decoded body, with numbers left as strings.
        options: How the served run parsed its files.
        attributes: The item attributes that the model reads. Others are reported as ignored, but
            are stored for a later model.

    Raises:
        DataError: If any row is invalid, or the rows are posts and the run had none.
    """
    if table == "posts" and not options.has_posts:
        raise DataError(NO_POSTS_MESSAGE)
    if not json_rows:
        return EventBatch([])
    if table == "posts":
        json_rows = [expand_tweet(dict(row)) for row in json_rows]
    roles = list_roles(table, options)
    required_roles = list_required_roles(table, options)
    field_names = _validate_field_names(json_rows, roles, required_roles)
    source = _create_table_source(table, options)
    skip_counts: SkipCounts = Counter()
    rows = source.parse_rows(json_rows, skip_counts)
    dropped_counts = {reason: count for (reason, _), count in skip_counts.items()}
    rows = _convert_times(source, rows, options)
    for role in required_roles:
        if rows[role].null_count:
            raise DataError(f"row {_find_blank_row(source, json_rows, role)} has no {role}")

    filter_columns = source.find_filter_columns(set(chain.from_iterable(json_rows)))
    used_names = {*roles, *map(normalize_column_name, filter_columns)}
    if table == "items":
        rows = _validate_items(rows, options.embedding_width)
        return EventBatch(
            [Event(row["item_id"], MAX_TIMESTAMP, row) for row in rows.to_pylist()],
            ignored_columns=sorted(field_names - used_names - set(attributes)),
            availability_times=rows["available_from"].drop_null().to_pylist(),
            dropped_counts=dropped_counts,
        )

    if table == "posts":
        words = tokenize_texts(rows["text"].to_pylist(), options.language)
        events = list(_to_post_events(rows.append_column("words", words).to_pylist()))
    else:
        events = [_to_purchase_event(row) for row in rows.to_pylist()]
    return EventBatch(
        events,
        ignored_columns=sorted(field_names - used_names),
        event_times=[event.time for event in events],
        dropped_counts=dropped_counts,
    )


def is_self_contained_purchase(row: Row) -> bool:
    """Return whether other rows can't change the meaning of `row`, nor it theirs.

    A status or an order id applies to other rows, and some time formats are inferred from them.
    """
    timestamp = row.get("timestamp")
    has_standard_fields = row.keys() <= set(ROLES["interactions"])
    return has_standard_fields and isinstance(timestamp, str) and is_unambiguous_time(timestamp)


def _create_table_source(table: str, options: ParsingOptions) -> TableSource:
    source = TableSource(
        table,
        {role: (role,) for role in list_roles(table, options)},
        attributes=None if table == "items" else (),
        timezone=options.table_timezones.get(table, options.timezone),
        last_day=options.includes_last_day,
    )
    return apply_run_filters(source, options.row_filters.get(table, RowFilters()))


def _convert_times(source: TableSource, rows: pa.Table, options: ParsingOptions) -> pa.Table:
    """Return `rows` with times in Unix seconds, if they are comparable with the run's times."""
    time_columns = source.parse_time_columns(rows)
    rows = replace_time_columns(rows, time_columns)
    zone_presence = {
        has_zone
        for column in time_columns.values()
        for has_zone in get_zone_sources(column, source.name)
    }
    if options.timezone is None and zone_presence - set(options.zone_presence):
        run_zone = "a zone" if True in options.zone_presence else "no zone"
        raise DataError(
            f"the run's times had {run_zone} and its dataset.yaml sets no timezone, so these times "
            "are not comparable with them: use the run's time format, or add `timezone` to "
            "dataset.yaml and sweep again"
        )
    return rows


def _validate_items(rows: pa.Table, embedding_width: int | None) -> pa.Table:
    """Return the complete listings, sorted, or raise for an invalid price, embedding or window."""
    is_free = match_free_prices(rows["price"])  # raises for a price that is not a number
    if embedding_width:
        validate_embeddings(rows.filter(pc.invert(is_free)), embedding_width)
    listings = LoadedRows("items", rows)
    listings.drop_incomplete_rows()
    sorted_listings = sort_listings(listings.rows)
    validate_listings(sorted_listings)
    return sorted_listings


def _find_blank_row(source: TableSource, json_rows: Sequence[Row], role: str) -> int:
    """Return the number, from 1, of the first row that passes the filters and has no `role`."""

    def has_blank(row_count: int) -> bool:
        return bool(source.parse_rows(json_rows[:row_count], Counter())[role].null_count)

    return bisect_left(range(len(json_rows) + 1), True, lo=1, key=has_blank)


def _validate_field_names(
    json_rows: Sequence[Row], roles: Sequence[str], required_roles: Sequence[str]
) -> set[str]:
    """Check the field names and the values of standard columns, and return normalized names."""
    names = set(chain.from_iterable(json_rows))
    if len(names) > MAX_ATTRIBUTES:
        raise DataError(
            f"the rows have {len(names):,} different fields: send at most {MAX_ATTRIBUTES}"
        )
    role_by_match_key = {to_match_key(role): role for role in roles}
    normalized_names = set()
    for name in names:
        if not name.isprintable() or len(name) > MAX_ID_LENGTH:
            raise DataError(f"{name[:80]!r} can't be the name of a field")
        normalized_name = role_by_match_key.get(to_match_key(name), normalize_column_name(name))
        normalized_names.add(normalized_name)
        if normalized_name in roles and normalized_name != EMBEDDING_ROLE:
            _validate_field_values(json_rows, name, normalized_name)
    for role in required_roles:
        if role not in normalized_names:
            raise DataError(f"no row has {role}; the fields are {sorted(names)[:30]}")
    return normalized_names


def _validate_field_values(json_rows: Sequence[Row], name: str, role: str) -> None:
    for row_number, row in enumerate(json_rows, 1):
        value = row.get(name)
        if not isinstance(value, str | None):  # numbers were decoded as strings
            raise DataError(f"row {row_number}: {name} must be text or a number")
        if value and len(value) > MAX_ID_LENGTH and role != "text":
            raise DataError(f"row {row_number}: {name} is over {MAX_ID_LENGTH:,} characters long")


def _to_purchase_event(row: Row) -> Event:
    return Event(_hash_key(row["user_id"], row["item_id"], row["timestamp"]), row["timestamp"], row)


def _to_post_events(rows: Sequence[Row]) -> Iterator[Event]:
    """Yield keyed posts. Identical posts with no id all count in one request, as in one file."""
    occurrence_counts: Counter[str] = Counter()
    for row in rows:
        if row["id"] is None:
            content_hash = _hash_key(row["created_at"], row["text"])
            occurrence_counts[content_hash] += 1
            key = f"{content_hash} {occurrence_counts[content_hash]}"
        else:
            key = f"id {row['id']} {row['created_at'] // DAY}"
        yield Event(key, row["created_at"], row)


def _hash_key(*values: object) -> str:
    return hashlib.blake2b(ascii(values).encode(), digest_size=12).hexdigest()
