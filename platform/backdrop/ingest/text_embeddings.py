"""A pretrained encoder's embeddings, cached in the store so that each text is encoded once.

Each encoded batch has two entries: its embeddings, and an index of its texts' hashes. A lookup
reads all of the encoder's indexes, which are small, and then only the batches that it needs.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, compress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from backdrop.protocols.executor import Executor
from backdrop.storage import ArtifactStore, CorruptEntryError, hash_values, make_stage_key
from backdrop.storage.serialization import arrays_to_table, table_to_arrays
from recsys.arrays import Floats
from recsys.paths.storage_path import map_concurrently
from recsys.text.encoders import TextEncoder

ENCODE_STAGE_LABEL = "Encode texts"
TEXTS_PER_BATCH = 1024
STAGE_VERSION = 1

_INDEX_SCHEMA = pa.schema({"hash": pa.binary(16), "key": pa.string(), "row": pa.int32()})


@dataclass(frozen=True)
class CachedTextEncoder:
    """A `TextEncoder` that calls `encoder` only for the texts that `store` lacks."""

    encoder: TextEncoder
    store: ArtifactStore

    @property
    def fingerprint(self) -> str:
        return self.encoder.fingerprint

    def find_missing_texts(self, texts: Sequence[str]) -> list[str]:
        """Return the distinct `texts` that have no stored embedding."""
        is_missing = self._look_up_texts(texts)["key"].is_null().to_numpy()
        return list(dict.fromkeys(compress(texts, is_missing)))

    def run_stage(self, executor: Executor, texts: Sequence[str]) -> None:
        """Encode the missing `texts` on the executor's workers."""
        jobs = self._plan_jobs(texts)
        if not jobs:
            return
        executor.count_slots(uses_gpu=True)  # starts the workers, which is a stage of its own
        with executor.callbacks.track_stage(ENCODE_STAGE_LABEL, len(jobs)) as progress:
            for _ in executor.map_inference_jobs(jobs):
                progress.add_steps()

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Read the embeddings of `texts`, encoding in this process any that the store lacks.

        Raises:
            CorruptEntryError: If a batch is damaged. Once it is removed, its texts are missing.
        """
        locations = self._look_up_texts(texts)
        if locations["key"].null_count:
            for job in self._plan_jobs(texts):
                job()
            locations = self._look_up_texts(texts)
        indexed = locations.append_column("index", [np.arange(len(texts))])
        batches = indexed.group_by("key", use_threads=False).aggregate(
            [("row", "list"), ("index", "list")]
        )

        def read_rows(batch: dict[str, Any]) -> Floats:
            embeddings = table_to_arrays(self.store.read_entry(batch["key"]))["embeddings"]
            return np.asarray(embeddings[batch["row_list"]])

        parts = map_concurrently(read_rows, batches.to_pylist())
        order = np.argsort(pc.list_flatten(batches["index_list"]))
        return np.asarray(np.concatenate(parts)[order])

    @property
    def _index_stage(self) -> str:
        return f"texts-{hash_values(STAGE_VERSION, self.fingerprint)[:12]}"

    def _plan_jobs(self, texts: Sequence[str]) -> list[Callable[[], None]]:
        missing_texts = sorted(self.find_missing_texts(texts), key=len)  # for less padding
        batches = batched(missing_texts, TEXTS_PER_BATCH, strict=False)
        return [partial(self._store_batch, batch) for batch in batches]

    def _store_batch(self, texts: Sequence[str]) -> None:
        key = make_stage_key("embeddings", STAGE_VERSION, self.fingerprint, texts)
        self.store.get_or_build(
            key, lambda: arrays_to_table({"embeddings": self.encoder.encode_texts(texts)})
        )
        index = pa.table([_hash_texts(texts), [key] * len(texts), range(len(texts))], _INDEX_SCHEMA)
        self.store.write_entry(make_stage_key(self._index_stage, STAGE_VERSION, key), index)

    def _look_up_texts(self, texts: Sequence[str]) -> pa.Table:
        """Return each text's row of an index, or a row of nulls."""
        indexes = map_concurrently(
            self._read_index, sorted(self.store.list_keys(self._index_stage))
        )
        index = pa.concat_tables([_INDEX_SCHEMA.empty_table(), *indexes])
        stored_keys = pa.array(self.store.list_keys("embeddings"), pa.string())
        index = index.filter(pc.is_in(index["key"], stored_keys))  # a batch may have been pruned
        return index.take(pc.index_in(_hash_texts(texts), index["hash"]))

    def _read_index(self, key: str) -> pa.Table:
        with suppress(CorruptEntryError):
            return self.store.read_entry(key)
        return _INDEX_SCHEMA.empty_table()


def _hash_texts(texts: Sequence[str]) -> pa.Array:
    return pa.array([xxhash.xxh3_128_digest(text.encode()) for text in texts], pa.binary(16))
