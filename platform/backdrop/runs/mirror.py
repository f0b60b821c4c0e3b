"""A local directory that mirrors a directory in a bucket."""

import os
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pyarrow.fs import FileInfo

from backdrop.runs.manifest import MANIFEST_NAME
from backdrop.storage.atomic import replace_atomically, translate_disk_errors
from backdrop.storage.hashing import hash_values
from backdrop.storage.lease import LEASE_TTL_SECONDS, Lease
from backdrop.storage.local_cache import download_file
from recsys.errors import InputError, ResourceError
from recsys.paths.storage_path import StoragePath, map_concurrently


@dataclass(frozen=True)
class BucketMirror:
    """A working copy of `remote_root`. Names that begin with a dot are not mirrored.

    Each `path` argument is a file or directory under `local_root`.
    """

    remote_root: StoragePath
    local_root: Path

    def download_path(self, path: Path) -> None:
        """Make `path` match the bucket, downloading only the files that differ in size or mtime."""
        remote_files = self._list_remote_files(path)

        def download_if_changed(file: Path) -> None:
            remote = remote_files[file]
            local = file.stat() if file.exists() else None
            if not local or (local.st_size, local.st_mtime_ns) != (remote.size, remote.mtime_ns):
                download_file(self._to_remote_path(file), file)
                os.utime(file, ns=(remote.mtime_ns, remote.mtime_ns))

        try:
            with translate_disk_errors(path):
                for stale_file in self._list_local_files(path) - remote_files.keys():
                    stale_file.unlink(missing_ok=True)
                map_concurrently(download_if_changed, remote_files)
        except FileNotFoundError:
            raise ResourceError(
                f"{self._to_remote_path(path)} changed while it was being downloaded: try again"
            ) from None

    def upload_path(self, path: Path) -> None:
        """Upload `path`, or delete it from the bucket if it is missing. Requires the write lease.

        A bundle's manifest is uploaded last, so that it never lists a file that is yet to come.
        """

        def upload_file(file: Path) -> None:
            StoragePath(str(file)).copy_to(self._to_remote_path(file), self._check_ownership)

        def delete_file(file: Path) -> None:
            self._to_remote_path(file).remove_file(self._check_ownership)

        self._check_ownership()
        local_files = self._list_local_files(path)
        manifests = {file for file in local_files if file.name == MANIFEST_NAME}
        map_concurrently(upload_file, local_files - manifests)
        map_concurrently(upload_file, manifests)
        if not path.is_file():
            map_concurrently(delete_file, self._list_remote_files(path).keys() - local_files)

    @contextmanager
    def acquire_write_lease(self) -> Iterator[bool]:
        """Yield whether the lease was acquired, after waiting for other claims to renew or expire.

        The caller must hold an exclusive lock on `local_root`. A claim from that directory
        then belongs to a dead process, and is reused.
        """
        first_renewals: dict[StoragePath, float] = {}
        for _ in range(2 * LEASE_TTL_SECONDS):
            with self._lease.try_acquire() as is_acquired:
                if is_acquired:
                    yield True
                    return
            renewals = self._lease.competing_claims
            first_renewals = renewals | first_renewals
            if any(renewals[claim] > first_renewals[claim] for claim in renewals):
                break  # the holder is alive
            time.sleep(random.uniform(0.5, 1.5))
        yield False

    def _check_ownership(self) -> None:
        """Raise if the local directory no longer has authority over the run in the bucket."""
        if not self._lease.is_held():
            raise InputError(
                f"another sweep took over {self.remote_root} after this sweep's lease expired"
            )
        if not self._owner_id_path.exists():
            raise ResourceError(
                f"{self.local_root}, the working copy of {self.remote_root}, was deleted during "
                "the sweep. Run the same command again to resume from the bucket"
            )

    @property
    def _owner_id_path(self) -> Path:
        return self.local_root / ".name"

    @cached_property
    def _lease(self) -> Lease:
        if not self._owner_id_path.exists():
            with replace_atomically(self._owner_id_path) as path:
                path.write_text(uuid.uuid4().hex)
        return Lease(self.remote_root / ".claims", hash_values(self._owner_id_path.read_text()))

    def _to_remote_path(self, path: Path) -> StoragePath:
        return self.remote_root / str(path.relative_to(self.local_root))

    def _list_remote_files(self, path: Path) -> dict[Path, FileInfo]:
        remote_path = self._to_remote_path(path)
        path_info = remote_path.get_info()
        objects = {remote_path: path_info} if path_info.is_file else remote_path.list_files()
        files = {
            self.local_root / object_path.relative_to(self.remote_root): info
            for object_path, info in objects.items()
        }
        return {file: info for file, info in files.items() if self._is_mirrored(file)}

    def _list_local_files(self, path: Path) -> set[Path]:
        return {
            file for file in (path, *path.rglob("*")) if file.is_file() and self._is_mirrored(file)
        }

    def _is_mirrored(self, file: Path) -> bool:
        return not any(part.startswith(".") for part in file.relative_to(self.local_root).parts)
