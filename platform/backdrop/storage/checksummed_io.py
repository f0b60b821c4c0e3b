"""The file format of a store entry: an Arrow stream, then a checksum of the key and the stream."""

from functools import lru_cache
from pathlib import Path

import pyarrow as pa
from xxhash import xxh3_64

from backdrop.storage.atomic import translate_disk_errors

CHECKSUM_BYTES = 8


class CorruptEntryError(Exception):
    """A store entry is missing or fails its checksum."""

    def __init__(self, key: str, reason: str) -> None:
        super().__init__(key, reason)
        self.key = key
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.key} is {self.reason}"


def write_checksummed_table(path: Path, key: str, table: pa.Table) -> None:
    # Given a path, the writer would leave closing to a destructor, which discards its error. The
    # checksum would then cover a truncated file.
    with pa.OSFile(str(path), "wb") as sink, pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    with path.open("ab") as file:
        file.write(_compute_checksum(key, _map_file(path)))


def read_checksummed_table(path: Path, key: str) -> pa.Table:
    """Return the table memory-mapped, so that the trials on a node share one copy."""
    try:
        with translate_disk_errors(path):
            stat = path.stat()
            if _has_valid_checksum(path, key, (stat.st_ino, stat.st_size, stat.st_ctime_ns)):
                return pa.ipc.open_stream(_map_file(path)).read_all()
    except FileNotFoundError:
        raise CorruptEntryError(key, "missing") from None
    raise CorruptEntryError(key, "damaged")


@lru_cache(maxsize=100_000)
def _has_valid_checksum(path: Path, key: str, file_version: object) -> bool:
    """Verify the checksum, once per process for each `file_version`."""
    content = memoryview(_map_file(path))
    return bytes(content[-CHECKSUM_BYTES:]) == _compute_checksum(key, content[:-CHECKSUM_BYTES])


def _compute_checksum(key: str, content: memoryview) -> bytes:
    hasher = xxh3_64(key.encode())
    hasher.update(content)
    return hasher.digest()


def _map_file(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()
