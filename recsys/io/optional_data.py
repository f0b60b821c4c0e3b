"""Distinguishes a table or a text column that a dataset lacks from one that is misnamed.

Treating a misnamed one as absent would silently evaluate other models than the user expects.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from recsys.errors import DataError
from recsys.io.dataset import REQUIRED_ROLES, Dataset
from recsys.io.tables import TableSource, detect_format, to_match_key
from recsys.paths.storage_path import StoragePath

MAX_INSPECTED_FILES = 5  # for each unused directory
MAX_LISTED_PATHS = 5

_NAME_PATTERNS = {
    "posts": re.compile(r"(?<![a-z])(posts?|tweets?|twitter|(jet)?stream)(?![a-z])|投稿|ツイート"),
    "items": re.compile(r"(?<![a-z])(items?|products?|catalog(ue)?|goods)(?![a-z])|商品"),
}
_TEXT_COLUMN_PATTERN = re.compile(
    r"text|title|(?<!un)name|desc|summary|headline|caption|content|body|名|タイトル|説明|本文"
)


def validate_absent_table(dataset: Dataset, name: str) -> None:
    """Raise `DataError` if the table `name` has no files, but the dataset appears to have it.

    Args:
        dataset: The opened dataset.
        name: `posts` or `items`.
    """
    if name in dataset.tables or name in dataset.disabled_tables:
        return
    remedy = f"set `{name}: {{file: NAME}}` in dataset.yaml, or `{name}: false` to run without one"
    prefix = f"{dataset.directory} has no {name} table"
    if name in dataset.configured_tables:
        raise DataError(f"{prefix}, but dataset.yaml configures it; {remedy}")
    for path in dataset.list_unused_paths(include_unsupported=True):
        if _NAME_PATTERNS[name].search(path.name.lower()):
            raise DataError(f"{prefix}, but the name of {path.name} suggests one; {remedy}")
        if _has_table_columns(path, name):
            raise DataError(f"{prefix}, but {path.name} has the columns of one; {remedy}")


def iter_absent_table_warnings(dataset: Dataset) -> Iterator[str]:
    """Yield a warning for each absent optional table that one of the unused files could be."""
    absent_names = _NAME_PATTERNS.keys() - dataset.tables.keys() - dataset.disabled_tables
    unused_paths = dataset.list_unused_paths() if absent_names else []
    if not unused_paths:
        return
    path_names = ", ".join(path.name for path in unused_paths[:MAX_LISTED_PATHS])
    for name in sorted(absent_names):
        yield (
            f"There is no {name} table. If it is among the unused files ({path_names}), set "
            f"`{name}: {{file: NAME}}` in dataset.yaml; otherwise set `{name}: false`."
        )


def resolve_text_column(items: TableSource) -> TableSource:
    """Return `items` with no text column, unless dataset.yaml names one or a file may have one.

    In those cases it is unchanged, so that reading a file without the column raises an error.
    """
    if items.columns["text"] != ("text",):
        return items
    role_keys = {to_match_key(name) for names in items.columns.values() for name in names}
    known_keys = (role_keys | set(map(to_match_key, items.attributes or ()))) - {"text"}
    for path in items.files:
        keys = set(map(to_match_key, items.read_column_names(path)))
        if not keys or any(map(_TEXT_COLUMN_PATTERN.search, keys - known_keys)):
            return items
    required = tuple(role for role in items.required if role != "text")
    return replace(items, columns={**items.columns, "text": ()}, required=required)


def _has_table_columns(path: StoragePath, name: str) -> bool:
    if not path.is_dir():
        files = [path]
    elif name == "posts":
        files = list(path.list_files())
    else:  # the directory may hold runs, each of which has a copy of its items
        return False
    supported_files = list(filter(detect_format, files))[:MAX_INSPECTED_FILES]
    if name == "posts":
        return any(_has_roles(file, name, REQUIRED_ROLES[name]) for file in supported_files)
    return any(
        _has_roles(file, name, ["item_id"]) and not _has_roles(file, name, ["user_id"])
        for file in supported_files
    )


def _has_roles(file: StoragePath, table_name: str, roles: Collection[str]) -> bool:
    table = TableSource(table_name, {role: (role,) for role in roles}, required=tuple(roles))
    return -1 not in table.locate_required_columns(table.read_column_names(file))
