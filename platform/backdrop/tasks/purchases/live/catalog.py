"""The items table of a served run, with the changes in its event log."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from backdrop.protocols.serving import EventBatch
from backdrop.runs.event_log import FORMAT_1_MODIFIED_AT, Event, EventLog, LogSnapshot
from backdrop.tasks.purchases.item_tokens import TOKEN_COLUMNS, add_tokens
from backdrop.tasks.purchases.live.inferred_items import InferredListings
from backdrop.tasks.purchases.live.item_records import ItemRecord, Listing, ListingSet, Row
from backdrop.tasks.purchases.live.table_specs import TABLE_NAMES
from backdrop.tasks.purchases.serving_state import ServingStateReader
from recsys.data.times import MAX_TIMESTAMP
from recsys.io.listings import get_windows, sort_listings

TABLE = "items"


class LiveCatalog:
    """The served listings. The log has one `ItemRecord` for each item that a request included.

    Args:
        serving_state: The run's serving state.
        log: The server's event log.
        before: The run's listings that start at this time or later are not used.
    """

    def __init__(self, serving_state: ServingStateReader, log: EventLog, before: int) -> None:
        self._log = log
        self._before = before
        options = serving_state.metadata.parsing_options
        self._language = options.language
        self._run_time = min(serving_state.metadata.items_modified_at, time.time())
        self._run_listings = self._select_known_listings(serving_state)
        self._blank_row = dict.fromkeys(self._run_listings.drop_columns(TOKEN_COLUMNS).column_names)
        self._listings = self._run_listings
        self._last_sequence = 0
        self._inferred = None
        if options.infers_items:
            self._inferred = InferredListings(options, self._run_listings["item_id"])

    def find_changed_times(self, log_snapshot: LogSnapshot, after: int) -> dict[str, list[int]]:
        """Return each table's `find_changed_days`. A change of an inferred item counts as a row."""
        changed_times = {
            table: log_snapshot.find_changed_days(table, after) for table in TABLE_NAMES
        }
        if self._inferred:
            self._inferred.read_new_purchases(log_snapshot)
            if self._inferred.changed_sequence > after:
                changed_times[TABLE].append(MAX_TIMESTAMP)
        return changed_times

    def read_listings(self, log_snapshot: LogSnapshot) -> pa.Table:
        """Return the sorted listings in force as of `log_snapshot`, with their tokens."""
        records = self._decode_records(log_snapshot.read_rows(TABLE, after=self._last_sequence))
        rows = [
            self._get_default_row(record) | dict(listing.row)
            for record in records.values()
            for listing in record.listings
        ]
        schema = self._run_listings.drop_columns(TOKEN_COLUMNS).schema
        changed = add_tokens(pa.Table.from_pylist(rows, schema), self._language)
        unchanged = self._listings.filter(~_match_ids(records))
        self._listings = sort_listings(
            pa.concat_tables([unchanged, changed.cast(unchanged.schema)])
        )
        self._last_sequence = log_snapshot.last_sequence
        if self._inferred:
            return sort_listings(self._inferred.append_to(self._listings))
        return self._listings

    def merge_batch(self, batch: EventBatch, now: int, exported_at: float | None) -> EventBatch:
        """Convert a batch with one event per row into a batch with one event per item."""
        received: dict[str, list[Listing]] = defaultdict(list)
        received_at = time.time()
        for event in batch.events:
            if exported_at is None:
                listing = Listing(self._blank_row | dict(event.row), received_at)
            else:
                listing = Listing(event.row, min(exported_at, received_at), is_exported=True)
            received[event.key].append(listing)

        stored = self._decode_records(self._log.read_rows(TABLE, received))
        run_listings = _group_listings(self._run_listings, received)
        events = []
        accepted_count = 0
        for item_id, listings in received.items():
            record = stored.get(item_id) or ItemRecord(run_listings[item_id], run_listings[item_id])
            if exported_at is None:
                record, change_count = record.apply_request(listings, now)
            else:
                record, change_count = record.apply_export(listings, now, self._run_time)
            accepted_count += change_count if item_id in stored else len(listings)
            events.append(_create_event(item_id, record))
        return replace(batch, events=events, accepted_count=accepted_count)

    def rebase_log(self) -> list[Event]:
        """Return events that rebase every logged record onto this run's listings."""
        with self._log.open_snapshot() as log_snapshot:
            records = self._decode_records(log_snapshot.read_rows(TABLE))
        return [_create_event(item_id, record) for item_id, record in records.items()]

    def delete_before(self, before: int) -> None:
        """Delete the items whose last sale ended before `before`, unless the run lists them."""
        run_ids = set(self._run_listings["item_id"].to_pylist())
        if dropped_ids := self._log.delete_before(TABLE, before, keep_keys=run_ids):
            self._listings = self._listings.filter(~_match_ids(dropped_ids))

    def _decode_records(self, stored: Mapping[str, Mapping[str, Any]]) -> dict[str, ItemRecord]:
        """Decode rows of the log, and merge them with this run's listings."""
        format_1_rows = {key: row for key, row in stored.items() if "listings" not in row}
        records = self._migrate_rows(format_1_rows) if format_1_rows else {}
        for item_id in stored.keys() - records.keys():
            records[item_id] = ItemRecord.from_json(stored[item_id])
        run_listings = _group_listings(self._run_listings, stored)
        return {key: records[key].rebase(run_listings[key], self._run_time) for key in stored}

    def _migrate_rows(self, rows: Mapping[str, Row]) -> dict[str, ItemRecord]:
        """Convert rows of a format 1 log, each of which replaced an item of the run last served."""
        served_bundle = self._log.find_served_bundle()
        served_listings = self._run_listings
        if served_bundle:
            served_listings = self._select_known_listings(ServingStateReader(served_bundle))
        blank_row = dict.fromkeys(served_listings.drop_columns(TOKEN_COLUMNS).column_names)
        run_listings = _group_listings(served_listings, rows)
        modified_at = self._log.get_metadata(FORMAT_1_MODIFIED_AT)
        records = {}
        for item_id, row in rows.items():
            fields = {name: value for name, value in row.items() if name not in TOKEN_COLUMNS}
            listing = Listing(blank_row | fields, modified_at)
            listings = run_listings[item_id] if listing in ListingSet(run_listings[item_id]) else []
            records[item_id] = ItemRecord(listings or [listing], run_listings[item_id])
        return records

    def _select_known_listings(self, serving_state: ServingStateReader) -> pa.Table:
        starts, _ = get_windows(serving_state.listings)
        if serving_state.metadata.parsing_options.infers_items:
            starts = starts - 1  # the purchase that lists an item precedes its window
        return serving_state.listings.filter(starts < self._before)

    def _get_default_row(self, record: ItemRecord) -> dict[str, Any]:
        """Return the run's values, for the attributes that a logged row's source lacked."""
        return dict(record.run_listings[-1].row if record.run_listings else self._blank_row)


def _match_ids(item_ids: Collection[str]) -> pc.Expression:
    return pc.field("item_id").isin(pa.array(item_ids, pa.string()))


def _group_listings(table: pa.Table, item_ids: Collection[str]) -> Mapping[str, Sequence[Listing]]:
    listings: dict[str, list[Listing]] = {item_id: [] for item_id in item_ids}
    for row in table.drop_columns(TOKEN_COLUMNS).filter(_match_ids(item_ids)).to_pylist():
        listings[row["item_id"]].append(Listing(row))
    return listings


def _create_event(item_id: str, record: ItemRecord) -> Event:
    # If a withdrawal expired before the file's row that it overrides, that row would be new again.
    listings = [*record.listings, *record.exported_listings]
    last_end = max((listing.end for listing in listings), default=MAX_TIMESTAMP)
    return Event(item_id, min(last_end, MAX_TIMESTAMP), record.to_json(), overwrite=True)
