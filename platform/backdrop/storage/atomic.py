"""Atomic and durable writes of files and directories."""

import ctypes
import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from recsys.errors import InputError
from recsys.paths.io_errors import raise_if_resource_error

TEMPORARY_PREFIX = ".partial-"
BACKUP_PREFIX = ".previous-"
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_UNSUPPORTED_ERRNOS = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
_libc = ctypes.CDLL(None, use_errno=True)


@contextmanager
def translate_disk_errors(target: Path) -> Iterator[None]:
    """Raise `ResourceError` if I/O on `target` hits a full, failing or unreachable disk."""
    try:
        yield
    except OSError as error:
        raise_if_resource_error(error, target)
        raise


@contextmanager
def replace_atomically(target: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path at which to create a file or directory, and rename it to `target` on success.

    Args:
        target: The file or directory to create or replace. Missing parents are created.
        durable: Whether to fsync the content, the rename and new parents. Pass False only if
            every reader verifies a checksum and can recreate the content.
    """
    with translate_disk_errors(target):
        if durable:
            make_directories(target.parent)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
        _recover_backup(target)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=TEMPORARY_PREFIX) as scratch:
            new_path = Path(scratch, "new")
            yield new_path
            if durable:
                _sync_tree(new_path)
            if not target.is_dir():
                new_path.replace(target)
            elif not _exchange_paths(new_path, target):
                _replace_with_backup(new_path, target)
            if durable:
                sync_directory(target.parent)


def write_json(target: Path, value: object) -> None:
    with replace_atomically(target) as path:
        text = json.dumps(value, indent=2, ensure_ascii=False)
        path.write_text(text + "\n", encoding="utf-8")


def copy_directory(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source`, atomically and durably.

    Raises:
        ResourceError: If a disk is full, failing or unreachable.
        InputError: For any other I/O error, such as a missing or unreadable `source`.
    """
    try:
        with replace_atomically(target) as new_directory:
            _copy_tree(source, new_directory)
    except OSError as error:
        raise InputError(f"can't copy {source} to {target}: {error}") from None


def make_directories(directory: Path, mode: int = 0o777) -> None:
    """Create `directory` with `mode`, and its missing parents, durably."""
    missing = list(takewhile(lambda path: not path.exists(), (directory, *directory.parents)))
    directory.mkdir(mode, parents=True, exist_ok=True)
    for path in reversed(missing):
        sync_directory(path.parent)


def remove_path(path: Path) -> None:
    """Delete a file or directory tree durably, if it exists."""
    with translate_disk_errors(path):
        _recover_backup(path)
        if path.is_dir():
            shutil.rmtree(path)
        elif os.path.lexists(path):
            path.unlink()
        else:
            return
        sync_directory(path.parent)


def sync_directory(directory: Path) -> None:
    """Flush the entries of `directory`, unless its file system or permissions don't allow it."""
    try:
        _sync_path(directory)
    except OSError as error:
        if error.errno not in (*_UNSUPPORTED_ERRNOS, errno.EACCES):
            raise


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sync_tree(path: Path) -> None:
    if path.is_dir():
        for child in path.iterdir():
            _sync_tree(child)
        sync_directory(path)
    else:
        _sync_path(path)


def _copy_tree(source: Path, target: Path) -> None:
    # shutil.copytree would wrap each OSError in a shutil.Error, which has no errno.
    target.mkdir()
    for child in source.iterdir():
        if child.is_dir():
            _copy_tree(child, target / child.name)
        else:
            shutil.copy(child, target / child.name)


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths atomically. Return False if that is unsupported, as it is on NFS."""
    if not hasattr(_libc, "renameat2"):
        return False
    if _libc.renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    error_number = ctypes.get_errno()
    if error_number in _UNSUPPORTED_ERRNOS:
        return False
    raise OSError(error_number, os.strerror(error_number), str(second))


def _replace_with_backup(new_path: Path, target: Path) -> None:
    """Replace a directory in two renames. After a crash the next write restores the backup."""
    try:
        target.rename(_get_backup_path(target))
        new_path.replace(target)
        sync_directory(target.parent)
    finally:
        _recover_backup(target)


def _recover_backup(target: Path) -> None:
    """Restore the backup of `target` if `target` is missing, and otherwise delete the backup."""
    backup = _get_backup_path(target)
    if not backup.exists():
        return
    if target.exists():
        # Renamed first, so that a partly deleted backup is never restored.
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=TEMPORARY_PREFIX) as scratch:
            backup.rename(Path(scratch, "old"))
    else:
        backup.rename(target)


def _get_backup_path(target: Path) -> Path:
    return target.with_name(BACKUP_PREFIX + target.name)
