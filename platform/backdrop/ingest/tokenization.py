"""The first ingest stage, which turns each file of raw posts into a list of tokenized chunks."""

import logging
import pickle
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from backdrop.ingest import chunks
from backdrop.ingest.stages import is_small_input, run_store_jobs
from backdrop.protocols.executor import Executor, FilePipeline
from backdrop.storage import ArtifactStore, hash_values, make_stage_key
from backdrop.storage.hashing import hash_arrays
from recsys.errors import DataError, InputError, ResourceError
from recsys.io.dataset import Dataset
from recsys.io.tables import (
    BATCH_ROWS,
    PARQUET_SUFFIX,
    SkipCounts,
    detect_format,
    estimate_row_count,
)
from recsys.io.tables.deletions import DeletionIndex
from recsys.io.tables.notices import may_have_notices, read_notices
from recsys.io.timestamps import get_zone_sources, validate_zone_consistency
from recsys.paths.storage_path import StoragePath, map_concurrently

logger = logging.getLogger(__name__)

STAGE = "files"
NOTICES_STAGE = "notices"
NOTICES_VERSION = 1
TOKENIZE_STAGE_LABEL = "Tokenize posts"
VALIDATED_ROW_COUNT = 200
TASKS_PER_CPU = 8
MAX_ROWS_PER_TASK = 100_000

# A worker's result adds the file's key, and whether the chunk was new to the store.
_RESULT_SCHEMA = pa.unify_schemas(
    [chunks.CHUNK_METADATA_SCHEMA, pa.schema({"file": pa.string(), "new": pa.bool_()})]
)


@dataclass(frozen=True)
class PostFiles:
    """The files of a dataset's posts table, and their entries in the store.

    `timezone_awareness` maps whether times have a zone to another table that has such times.
    """

    dataset: Dataset
    store: ArtifactStore
    timezone_awareness: Mapping[bool, str]

    @cached_property
    def keys(self) -> dict[StoragePath, str]:
        """Each file's cache key. Its entry lists the file's chunks.

        The key covers the deletions of the whole table, since any of them may apply to the file.
        """
        deletions_hash = hash_arrays(vars(self._deletions))
        return {
            path: make_stage_key(STAGE, chunks.VERSION, *inputs, deletions_hash)
            for path, inputs in self._key_inputs.items()
        }

    @property
    def fingerprints(self) -> list[str]:
        """Each file's identity in a stored run. The constants are those of run format 1.

        Unlike `keys`, these must not change with a stage's version, or no stored run would resume.
        """
        return [f"files/{hash_values(3, *inputs)}" for inputs in self._key_inputs.values()]

    def validate_file_heads(self) -> None:
        """Validate the first rows of each file that is not yet tokenized, without using workers."""

        def read_head(path: StoragePath) -> pa.Table | None:
            return next(self._iter_timestamped_batches(path, Counter(), VALIDATED_ROW_COUNT), None)

        stored_keys = self.store.list_keys(STAGE)
        new_paths = [path for path, key in self.keys.items() if key not in stored_keys]
        heads = map_concurrently(read_head, new_paths)
        zone_sources = dict(self.timezone_awareness)
        for path, head in zip(new_paths, heads, strict=True):
            if head:
                zone_sources |= get_zone_sources(head, path.name)
        if sum(head is None for head in heads) == len(self.keys):
            raise DataError(f"the posts table in {self.dataset.directory} has no post in it")
        validate_zone_consistency(zone_sources, self.dataset.timezone)

    def find_unprocessed_files(self) -> dict[str, StoragePath]:
        """Return, by key, the files whose entry or any of whose chunks is not in the store."""
        stored_chunk_keys = self.store.list_keys(chunks.STAGE)

        def is_stored(key: str) -> bool:
            if not self.store.is_readable(key):
                return False
            return stored_chunk_keys >= set(self.store.read_entry(key)["fragment"].to_pylist())

        paths = {key: path for path, key in self.keys.items()}
        stored_flags = map_concurrently(is_stored, paths)
        return {
            key: paths[key] for key, stored in zip(paths, stored_flags, strict=True) if not stored
        }

    def list_chunks(self) -> list[dict[str, Any]]:
        """Return every `CHUNK_METADATA_SCHEMA` row, with its file's `path`.

        The files must have been tokenized.
        """
        zone_sources = dict(self.timezone_awareness)
        chunk_metadata = []
        for path, key in self.keys.items():
            for chunk in self.store.read_entry(key).to_pylist():
                zone_sources |= dict.fromkeys(chunk["zoned"], path.name)
                chunk_metadata.append(chunk | {"path": path})
        validate_zone_consistency(zone_sources, self.dataset.timezone)
        return chunk_metadata

    def tokenize_files(self, executor: Executor) -> None:
        """Tokenize the unprocessed files, and store each one's chunk metadata."""
        paths = self.find_unprocessed_files()
        if not paths:
            return
        cpu_count = executor.count_max_cpus()
        row_count = sum(map_concurrently(estimate_row_count, paths.values()))
        chunks_by_file: dict[str, list[dict[str, Any]]] = {key: [] for key in paths}
        with ExitStack() as stack:
            worker_paths = paths
            if executor.is_distributed:
                worker_paths = self._upload_local_files(paths, executor, stack)
            pipeline = self._create_pipeline(paths, worker_paths, cpu_count, row_count)
            for chunk in _run_pipeline(executor, pipeline, row_count):
                chunks_by_file[chunk["file"]].append(chunk)

        def write_metadata(key: str) -> None:
            table = pa.Table.from_pylist(chunks_by_file[key], chunks.CHUNK_METADATA_SCHEMA)
            self.store.write_entry(key, table.sort_by("fragment"))

        map_concurrently(write_metadata, paths)
        all_chunks = [chunk for file_chunks in chunks_by_file.values() for chunk in file_chunks]
        if any(chunk["days"] and not chunk["new"] for chunk in all_chunks):
            new_post_count = sum(sum(chunk["sizes"]) for chunk in all_chunks if chunk["new"])
            logger.info("  Tokenized %s new posts; the rest were cached", f"{new_post_count:,}")

    @cached_property
    def _key_inputs(self) -> dict[StoragePath, tuple[str, str, object]]:
        """Each file's content hash, parser settings and tokenizer settings."""
        table = self.dataset.get_table("posts")
        settings = self.dataset.language, self.dataset.timezone, self._tokenizer_versions
        content_hashes = map_concurrently(self.store.get_file_hash, table.files)
        return {
            path: (content_hash, table.get_parser_fingerprint(path), settings)
            for path, content_hash in zip(table.files, content_hashes, strict=True)
        }

    @cached_property
    def _deletions(self) -> DeletionIndex:
        """The deletion notices, read before tokenizing so that no deleted post is stored."""
        table = self.dataset.get_table("posts")
        key_inputs = self._key_inputs

        def get_notices(path: StoragePath) -> pa.Table:
            content_hash, parser_fingerprint, _ = key_inputs[path]
            key = make_stage_key(NOTICES_STAGE, NOTICES_VERSION, content_hash, parser_fingerprint)
            return self.store.get_or_build(
                key, lambda: read_notices(path, table.get_encoding(path))
            )

        paths = filter(may_have_notices, table.files)
        return DeletionIndex.from_notices(map_concurrently(get_notices, paths))

    @cached_property
    def _tokenizer_versions(self) -> tuple[str, str]:
        return version("fugashi"), version("unidic-lite")

    def _upload_local_files(
        self, paths: Mapping[str, StoragePath], executor: Executor, stack: ExitStack
    ) -> dict[str, StoragePath]:
        """Return `paths` with local files replaced by copies in the store, until `stack` exits."""
        local_keys = [key for key, path in paths.items() if not path.scheme]
        if not local_keys:
            return dict(paths)

        def upload_file(key: str) -> StoragePath:
            # The name is specific to this run: another run won't remove it, and a resumed one will.
            name = hash_values(key, socket.gethostname(), executor.name)
            staged_path = self.store.stage_file(paths[key], name)
            stack.callback(staged_path.remove_file)
            return staged_path

        with executor.callbacks.track_stage("Copy posts to the store"):
            staged_paths = map_concurrently(upload_file, local_keys)
        return {**paths, **dict(zip(local_keys, staged_paths, strict=True))}

    def _create_pipeline(
        self,
        paths: Mapping[str, StoragePath],
        worker_paths: Mapping[str, StoragePath],
        cpu_count: int,
        row_count: int,
    ) -> FilePipeline:
        """Return a pipeline that reads `worker_paths`, and names the user's `paths` in errors."""
        # Ray idles briefly between tasks, so tasks are as large as load balancing allows.
        rows_per_task = row_count // (TASKS_PER_CPU * cpu_count)
        rows_per_task = min(max(rows_per_task, BATCH_ROWS), MAX_ROWS_PER_TASK)

        def read_chunks(key: str) -> Iterator[bytes]:
            try:
                self.store.check_marker_visible()
                yield from self._iter_serialized_batches(worker_paths[key], rows_per_task)
            except InputError as error:
                error_type = ResourceError if isinstance(error, ResourceError) else DataError
                message = str(error).replace(str(worker_paths[key]), str(paths[key]))
                raise error_type(message) from None

        def process_chunk(key: str, serialized_batch: bytes) -> pa.Table:
            results = []
            for posts, skipped_rows in pickle.loads(serialized_batch):
                metadata = chunks.tokenize_and_store(
                    self.store, posts, self.dataset.language, self._tokenizer_versions
                )
                results.append(metadata | {"file": key, "skipped": skipped_rows})
            return pa.Table.from_pylist(results, _RESULT_SCHEMA)

        # A few Parquet readers keep every CPU busy, whereas a tweet's JSON takes longer to parse
        # than its text takes to tokenize.
        all_parquet = all(detect_format(path) == PARQUET_SUFFIX for path in paths.values())
        reader_count = max(1, cpu_count // 4) if all_parquet else cpu_count
        return FilePipeline(list(paths), read_chunks, process_chunk, reader_count)

    def _iter_serialized_batches(self, path: StoragePath, batch_rows: int) -> Iterator[bytes]:
        """Yield lists of (chunk, skipped rows) with about `batch_rows` posts each.

        Each list is pickled into a single value, so that Ray Data doesn't split it. The last chunk
        carries the skipped rows of the whole file, as (reason, line, count).
        """
        skip_counts: SkipCounts = Counter()
        tables = self._iter_timestamped_batches(path, skip_counts, BATCH_ROWS)
        batch: list[tuple[pa.Table, list[tuple[str, int, int]]]] = []
        for chunk in chunks.split_into_chunks(tables, self.dataset.effective_timezone):
            if sum(len(posts) for posts, _ in batch) >= batch_rows:
                yield pickle.dumps(batch)
                batch = []
            # Copied, because pickling a slice would include its whole parent table.
            batch.append((chunk.take(np.arange(len(chunk))), []))
        if skip_counts:
            if not batch:
                batch = [(chunks.EMPTY_POSTS_TABLE, [])]
            _, skipped_rows = batch[-1]
            skipped_rows += [(reason, line, count) for (reason, line), count in skip_counts.items()]
        if batch:
            yield pickle.dumps(batch)

    def _iter_timestamped_batches(
        self, path: StoragePath, skip_counts: SkipCounts, batch_rows: int
    ) -> Iterator[pa.Table]:
        """Yield tables of `time`, `zoned`, `id` and `text`, without the deleted posts."""
        table = self._deletions.filter_table_source(self.dataset.get_table("posts"))
        for batch in table.iter_batches(path, skip_counts, batch_rows):
            times = table.parse_time_columns(batch, path)["created_at"].select(["time", "zoned"])
            yield times.append_column("id", batch["id"]).append_column("text", batch["text"])


def _run_pipeline(
    executor: Executor, pipeline: FilePipeline, row_count: int
) -> list[dict[str, Any]]:
    """Return the pipeline's result rows. The driver reads a small input's files itself."""
    if is_small_input(executor, row_count):
        jobs = [
            partial(pipeline.process_chunk, key, batch)
            for key in pipeline.keys
            for batch in pipeline.read_chunks(key)
        ]
        tables = run_store_jobs(executor, TOKENIZE_STAGE_LABEL, jobs, row_count)
        return [row for table in tables for row in table.to_pylist()]
    rows = []
    with executor.callbacks.track_stage(TOKENIZE_STAGE_LABEL, row_count) as progress:
        for row in executor.run_pipeline(pipeline):
            rows.append(row)
            progress.add_steps(sum(row["sizes"]))
    return rows
