"""The names and columns of the KDD Cup 2012 track 1 files, and their discovery in a directory."""

from collections.abc import Mapping
from pathlib import PurePosixPath

import pyarrow as pa

from recsys.errors import DataError
from recsys.io.tables import COMPRESSION_SUFFIXES
from recsys.paths.storage_path import StoragePath

TRAIN_LOG = "rec_log_train"
LABELED_TEST_LOG = "rec_log_test_labelled"
TEST_LOG = "rec_log_test"
SOLUTION = "KDD_Track1_solution"
ARCHIVE_DIRECTORY = "track1"  # the contest's main archive extracts to this subdirectory
_SUFFIXES = (".txt", ".tsv", ".csv")

_INTEGER = pa.int64()
_TEXT = pa.string()
_LOG_COLUMNS = {"user": _INTEGER, "item": _INTEGER, "result": pa.int8(), "time": _INTEGER}
COLUMNS_BY_FILE = {
    TRAIN_LOG: _LOG_COLUMNS,
    LABELED_TEST_LOG: _LOG_COLUMNS,
    TEST_LOG: _LOG_COLUMNS,
    SOLUTION: {"user": _INTEGER, "items": _TEXT, "leaderboard": _TEXT},
    "user_profile": {
        "user": _INTEGER,
        "born": _TEXT,
        "gender": _TEXT,
        "tweets": _INTEGER,
        "tags": _TEXT,
    },
    "item": {"item": _INTEGER, "category": _TEXT, "keywords": _TEXT},
    "user_action": dict.fromkeys(["user", "target", "at", "retweet", "comment"], _INTEGER),
    "user_sns": {"follower": _INTEGER, "followee": _INTEGER},
    "user_key_word": {"user": _INTEGER, "keywords": _TEXT},
}

FollowFiles = Mapping[str, StoragePath]


def is_kdd2012_directory(directory: StoragePath) -> bool:
    """Return whether `directory` has at least one of the contest's logs and no posts table."""
    names = {file.name.lower().partition(".")[0] for file in _list_files(directory)}
    return "posts" not in names and not names.isdisjoint((TRAIN_LOG, LABELED_TEST_LOG, TEST_LOG))


def find_files(directory: StoragePath) -> FollowFiles:
    """Return the path of each required file, keyed as in `COLUMNS_BY_FILE`.

    The result has either `LABELED_TEST_LOG`, or both `TEST_LOG` and `SOLUTION`.

    Raises:
        DataError: If the directory or a file is missing, or two files match the same name.
    """
    if not directory.is_dir():
        raise DataError(f"the dataset directory {directory} does not exist or is not a directory")
    all_files = _list_files(directory)
    matches = {
        name: [file for file in all_files if _get_table_stem(file) == name.lower()]
        for name in COLUMNS_BY_FILE
    }
    if matches[TEST_LOG] and not matches[LABELED_TEST_LOG]:
        del matches[LABELED_TEST_LOG]
    else:
        del matches[TEST_LOG], matches[SOLUTION]

    missing_names = [_format_file_name(name) for name, files in matches.items() if not files]
    if missing_names:
        raise DataError(
            f"{directory} lacks {', '.join(missing_names)}: the hybrid recommender reads the files "
            f"of KDD Cup 2012 track 1, uncompressed or as {', '.join(COMPRESSION_SUFFIXES)}"
        )
    for name, files in matches.items():
        if len(files) > 1:
            raise DataError(f"both {files[0]} and {files[1]} match the name {name}: keep only one")
    return {name: files[0] for name, files in matches.items()}


def _format_file_name(name: str) -> str:
    return f"{name}.csv (the labels)" if name == SOLUTION else f"{name}.txt"


def _list_files(directory: StoragePath) -> list[StoragePath]:
    return [*directory.list_children(), *(directory / ARCHIVE_DIRECTORY).list_children()]


def _get_table_stem(file: StoragePath) -> str | None:
    """Return the lowercase name without suffixes, or None if the file type is unsupported."""
    name = PurePosixPath(file.name.lower())
    if name.suffix in COMPRESSION_SUFFIXES:
        name = PurePosixPath(name.stem)
    return name.stem if name.suffix in _SUFFIXES else None
