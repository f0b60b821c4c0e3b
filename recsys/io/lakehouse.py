"""Rejects Delta, Iceberg and Hudi tables, whose Parquet files include rows that were deleted."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

from recsys.errors import DataError, InputError
from recsys.paths.storage_path import StoragePath

# Each format's metadata directory, and a pattern for the names of the entries that identify it.
_METADATA = {
    "a Delta": ("_delta_log", r".+"),
    "an Iceberg": ("metadata", r".+\.metadata\.json(\.gz)?"),
    "a Hudi": (".hoodie", r".+"),
}
_METADATA_DIRECTORIES = {directory for directory, _ in _METADATA.values()}


def reject_lakehouse_metadata(paths: Iterable[StoragePath]) -> None:
    """Raise `DataError` if any of `paths` is in the metadata directory of a lakehouse table."""
    for path in paths:
        for format_name, (directory, pattern) in _METADATA.items():
            if match := re.fullmatch(rf"(.*?)/{re.escape(directory)}/{pattern}", path.path):
                raise DataError(
                    f"{replace(path, path=match[1])} is {format_name} table, which is not "
                    "supported: its data files include deleted and superseded rows. Export its "
                    "current rows as plain Parquet or CSV to a directory outside it"
                )


def reject_enclosing_lakehouse(directory: StoragePath) -> None:
    """Raise `DataError` if `directory` or one of its ancestors is a lakehouse table."""
    path = PurePosixPath(directory.path)
    for ancestor in (path, *path.parents):
        if not ancestor.name:
            continue
        for name in sorted(_METADATA_DIRECTORIES):
            entries = []
            with suppress(InputError, OSError):  # access may be limited to the dataset's prefix
                entries = replace(directory, path=str(ancestor / name)).list_children()
            reject_lakehouse_metadata(entries)
