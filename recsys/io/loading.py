"""Loads the items, users and interactions of a dataset as a `Shop`, and counts dropped rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Ints, Strings
from recsys.data.folds import Fold
from recsys.data.shop import Items, Purchases, Shop
from recsys.data.timeline import (
    MIN_DEFAULT_TEST_DAYS,
    SPLITS,
    Timeline,
    compute_segment_edges,
    find_longer_test_start,
    split_timeline,
)
from recsys.data.times import DAY, format_time
from recsys.errors import DataError
from recsys.io.dataset import Dataset
from recsys.io.export_checks import (
    validate_date_only_ends,
    validate_guest_ids,
    validate_leading_zeros,
)
from recsys.io.inferred_items import infer_listings
from recsys.io.listings import (
    build_items,
    drop_unsellable_listings,
    find_current_listings,
    sort_listings,
    validate_embeddings,
    validate_listings,
)
from recsys.io.loaded_rows import LoadedRows, validate_drop_rate
from recsys.io.optional_data import resolve_text_column
from recsys.io.prices import compute_log_price_levels
from recsys.io.tables import ATTRIBUTE_PREFIX, EMBEDDING_ROLE, TableSource
from recsys.io.timestamps import OUTLIER_DATE_REASON, find_outlier_days, validate_zone_consistency
from recsys.paths.storage_path import StoragePath, map_concurrently

MAX_HISTORY_DAYS = 3660


@dataclass(frozen=True)
class LoadedShop:
    """A shop, with the source data that `Shop` does not keep.

    Attributes:
        shop: The items, users, purchases and timeline.
        attributes: User attributes by name, each (user_count,) strings or None.
        listings: The valid rows of the items table, in the order of `sort_listings`.
        listing_indices: (item_count,) the listing that supplies each item's text and attributes.
        dropped_counts: Number of dropped rows, by table and reason.
        zone_sources: The result of `get_zone_sources` over all tables.
        items_modified_at: When the newest file that lists the items was written, in epoch seconds.
        embedding_width: The number of values in each listing's embedding, if the table has them.
        split: As in `Dataset`, with the `test_from` of a test period that `max_test_days` extends.
    """

    shop: Shop
    attributes: Mapping[str, Strings]
    listings: pa.Table
    listing_indices: Ints
    dropped_counts: Mapping[str, Mapping[str, int]]
    zone_sources: Mapping[bool, str]
    items_modified_at: float
    embedding_width: int | None
    split: Mapping[str, int]

    def select_fold(self, fold: Fold) -> "LoadedShop":
        """Return the shop with the splits of `fold`. Users and items keep their indices."""
        timeline = fold.select_timeline(self.shop.timeline)
        training_end = timeline.get_split_range("train")[1]
        shop = replace(self.shop, items=build_items(self.listings, training_end), timeline=timeline)
        listing_indices = find_current_listings(self.listings, training_end)
        return replace(self, shop=shop, listing_indices=listing_indices)


def load_shop(dataset: Dataset, max_test_days: int = MIN_DEFAULT_TEST_DAYS) -> LoadedShop:
    """Read and validate every table but the posts. The order of rows and files has no effect.

    Without an items table, the items are those of `infer_listings`. `max_test_days` applies if
    the dataset's split starts neither the validation nor the test period.

    Raises:
        DataError: If a table is missing, unreadable or inconsistent, or a split is empty.
    """
    interactions_table = dataset.get_table("interactions")
    items_table = dataset.tables.get("items")
    items_modified_at = get_modification_time(items_table or interactions_table)
    interactions = LoadedRows.from_source(interactions_table)
    loaded_tables = [interactions]
    items = None
    if items_table:
        items = LoadedRows.from_source(resolve_text_column(items_table))
        loaded_tables.append(items)
    users = None
    if "users" in dataset.tables:
        users = LoadedRows.from_source(dataset.get_table("users"))
        loaded_tables.append(users)

    zone_sources: dict[bool, str] = {}
    for loaded in loaded_tables:
        zone_sources |= loaded.zone_sources
    validate_zone_consistency(zone_sources, dataset.timezone)
    for role in ("item_id", "user_id"):
        validate_leading_zeros(loaded_tables, role)

    _filter_interactions(interactions, dataset)
    hint = ""
    embedding_width = None
    if items is None:
        timezone = dataset.effective_timezone
        listings = infer_listings(interactions.rows, timezone, dataset.segment_hours)
    else:
        free_ids = _filter_listings(items, dataset.get_table("items"))
        listings = items.rows
        if EMBEDDING_ROLE in listings.column_names:
            embedding_width = validate_embeddings(listings)
        hint = _drop_unlisted_interactions(interactions, build_items(listings), free_ids)
    if not len(interactions.rows) and not interactions.invalid_counts.total():
        raise DataError("no interaction is between split.train_from and split.test_until")
    validate_drop_rate(
        interactions_table, len(interactions.rows), interactions.invalid_counts, hint
    )
    if interactions_table.guests is None:
        validate_guest_ids(interactions.rows["user_id"], interactions_table)
    if items and items_table and items_table.last_day is None:
        validate_date_only_ends(interactions.rows, items, items_table)
    rows = interactions.rows.sort_by(
        [(name, "ascending") for name in ("timestamp", "user_id", "item_id")]
    )

    user_ids, profiles = _join_users(rows["user_id"], users)
    item_ids = pc.unique(listings["item_id"])
    purchases = Purchases(
        user=pc.index_in(rows["user_id"], user_ids).to_numpy().astype(np.int64),
        item=pc.index_in(rows["item_id"], item_ids).to_numpy().astype(np.int64),
        time=rows["timestamp"].to_numpy(),
    )
    split = _extend_test_period(dataset, purchases, max_test_days)
    timeline = _build_timeline(replace(dataset, split=split), purchases)
    # A listing that starts after training must not change what the model trains on.
    training_end = timeline.get_split_range("train")[1]
    training_items = build_items(listings, training_end)
    shop = Shop(training_items, user_ids.to_numpy(zero_copy_only=False), purchases, timeline)
    _validate_targets(shop)
    return LoadedShop(
        shop=shop,
        attributes=_extract_attributes(profiles),
        listings=listings,
        listing_indices=find_current_listings(listings, training_end),
        dropped_counts={loaded.table_name: dict(loaded.dropped_counts) for loaded in loaded_tables},
        zone_sources=zone_sources,
        items_modified_at=items_modified_at,
        embedding_width=embedding_width,
        split=split,
    )


def get_modification_time(table: TableSource) -> float:
    """Return when the table's newest file was written, in epoch seconds."""
    file_infos = map_concurrently(StoragePath.get_info, table.files)
    return float(max(info.mtime_ns for info in file_infos)) / 1e9


def extract_item_attributes(
    listings: pa.Table, reference_listings: pa.Table | None = None
) -> dict[str, Strings]:
    """Return the attributes by name, each (listing_count,) strings or None.

    The decimal mark of prices is inferred from `reference_listings`, or else from `listings`.
    """
    reference_prices = (reference_listings or listings)["price"]
    return {
        **_extract_attributes(listings),
        "category": listings["category"].cast(pa.string()).to_numpy(),
        "log price": compute_log_price_levels(listings["price"], reference_prices),
    }


def _extract_attributes(rows: pa.Table) -> dict[str, Strings]:
    names = sorted(name for name in rows.column_names if name.startswith(ATTRIBUTE_PREFIX))
    return {name.removeprefix(ATTRIBUTE_PREFIX): rows[name].to_numpy() for name in names}


def _filter_listings(listings: LoadedRows, table: TableSource) -> pa.ChunkedArray:
    """Sort and validate the listings, drop the unsellable ones, and return the free items' ids."""
    listings.drop_incomplete_rows("item_id")
    listings.rows = sort_listings(listings.rows)
    validate_listings(listings.rows)
    free_ids = drop_unsellable_listings(listings)
    validate_drop_rate(table, len(listings.rows), listings.invalid_counts)
    return free_ids


def _filter_interactions(interactions: LoadedRows, dataset: Dataset) -> None:
    """Keep the interactions that are complete and inside the split."""
    interactions.drop_incomplete_rows("user_id", "item_id", "timestamp")
    for key, compare in (("train_from", pc.less), ("test_until", pc.greater_equal)):
        if key in dataset.split:
            is_outside = compare(interactions.rows["timestamp"], dataset.split[key])
            interactions.drop_rows(f"outside split.{key}", is_outside, is_invalid=False)
    times = interactions.rows["timestamp"].to_numpy()
    days, day_indices, row_counts = np.unique(times // DAY, return_inverse=True, return_counts=True)
    is_outlier = find_outlier_days(days, row_counts)[day_indices]
    interactions.drop_rows(OUTLIER_DATE_REASON, pa.array(is_outlier))


def _drop_unlisted_interactions(
    interactions: LoadedRows, items: Items, free_ids: pa.ChunkedArray
) -> str:
    """Keep the interactions whose item was on sale, and return a hint about any unknown item."""
    interactions.drop_rows("free item", pc.is_in(interactions.rows["item_id"], free_ids))
    item_ids = pa.array(items.ids, pa.string())
    is_unknown = pc.invert(pc.is_in(interactions.rows["item_id"], item_ids))
    unknown_ids = interactions.rows["item_id"].filter(is_unknown)
    hint = ""
    if len(unknown_ids):
        hint = (
            f"; item_id {str(unknown_ids[0])!r} is not in the items table, which has ids such as "
            f"{items.ids[0]!r}"
        )
    interactions.drop_rows("unknown item", is_unknown)

    item_indices = pc.index_in(interactions.rows["item_id"], item_ids).to_numpy()
    is_on_sale = items.is_on_sale_at(item_indices, interactions.rows["timestamp"].to_numpy())
    interactions.drop_rows("outside the item's sale window", pa.array(~is_on_sale))
    return hint


def _validate_targets(shop: Shop) -> None:
    for split in SPLITS:
        if not len(shop.select_targets(*shop.timeline.get_split_range(split))):
            raise DataError(
                f"no item of the {split} split was bought in an earlier segment, so without an "
                "items table none is a candidate; add items.csv, with item_id and available_from"
            )


def _join_users(buyer_ids: pa.ChunkedArray, users: LoadedRows | None) -> tuple[pa.Array, pa.Table]:
    """Return the sorted ids of buyers and `users`, and for each a row of `users` or of nulls."""
    profiles = pa.table({"user_id": pa.array([], pa.string())})
    if users is not None:
        users.drop_incomplete_rows("user_id")
        users.sort_by_id("user_id")
        profiles = users.rows
        if not pc.any(pc.is_in(buyer_ids, profiles["user_id"])).as_py():
            raise DataError(
                f"no buyer is in the users table: interactions has ids such as {buyer_ids[0]!s}, "
                f"and users has {profiles['user_id'][:1].to_pylist()}"
            )
    user_ids = pc.unique(pa.chunked_array(buyer_ids.chunks + profiles["user_id"].chunks)).sort()
    return user_ids, profiles.take(pc.index_in(user_ids, profiles["user_id"]))


def _extend_test_period(
    dataset: Dataset, purchases: Purchases, max_test_days: int
) -> Mapping[str, int]:
    if dataset.split.keys() & {"validation_from", "test_from"}:
        return dataset.split
    first_time, last_time = purchases.time[[0, -1]].tolist()
    start = find_longer_test_start(first_time, last_time, dataset.effective_timezone, max_test_days)
    return dataset.split if start is None else {**dataset.split, "test_from": start}


def _build_timeline(dataset: Dataset, purchases: Purchases) -> Timeline:
    timezone = dataset.effective_timezone
    first_time = int(purchases.time[0])
    last_time = int(purchases.time[-1])
    time_range = f"{format_time(first_time, timezone)} to {format_time(last_time, timezone)}"
    if last_time - first_time > MAX_HISTORY_DAYS * DAY:
        raise DataError(
            f"interactions span {time_range}, which exceeds the limit of ten years; select a range "
            "with `split: {train_from: DATE, test_until: DATE}` in dataset.yaml"
        )
    edges = compute_segment_edges(first_time, last_time, timezone, dataset.segment_hours)
    validation_start = dataset.split.get("validation_from")
    test_start = dataset.split.get("test_from")
    timeline = split_timeline(edges, last_time, timezone, validation_start, test_start)
    for split in SPLITS:
        if not len(purchases.select_between(*timeline.get_split_range(split))):
            raise DataError(
                f"the {split} split is empty: interactions span {time_range}; set dates in that "
                "range with `split: {validation_from: DATE, test_from: DATE}` in dataset.yaml, or "
                "with split.validation_from=DATE split.test_from=DATE (by default, test is at "
                "least the last 14 days, and validation is the 7 days before them)"
            )
    return timeline
