"""A shop dataset, and the order of the ingest stages that build its stream."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from backdrop.config.backtest_settings import BacktestSettings
from backdrop.config.search_space import SweepSettings
from backdrop.ingest.corpus import Corpus, build_corpus, create_empty_corpus
from backdrop.ingest.snapshots import Week, build_shards, group_by_week, plan_shard_jobs
from backdrop.ingest.stored_stream import StoredStream, VectorsFile, rank_words_on_workers
from backdrop.ingest.text_embeddings import CachedTextEncoder
from backdrop.ingest.tokenization import PostFiles
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import Executor
from backdrop.protocols.task import Variant
from backdrop.runtime import LocalExecutor
from backdrop.storage import ArtifactStore
from backdrop.tasks.purchases.fingerprints import compute_dataset_fingerprints
from backdrop.tasks.purchases.folds import apply_split_settings, list_backtest_folds
from backdrop.tasks.purchases.item_vectors import (
    iter_leakage_warnings,
    open_text_encoder,
    validate_encoder_inputs,
)
from backdrop.tasks.purchases.snapshot_shards import list_week_shards
from backdrop.tasks.purchases.tokenized_shop import TokenizedShop, detect_item_language
from backdrop.tasks.purchases.validation import (
    ShopValidator,
    StreamValidator,
    validate_dictionary,
    validate_time_overlap,
)
from backdrop.tasks.purchases.variants import list_required_signals, resolve_variants
from recsys.data.timeline import SPLITS, compute_segment_edges
from recsys.data.times import DAY, HOUR
from recsys.io.dataset import Dataset, open_dataset
from recsys.io.loading import load_shop
from recsys.io.optional_data import iter_absent_table_warnings, validate_absent_table
from recsys.paths.storage_path import StoragePath
from recsys.settings import Settings
from recsys.text.counts import POSTS_SCHEMA
from recsys.text.sentence_encoder import SentenceEncoder
from recsys.text.vectors import VectorSettings
from recsys.text.word2vec import validate_vector_file

SHOP_TABLES = {"interactions", "items"}
# About the CPU time that starting Ray and a Ray Data execution takes.
IN_PROCESS_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class PurchaseData:
    """An opened dataset.

    Attributes:
        tokenized_shop: None if the dataset lacks a table that the shop requires.
        post_files: The files of the posts table. Without one, only its `store` can be used.
        encoder: The model that `text.encoder` names, or None for `ppmi`.
    """

    dataset: Dataset
    settings: Settings
    tokenized_shop: TokenizedShop | None
    post_files: PostFiles
    encoder: SentenceEncoder | None

    @classmethod
    def open(cls, location: str | Path, settings: Settings) -> Self:
        """Load the shop's tables and validate the start of the post files, without Ray."""
        dataset = apply_split_settings(open_dataset(location), settings)
        validate_absent_table(dataset, "posts")
        has_posts = "posts" in dataset.tables
        encoder = open_text_encoder(settings)
        if vectors_location := settings[VectorSettings].file:
            validate_vector_file(StoragePath.from_location(vectors_location))
        tokenized_shop = None
        if not _list_missing_shop_tables(dataset):
            validate_absent_table(dataset, "items")
            loaded = load_shop(dataset, settings[BacktestSettings].max_test_days)
            dataset = replace(dataset, split=loaded.split)
            list_backtest_folds(loaded.shop.timeline, dataset, settings)  # validates their number
            if dataset.has_default_language and not has_posts:
                dataset = replace(dataset, language=detect_item_language(loaded.shop))
            tokenized_shop = TokenizedShop(loaded, dataset.language)
            if encoder and not has_posts:
                validate_encoder_inputs(encoder.name, tokenized_shop)
        store = ArtifactStore(settings[SweepSettings].store)
        zone_sources = tokenized_shop.loaded.zone_sources if tokenized_shop else {}
        post_files = PostFiles(dataset, store, zone_sources)
        store.check_writable()
        if has_posts:
            post_files.validate_file_heads()
        return cls(dataset, settings, tokenized_shop, post_files, encoder)

    @property
    def store(self) -> ArtifactStore:
        return self.post_files.store

    @property
    def directory(self) -> StoragePath:
        return self.dataset.directory

    @property
    def is_synthetic(self) -> bool:
        return self.dataset.synthetic

    @property
    def has_posts(self) -> bool:
        return "posts" in self.dataset.tables

    @property
    def no_stream_reason(self) -> str | None:
        """Why no variant can read the stream, as a clause, or None if one can."""
        if not self.has_posts:
            return f"{self.directory} has no posts table"
        if self.tokenized_shop and not self.tokenized_shop.shop.items.has_text:
            return "no item has a text to relate to the posts"
        return None

    def list_variants(self) -> list[Variant]:
        return resolve_variants(self.settings)

    def require_shop(self) -> TokenizedShop:
        """Return `tokenized_shop`, or raise an error that names a missing table."""
        if self.tokenized_shop is None:
            raise self.dataset.make_missing_table_error(_list_missing_shop_tables(self.dataset)[0])
        return self.tokenized_shop

    def compute_fingerprints(self) -> dict[str, Any]:
        self.require_shop()
        return compute_dataset_fingerprints(
            self.dataset, self.settings, self.post_files, self._vectors_file, self.encoder
        )

    def count_test_requests_before(self, timestamp: int) -> int:
        shop = self.require_shop().shop
        start, _ = shop.timeline.get_split_range("test")
        end = shop.timeline.get_segment_start(max(shop.timeline.find_segment(timestamp), 0))
        return len(shop.select_targets(start, max(start, end)))

    def run_ingest(self, executor: Executor) -> StoredStream:
        """Run every Ray Data stage, validating the result of each before the next."""
        stream = self.build_stream(executor)
        if not self.has_posts:
            self.create_shop_validator(stream).validate_item_language()
            self.encode_texts(executor, stream)
            jobs = self.list_shard_jobs(stream)
            if not executor.is_distributed:
                jobs = _build_shards_in_process(jobs, executor.callbacks)
            build_shards(executor, jobs)
            return stream
        if self.tokenized_shop:
            validate_time_overlap(self.create_stream_validator(stream), self.tokenized_shop.shop)
        rank_words_on_workers(executor, [stream])
        if self.tokenized_shop:
            validate_dictionary(stream)
            self.create_shop_validator(stream).validate_item_language()
        if len(stream.dictionary):
            self.encode_texts(executor, stream)
            post_count = stream.corpus.statistics.valid_row_count
            build_shards(executor, self.list_shard_jobs(stream), post_count)
        return stream

    def build_stream(self, executor: Executor) -> StoredStream:
        """Tokenize, count and validate the posts, if there are any."""
        _ = self._training_item_words  # reports invalid item texts before Ray starts
        if self.has_posts:
            stream = self.create_stream(build_corpus(executor, self.post_files))
            self.create_stream_validator(stream).validate_posts()
        else:
            stream = self.create_stream(create_empty_corpus(self.store))
        vectors_file = self._vectors_file
        if executor.is_distributed and vectors_file and not vectors_file.path.scheme:
            staged_path = self.store.stage_file(vectors_file.path, vectors_file.content_hash)
            stream = replace(stream, vectors_file=replace(vectors_file, path=staged_path))
        return stream

    def create_stream(self, corpus: Corpus) -> StoredStream:
        """Wrap a built corpus. The dictionary is fitted on the training period, if there is one."""
        if self.tokenized_shop:
            fit_end_hour = self.tokenized_shop.shop.timeline.get_split_range("train")[1] // HOUR
        else:
            fit_end_hour = corpus.hour_range[1]
        stream = StoredStream(
            corpus,
            self.settings,
            fit_end_hour,
            self._training_item_words,
            self._vectors_file,
            self.dataset.effective_timezone,
            self.dataset.segment_hours,
        )
        if self.encoder is None:
            return stream
        item_texts = self.tokenized_shop.training_item_texts if self.tokenized_shop else []
        text_encoder = CachedTextEncoder(self.encoder, self.store)
        return replace(stream, text_encoder=text_encoder, item_texts=item_texts)

    def list_encoder_texts(self, stream: StoredStream) -> list[str]:
        """Return the words and the item texts whose embeddings the later stages read."""
        item_texts = self.tokenized_shop.item_texts if self.tokenized_shop else []
        return [*stream.list_encoded_words(), *filter(None, item_texts)]

    def list_shard_jobs(self, stream: StoredStream) -> list[Callable[[], object]]:
        """Return the jobs for the weekly shards that the variants need and the store lacks."""
        return plan_shard_jobs(
            stream,
            self.tokenized_shop.shop_data if self.tokenized_shop else None,
            list_required_signals(self.settings),
            self._list_shards(stream),
        )

    def create_stream_validator(self, stream: StoredStream) -> StreamValidator:
        return StreamValidator(self.dataset, stream.corpus)

    def create_shop_validator(self, stream: StoredStream) -> ShopValidator:
        tokenized_shop = self.require_shop()
        return ShopValidator(
            self.create_stream_validator(stream),
            tokenized_shop.shop,
            tokenized_shop.item_words,
            stream,
            has_embeddings=tokenized_shop.loaded.embedding_width is not None,
        )

    def count_dropped_rows(self, stream: StoredStream) -> dict[str, Mapping[str, int]]:
        """Return the number of dropped rows by table and reason."""
        shop_counts = self.tokenized_shop.loaded.dropped_counts if self.tokenized_shop else {}
        if not self.has_posts:
            return dict(shop_counts)
        return {"posts": self.create_stream_validator(stream).count_dropped_rows(), **shop_counts}

    def collect_warnings(self, stream: StoredStream) -> list[str]:
        """Return the data quality warnings to report with the results."""
        warnings = list(self.create_stream_validator(stream).iter_warnings())
        if self.tokenized_shop:
            warnings += iter_absent_table_warnings(self.dataset)
            warnings += self.create_shop_validator(stream).iter_warnings()
            warnings += iter_leakage_warnings(self.tokenized_shop, self.encoder)
        return warnings

    def encode_texts(self, executor: Executor, stream: StoredStream) -> None:
        if stream.text_encoder:
            stream.text_encoder.run_stage(executor, self.list_encoder_texts(stream))

    @cached_property
    def _vectors_file(self) -> VectorsFile | None:
        location = self.settings[VectorSettings].file
        if not location:
            return None
        path = StoragePath.from_location(location)
        return VectorsFile(path, self.store.get_file_hash(path))

    @property
    def _training_item_words(self) -> pa.Array:
        if self.tokenized_shop is None:
            return pa.array([], POSTS_SCHEMA.field("words").type)
        return self.tokenized_shop.training_item_words

    def _list_shards(self, stream: StoredStream) -> list[Week]:
        if self.tokenized_shop:
            return list_week_shards(self.tokenized_shop.shop.timeline, *SPLITS)
        timezone = self.dataset.effective_timezone
        daily_edges = [
            compute_segment_edges(day * DAY, (day + 1) * DAY, timezone, self.dataset.segment_hours)
            for day in stream.corpus.day_hashes
        ]
        return group_by_week(np.unique(np.concatenate(daily_edges)))


def _list_missing_shop_tables(dataset: Dataset) -> list[str]:
    """List the missing tables of the shop. Posts are of use only with item texts."""
    needs_items = "posts" in dataset.tables and "items" not in dataset.disabled_tables
    required_tables = SHOP_TABLES if needs_items else {"interactions"}
    return sorted(required_tables - dataset.tables.keys())


def _build_shards_in_process(
    jobs: Sequence[Callable[[], object]], callbacks: CallbackList
) -> list[Callable[[], object]]:
    """Start jobs in this process until `IN_PROCESS_TIMEOUT_SECONDS`, and return the others."""
    deadline = time.process_time() + IN_PROCESS_TIMEOUT_SECONDS
    remaining_jobs = []

    def run_or_defer(job: Callable[[], object]) -> None:
        if time.process_time() < deadline:
            job()
        else:
            remaining_jobs.append(job)

    build_shards(LocalExecutor(callbacks), [partial(run_or_defer, job) for job in jobs])
    return remaining_jobs
