"""Hive partition directories, such as `status=paid/`, whose values are in no file."""

from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from recsys.errors import DataError
from recsys.io.tables import TableSource, column_rules
from recsys.paths.storage_path import StoragePath


def validate_partitions(table: TableSource, dataset_directory: StoragePath) -> None:
    """Reject a partition whose value, were it a column, would drop its rows or be ambiguous."""
    directories = {parent for file in table.files for parent in PurePosixPath(file.path).parents}
    dataset_path = PurePosixPath(dataset_directory.path)
    for directory in sorted(directories - {dataset_path, *dataset_path.parents}):
        name, separator, value = map(unquote, directory.name.partition("="))
        if separator and not _is_neutral(table, name, value):
            select_hint = table.format_config_hint("file: PATH")
            keep_hint = table.format_config_hint(f"without: {{{name}: []}}")
            raise DataError(
                f"{directory} is a partition that changes what its rows mean, and partitions are "
                f"not read as columns. Select directories with {select_hint}, or keep all rows "
                f"with {keep_hint}"
            )


def _is_neutral(table: TableSource, name: str, value: str) -> bool:
    """Return whether a column `name` with `value` would keep its rows without an error."""
    rule = column_rules.find_rule(table.name, name)
    if rule is None or table.row_filters.is_configured(name):
        return True
    column = pa.chunked_array([[value]])
    with suppress(DataError):
        column_rules.validate_columns(table.name, {name: column}, table.format_config_hint)
        return not column_rules.match_dropped_rows(rule, column)[0].as_py()
    return False
