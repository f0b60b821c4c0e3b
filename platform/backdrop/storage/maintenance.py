"""Listing a store's files, and removing corrupt, abandoned or old ones."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backdrop.storage.artifact_store import (
    ENTRY_SUFFIX,
    LOCKS_DIRECTORY,
    STAGING_DIRECTORY,
    ArtifactStore,
)
from backdrop.storage.atomic import TEMPORARY_PREFIX
from backdrop.storage.checksummed_io import CorruptEntryError
from recsys.data.times import DAY
from recsys.errors import ResourceError
from recsys.paths.storage_path import StoragePath, map_concurrently

logger = logging.getLogger(__name__)

TEMPORARY_STAGE = "leftovers"
MAX_TEMPORARY_AGE_SECONDS = DAY  # a file that is being written or tokenized is newer
_HASH_PATTERN = "[0-9a-f]{32}"
_ENTRY_PATTERN = re.compile(rf"([\w-]+/{_HASH_PATTERN}){ENTRY_SUFFIX}")
_TEMPORARY_PATTERN = re.compile(
    rf"[\w-]+/{TEMPORARY_PREFIX}.*"
    rf"|{STAGING_DIRECTORY}/{_HASH_PATTERN}/.*"
    rf"|{LOCKS_DIRECTORY}/[\w-]+/{_HASH_PATTERN}"
)


@dataclass(frozen=True)
class StoreFile:
    """An entry, or a temporary file if `key` is None. `modified_at` is in Unix seconds."""

    path: StoragePath
    stage: str
    key: str | None
    size_bytes: int
    modified_at: float


def list_store_files(store: ArtifactStore) -> list[StoreFile]:
    """List entries and temporary files, newest first. Files with other names are ignored."""
    files = []
    for path, info in store.root.list_files().items():
        name = str(path.relative_to(store.root))
        modified_at = info.mtime_ns / 1e9
        if match := _ENTRY_PATTERN.fullmatch(name):
            files.append(StoreFile(path, name.partition("/")[0], match[1], info.size, modified_at))
        elif _TEMPORARY_PATTERN.fullmatch(name):
            files.append(StoreFile(path, TEMPORARY_STAGE, None, info.size, modified_at))
    return sorted(files, key=lambda file: -file.modified_at)


def select_prunable_files(
    files: Sequence[StoreFile], max_age_seconds: float, max_size_bytes: float
) -> Iterator[StoreFile]:
    """Yield abandoned temporary files, and entries beyond either limit.

    Args:
        files: The store's files, newest first.
        max_age_seconds: The maximum age of an entry.
        max_size_bytes: The maximum total size of the entries. The newest are kept.
    """
    now = time.time()
    total_bytes = 0
    for file in files:
        age_seconds = now - file.modified_at
        if file.key:
            total_bytes += file.size_bytes
            if age_seconds > max_age_seconds or total_bytes > max_size_bytes:
                yield file
        elif age_seconds > MAX_TEMPORARY_AGE_SECONDS:
            yield file


def find_corrupt_entries(store: ArtifactStore, files: Iterable[StoreFile]) -> list[StoreFile]:
    """Read every entry among `files`, and return those that fail their checksums."""
    entries = [file for file in files if file.key]
    validity = map_concurrently(lambda entry: store.verify_entry(str(entry.key)), entries)
    return [entry for entry, is_valid in zip(entries, validity, strict=True) if not is_valid]


def remove_store_files(store: ArtifactStore, files: Iterable[StoreFile]) -> None:
    def remove_file(file: StoreFile) -> None:
        if file.key:
            store.remove_entry(file.key)
            return
        file.path.remove_file()
        if not file.path.scheme:
            with suppress(OSError):
                Path(file.path.path).parent.rmdir()

    map_concurrently(remove_file, files)


def retry_on_corruption[T](
    store: ArtifactStore, stages: Sequence[str], operation: Callable[[], T]
) -> T:
    """Return `operation()`. If it reads a corrupt entry, remove the entry and call it again.

    `ArtifactStore.get_or_build` rebuilds an entry by itself. This is for the entries that only the
    driver can rebuild.

    Args:
        store: The store that `operation` reads.
        stages: The stages to verify in full after a second failure.
        operation: A function that builds any missing entries before it reads them.

    Raises:
        ResourceError: If the third attempt also reads a corrupt entry.
    """
    for verify_stages in (False, True):
        try:
            return operation()
        except CorruptEntryError as error:
            logger.warning("In the store, %s: building what is needed again", error)
            store.remove_entry(error.key)
        if verify_stages:  # not at first, since it may download every entry
            files = [file for file in list_store_files(store) if file.stage in stages]
            remove_store_files(store, find_corrupt_entries(store, files))
    try:
        return operation()
    except CorruptEntryError as error:
        raise ResourceError(
            f"in {store.root}, {error} just after it was checked: is the disk failing, or is "
            "another process deleting from the store?"
        ) from None
