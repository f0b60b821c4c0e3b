"""The shop that a sweep would load from the run's tables combined with the event log's rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.runs.event_log import LogSnapshot
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.live.item_vectors import LiveItemVectors
from backdrop.tasks.purchases.pending_rows import find_off_sale_purchases
from backdrop.tasks.purchases.serving_state import ServingStateReader
from recsys.arrays import Floats
from recsys.data.shop import Items, Purchases, Shop
from recsys.data.timeline import Timeline
from recsys.features.catalog import Catalog, ShopData
from recsys.features.vectors import FeatureVectors
from recsys.io.listings import (
    build_items,
    drop_unsellable_listings,
    find_current_listings,
    find_next_relisting,
)
from recsys.io.loaded_rows import LoadedRows
from recsys.io.loading import extract_item_attributes
from recsys.io.tables import EMBEDDING_ROLE, measure_embedding_widths
from recsys.text.counts import find_word_indices

PURCHASE_SCHEMA = pa.schema(
    {"user_id": pa.string(), "item_id": pa.string(), "timestamp": pa.int64()}
)


@dataclass(frozen=True)
class ItemState:
    """The data that depends only on the items. It is rebuilt only when an item changes."""

    items: Items
    catalog: Catalog
    vectors: Floats  # (item_count, vector_size), standardized
    dropped_count: int
    unusable_embedding_count: int
    valid_until: int  # when another listing starts to supply an item's text and attributes


@dataclass(frozen=True)
class InteractionState:
    """The data that depends on the purchases as well as the items.

    Attributes:
        excluded_purchases: Purchases of known items that the model does not use.
        dropped_counts: The number of rows that the model does not use, by reason.
    """

    shop_data: ShopData
    features: FeatureVectors
    excluded_purchases: Purchases
    dropped_counts: dict[str, int]


class LiveShopState:
    """A builder of shop data from the log and the run's purchases before the time `before`."""

    def __init__(
        self, bundle: PurchaseBundle, serving_state: ServingStateReader, before: int
    ) -> None:
        self._bundle = bundle
        self._serving_state = serving_state
        self._before = before
        self._item_vectors = LiveItemVectors(bundle, serving_state.create_item_encoder())
        self._logged_purchases = PURCHASE_SCHEMA.empty_table()
        self._last_sequence = 0

    def drop_before(self, timestamp: int) -> None:
        """Drop the logged purchases before `timestamp` from memory."""
        is_retained = pc.field("timestamp") >= timestamp
        self._logged_purchases = self._logged_purchases.filter(is_retained).combine_chunks()

    def build_item_state(self, listings: pa.Table, timestamp: int) -> ItemState:
        """Build the item data as of `timestamp` from sorted listings with their tokens."""
        loaded_rows = LoadedRows("items", listings)
        drop_unsellable_listings(loaded_rows)
        sellable = loaded_rows.rows
        current = sellable.take(find_current_listings(sellable, timestamp))
        words = current["words"].combine_chunks()
        titles = current["title"].combine_chunks()
        run_listings = self._serving_state.listings
        attributes = extract_item_attributes(current, reference_listings=run_listings)
        statistics = self._bundle.shop_data.catalog.statistics
        return ItemState(
            items=build_items(sellable, timestamp),
            catalog=statistics.build_catalog(words, titles, attributes),
            vectors=self._item_vectors.compute_vectors(current),
            dropped_count=len(listings) - len(sellable),
            unusable_embedding_count=self._count_unusable_embeddings(current),
            valid_until=find_next_relisting(sellable, timestamp),
        )

    def build_interaction_state(
        self, log_snapshot: LogSnapshot, item_state: ItemState, timeline: Timeline
    ) -> InteractionState:
        """Read the log's new purchases, and combine all purchases with `item_state`."""
        new_rows = log_snapshot.read_table(
            "interactions", PURCHASE_SCHEMA, after=self._last_sequence
        )
        self._logged_purchases = pa.concat_tables([self._logged_purchases, new_rows])
        self._last_sequence = log_snapshot.last_sequence

        items = item_state.items
        run_user_ids = self._bundle.shop.user_ids
        logged_user_ids = pc.unique(self._logged_purchases["user_id"])
        all_user_ids = pa.concat_arrays([pa.array(run_user_ids, pa.string()), logged_user_ids])
        user_ids = pc.unique(all_user_ids).sort()
        purchases = self._merge_purchases(user_ids, items)
        is_known = purchases.item >= 0
        is_off_sale = is_known.copy()
        infers_items = self._serving_state.metadata.parsing_options.infers_items
        is_off_sale[is_known] = find_off_sale_purchases(purchases[is_known], items, infers_items)
        logged = slice(len(purchases) - len(self._logged_purchases), None)
        dropped_counts = {
            "items that are free or filtered out, or whose sale ends by its start": (
                item_state.dropped_count
            ),
            "embeddings that are missing or of another width": item_state.unusable_embedding_count,
            "purchases of an unknown or free item": int((~is_known)[logged].sum()),
            "purchases outside the item's sale window": int(is_off_sale[logged].sum()),
        }

        features = self._bundle.features
        # Index -1 selects the last row, which is that of a user with no attributes.
        attributes = features.attributes[np.append(find_word_indices(run_user_ids, user_ids), -1)]
        valid_purchases = purchases[is_known & ~is_off_sale].sort_distinct()
        shop = Shop(items, user_ids.to_numpy(False), valid_purchases, timeline)
        return InteractionState(
            shop_data=ShopData(shop, item_state.catalog),
            features=replace(features, items=item_state.vectors, attributes=attributes),
            excluded_purchases=purchases[is_off_sale].sort_distinct(),
            dropped_counts={reason: count for reason, count in dropped_counts.items() if count},
        )

    def _count_unusable_embeddings(self, listings: pa.Table) -> int:
        """Count the listings whose embedding was logged for a run with another width, or none."""
        width = self._serving_state.metadata.parsing_options.embedding_width
        if width is None:
            return 0
        return int((measure_embedding_widths(listings[EMBEDDING_ROLE]) != width).sum())

    def _merge_purchases(self, user_ids: pa.Array, items: Items) -> Purchases:
        """Return the run's purchases followed by the log's, with item -1 for an unknown item."""
        run_shop = self._bundle.shop
        run_purchases = run_shop.purchases.select_before(self._before)
        run_users = find_word_indices(user_ids, run_shop.user_ids)[run_purchases.user]
        run_items = find_word_indices(items.ids, run_shop.items.ids)[run_purchases.item]
        logged_users = find_word_indices(user_ids, self._logged_purchases["user_id"])
        logged_items = find_word_indices(items.ids, self._logged_purchases["item_id"])
        return Purchases(
            np.append(run_users, logged_users).astype(np.int64),
            np.append(run_items, logged_items).astype(np.int64),
            np.append(run_purchases.time, self._logged_purchases["timestamp"].to_numpy()),
        )
