"""Item content that does not depend on sales: words, titles and attributes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.arrays import NOT_STORED, Floats, Ints, StoredAs, Strings
from recsys.data.pending_purchases import NO_PENDING_PURCHASES, PendingPurchases
from recsys.data.shop import Purchases, Shop
from recsys.features.attributes import AttributeEncoder
from recsys.text.counts import build_incidence_matrix, find_word_indices

if TYPE_CHECKING:
    from recsys.data.interaction_index import InteractionIndex


@dataclass(frozen=True)
class CatalogStatistics:
    """Statistics of the training items: of `item_count` items, how many contain each of `words`."""

    words: Annotated[Strings, StoredAs("words")]
    document_frequencies: Annotated[Ints, StoredAs("holders")]
    item_count: Annotated[int, StoredAs("items")]
    attribute_encoder: Annotated[AttributeEncoder, StoredAs("encoding")]

    def build_catalog(
        self, texts: pa.Array, titles: pa.Array, attributes: Mapping[str, Strings]
    ) -> "Catalog":
        """Build the catalog of any items from their tokenized `texts` and `titles`."""
        words = pc.unique(texts.flatten()).sort()
        incidence = build_incidence_matrix(texts, words)
        frequencies = np.append(self.document_frequencies, 0)[find_word_indices(self.words, words)]
        idf = np.log((self.item_count + 2) / (frequencies + 1))
        weights = incidence * idf / (incidence @ idf).clip(1e-9)[:, None]
        joined_titles = pc.binary_join(titles, " ")
        is_phrase = pc.greater(pc.list_value_length(titles), 1)
        phrases = pc.unique(joined_titles.filter(is_phrase)).sort()
        title_indices = pc.index_in(joined_titles, pa.concat_arrays([words, phrases]))
        return Catalog(
            words=words.to_numpy(False),
            weights=sparse.csr_array(weights, dtype=np.float32),
            titles=phrases.to_numpy(False),
            title_indices=title_indices.fill_null(-1).to_numpy(),
            attributes=self.attribute_encoder(attributes, len(texts)),
            statistics=self,
        )


@dataclass(frozen=True, eq=False)
class Catalog:
    """The content of every item, on sale or not, in the order of `Shop.items`.

    Attributes:
        words: The sorted, distinct words of all item texts.
        weights: (items, words) IDF weights. Each row sums to 1.
        titles: The sorted, distinct titles of two or more words, joined with spaces.
        title_indices: (items,) each title's index in `words` followed by `titles`, or -1.
        attributes: (items, width) encoded attributes.
        statistics: What is needed to encode new items in the same way.
    """

    words: Annotated[Strings, StoredAs("words")]
    weights: Annotated[sparse.csr_array, StoredAs("weights")]
    titles: Annotated[Strings, StoredAs("titles")]
    title_indices: Annotated[Ints, StoredAs("title")]
    attributes: Annotated[Floats, StoredAs("attributes")]
    statistics: Annotated[CatalogStatistics, StoredAs("norms")]

    @classmethod
    def from_shop(
        cls, shop: Shop, texts: pa.Array, titles: pa.Array, attributes: Mapping[str, Strings]
    ) -> "Catalog":
        """Build from tokenized `texts` and `titles`, fitting statistics on training items only."""
        training_items = np.flatnonzero(shop.get_training_item_mask())
        words, frequencies = pc.value_counts(texts.take(training_items).flatten()).flatten()
        statistics = CatalogStatistics(
            words.to_numpy(False),
            frequencies.to_numpy(),
            len(training_items),
            AttributeEncoder.fit(attributes, training_items),
        )
        return statistics.build_catalog(texts, titles, attributes)


@dataclass(frozen=True, eq=False)
class ShopData:
    """A shop, its catalog, and a lazily built index of its purchases.

    Only the `realtime` signal reads `pending_purchases`.
    """

    shop: Annotated[Shop, StoredAs("shop")]
    catalog: Annotated[Catalog, StoredAs("catalogue")]
    pending_purchases: Annotated[PendingPurchases, NOT_STORED] = NO_PENDING_PURCHASES

    @cached_property
    def interaction_index(self) -> "InteractionIndex":
        # Imported late: it loads numba, which most commands don't need.
        from recsys.data.interaction_index import InteractionIndex

        return InteractionIndex.from_shop(self.shop)

    def replace_keeping_index(self, **changes: Any) -> "ShopData":
        """Return a copy that shares the index. `changes` must leave the shop's purchases as is."""
        shop_data = replace(self, **changes)
        vars(shop_data)["interaction_index"] = self.interaction_index  # sets the cached property
        return shop_data

    def get_user_purchases(self, user: int) -> Purchases:
        offsets, items, times = self.interaction_index.by_user
        rows = slice(offsets[user], offsets[user + 1])
        return Purchases(np.full(rows.stop - rows.start, user), items[rows], times[rows])
