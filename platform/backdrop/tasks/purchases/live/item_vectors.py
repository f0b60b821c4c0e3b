"""The vectors of a server's items."""

import pyarrow as pa

from backdrop.tasks.purchases.bundle import PurchaseBundle
from recsys.arrays import Floats
from recsys.features.item_encoder import ItemEncoder
from recsys.text.counts import find_word_indices


class LiveItemVectors:
    """Computes vectors as the run did. A pretrained model encodes only the texts that are new."""

    def __init__(self, bundle: PurchaseBundle, encoder: ItemEncoder) -> None:
        self._encoder = encoder
        self._scaler = bundle.features.item_scaler
        self._known_texts = bundle.shop.items.texts
        self._known_vectors = bundle.features.items

    def compute_vectors(self, listings: pa.Table) -> Floats:
        """Return (listings, size) standardized vectors of the catalog's tokenized `listings`."""
        if self._encoder.text_encoder is None:
            return self._scaler(self._encoder.encode_items(listings))
        indices = find_word_indices(self._known_texts, listings["text"])
        vectors = self._known_vectors[indices]
        is_new = indices < 0
        vectors[is_new] = self._scaler(self._encoder.encode_items(listings.filter(is_new)))
        if len(listings):
            self._known_texts = listings["text"].to_numpy()
            self._known_vectors = vectors
        return vectors
