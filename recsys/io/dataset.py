"""A dataset directory: the files of each table, and the settings from dataset.yaml.

`dataset_config` is imported late, since it needs pydantic. Ingest workers and the benchmarks on a
bare GPU image import this module, but validate no dataset.yaml.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from recsys.errors import ConfigError, DataError, InputError, ResourceError
from recsys.io.dataset_yaml import find_config_file, load_config_file
from recsys.io.file_discovery import (
    ALTERNATE_STEMS,
    find_files_by_location,
    find_files_by_name,
    is_visible,
)
from recsys.io.lakehouse import reject_enclosing_lakehouse
from recsys.io.partitions import validate_partitions
from recsys.io.tables import (
    EMBEDDING_ROLE,
    FORMAT_SUFFIXES,
    PARQUET_SUFFIX,
    QUANTITY_ROLE,
    TableSource,
    detect_format,
    normalize_column_name,
)
from recsys.io.timestamps import parse_time
from recsys.paths.storage_path import StoragePath

if TYPE_CHECKING:
    from recsys.io.dataset_config import TableConfig

REQUIRED_ROLES = {
    "posts": ("created_at", "text"),
    "interactions": ("user_id", "item_id", "timestamp"),
    "items": ("item_id", "text"),
    "users": ("user_id",),
}
OPTIONAL_ROLES = {
    "posts": ("id",),
    "items": ("available_from", "available_until", "category", "price"),
}
ROLES = {name: (*roles, *OPTIONAL_ROLES.get(name, ())) for name, roles in REQUIRED_ROLES.items()}
DEFAULT_LANGUAGE = "ja"
DEFAULT_SEGMENT_HOURS = (10, 16, 22)

# Returns the files of a table, from its name and its section of dataset.yaml.
type _FileFinder = Callable[[str, TableConfig], tuple[StoragePath, ...]]


@dataclass(frozen=True)
class Dataset:
    """The tables of a directory, and the settings that apply to all of them.

    Attributes:
        directory: The directory that holds dataset.yaml.
        tables: The tables that have at least one file, by name.
        language: The language of posts and item texts.
        timezone: The IANA name from dataset.yaml, or None if it sets none.
        segment_hours: The local hours at which segments start, in ascending order.
        split: Epoch seconds of each key that is set under `split`, such as `test_from`.
        synthetic: Whether the data is generated.
        has_default_language: Whether dataset.yaml sets no language.
        configured_tables: The tables for which dataset.yaml sets any key.
        disabled_tables: The tables that dataset.yaml sets to false. Their files are ignored.
    """

    directory: StoragePath
    tables: Mapping[str, TableSource]
    language: str = DEFAULT_LANGUAGE
    timezone: str | None = None
    segment_hours: tuple[int, ...] = DEFAULT_SEGMENT_HOURS
    split: Mapping[str, int] = field(default_factory=dict)
    synthetic: bool = False
    has_default_language: bool = field(default=False, compare=False)
    configured_tables: frozenset[str] = field(default=frozenset(), compare=False)
    disabled_tables: frozenset[str] = frozenset()

    @property
    def effective_timezone(self) -> str:
        """The time zone in which times are displayed and segments are defined."""
        return self.timezone or "UTC"

    def get_table(self, name: str) -> TableSource:
        """Return the table `name`, or raise `DataError` if it has no files."""
        if name not in self.tables:
            raise self.make_missing_table_error(name)
        return self.tables[name]

    def make_missing_table_error(self, name: str) -> DataError:
        if name in self.disabled_tables:
            return DataError(
                f"{self.directory} has no {name} table: dataset.yaml sets `{name}: false`"
            )
        message = (
            f"{self.directory} has no {name} table: expected {name}.csv, .jsonl or .parquet, a "
            f"directory {name}/ of such files, or `{name}: {{file: NAME}}` in dataset.yaml"
        )
        if unused_paths := self.list_unused_paths():
            message += f" (unused: {', '.join(path.name for path in unused_paths[:10])})"
        return DataError(message)

    def list_unused_paths(self, include_unsupported: bool = False) -> list[StoragePath]:
        """Return the data files and subdirectories of `directory` that belong to no table.

        With `include_unsupported`, files with any suffix are included.
        """
        files = (Path(file.path) for table in self.tables.values() for file in table.files)
        used_paths = {str(path) for file in files for path in (file, *file.parents)}
        return [
            path
            for path in self.directory.list_children()
            if is_visible(path.name)
            and path.path not in used_paths
            and (include_unsupported or detect_format(path) or path.is_dir())
        ]


def open_dataset(location: str | Path | StoragePath, allow_missing_tables: bool = False) -> Dataset:
    """Validate dataset.yaml and find the files of each table, without reading them.

    Args:
        location: A directory, as a path or a URL.
        allow_missing_tables: Whether a table that dataset.yaml configures may have no files.

    Raises:
        ConfigError: If dataset.yaml is invalid.
        DataError: If the directory is missing, or a table's files are ambiguous or unsupported.
    """
    directory = StoragePath.from_location(location)
    if directory.is_file():
        raise DataError(f"{location} is a file; pass the directory that holds the dataset's tables")
    if not directory.is_dir():
        raise DataError(f"the dataset directory {location} does not exist")
    children = directory.list_children()

    def find_files(name: str, config: "TableConfig") -> tuple[StoragePath, ...]:
        if config.file:
            files = find_files_by_location(directory, config.file)
            if not files and allow_missing_tables:
                files = find_files_by_name(name, children)
        else:
            files = find_files_by_name(name, children)
        # The users table is optional, so nothing else would report that it is missing.
        is_expected = config.file or (name == "users" and config.model_fields_set)
        if is_expected and not files and not allow_missing_tables:
            raise ConfigError(
                f"{find_config_file(directory)} configures the {name} table, but there is no file "
                f"or directory {config.file or name}"
            )
        return files

    return _open_directory(directory, find_files)


def open_file(path: Path) -> Dataset:
    """Open one file, such as `posts/0917.csv` or `posts-0917.csv`, as a dataset of one table.

    The dataset.yaml beside the file or beside its directory applies.
    """
    path = path.absolute()
    file = StoragePath(str(path))
    if not detect_format(file):
        raise DataError(f"{path} has an unsupported suffix; use {', '.join(FORMAT_SUFFIXES)}")
    if detect_format(file) == PARQUET_SUFFIX:
        reject_enclosing_lakehouse(file.parent)
    for entry in (*path.parents[:1], path):
        directory = StoragePath.from_location(entry.parent)
        entry_name = entry.name.lower()
        for name in REQUIRED_ROLES:
            stems = (name, *ALTERNATE_STEMS.get(name, ()))
            if entry_name in stems or (entry is path and entry_name.startswith(stems)):
                # Every table gets the file, so that dataset.yaml may configure any of them.
                dataset = _open_directory(directory, lambda *_: (file,))
                return replace(dataset, tables={name: dataset.get_table(name)})
        if find_config_file(directory).is_file():
            dataset = open_dataset(directory, allow_missing_tables=True)
            resolved_file = directory / str(path.relative_to(entry.parent))
            for name, table in dataset.tables.items():
                if resolved_file in table.files:
                    return replace(dataset, tables={name: replace(table, files=(file,))})
    raise DataError(
        f"can't infer which table {path} belongs to; start its name with posts, interactions or "
        "items"
    )


def open_generated_dataset(location: str | Path) -> Dataset:
    """Open the output of `recsys.io.synthetic` as `open_dataset` does, but without pydantic.

    Nothing is validated, and only `timezone` and `split` are read from dataset.yaml.
    """
    directory = StoragePath.from_location(location)
    document = load_config_file(find_config_file(directory))
    timezone = document["timezone"]
    children = directory.list_children()
    tables = {
        name: TableSource(
            name=name,
            columns={role: (role,) for role in _list_configurable_roles(name)},
            required=required_roles,
            attributes=None if name == "users" else (),
            files=find_files_by_name(name, children),
            timezone=timezone,
        )
        for name, required_roles in REQUIRED_ROLES.items()
    }
    split = parse_split(document.get("split", {}), timezone)
    return Dataset(directory, tables, timezone=timezone, split=split, synthetic=True)


def is_synthetic(directory: StoragePath) -> bool:
    """Return `synthetic` from a dataset.yaml that may have no other key, as for follow data."""
    from recsys.io.dataset_config import SyntheticFlagConfig, validate_config

    config_path = find_config_file(directory)
    with _prefix_config_errors(config_path):
        return validate_config(SyntheticFlagConfig, load_config_file(config_path)).synthetic


@contextmanager
def _prefix_config_errors(config_path: StoragePath) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        error_type = ResourceError if isinstance(error, ResourceError) else ConfigError
        raise error_type(f"{config_path}: {error}") from None


def _open_directory(directory: StoragePath, find_files: _FileFinder) -> Dataset:
    from recsys.io.dataset_config import DatasetConfig, extract_disabled_tables, validate_config

    config_path = find_config_file(directory)
    with _prefix_config_errors(config_path):
        document, disabled_tables = extract_disabled_tables(load_config_file(config_path))
        config = validate_config(DatasetConfig, document)
        tables = [
            _create_table_source(name, getattr(config, name), config.timezone)
            for name in REQUIRED_ROLES
        ]
        split = parse_split(config.split.model_dump(exclude_none=True), config.timezone)

    tables = [
        replace(table, files=find_files(table.name, getattr(config, table.name)))
        for table in tables
        if table.name not in disabled_tables
    ]
    for table in tables:
        validate_partitions(table, directory)
    return Dataset(
        directory=directory,
        tables={table.name: table for table in tables if table.files},
        language=config.language or DEFAULT_LANGUAGE,
        timezone=config.timezone,
        segment_hours=config.segments or DEFAULT_SEGMENT_HOURS,
        split=split,
        synthetic=config.synthetic,
        has_default_language=config.language is None,
        configured_tables=frozenset(
            name for name in REQUIRED_ROLES if getattr(config, name).model_fields_set
        ),
        disabled_tables=disabled_tables,
    )


def _create_table_source(name: str, config: "TableConfig", timezone: str | None) -> TableSource:
    """Return the table without its files. `timezone` applies unless `config` has its own."""
    options = dict(config)
    del options["file"]
    columns = {role: options.pop(role) for role in _list_configurable_roles(name)}
    # The role exists only if it is declared, which keeps the fingerprints of other datasets.
    if embedding_names := options.pop(EMBEDDING_ROLE, ()):
        columns[EMBEDDING_ROLE] = embedding_names
    options["timezone"] = options.get("timezone") or timezone
    if options.get("attributes"):
        options["attributes"] = _exclude_role_columns(name, options["attributes"], columns)
    required_roles = {*REQUIRED_ROLES[name], *config.model_fields_set}
    if columns.get("text") == ():
        required_roles.remove("text")
    required = tuple(role for role in columns if role in required_roles)
    return TableSource(name=name, columns=columns, required=required, **options)


def _list_configurable_roles(table_name: str) -> tuple[str, ...]:
    if table_name == "interactions":
        return (*ROLES[table_name], QUANTITY_ROLE)
    return ROLES[table_name]


def _exclude_role_columns(
    table_name: str, attributes: tuple[str, ...], columns: Mapping[str, tuple[str, ...]]
) -> tuple[str, ...]:
    """Remove `category` and `price`, which are attributes already, and reject other role names."""
    attribute_names = {normalize_column_name(name) for name in attributes}
    for role, column_names in columns.items():
        has_default_column = [normalize_column_name(name) for name in column_names] == [role]
        is_redundant = role in ("category", "price") and has_default_column
        if role in attribute_names and not is_redundant:
            raise ConfigError(
                f"{table_name}.attributes can't list a column named {role}, which is a role's name"
            )
    return tuple(name for name in attributes if normalize_column_name(name) not in columns)


def parse_split(time_by_key: Mapping[str, str], timezone: str | None) -> dict[str, int]:
    """Convert the times under `split` to epoch seconds."""
    return {key: parse_time(time, timezone, f"split.{key}") for key, time in time_by_key.items()}
