"""The listings that a server infers from logged purchases, if its run has no items table."""

import pyarrow as pa
import pyarrow.compute as pc

from backdrop.runs.event_log import LogSnapshot
from backdrop.tasks.purchases.item_tokens import add_tokens
from backdrop.tasks.purchases.serving_state import ParsingOptions
from recsys.io.inferred_items import LISTING_SCHEMA, infer_listings

_PURCHASE_SCHEMA = pa.schema({"item_id": pa.string(), "timestamp": pa.int64()})


class InferredListings:
    """A listing for each item that is in the log's purchases and not in `run_item_ids`.

    Attributes:
        changed_sequence: The last sequence number of the log snapshot that last changed a listing.
    """

    def __init__(self, options: ParsingOptions, run_item_ids: pa.ChunkedArray) -> None:
        self._options = options
        self._run_item_ids = run_item_ids
        self._listings = LISTING_SCHEMA.empty_table()
        self._last_sequence = 0
        self.changed_sequence = 0

    def read_new_purchases(self, log_snapshot: LogSnapshot) -> None:
        """List the new items of `log_snapshot`, and move a window if a late row precedes it."""
        rows = log_snapshot.read_table("interactions", _PURCHASE_SCHEMA, after=self._last_sequence)
        if len(rows):
            rows = rows.filter(pc.invert(pc.is_in(rows["item_id"], self._run_item_ids)))
        if len(rows):
            # A time in the last second before a window gives the same window again.
            earlier_times = pc.subtract(self._listings["available_from"], 1)
            earlier_rows = pa.table([self._listings["item_id"], earlier_times], _PURCHASE_SCHEMA)
            listings = infer_listings(
                pa.concat_tables([earlier_rows, rows]),
                self._options.timezone or "UTC",
                self._options.segment_hours,
            )
            if not listings.equals(self._listings):
                self._listings = listings
                self.changed_sequence = log_snapshot.last_sequence
        self._last_sequence = log_snapshot.last_sequence

    def append_to(self, listings: pa.Table) -> pa.Table:
        """Return tokenized `listings`, followed by the inferred listings of all other items."""
        is_listed = pc.is_in(self._listings["item_id"], listings["item_id"])
        inferred = add_tokens(self._listings.filter(pc.invert(is_listed)), self._options.language)
        return pa.concat_tables([listings, inferred.cast(listings.schema)])
