"""Checks for export artifacts that parse without error but would distort the results."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.times import DAY, HOUR
from recsys.errors import DataError
from recsys.io.listings import find_current_listings
from recsys.io.loaded_rows import LoadedRows
from recsys.io.tables import TableSource

MIN_EVIDENCE_PURCHASES = 20  # a pattern in fewer purchases may be a coincidence
_GUEST_ID_PATTERN = re.compile(r"(?i)0+|-1?|9{4,}|guest|anonymous|unknown|ゲスト|非会員")


def validate_leading_zeros(tables: Sequence[LoadedRows], role: str) -> None:
    """Raise `DataError` if one file has the id 7 in the column `role` where another has 007.

    Spreadsheets strip leading zeros. Only some rows then fail to match, which is easy to miss.
    """
    ids_by_file = {
        path: pc.unique(rows[role]).drop_null()
        for table in tables
        for path, rows in table.rows_by_file.items()
        if role in rows.column_names
    }
    padded_ids_by_file = {
        path: ids.filter(pc.match_substring_regex(ids, r"^0\d+$"))
        for path, ids in ids_by_file.items()
    }
    padded_ids = pc.unique(pa.chunked_array(padded_ids_by_file.values(), pa.string()))
    intact_file_ids = pa.chunked_array(
        [ids for path, ids in ids_by_file.items() if len(padded_ids_by_file[path])], pa.string()
    )
    stripped_ids = pc.replace_substring_regex(padded_ids, r"^0+(\d)", r"\1")
    # In a file that has both 007 and 7, they are distinct ids.
    stripped_ids = pc.if_else(pc.is_in(stripped_ids, intact_file_ids), None, stripped_ids)
    for path, ids in ids_by_file.items():
        if len(padded_ids_by_file[path]):
            continue
        affected_ids = padded_ids.filter(pc.is_in(stripped_ids, ids))
        if len(affected_ids):
            raise DataError(
                f"{path} lacks the leading zeros of {role} {affected_ids[0]}, which another file "
                "has; export that column as text"
            )


def validate_guest_ids(user_ids: pa.ChunkedArray, table: TableSource) -> None:
    """Raise `DataError` if the most frequent buyer looks like an id that all guests share.

    A model would treat that id as one customer who likes every item.
    """
    counts = pa.table(pc.value_counts(user_ids).flatten(), ["id", "purchases"])
    top_buyer, *runners_up = counts.sort_by([("purchases", "descending")])[:2].to_pylist()
    user_id = top_buyer["id"]
    purchase_count = top_buyer["purchases"]
    is_outlier = purchase_count >= MIN_EVIDENCE_PURCHASES and all(
        purchase_count > 1.5 * buyer["purchases"] for buyer in runners_up
    )
    if is_outlier and _GUEST_ID_PATTERN.fullmatch(user_id):
        raise DataError(
            f"{table.files[0]}: user_id {user_id} has {purchase_count:,} purchases, far more than "
            "any other. If guests share this id, set "
            f"{table.format_config_hint(f'guests: [{user_id}]')}; otherwise set `guests: []`"
        )


def validate_date_only_ends(purchases: pa.Table, listings: LoadedRows, table: TableSource) -> None:
    """Raise `DataError` if the purchases suggest that a date-only `available_until` is exclusive.

    The default is inclusive, as people mean it, but pandas also writes midnight as a plain date.
    """
    date_only_ids = pa.chunked_array(listings.date_only_end_ids, pa.string())
    latest_listings = listings.rows.take(find_current_listings(listings.rows))
    date_only_listings = latest_listings.filter(pc.is_in(latest_listings["item_id"], date_only_ids))
    listing_indices = pc.index_in(purchases["item_id"], date_only_listings["item_id"])
    ends = date_only_listings["available_until"].take(listing_indices)
    remaining_seconds = pc.subtract(ends, purchases["timestamp"]).drop_null().to_numpy()
    last_day_count = (remaining_seconds < DAY - HOUR).sum()
    previous_day_count = ((remaining_seconds > DAY) & (remaining_seconds <= 2 * DAY)).sum()
    if last_day_count == 0 and previous_day_count >= MIN_EVIDENCE_PURCHASES:
        raise DataError(
            f"{table.files[0]}: available_until has dates without a time, and no purchase is on "
            f"those dates, although {previous_day_count:,} are on the previous day. If a sale "
            f"excludes its end date, set {table.format_config_hint('last_day: false')}; otherwise "
            "set `last_day: true`"
        )
