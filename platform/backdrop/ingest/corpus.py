"""The tokenized posts and their hourly counts, in one shard for each UTC day."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.ingest import chunks
from backdrop.ingest.corpus_stream import slice_by_hour
from backdrop.ingest.stages import run_store_jobs
from backdrop.ingest.statistics import IngestStatistics
from backdrop.ingest.tokenization import PostFiles
from backdrop.protocols.executor import Executor
from backdrop.storage import ArtifactStore, hash_values
from recsys.arrays import Array, Ints
from recsys.errors import DataError
from recsys.io.timestamps import find_outlier_days
from recsys.text.counts import COUNTS_SCHEMA, POSTS_SCHEMA, count_words_by_hour
from recsys.text.tokenizer import detect_script_mismatch

VERSION = 3
DAILY_STAGES = ("posts", "counts", "volume")
SOURCE_STAGES = (chunks.STAGE, *DAILY_STAGES)  # a worker can't rebuild these without the files
COUNT_STAGE_LABEL = "Count words by hour"
VOLUME_SCHEMA = pa.schema(
    {
        "hour": pa.int64(),
        "posts": pa.int64(),
        "wordless": pa.int64(),  # posts with no word
        "foreign": pa.int64(),  # posts in another language's script
        "clashes": pa.int64(),  # different posts that were dropped for having a kept post's id
    }
)


@dataclass(frozen=True)
class Corpus:
    """A reader of the daily shards. Ranges are hours, `[start, end)`.

    `day_hashes` maps each UTC day, in ascending order, to a hash of its source chunks. It is empty
    if the dataset has no posts table.
    """

    store: ArtifactStore
    day_hashes: Mapping[int, str]
    statistics: IngestStatistics

    @property
    def has_posts(self) -> bool:
        return bool(self.day_hashes)

    @cached_property
    def hour_range(self) -> tuple[int, int]:
        """The smallest range that contains every post."""
        if not self.has_posts:
            return 0, 0
        first_hours = self._read_shard("volume", min(self.day_hashes))["hour"]
        last_hours = self._read_shard("volume", max(self.day_hashes))["hour"]
        return first_hours[0].as_py(), last_hours[-1].as_py() + 1

    def compute_fingerprint(self, start: int, end: int) -> str:
        """Return a hash of the posts of the days that overlap the range."""
        return hash_values([self.day_hashes[day] for day in self._list_days(start, end)])

    def iter_daily_posts(self, start: int, end: int) -> Iterator[pa.Table]:
        return self._iter_shards("posts", start, end)

    def iter_daily_counts(self, start: int, end: int) -> Iterator[pa.Table]:
        return self._iter_shards("counts", start, end)

    def read_posts(self, start: int, end: int) -> pa.Table:
        return pa.concat_tables([POSTS_SCHEMA.empty_table(), *self.iter_daily_posts(start, end)])

    def read_word_counts(self, start: int, end: int) -> pa.Table:
        return pa.concat_tables([COUNTS_SCHEMA.empty_table(), *self.iter_daily_counts(start, end)])

    def count_posts(self, start: int, end: int) -> int:
        return int(self.read_hourly_volume(start, end)["posts"].to_numpy().sum())

    def read_hourly_volume(self, start: int, end: int) -> pa.Table:
        """Return a `VOLUME_SCHEMA` row for each hour that has a post."""
        shards = self._iter_shards("volume", start, end)
        return pa.concat_tables([VOLUME_SCHEMA.empty_table(), *shards])

    def _list_days(self, start: int, end: int) -> list[int]:
        return [day for day in self.day_hashes if start < 24 * day + 24 and 24 * day < end]

    def _read_shard(self, stage: str, day: int) -> pa.Table:
        return self.store.read_entry(f"{stage}/{self.day_hashes[day]}")

    def _iter_shards(self, stage: str, start: int, end: int) -> Iterator[pa.Table]:
        for day in self._list_days(start, end):
            yield slice_by_hour(self._read_shard(stage, day), start, end)


def create_empty_corpus(store: ArtifactStore) -> Corpus:
    """Return the corpus of a dataset that has no posts table."""
    return Corpus(store, {}, IngestStatistics.from_chunks([], []))


def build_corpus(executor: Executor, post_files: PostFiles) -> Corpus:
    """Tokenize `post_files` and build the daily shards that the store lacks."""
    post_files.tokenize_files(executor)
    corpus, jobs = plan_corpus(post_files)
    run_store_jobs(executor, COUNT_STAGE_LABEL, jobs, corpus.statistics.valid_row_count)
    return corpus


def plan_corpus(post_files: PostFiles) -> tuple[Corpus, Sequence[Callable[[], None]]]:
    """Return the corpus of tokenized files, and the jobs that must run before it can be read.

    The driver reads only chunk metadata. A day is rebuilt only if its chunks have changed.
    """
    store = post_files.store
    dataset = post_files.dataset
    chunk_metadata = post_files.list_chunks()
    chunk_keys_by_day: defaultdict[int, list[str]] = defaultdict(list)
    post_counts_by_day: Counter[int] = Counter()
    for chunk in sorted(chunk_metadata, key=itemgetter("fragment")):
        for day, post_count in zip(chunk["days"], chunk["sizes"], strict=True):
            chunk_keys_by_day[day].append(chunk["fragment"])
            post_counts_by_day[day] += post_count
    if not chunk_keys_by_day:
        raise DataError(f"the posts table in {dataset.directory} has no post with a time")

    days, post_counts = np.array(sorted(post_counts_by_day.items())).T
    valid_days = days[~find_outlier_days(days, post_counts)].tolist()
    day_hashes = {day: hash_values(VERSION, day, chunk_keys_by_day[day]) for day in valid_days}
    stored_keys = {key for stage in DAILY_STAGES for key in store.list_keys(stage)}
    jobs = [
        partial(_build_day, store, day, day_hash, chunk_keys_by_day[day], dataset.language)
        for day, day_hash in day_hashes.items()
        if any(f"{stage}/{day_hash}" not in stored_keys for stage in DAILY_STAGES)
    ]
    statistics = IngestStatistics.from_chunks(chunk_metadata, day_hashes)
    return Corpus(store, day_hashes, statistics), jobs


def _build_day(
    store: ArtifactStore, day: int, day_hash: str, chunk_keys: Sequence[str], language: str
) -> None:
    parts = [slice_by_hour(store.read_entry(key), 24 * day, 24 * day + 24) for key in chunk_keys]
    posts, conflict_counts = _deduplicate_posts(pa.concat_tables(parts))
    hours, hour_indices = np.unique(posts["hour"], return_inverse=True)

    def sum_by_hour(values: Array) -> Ints:
        return np.bincount(hour_indices, values).astype(np.int64)

    volume = {
        "hour": hours,
        "posts": np.bincount(hour_indices),
        "wordless": sum_by_hour(pc.list_value_length(posts["words"]).to_numpy() == 0),
        "foreign": sum_by_hour(detect_script_mismatch(posts["words"], language)),
        "clashes": sum_by_hour(conflict_counts),
    }
    posts = posts.select(POSTS_SCHEMA.names).sort_by("hour")
    store.write_entry(f"posts/{day_hash}", posts)
    store.write_entry(f"counts/{day_hash}", count_words_by_hour(posts))
    store.write_entry(f"volume/{day_hash}", pa.table(volume, schema=VOLUME_SCHEMA))


def _deduplicate_posts(posts: pa.Table) -> tuple[pa.Table, Ints]:
    """Keep one post for each id: the earliest, then the longest, regardless of row order.

    Returns:
        The kept posts, and for each the number of id conflicts: dropped posts that start with a
        different word, and so are unlikely to be copies.
    """
    if pc.count_distinct(posts["id"]).as_py() == len(posts) - posts["id"].null_count:
        return posts, np.zeros(len(posts), np.int64)
    sort_keys = pa.table(
        {
            "id": posts["id"],
            "hour": posts["hour"],
            "negated_length": pc.negate(pc.list_value_length(posts["words"])),
            "text": pc.binary_join(posts["words"], " "),
        }
    )
    order = pc.sort_indices(sort_keys, [(name, "ascending") for name in sort_keys.column_names])
    posts = posts.take(order)
    ids = posts["id"].combine_chunks()
    is_kept = np.r_[True, pc.not_equal(ids[1:], ids[:-1]).fill_null(True)]
    kept_indices = np.cumsum(is_kept) - 1
    first_words = pc.binary_join(pc.list_slice(posts["words"], 0, 1), "")
    is_conflict = pc.not_equal(first_words, first_words.filter(is_kept).take(kept_indices))
    return posts.filter(is_kept), np.bincount(kept_indices, is_conflict.to_numpy()).astype(np.int64)
