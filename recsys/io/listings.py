"""Listings: the rows of an items table, each of which defines one sale window of one item."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Bools, Ints
from recsys.data.shop import UNBOUNDED_WINDOW, Items, SaleGaps
from recsys.errors import DataError
from recsys.io.loaded_rows import LoadedRows, create_conflict_error
from recsys.io.prices import match_free_prices
from recsys.io.tables import EMBEDDING_ROLE, measure_embedding_widths

WINDOW_COLUMNS = ("available_from", "available_until")


def sort_listings(listings: pa.Table) -> pa.Table:
    """Sort by item id and then by the start of the window, as the other functions require."""
    keys = pa.table({"id": listings["item_id"], "start": get_windows(listings)[0]})
    return listings.take(pc.sort_indices(keys, [("id", "ascending"), ("start", "ascending")]))


def get_windows(listings: pa.Table) -> tuple[Ints, Ints]:
    """Return each window's start and end in epoch seconds. Blanks become `UNBOUNDED_WINDOW`."""
    starts = listings["available_from"].fill_null(UNBOUNDED_WINDOW[0]).to_numpy()
    ends = listings["available_until"].fill_null(UNBOUNDED_WINDOW[1]).to_numpy()
    return starts, ends


def validate_listings(listings: pa.Table) -> None:
    """Reject distinct, sorted listings that contradict each other.

    Two listings of an item conflict if they start together, or if they overlap and differ in
    anything but their windows.
    """
    starts, ends = get_windows(listings)
    is_repeat = ~_find_first_listings(listings)[1:]
    conflicts = is_repeat & (starts[1:] == starts[:-1])
    overlapping = np.flatnonzero(is_repeat & (starts[1:] < _accumulate_ends(listings, ends)[:-1]))
    fields = listings.drop_columns(list(WINDOW_COLUMNS))
    earlier_rows = fields.take(overlapping).to_pylist()
    later_rows = fields.take(overlapping + 1).to_pylist()
    for index, earlier, later in zip(overlapping, earlier_rows, later_rows, strict=True):
        conflicts[index] |= earlier != later
    if conflicts.any():
        first, second = listings.slice(int(conflicts.argmax()), 2).to_pylist()
        raise create_conflict_error(
            "items", "item_id", first, second, "keep one row for each separate sale window"
        )


def validate_embeddings(listings: pa.Table, expected_width: int | None = None) -> int:
    """Return the width of the listings' embeddings.

    Raises:
        DataError: If one is missing, or its width is not `expected_width`, which defaults to the
            most common one.
    """
    widths = measure_embedding_widths(listings[EMBEDDING_ROLE])
    missing_ids = listings["item_id"].filter(widths == 0)
    if len(missing_ids):
        raise DataError(
            f"item_id {str(missing_ids[0])!r} has no embedding ({len(missing_ids):,} of "
            f"{len(listings):,} rows have none); give one, or an array of zeros if it is unknown"
        )
    width = expected_width or int(np.bincount(widths).argmax())
    if (widths != width).any():
        index = int((widths != width).argmax())
        reference = "the run's items have" if expected_width else "most items have"
        raise DataError(
            f"the embedding of item_id {str(listings['item_id'][index])!r} has "
            f"{widths[index]:,} values, but {reference} {width:,}"
        )
    return width


def drop_unsellable_listings(listings: LoadedRows) -> pa.ChunkedArray:
    """Drop free listings, which indicate no preference, and empty windows.

    Returns:
        The ids of the items that are free in every listing.
    """
    is_free = match_free_prices(listings.rows["price"])
    free_ids = listings.rows["item_id"].filter(is_free)
    listings.drop_rows("free", is_free)
    is_empty = pc.less_equal(listings.rows["available_until"], listings.rows["available_from"])
    listings.drop_rows("sale ends by the time it starts", is_empty.fill_null(False))
    return free_ids.filter(pc.invert(pc.is_in(free_ids, listings.rows["item_id"])))


def find_current_listings(listings: pa.Table, time: int = UNBOUNDED_WINDOW[1]) -> Ints:
    """Return the index of the listing that supplies each item's text and attributes at `time`.

    That is its last listing that starts before `time`, or else its first.
    """
    is_first = _find_first_listings(listings)
    eligible = np.flatnonzero(is_first | (get_windows(listings)[0] < time))
    return eligible[np.roll(is_first[eligible], -1)]


def find_next_relisting(listings: pa.Table, time: int) -> int:
    """Return the last time for which `find_current_listings` has the same result as at `time`."""
    starts = get_windows(listings)[0][~_find_first_listings(listings)]
    return int(starts[starts >= time].min(initial=UNBOUNDED_WINDOW[1]))


def build_items(listings: pa.Table, time: int = UNBOUNDED_WINDOW[1]) -> Items:
    """Combine sorted listings into items with their texts at `time`.

    Each item is on sale during the union of its windows.
    """
    starts, ends = get_windows(listings)
    ends = _accumulate_ends(listings, ends)
    is_first = _find_first_listings(listings)
    latest = find_current_listings(listings)
    after_gap = 1 + np.flatnonzero(~is_first[1:] & (starts[1:] >= ends[:-1]))
    return Items(
        ids=listings["item_id"].take(latest).to_numpy(),
        texts=listings["text"].take(find_current_listings(listings, time)).to_numpy(),
        available_from=starts[is_first],
        available_until=ends[latest],
        gaps=SaleGaps(is_first.cumsum()[after_gap] - 1, ends[after_gap - 1], starts[after_gap]),
    )


def _find_first_listings(listings: pa.Table) -> Bools:
    ids = listings["item_id"]
    is_first = np.ones(len(ids), bool)
    if len(ids) > 1:
        is_first[1:] = pc.not_equal(ids[1:], ids[:-1]).to_numpy()
    return is_first


def _accumulate_ends(listings: pa.Table, ends: Ints) -> Ints:
    """Return the running maximum of `ends` within each item."""
    distinct_ends, ranks = np.unique(ends, return_inverse=True)
    offsets = _find_first_listings(listings).cumsum() * len(distinct_ends)
    return distinct_ends[np.maximum.accumulate(offsets + ranks) - offsets]
