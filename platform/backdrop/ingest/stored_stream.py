"""A dataset's stream, whose dictionary, word vectors and word pairs are cached in the store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.ingest.corpus import Corpus
from backdrop.ingest.corpus_stream import CorpusStream
from backdrop.ingest.text_embeddings import CachedTextEncoder
from backdrop.protocols.executor import Executor, RemoteCall
from backdrop.storage import hash_values, make_stage_key
from backdrop.storage.serialization import (
    arrays_to_table,
    flatten_dataclass,
    table_to_arrays,
    unflatten_dataclass,
)
from recsys.arrays import Array, Floats
from recsys.paths.storage_path import StoragePath
from recsys.settings import Settings
from recsys.signals.graph import WordPairs
from recsys.text.counts import build_incidence_matrix, select_frequent_words
from recsys.text.encoders import normalize_rows
from recsys.text.projection import fit_projection
from recsys.text.vectors import VectorSettings, VocabSettings, fit_word_vectors
from recsys.text.word2vec import load_vectors


@dataclass(frozen=True)
class VectorsFile:
    """A file of pretrained word vectors, at a `path` that workers can read."""

    path: StoragePath
    content_hash: str


@dataclass(frozen=True, eq=False)
class StoredStream(CorpusStream[Corpus]):
    """A stream that builds each stage on first use.

    The dictionary is fitted on the posts before `fit_end_hour`. The word vectors also use
    `item_words`, the tokenized texts of the items known by then. With no posts, the dictionary is
    empty and the vectors are fitted on `item_words` alone.

    With a `text_encoder`, a word's vector is its projected embedding. The projection is fitted on
    the words and on `item_texts`, the cleaned texts of the same items, so both are in one space.
    With no posts, no word then needs a vector.
    """

    corpus: Corpus
    settings: Settings
    fit_end_hour: int
    item_words: pa.Array
    vectors_file: VectorsFile | None
    zone: str
    segment_hours: Sequence[int]
    text_encoder: CachedTextEncoder | None = None
    item_texts: Sequence[str] = ()

    @cached_property
    def dictionary(self) -> pa.Array:
        return self.words_by_frequency[: self.settings[VocabSettings].size].combine_chunks()

    @property
    def words_by_frequency(self) -> pa.ChunkedArray:
        """The words in at least `vocab.min_count` posts, by descending frequency."""
        return self.corpus.store.get_or_build(self.ranking_key, self._rank_words)["word"]

    @property
    def ranking_key(self) -> str:
        return make_stage_key("ranking", 1, self._dictionary_key)

    @cached_property
    def vectors_key(self) -> str:
        items_hash = hash_values(self.item_words.to_pylist())
        file_hash = self.vectors_file.content_hash if self.vectors_file else None
        settings = replace(self.settings[VectorSettings], file=file_hash)
        key = make_stage_key("vectors", 2, self._dictionary_key, settings, items_hash)
        if self.text_encoder:
            key = make_stage_key("vectors", 1, key, self.text_encoder.fingerprint, self.item_texts)
        return key

    def load_vocabulary_vectors(self) -> tuple[pa.Array, Floats]:
        arrays = self._load_vector_arrays()
        return pa.array(arrays["words"], pa.string()), arrays["vectors"]

    def load_projection(self) -> Floats | None:
        """Return the (width, size) projection of the `text_encoder`'s embeddings, if it has one."""
        return self._load_vector_arrays().get("projection")

    def list_encoded_words(self) -> list[str]:
        """Return the words that a `text_encoder` encodes."""
        return self._select_vocabulary().to_pylist() if self.corpus.has_posts else []

    def get_pairs_key(self, start: int, end: int, min_count: int) -> str:
        posts_hash = self.corpus.compute_fingerprint(start, end)
        return make_stage_key("pairs", 1, self._dictionary_key, posts_hash, start, end, min_count)

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        """Return cached pairs. They are not filtered by φ, so all values of φ share one entry."""

        def build_table() -> pa.Table:
            pairs = CorpusStream.compute_word_pairs(self, start, end, min_count)
            return arrays_to_table(flatten_dataclass(pairs))

        key = self.get_pairs_key(start, end, min_count)
        table = self.corpus.store.get_or_build(key, build_table)
        return unflatten_dataclass(WordPairs, table_to_arrays(table))

    def compute_fingerprint(self, end: int) -> str:
        """Return a hash of all that a signal can read from this stream before hour `end`."""
        posts_hash = self.corpus.compute_fingerprint(self.corpus.hour_range[0], end)
        return hash_values(self.vectors_key, posts_hash, self.zone, self.segment_hours)

    @property
    def _fit_range(self) -> tuple[int, int]:
        return self.corpus.hour_range[0], self.fit_end_hour

    @cached_property
    def _dictionary_key(self) -> str:
        posts_hash = self.corpus.compute_fingerprint(*self._fit_range)
        return hash_values(posts_hash, self.fit_end_hour, self.settings[VocabSettings])

    def _rank_words(self) -> pa.Table:
        daily_counts = self.corpus.iter_daily_counts(*self._fit_range)
        words = select_frequent_words(daily_counts, self.settings[VocabSettings].min_count)
        return pa.table({"word": words})

    def _load_vector_arrays(self) -> dict[str, Array]:
        return table_to_arrays(self.corpus.store.get_or_build(self.vectors_key, self._fit_vectors))

    def _select_vocabulary(self) -> pa.Array:
        post_word_count = max(self.settings[VectorSettings].words, len(self.dictionary))
        post_vocabulary = self.words_by_frequency[:post_word_count].combine_chunks()
        item_vocabulary = pc.unique(self.item_words.flatten()).sort()
        return pc.unique(pa.concat_arrays([post_vocabulary, item_vocabulary]))

    def _project_embeddings(self, text_encoder: CachedTextEncoder) -> pa.Table:
        words = self.list_encoded_words()
        embeddings = text_encoder.encode_texts([*words, *filter(None, self.item_texts)])
        word_embeddings, item_embeddings = np.split(normalize_rows(embeddings), [len(words)])
        size = min(self.settings[VectorSettings].size, embeddings.shape[1])
        projection = fit_projection([item_embeddings, word_embeddings], size)
        vectors: Floats = word_embeddings @ projection
        if words:  # the items are centered too, when they are standardized
            vectors = normalize_rows(vectors - vectors.mean(axis=0))
        return arrays_to_table(
            {"words": np.array(words, object), "vectors": vectors, "projection": projection}
        )

    def _fit_vectors(self) -> pa.Table:
        if self.text_encoder:
            return self._project_embeddings(self.text_encoder)
        settings = self.settings[VectorSettings]
        words = self._select_vocabulary()
        if self.vectors_file:
            path = self.vectors_file.path
            loaded_words, vectors = load_vectors(path, words.to_pylist(), settings.words)
            return arrays_to_table({"words": np.array(loaded_words, object), "vectors": vectors})
        if not len(words):
            vectors = np.zeros((0, settings.size), np.float32)
            return arrays_to_table({"words": words.to_numpy(False), "vectors": vectors})
        daily_texts = (posts["words"] for posts in self.corpus.iter_daily_posts(*self._fit_range))
        all_texts = chain([self.item_words], daily_texts)
        blocks = (build_incidence_matrix(texts, words) for texts in all_texts)
        vectors = fit_word_vectors(blocks, settings.size)
        return arrays_to_table({"words": words.to_numpy(False), "vectors": vectors})


def rank_words_on_workers(executor: Executor, streams: Sequence[StoredStream]) -> None:
    """On a cluster, build the missing rankings on workers, since each reads every count."""
    if not executor.is_distributed:
        return
    calls = [
        RemoteCall(partial(_count_dictionary_words, stream))
        for stream in streams
        if stream.ranking_key not in stream.corpus.store
    ]
    executor.run_calls("Rank words", calls, None)


def _count_dictionary_words(stream: StoredStream, _shared: None) -> int:
    return len(stream.dictionary)
