"""Files and directories, on this machine or in a bucket."""

import ctypes
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from recsys.errors import ConfigError, InputError, ResourceError
from recsys.paths.clients import FileSystemClient, get_client
from recsys.paths.io_errors import is_transient_bucket_error, translate_local_errors

SCHEMES = ("s3", "gs")
MAX_CONCURRENT_REQUESTS = 16
RETRY_DELAYS_SECONDS = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
READ_BLOCK_BYTES = 4 << 20  # large, because each read from a bucket is a request
_retries_enabled = ContextVar("retries_enabled", default=True)

Precondition = Callable[[], None]  # raises to cancel a write


@dataclass(frozen=True, order=True)
class StoragePath:
    """A local path or a bucket URL. It holds no credentials: each process finds its own.

    Store keys hash the field names, so renaming one invalidates cached entries.

    Attributes:
        path: An absolute path, or a bucket's name followed by a path in the bucket.
        scheme: `s3` or `gs`, or empty for a local path.
        options: The URL's query string, which pyarrow parses.
    """

    path: str
    scheme: str = ""
    options: str = ""

    @classmethod
    def from_location(cls, location: "str | Path | StoragePath") -> "StoragePath":
        """Parse a URL, or resolve a local path against the working directory."""
        if isinstance(location, StoragePath):
            return location
        scheme, is_url, rest = str(location).partition("://")
        if not is_url or scheme == "file":
            return cls(str(Path(rest if is_url else location).expanduser().resolve()))
        if scheme not in SCHEMES:
            raise ConfigError(f"can't open a {scheme}:// URL: give a path, s3://… or gs://…")
        path, _, options = rest.partition("?")
        if {"@", ":"} & set(path.partition("/")[0]):
            raise ConfigError(
                f"{scheme}:// must be followed by a bucket's name; credentials belong in the "
                "environment, since a run records its URLs"
            )
        parts = [part for part in path.split("/") if part]
        if not parts:
            raise ConfigError(f"{location} names no bucket")
        return cls("/".join(parts), scheme, options)

    def __str__(self) -> str:
        query = f"?{self.options}" if self.options else ""
        return f"{self.scheme}://{self.path}{query}" if self.scheme else self.path

    def __truediv__(self, name: str) -> "StoragePath":
        return replace(self, path=str(PurePosixPath(self.path, name)))

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def parent(self) -> "StoragePath":
        return replace(self, path=str(PurePosixPath(self.path).parent))

    def relative_to(self, directory: "StoragePath") -> PurePosixPath:
        return PurePosixPath(self.path).relative_to(directory.path)

    def get_info(self) -> fs.FileInfo:
        return self._call_with_retry(lambda file_system: file_system.get_file_info(self.path))

    def is_file(self) -> bool:
        return bool(self.get_info().is_file)

    def is_dir(self) -> bool:
        return bool(self.get_info().type == fs.FileType.Directory)

    def list_children(self) -> list["StoragePath"]:
        """List the direct children, sorted by name. A missing directory has none."""
        if not self.scheme:  # pyarrow fails on a name that isn't UTF-8
            with translate_local_errors(self):
                try:
                    return sorted(self / path.name for path in Path(self.path).iterdir())
                except (FileNotFoundError, NotADirectoryError):
                    return []
        # A GCS listing omits subdirectories unless it is recursive.
        entries = self._list_entries(recursive=self.scheme == "gs")
        return sorted({self / path.relative_to(self).parts[0] for path in entries if path != self})

    def list_files(self) -> dict["StoragePath", fs.FileInfo]:
        """List every file under this directory, sorted by path, with its size and mtime."""
        return {
            path: info for path, info in self._list_entries(recursive=True).items() if info.is_file
        }

    def open_file(self) -> pa.NativeFile:
        return self._client.file_system.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        return self.consume_blocks(b"".join)

    def consume_blocks[T](self, consume: Callable[[Iterator[pa.Buffer]], T]) -> T:
        """Return `consume(blocks)` for the file's content. A retry calls `consume` again."""
        return self._call_with_retry(lambda _: consume(self._read_blocks()))

    def get_metadata(self) -> dict[str, str]:
        """Return an object's metadata, which includes its version: an ETag or a generation."""

        def request(_: fs.FileSystem) -> dict[str, str]:
            with self.open_file() as file:
                return {name: value.decode() for name, value in file.metadata().items()}

        return self._call_with_retry(request)

    def touch(self) -> None:
        """Write an empty file, which updates the modification time of an existing one."""
        self._create_parent_directory()
        self._call_with_retry(
            lambda file_system: file_system.open_output_stream(self.path, compression=None).close()
        )

    def copy_to(self, target: "StoragePath", precondition: Precondition = lambda: None) -> None:
        """Copy this file. A `target` in a bucket is replaced by the whole content or not at all.

        Args:
            target: The file to create or overwrite.
            precondition: Called in each attempt, just before the upload is committed.
        """

        def copy(blocks: Iterator[pa.Buffer]) -> None:
            first_block = next(blocks, b"")  # an unreadable source must not truncate `target`
            target._write_blocks(chain([first_block], blocks), precondition)

        # In a thread, because a KeyboardInterrupt raised as the output stream opens would destroy
        # the stream, which commits an empty object.
        target._create_parent_directory()
        (target if target.scheme else self)._call_with_retry(
            lambda _: map_concurrently(copy, [self._read_blocks()])
        )

    def remove_file(self, precondition: Precondition = lambda: None) -> None:
        """Delete a file if it exists, calling `precondition` before each attempt."""

        def request(file_system: fs.FileSystem) -> None:
            precondition()
            file_system.delete_file(self.path)

        with suppress(FileNotFoundError):
            self._call_with_retry(request)

    @property
    def _client(self) -> FileSystemClient:
        return get_client(self.scheme, self.path.partition("/")[0], self.options)

    def _create_parent_directory(self) -> None:
        if not self.scheme:
            with translate_local_errors(self):
                Path(self.path).parent.mkdir(parents=True, exist_ok=True)

    def _translate_errors(self) -> AbstractContextManager[None]:
        """Keep an error on the local side of a copy from being retried as a bucket's error."""
        return nullcontext() if self.scheme else translate_local_errors(self)

    def _read_blocks(self) -> Iterator[pa.Buffer]:
        """Yield the content, and then raise if it was truncated or came from several versions."""
        with self._translate_errors(), self.open_file() as file:
            byte_count = 0
            while block := file.read_buffer(READ_BLOCK_BYTES):
                byte_count += len(block)
                yield block
            if byte_count < file.size():
                raise OSError(f"the file ended after {byte_count:,} of {file.size():,} bytes")
            if self.scheme:  # pyarrow requests each range from whichever version is current
                with self.open_file() as current_file:
                    if current_file.metadata() != file.metadata():
                        raise OSError("the object was replaced while it was being read")

    def _write_blocks(self, blocks: Iterable[pa.Buffer], precondition: Precondition) -> None:
        with self._translate_errors():
            stream = self._client.file_system.open_output_stream(self.path, compression=None)
        try:
            for block in blocks:
                with self._translate_errors():
                    stream.write(block)
            precondition()
        except BaseException:
            if self.scheme:
                # pyarrow has no abort, and the stream's destructor would commit the partial
                # content. A leaked reference keeps it from running, even at interpreter exit.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
            raise
        with self._translate_errors():
            stream.close()  # commits an upload; `pyarrow.fs.copy_files` would discard its error

    def _list_entries(self, recursive: bool) -> dict["StoragePath", fs.FileInfo]:
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        infos = self._call_with_retry(lambda file_system: file_system.get_file_info(selector))
        return {
            replace(self, path=info.path.rstrip("/")): info
            for info in sorted(infos, key=lambda info: info.path)
        }

    def _call_with_retry[T](self, request: Callable[[fs.FileSystem], T]) -> T:
        """Run `request`, retrying transient errors of a bucket that has responded before.

        Raises:
            FileNotFoundError: If the file doesn't exist.
            ResourceError: If the bucket is unavailable, or the disk is full or failing.
            InputError: For any other error, such as denied access or a missing bucket.
        """
        client = self._client
        delays = iter(RETRY_DELAYS_SECONDS)
        while True:
            try:
                with self._translate_errors():
                    response = request(client.file_system)
            except FileNotFoundError:
                raise
            except (OSError, UnicodeError, pa.ArrowException) as error:
                message = f"can't use {self}: {error}"
                if not is_transient_bucket_error(error):
                    raise InputError(message) from None
                if not _retries_enabled.get():
                    raise ResourceError(message) from None
                delay = next(delays, None) if client.has_responded else None
                if delay is None:
                    client.has_responded = False
                    raise ResourceError(message) from None
                time.sleep(delay)
            else:
                client.has_responded = True
                return response


@contextmanager
def disable_retries() -> Iterator[None]:
    """Raise `ResourceError` as soon as pyarrow's own retries, which take 6 to 10 s, have failed.

    It applies to the current `contextvars` context, so also to `at_once` and `asyncio.to_thread`.
    """
    token = _retries_enabled.set(False)
    try:
        yield
    finally:
        _retries_enabled.reset(token)


def map_concurrently[A, B](request: Callable[[A], B], arguments: Iterable[A]) -> list[B]:
    """Call `request` on each argument in a thread pool, to overlap a bucket's latencies."""
    context = copy_context()
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as pool:
        return list(pool.map(lambda argument: context.copy().run(request, argument), arguments))
