"""Directories for the tasks' synthetic datasets."""

import logging
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from backdrop.storage import get_cache_directory, hash_values
from backdrop.storage.atomic import replace_atomically
from recsys.errors import ConfigError

logger = logging.getLogger(__name__)


def ensure_default_dataset[S](
    name: str, version: int, settings: S, write_dataset: Callable[[S, Path], None]
) -> Path:
    """Return the cached dataset that a sweep without `--data` uses, writing it if necessary."""
    logger.info("No --data given: using the built-in synthetic %s", name)
    parent = get_cache_directory() / f"{name}-{hash_values(version, settings)}"
    directory = parent / f"synthetic-{name}"
    with FileLock(parent.with_suffix(".lock")):
        if not directory.exists():
            with replace_atomically(directory) as new_directory:
                new_directory.mkdir()
                write_dataset(settings, new_directory)
    return directory


def create_empty_directory(directory: Path) -> None:
    """Create `directory` if it is missing. Raise `ConfigError` if it exists and is not empty."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ConfigError(f"{directory} already exists and is not an empty directory")
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"can't create the directory {directory}: {error.strerror}") from None
