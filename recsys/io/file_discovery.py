"""Finds the files that make up a table."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from recsys.errors import DataError
from recsys.io.lakehouse import reject_enclosing_lakehouse, reject_lakehouse_metadata
from recsys.io.tables import (
    ARCHIVE_MARKER_FILES,
    ARCHIVE_TWEETS_PATTERN,
    COMPRESSION_SUFFIXES,
    FORMAT_SUFFIXES,
    PARQUET_SUFFIX,
    detect_format,
)
from recsys.paths.storage_path import StoragePath

ALTERNATE_STEMS = {"posts": ("tweets", "tweet")}
_SYSTEM_FILE_NAMES = ("thumbs.db", "desktop.ini")
_ARCHIVE_ASSET_PATTERN = re.compile(
    r"(assets|css|data|img|js|lib|\w+_media)/.*|[^/]*\.(html|js)|README.txt"
)
_HINT_BY_SUFFIX = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "save it as CSV"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".7z"), "extract it"),
}


def find_files_by_name(name: str, children: Sequence[StoragePath]) -> tuple[StoragePath, ...]:
    """Return the files at or under the entry of `children` that is named after the table `name`."""
    for stem in (name, *ALTERNATE_STEMS.get(name, ())):
        matches = [path for path in children if path.name.lower().partition(".")[0] == stem]
        supported = [path for path in matches if detect_format(path) or path.is_dir()]
        if len(supported) > 1:
            raise DataError(
                f"both {supported[0]} and {supported[1].name} could be the {name} table; keep "
                f"one, or set `{name}: {{file: NAME}}` in dataset.yaml"
            )
        if matches:
            return _list_table_files((supported or matches)[:1])
    return ()


def find_files_by_location(directory: StoragePath, location: str) -> tuple[StoragePath, ...]:
    """Return the files at or under `location`, whose last component may have wildcards.

    `location` is a URL or a path. A relative path is resolved against `directory`.
    """
    is_absolute = "://" in location or location.startswith("~")
    path = StoragePath.from_location(location) if is_absolute else directory / location
    if path.is_file() or path.is_dir():
        return _list_table_files([path])
    matches = [
        sibling
        for sibling in path.parent.list_children()
        if fnmatchcase(sibling.name, path.name) and is_visible(sibling.name)
    ]
    return _list_table_files(matches)


def is_visible(name: str) -> bool:
    """Return False for hidden files, job markers, Office lock files and Windows system files."""
    return not name.startswith((".", "_", "~$")) and name.lower() not in _SYSTEM_FILE_NAMES


def _list_table_files(paths: Sequence[StoragePath]) -> tuple[StoragePath, ...]:
    """Return the files at or under `paths`, which have one parent directory."""
    files = tuple(file for path in paths for file in _expand_path(path))
    if any(detect_format(file) == PARQUET_SUFFIX for file in files):
        reject_enclosing_lakehouse(paths[0].parent)
    return files


def _expand_path(path: StoragePath) -> tuple[StoragePath, ...]:
    """Return `path`, or the visible files under it. Raise `DataError` for an unsupported format."""
    files = [path]
    if path.is_dir():
        listing = path.list_files()
        reject_lakehouse_metadata(listing)
        files = [file for file in listing if all(map(is_visible, file.relative_to(path).parts))]
        files = _exclude_archive_assets(files)
    for file in files:
        if not detect_format(file):
            suffixes = PurePosixPath(file.name.lower()).suffixes
            hints = [_HINT_BY_SUFFIX[suffix] for suffix in suffixes if suffix in _HINT_BY_SUFFIX]
            hint = hints[0] if hints else "convert or rename it"
            raise DataError(
                f"{file} has an unsupported suffix: expected {', '.join(FORMAT_SUFFIXES)}, "
                f"optionally followed by {', '.join(COMPRESSION_SUFFIXES)}; {hint}, or move it "
                "out of the dataset"
            )
    return tuple(files)


def _exclude_archive_assets(files: Sequence[StoragePath]) -> list[StoragePath]:
    """Drop the pages, images and non-tweet scripts of any extracted Twitter archive in `files`."""
    marker_directories = (file.parent for file in files if file.name in ARCHIVE_MARKER_FILES)
    archive_roots = {
        replace(directory, path=re.sub("/data(/js)?$", "", directory.path))
        for directory in marker_directories
    }

    def is_archive_asset(file: StoragePath) -> bool:
        return not ARCHIVE_TWEETS_PATTERN.fullmatch(file.name) and any(
            _ARCHIVE_ASSET_PATTERN.fullmatch(str(file.relative_to(root)))
            for root in archive_roots
            if file.path.startswith(f"{root.path}/")
        )

    return [file for file in files if not is_archive_asset(file)]
