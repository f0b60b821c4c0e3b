"""The user's cache directory, and the local copies of bucket objects in it."""

import shutil
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from backdrop.storage.atomic import replace_atomically
from backdrop.storage.hashing import hash_values
from recsys.errors import ConfigError
from recsys.paths.io_errors import raise_if_resource_error
from recsys.paths.storage_path import StoragePath

MIN_FREE_BYTES = 2 << 30


def get_cache_directory() -> Path:
    """Create and return the user's cache directory, private because it holds tokenized posts."""
    directory = user_cache_path("backdrop")
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise_if_resource_error(error, directory)
        raise ConfigError(
            f"can't create {directory}: {error.strerror}; set XDG_CACHE_HOME"
        ) from None
    return directory


def get_download_directory() -> Path:
    return get_cache_directory() / "copies"


def get_local_copy_directory(remote_directory: StoragePath) -> Path:
    return get_download_directory() / hash_values(remote_directory)


def download_file(source: StoragePath, target: Path, *, durable: bool = True) -> None:
    with replace_atomically(target, durable=durable) as path:
        source.copy_to(StoragePath(str(path)))


def evict_if_disk_low(directory: Path) -> None:
    if shutil.disk_usage(get_cache_directory()).free < MIN_FREE_BYTES:
        evict_oldest_copies(directory, fraction=0.5)


def evict_oldest_copies(directory: Path, fraction: float) -> None:
    """Delete the oldest `fraction` of the store entries cached in `directory`."""
    with suppress(FileNotFoundError):  # another process is evicting concurrently
        oldest_first = sorted(directory.glob("*/*.arrow"), key=lambda path: path.stat().st_mtime)
        for path in oldest_first[: int(fraction * len(oldest_first))]:
            path.unlink()
