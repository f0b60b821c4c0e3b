"""Word frequencies. A word's frequency is the number of posts that contain it.

A posts table has the columns `hour` and `words` (distinct within a post). A counts table has
`hour`, `word` and `posts`.
"""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.arrays import Ints, Strings

POSTS_SCHEMA = pa.schema({"hour": pa.int64(), "words": pa.list_(pa.string())})
COUNTS_SCHEMA = pa.schema({"hour": pa.int64(), "word": pa.string(), "posts": pa.int64()})
TABLES_PER_MERGE = 16

type Words = pa.Array | pa.ChunkedArray | Strings


class WordCountMatrix(NamedTuple):
    """The distinct `words` of some hours, and their (hours, words) frequencies."""

    words: pa.Array
    counts: sparse.csr_array


def count_words_by_hour(posts: pa.Table) -> pa.Table:
    """Return the counts table of `posts`, sorted by hour, with no zero counts."""
    hours = posts["hour"].take(pc.list_parent_indices(posts["words"]))
    tokens = pa.table({"hour": hours, "word": pc.list_flatten(posts["words"])})
    counts = tokens.group_by(["hour", "word"], use_threads=False).aggregate([([], "count_all")])
    return counts.rename_columns({"count_all": "posts"}).select(COUNTS_SCHEMA.names).sort_by("hour")


def select_frequent_words(count_tables: Iterable[pa.Table], min_count: int) -> pa.ChunkedArray:
    """Return the words in at least `min_count` posts, by descending count, then alphabetically."""
    totals = COUNTS_SCHEMA.empty_table().drop_columns("hour")
    word_counts = (table.drop_columns("hour") for table in count_tables)
    for batch in batched(word_counts, TABLES_PER_MERGE):
        by_word = pa.concat_tables([totals, *batch]).group_by("word")
        totals = by_word.aggregate([("posts", "sum")]).rename_columns({"posts_sum": "posts"})
    totals = totals.filter(pc.field("posts") >= min_count)
    return totals.sort_by([("posts", "descending"), ("word", "ascending")])["word"]


def find_word_indices(vocabulary: Words, words: Words) -> Ints:
    """Return the index of each of `words` in `vocabulary`, or -1."""
    return np.asarray(pc.index_in(_to_arrow(words), _to_arrow(vocabulary)).fill_null(-1))


def build_count_matrix(counts: pa.Table, words: Words, start: int, end: int) -> sparse.csr_array:
    """Return (hours, words) frequencies for the hours `[start, end)`.

    `counts` must be sorted by hour and have no row outside that range.
    """
    columns = find_word_indices(words, counts["word"])
    matched_rows = np.flatnonzero(columns >= 0)
    hour_offsets = np.searchsorted(counts["hour"].to_numpy(), np.arange(start, end + 1))
    data = counts["posts"].to_numpy()[matched_rows]
    indptr = np.searchsorted(matched_rows, hour_offsets)
    shape = (end - start, len(words))
    return sparse.csr_array((data, columns[matched_rows], indptr), shape, np.int32)


def stack_word_counts(blocks: Sequence[WordCountMatrix], words: Words) -> sparse.csr_array:
    """Return (hours, words) frequencies for the concatenated hours of `blocks`.

    This looks up each of a block's words once, and not once for each hour in which it occurs.
    """
    block_words = pa.chunked_array([block.words for block in blocks], pa.string())
    boundaries = np.cumsum([len(block.words) for block in blocks[:-1]], dtype=np.int64)
    column_maps = np.split(find_word_indices(words, block_words), boundaries)
    matrices = [block.counts for block in blocks]
    columns = np.concatenate(
        [
            mapping.take(matrix.indices)
            for mapping, matrix in zip(column_maps, matrices, strict=True)
        ]
    )
    matched_entries = np.flatnonzero(columns >= 0)
    data = np.concatenate([matrix.data for matrix in matrices])[matched_entries]
    hour_offsets = np.concatenate([[0], *(np.diff(matrix.indptr) for matrix in matrices)]).cumsum()
    indptr = np.searchsorted(matched_entries, hour_offsets)
    shape = (len(indptr) - 1, len(words))
    return sparse.csr_array((data, columns[matched_entries], indptr), shape, np.int32)


def build_phrase_matrix(
    posts: pa.Table, phrases: pa.Array, start: int, end: int
) -> sparse.csr_array:
    """Return (hours, phrases) counts of the posts that contain every word of a phrase.

    Phrases are space-separated words, matched in any order. `posts` are in hours `[start, end)`.
    """
    phrase_words = pc.split_pattern(phrases, " ")
    words = pc.unique(phrase_words.flatten())
    phrase_matrix = build_incidence_matrix(phrase_words, words)
    post_matrix = build_incidence_matrix(posts["words"], words)
    # Only the few posts that contain a phrase's rarest word need to be compared with it.
    word_counts = post_matrix.sum(axis=0)
    order = np.lexsort((word_counts[phrase_matrix.indices], phrase_matrix.tocoo().row))
    rarest_words = phrase_matrix.indices[order[phrase_matrix.indptr[:-1]]]
    post_rows, phrase_rows = post_matrix[:, rarest_words].nonzero()
    shared_counts = (post_matrix[post_rows] * phrase_matrix[phrase_rows]).sum(axis=1)
    is_match = shared_counts == phrase_matrix.sum(axis=1)[phrase_rows]
    coordinates = posts["hour"].to_numpy()[post_rows[is_match]] - start, phrase_rows[is_match]
    shape = (end - start, len(phrases))
    return sparse.csr_array((np.ones(is_match.sum(), np.int32), coordinates), shape)


def build_incidence_matrix(texts: pa.Array | pa.ChunkedArray, words: Words) -> sparse.csr_array:
    """Return a (texts, words) matrix with 1 where a tokenized text contains the word."""
    columns = find_word_indices(words, pc.list_flatten(texts))
    is_known = columns >= 0
    rows = np.asarray(pc.list_parent_indices(texts))[is_known].astype(np.int32)
    data = np.ones(is_known.sum(), np.int32)
    return sparse.csr_array((data, (rows, columns[is_known])), shape=(len(texts), len(words)))


def _to_arrow(words: Words) -> pa.Array | pa.ChunkedArray:
    return words if isinstance(words, pa.Array | pa.ChunkedArray) else pa.array(words, pa.string())
