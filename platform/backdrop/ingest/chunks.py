"""Chunks of a posts file, each tokenized and stored under a hash of its rows.

A chunk boundary depends only on earlier rows, so appending to a file keeps its earlier chunks.
"""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from backdrop.storage import ArtifactStore, make_stage_key
from recsys.data.times import DAY, HOUR
from recsys.io.timestamps import get_zone_sources
from recsys.text.tokenizer import MAX_TEXT_LENGTH, tokenize_texts

VERSION = 4
STAGE = "tokens"
MAX_CHUNK_ROWS = 20_000

# A stored chunk is a table of `id`, `hour` and `words`, sorted by hour. This schema describes one.
CHUNK_METADATA_SCHEMA = pa.schema(
    {
        "fragment": pa.string(),  # the chunk's key
        "days": pa.list_(pa.int64()),  # UTC day numbers
        "sizes": pa.list_(pa.int64()),  # the post count of each of `days`
        "undated": pa.int64(),  # rows dropped for having no time
        "shortened": pa.int64(),  # texts truncated to `MAX_TEXT_LENGTH`
        "skipped": pa.list_(  # rows that the reader skipped; only in a file's last chunk
            pa.struct({"reason": pa.string(), "line": pa.int64(), "rows": pa.int64()})
        ),
        "zoned": pa.list_(pa.bool_()),  # the distinct values of "the time had a zone"
    }
)
EMPTY_POSTS_TABLE = pa.schema(
    {"time": pa.int64(), "zoned": pa.bool_(), "id": pa.string(), "text": pa.string()}
).empty_table()


def split_into_chunks(batches: Iterable[pa.Table], zone: str) -> Iterator[pa.Table]:
    """Yield chunks of at most `MAX_CHUNK_ROWS` rows, in file order.

    A chunk starts at each row whose local day is later, or earlier, than those of all previous
    rows. A sorted file is thus split at every day, and a shuffled file almost only by size.
    """
    pending = None
    min_day = np.inf
    max_day = -np.inf
    for batch in batches:
        local_times = pc.local_timestamp(batch["time"].cast(pa.timestamp("s", zone)))
        days = local_times.cast(pa.int64()).to_numpy() // DAY  # NaN for a post with no time
        running_min = np.fmin.accumulate(np.r_[min_day, days])
        running_max = np.fmax.accumulate(np.r_[max_day, days])
        is_boundary = (running_min[1:] < running_min[:-1]) | (running_max[1:] > running_max[:-1])
        min_day = running_min[-1]
        max_day = running_max[-1]
        for start, end in pairwise(sorted({0, *np.flatnonzero(is_boundary), len(batch)})):
            if pending and is_boundary[start]:
                yield pending
                pending = None
            pending = pa.concat_tables([pending, batch[start:end]]) if pending else batch[start:end]
            while len(pending) >= MAX_CHUNK_ROWS:
                yield pending[:MAX_CHUNK_ROWS]
                pending = pending[MAX_CHUNK_ROWS:]
    if pending:
        yield pending


def tokenize_and_store(
    store: ArtifactStore, posts: pa.Table, language: str, tokenizer_versions: object
) -> dict[str, Any]:
    """Tokenize the chunk `posts`, unless `store` already has it.

    Returns:
        Its `CHUNK_METADATA_SCHEMA` row without `skipped`, and `new`: whether it was tokenized.
    """
    dated_posts = posts.filter(pc.field("time").is_valid()).sort_by("time")
    hours = dated_posts["time"].to_numpy() // HOUR
    content_hash = _hash_table(dated_posts.select(["id", "time", "text"]))
    key = make_stage_key(STAGE, VERSION, content_hash, language, tokenizer_versions)
    is_new = key not in store
    if is_new:
        words = tokenize_texts(dated_posts["text"].to_pylist(), language)
        store.write_entry(key, pa.table({"id": dated_posts["id"], "hour": hours, "words": words}))
    days, post_counts = np.unique(hours // 24, return_counts=True)
    return {
        "fragment": key,
        "days": days.tolist(),
        "sizes": post_counts.tolist(),
        "shortened": int((pc.utf8_length(dated_posts["text"]).to_numpy() > MAX_TEXT_LENGTH).sum()),
        "undated": len(posts) - len(dated_posts),
        "zoned": list(get_zone_sources(dated_posts, key)),
        "new": is_new,
    }


def _hash_table(table: pa.Table) -> str:
    """Hash the values of `table`. Its buffers would depend on how the file was read."""
    sink = pa.BufferOutputStream()
    csv.write_csv(table, sink)
    return hashlib.sha256(sink.getvalue()).hexdigest()
