"""The source of item vectors, which a sweep and a server's writer share."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys.arrays import Floats
from recsys.features.attributes import StandardScaler
from recsys.features.vectors import average_word_vectors
from recsys.io.tables import EMBEDDING_ROLE, unpack_embeddings
from recsys.text.counts import build_incidence_matrix
from recsys.text.encoders import TextEncoder, clean_texts, normalize_rows
from recsys.text.projection import fit_projection


@dataclass(frozen=True)
class ItemEncoder:
    """Maps listings to vectors in the space of `word_vectors`.

    With no `projection`, an item's vector is the mean of its words' vectors. Otherwise it is the
    projection of its text's embedding or, with no `text_encoder`, of its `embedding` column.

    Attributes:
        words: The (word_count,) words that have a vector.
        word_vectors: Their (word_count, size) vectors.
        projection: A (width, size) result of `fit_projection`.
    """

    words: pa.Array
    word_vectors: Floats
    projection: Floats | None = None
    text_encoder: TextEncoder | None = None

    def encode_items(self, listings: pa.Table) -> Floats:
        """Return (listings, size) vectors, with NaN for a listing that has nothing to encode."""
        if self.projection is None:
            incidence = build_incidence_matrix(listings["words"].combine_chunks(), self.words)
            return average_word_vectors(incidence, self.word_vectors)
        embeddings = self._compute_embeddings(listings, len(self.projection))
        vectors: Floats = normalize_rows(embeddings) @ self.projection
        vectors[~embeddings.any(axis=1)] = np.nan
        return vectors

    def _compute_embeddings(self, listings: pa.Table, width: int) -> Floats:
        if self.text_encoder is None:
            return unpack_embeddings(listings[EMBEDDING_ROLE], width)
        texts = clean_texts(listings["text"].to_pylist())
        embeddings = np.zeros((len(texts), width), np.float32)
        if indices := [index for index, text in enumerate(texts) if text]:
            embeddings[indices] = self.text_encoder.encode_texts([texts[i] for i in indices])
        return embeddings


def fit_embedding_projection(embeddings: Floats, size: int, text_vectors: Floats | None) -> Floats:
    """Return the projection of the training items' own (items, width) `embeddings`.

    Args:
        embeddings: A row of zeros is ignored.
        size: The maximum width of the result, if there are no `text_vectors`.
        text_vectors: The same items' vectors in the space of the words, or NaN. If given, the
            result is rotated into that space, so that an item's cosine with a word has a meaning.
    """
    is_present = embeddings.any(axis=1)
    sample = normalize_rows(embeddings[is_present])
    if text_vectors is None:
        return fit_projection([sample], min(size, embeddings.shape[1]))
    targets = StandardScaler.fit(text_vectors)(text_vectors)[is_present]
    return fit_projection([sample], targets.shape[1], targets)
