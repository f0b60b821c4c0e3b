"""The `Stream` that signals read, implemented over tokenized posts and a dictionary."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.arrays import Floats, Ints, Strings
from recsys.data.timeline import compute_segment_edges
from recsys.data.times import DAY, HOUR
from recsys.features.catalog import Catalog
from recsys.signals.graph import WordPairs, compute_pmi
from recsys.text.counts import (
    WordCountMatrix,
    build_count_matrix,
    build_incidence_matrix,
    build_phrase_matrix,
    find_word_indices,
    stack_word_counts,
)

MAX_CACHED_DAYS = 64  # covers the longest lookback that the settings allow


class PostSource(Protocol):
    """A source of tokenized posts. Results cover the hours `[start, end)`, sorted by hour."""

    def read_posts(self, start: int, end: int) -> pa.Table:
        """Return a `POSTS_SCHEMA` table."""

    def read_word_counts(self, start: int, end: int) -> pa.Table:
        """Return a `COUNTS_SCHEMA` table."""


class CorpusStream[C: PostSource]:
    """Base class of the sweep's and the server's streams, so that both compute the same values.

    A subclass provides the corpus and the vocabulary. Counts are cached by day, so the corpus must
    not change. `recsys.signals.Stream` documents the queries.
    """

    corpus: C
    zone: str
    segment_hours: Sequence[int]

    @property
    def dictionary(self) -> pa.Array:
        raise NotImplementedError

    def load_vocabulary_vectors(self) -> tuple[pa.Array, Floats]:
        """Return every word that has a vector, starting with the dictionary, and the vectors."""
        raise NotImplementedError

    @cached_property
    def vectors(self) -> Floats:
        _, vectors = self.load_vocabulary_vectors()
        return vectors[: len(self.dictionary)]

    def get_word_vectors(self, words: Strings) -> Floats:
        vocabulary, vectors = _get_vocabulary_vectors(self)
        rows = find_word_indices(vocabulary, words)
        return np.where(rows[:, None] >= 0, vectors[rows], np.float32(0))

    def count_dictionary_words(self, start: int, end: int) -> Ints:
        daily_counts = [_count_day_words(self, day) for day in list_days_in_range(start, end)]
        return np.concatenate(daily_counts)[_get_hour_slice(start, end)]

    def build_post_matrix(self, start: int, end: int) -> sparse.csr_array:
        posts = self.corpus.read_posts(start, end)
        return build_incidence_matrix(posts["words"], self.dictionary)

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        return compute_pmi(self.build_post_matrix(start, end), min_count)

    def read_post_words(self, start: int, end: int) -> pa.Array:
        return self.corpus.read_posts(start, end)["words"].combine_chunks()

    def count_words(self, start: int, end: int, words: Strings) -> sparse.csr_array:
        daily_counts = [_build_day_matrix(self, day) for day in list_days_in_range(start, end)]
        return stack_word_counts(daily_counts, words)[_get_hour_slice(start, end)]

    def count_titles(self, start: int, end: int, catalog: Catalog) -> sparse.csr_array:
        days = list_days_in_range(start, end)
        daily_counts = [_count_day_titles(self, catalog, day) for day in days]
        return sparse.vstack(daily_counts, "csr")[_get_hour_slice(start, end)]

    def count_hourly_posts(self, start: int, end: int) -> Ints:
        daily_counts = [_count_day_posts(self, day) for day in list_days_in_range(start, end)]
        return np.concatenate(daily_counts)[_get_hour_slice(start, end)]

    def find_previous_segment_start(self, hour: int) -> int:
        time = hour * HOUR
        edge_hours = compute_segment_edges(time - DAY, time, self.zone, self.segment_hours) // HOUR
        return int(edge_hours[edge_hours < hour][-1])


def list_days_in_range(start: int, end: int) -> range:
    """Return the UTC days that overlap the hours `[start, end)`."""
    return range(start // 24, (end - 1) // 24 + 1)


def slice_by_hour(table: pa.Table, start: int, end: int) -> pa.Table:
    """Return the rows in the hours `[start, end)` of a table that is sorted by hour."""
    start_row, end_row = np.searchsorted(table["hour"].to_numpy(), [start, end])
    return table.slice(start_row, end_row - start_row)


def _get_hour_slice(start: int, end: int) -> slice:
    """Return the rows of the hours `[start, end)` in an array of the days that overlap them."""
    return slice(start % 24, start % 24 + end - start)


# These caches are not attributes, which would be pickled with the stream.
@lru_cache(maxsize=1)
def _get_vocabulary_vectors(stream: CorpusStream[PostSource]) -> tuple[pa.Array, Floats]:
    return stream.load_vocabulary_vectors()


@lru_cache(maxsize=MAX_CACHED_DAYS)
def _count_day_posts(stream: CorpusStream[PostSource], day: int) -> Ints:
    hours = stream.corpus.read_posts(24 * day, 24 * day + 24)["hour"].to_numpy()
    return np.bincount(hours - 24 * day, minlength=24)


@lru_cache(maxsize=MAX_CACHED_DAYS)
def _build_day_matrix(stream: CorpusStream[PostSource], day: int) -> WordCountMatrix:
    start, end = 24 * day, 24 * day + 24
    table = stream.corpus.read_word_counts(start, end)
    words = pc.unique(table["word"])
    return WordCountMatrix(words, build_count_matrix(table, words, start, end))


@lru_cache(maxsize=MAX_CACHED_DAYS)
def _count_day_words(stream: CorpusStream[PostSource], day: int) -> Ints:
    start, end = 24 * day, 24 * day + 24
    table = stream.corpus.read_word_counts(start, end)
    counts: Ints = build_count_matrix(table, stream.dictionary, start, end).toarray()
    return counts


@lru_cache(maxsize=MAX_CACHED_DAYS)
def _count_day_titles(
    stream: CorpusStream[PostSource], catalog: Catalog, day: int
) -> sparse.csr_array:
    start, end = 24 * day, 24 * day + 24
    posts = stream.corpus.read_posts(start, end)
    return build_phrase_matrix(posts, pa.array(catalog.titles, pa.string()), start, end)
