"""A cache of Arrow tables, in which each entry is built once."""

import os
import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
from filelock import FileLock

from backdrop.storage.atomic import replace_atomically, translate_disk_errors
from backdrop.storage.checksummed_io import (
    CorruptEntryError,
    read_checksummed_table,
    write_checksummed_table,
)
from backdrop.storage.hashing import hash_file, make_stage_key
from backdrop.storage.lease import Lease
from backdrop.storage.local_cache import (
    download_file,
    evict_if_disk_low,
    get_cache_directory,
    get_local_copy_directory,
)
from recsys.errors import ConfigError, DataError, InputError, ResourceError
from recsys.paths.storage_path import StoragePath

STORE_ENV_VAR = "BACKDROP_STORE"
SHARED_STORE_HINT = (
    f"set store= or {STORE_ENV_VAR} to an s3:// or gs:// URL, or to a directory that every machine "
    "mounts"
)
MAX_POLL_SECONDS = 8
ENTRY_SUFFIX = ".arrow"
LOCKS_DIRECTORY = "locks"
MARKERS_DIRECTORY = "visits"
STAGING_DIRECTORY = "staged"


class ArtifactStore:
    """Tables by key, in a directory or a bucket. Each machine caches the objects that it reads.

    Writes are atomic. They aren't fsynced, since every read verifies a checksum.

    Attributes:
        root: The store's directory or bucket prefix.
        is_private: Whether this is the user's default store.
    """

    def __init__(self, location: str | None) -> None:
        location = location or os.environ.get(STORE_ENV_VAR)
        self.is_private = not location
        self.root = StoragePath.from_location(location or get_cache_directory() / "store")
        self._marker_path: StoragePath | None = None

    def __contains__(self, key: str) -> bool:
        return self._get_entry_path(key).is_file()

    def list_keys(self, stage: str) -> set[str]:
        paths = (self.root / stage).list_children()
        return {f"{stage}/{path.name.removesuffix(ENTRY_SUFFIX)}" for path in paths}

    def read_entry(self, key: str) -> pa.Table:
        """Return the entry as a memory-mapped table, downloading it first if necessary.

        Raises:
            CorruptEntryError: If the entry is missing or fails its checksum.
        """
        entry_path = self._get_entry_path(key)
        local_path = self._get_local_path(key)
        if entry_path.scheme:
            with suppress(CorruptEntryError):
                return read_checksummed_table(local_path, key)
            if entry_path.is_file():
                evict_if_disk_low(get_local_copy_directory(self.root))
                with suppress(FileNotFoundError):  # pruned concurrently; the read below reports it
                    download_file(entry_path, local_path, durable=False)
        return read_checksummed_table(local_path, key)

    def write_entry(self, key: str, table: pa.Table) -> None:
        entry_path = self._get_entry_path(key)
        if entry_path.scheme:
            evict_if_disk_low(get_local_copy_directory(self.root))
        with replace_atomically(self._get_local_path(key), durable=False) as new_path:
            write_checksummed_table(new_path, key, table)
            # Upload before the rename: a local copy without an object would prevent a rebuild.
            if entry_path.scheme:
                StoragePath(str(new_path)).copy_to(entry_path)

    def get_or_build(self, key: str, build: Callable[[], pa.Table]) -> pa.Table:
        """Return the entry. If it is missing or corrupt, one caller builds it and the rest wait."""
        with suppress(CorruptEntryError):
            return self.read_entry(key)
        try_lock = self._create_lock(key)
        backoff_seconds = 0.5
        while True:
            with try_lock() as is_acquired:
                if is_acquired and not self.is_readable(key):
                    self.write_entry(key, build())
            if is_acquired or self.is_readable(key):
                return self.read_entry(key)
            backoff_seconds = min(1.3 * backoff_seconds, MAX_POLL_SECONDS)
            time.sleep(random.uniform(0, backoff_seconds))

    def is_readable(self, key: str) -> bool:
        try:
            self.read_entry(key)
        except CorruptEntryError:
            return False
        return True

    def verify_entry(self, key: str) -> bool:
        """Return whether the stored entry is valid, ignoring any local copy."""
        if self.root.scheme:
            self._get_local_path(key).unlink(missing_ok=True)
        return self.is_readable(key)

    def remove_entry(self, key: str) -> None:
        self._get_entry_path(key).remove_file()
        self._get_local_path(key).unlink(missing_ok=True)

    def get_file_hash(self, file: StoragePath) -> str:
        """Hash a file's content. Each version of an object in a bucket is read only once."""
        try:
            if not file.scheme:
                return hash_file(file)
            key = make_stage_key("digests", 1, file, file.get_metadata())
            table = self.get_or_build(key, lambda: pa.table({"digest": [hash_file(file)]}))
            return str(table[0][0])
        except OSError as error:
            raise DataError(f"can't read {file}: {error}") from None

    def stage_file(self, file: StoragePath, name: str) -> StoragePath:
        """Copy a local file into the store, for other machines to read, and return the copy's path.

        Args:
            file: The source. An existing copy is reused only if its content is equal.
            name: A hash, which names the copy's directory.
        """
        staged_path = self.root / STAGING_DIRECTORY / name / file.name
        if not staged_path.is_file() or self.get_file_hash(staged_path) != self.get_file_hash(file):
            if staged_path.scheme:
                file.copy_to(staged_path)
            else:
                download_file(file, Path(staged_path.path), durable=False)
        return staged_path

    @contextmanager
    def hold_marker(self) -> Iterator[None]:
        """Keep a marker file in the store during the block, for `check_marker_visible`."""
        marker_path = self.root / MARKERS_DIRECTORY / uuid.uuid4().hex
        try:
            marker_path.touch()
        except (InputError, OSError) as error:
            cause = str(error).removeprefix(f"can't use {marker_path}: ")
            error_type = ResourceError if isinstance(error, ResourceError) else ConfigError
            raise error_type(f"can't use {self.root} as the store: {cause}") from None
        self._marker_path = marker_path
        try:
            yield
        finally:
            self._marker_path = None
            with suppress(InputError):
                marker_path.remove_file()

    def check_writable(self) -> None:
        with self.hold_marker():
            pass

    def check_marker_visible(self) -> None:
        """Raise `ConfigError` on a worker where `root` is not the driver's store."""
        if self._marker_path:
            _require_marker(self._marker_path, self.root)

    def _get_entry_path(self, key: str) -> StoragePath:
        self.check_marker_visible()
        return self.root / (key + ENTRY_SUFFIX)

    def _get_local_path(self, key: str) -> Path:
        if self.root.scheme:
            return get_local_copy_directory(self.root) / (key + ENTRY_SUFFIX)
        return Path(self.root.path, key + ENTRY_SUFFIX)

    def _create_lock(self, key: str) -> Callable[[], AbstractContextManager[bool]]:
        """Return a context manager factory that yields whether it acquired the lock of `key`.

        A file lock blocks until it is acquired. A lease in a bucket doesn't.
        """
        lock_path = self.root / LOCKS_DIRECTORY / key.replace("/", "-")

        @contextmanager
        def acquire_file_lock() -> Iterator[bool]:
            with translate_disk_errors(Path(self.root.path)), FileLock(lock_path.path):
                yield True

        return Lease(lock_path).try_acquire if lock_path.scheme else acquire_file_lock


@cache
def _require_marker(marker_path: StoragePath, store_root: StoragePath) -> None:
    if not marker_path.is_file():
        raise ConfigError(f"a worker can't see the store, {store_root}: {SHARED_STORE_HINT}")
