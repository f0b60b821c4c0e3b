"""Dataset directories in the user's cache, which hold the tables that were passed from Python.

They are not in the store, which may be shared: they have raw purchases and user attributes.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from backdrop.storage.atomic import (
    TEMPORARY_PREFIX,
    make_directories,
    remove_path,
    replace_atomically,
    translate_disk_errors,
)
from backdrop.storage.local_cache import get_cache_directory
from backdrop.storage.maintenance import MAX_TEMPORARY_AGE_SECONDS
from recsys.errors import ConfigError, DataError

DATASET_NAME = "tables"  # a run is named after its dataset's directory
PRIVATE_MODE = 0o700


@dataclass(frozen=True)
class TableCopy:
    """A copy's directory, and the time since it was last passed to a sweep from Python."""

    path: Path
    size_bytes: int
    age_seconds: float

    def is_prunable(self, max_age_seconds: float) -> bool:
        """Return whether it is older than `max_age_seconds`, or was left by a killed process."""
        is_partial = self.path.name.startswith(TEMPORARY_PREFIX)
        return self.age_seconds > (MAX_TEMPORARY_AGE_SECONDS if is_partial else max_age_seconds)


def get_table_copy_root() -> Path:
    return get_cache_directory() / "datasets"


def get_dataset_directory(content_hash: str) -> Path:
    return get_table_copy_root() / content_hash / DATASET_NAME


@contextmanager
def use_table_copy(directory: Path, write_dataset: Callable[[Path], None]) -> Iterator[None]:
    """Create `directory`, a result of `get_dataset_directory`, unless it exists.

    If the block rejects its input, a new copy is removed, so that failed attempts leave no data.

    Args:
        directory: The dataset's directory.
        write_dataset: Writes the dataset into the empty directory that it is given.
    """
    entry = directory.parent
    with translate_disk_errors(entry):
        make_directories(entry.parent, PRIVATE_MODE)
    with _lock_copies():
        is_new = not directory.exists()
        if is_new:
            with replace_atomically(entry) as new_entry:
                new_entry.mkdir(PRIVATE_MODE)
                (new_entry / DATASET_NAME).mkdir(PRIVATE_MODE)
                write_dataset(new_entry / DATASET_NAME)
        used_at_ns = time.time_ns()
        os.utime(entry, ns=(used_at_ns, used_at_ns))
        used_at_ns = entry.stat().st_mtime_ns  # in the file system's resolution
    try:
        yield
    except ConfigError, DataError:
        with _lock_copies():
            # A later mtime means that a concurrent sweep uses the copy too.
            if is_new and entry.exists() and entry.stat().st_mtime_ns == used_at_ns:
                remove_path(entry)
        raise


def list_table_copies() -> list[TableCopy]:
    now = time.time()
    return [
        TableCopy(
            entry,
            sum(path.stat().st_size for path in entry.rglob("*") if path.is_file()),
            now - entry.stat().st_mtime,
        )
        for entry in get_table_copy_root().glob("*/")
    ]


def remove_table_copy(copy: TableCopy) -> None:
    with _lock_copies():
        remove_path(copy.path)


def _lock_copies() -> FileLock:
    return FileLock(get_table_copy_root() / ".lock")
