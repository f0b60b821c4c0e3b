"""Saves the tables that a Python caller passes as a dataset directory, for the file readers."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
import yaml

from backdrop.config import units
from backdrop.config.formatting import split_commands
from backdrop.config.python_values import to_config_value
from backdrop.storage import hash_values
from backdrop.storage.table_copies import get_dataset_directory, use_table_copy
from recsys.errors import ConfigError, InputError, format_truncated, make_unknown_name_error
from recsys.io.dataset import REQUIRED_ROLES
from recsys.io.dataset_yaml import CONFIG_FILE_NAMES, load_config_file
from recsys.io.frames import convert_frame, has_row_order, hash_table
from recsys.paths.storage_path import StoragePath

logger = logging.getLogger(__name__)

CONFIG_FILE_NAME = CONFIG_FILE_NAMES[0]


@contextmanager
def open_table_dataset(
    data: Mapping[str, object], data_config: Mapping[str, object] | str | Path | None
) -> Iterator[Path]:
    """Yield a dataset directory that has `data`. Equal arguments give the same directory.

    An `InputError` from the block is reworded to name the arguments instead of the files, except
    in its commands.

    Args:
        data: By table name, a table that `convert_frame` accepts, or the path or URL of its files.
        data_config: The content of dataset.yaml, or the path of such a file.
    """
    for name in data:
        if name not in REQUIRED_ROLES:
            raise make_unknown_name_error("table", name, REQUIRED_ROLES)
    config = _read_config(data_config)
    tables = {}
    table_hashes = {}
    sources = {name: source for name, source in data.items() if source is not None}
    for name, source in sources.items():
        section = config[name] = config.get(name) or {}
        if not isinstance(section, dict):
            raise ConfigError(
                f"data_config[{name!r}] must be a dict, not {format_truncated(section)}"
            )
        if isinstance(source, str | os.PathLike):
            section["file"] = _resolve_location(os.fspath(source), Path())
        else:
            section.pop("file", None)
            tables[name] = convert_frame(source, _format_source(name))
            table_hashes[name] = hash_table(tables[name], ordered=has_row_order(source))
    config_text = yaml.safe_dump(config, allow_unicode=True)

    def write_dataset(directory: Path) -> None:
        (directory / CONFIG_FILE_NAME).write_text(config_text, encoding="utf-8")
        for name, table in tables.items():
            pq.write_table(table, directory / f"{name}.parquet", compression="zstd")

    directory = get_dataset_directory(hash_values(table_hashes, config_text))
    try:
        with ExitStack() as stack:
            stack.enter_context(use_table_copy(directory, write_dataset))
            tables.clear()  # frees the converted columns before the sweep
            logger.info("For the command line, the tables are saved in %s", directory)
            try:
                yield directory
            except InputError as error:
                if any(str(directory) in command for command in split_commands(str(error))[1::2]):
                    stack.close()  # keeps a new copy, since the advice needs it
                raise
    except InputError as error:
        parts = split_commands(str(error))
        parts[::2] = [_reword_message(text, directory.resolve(), sources) for text in parts[::2]]
        error.args = ("".join(parts),)
        raise


def _read_config(data_config: Mapping[str, object] | str | Path | None) -> dict[str, Any]:
    """Return the document of dataset.yaml, with an absolute location in each `file`."""
    base_directory: str | Path = Path()
    if isinstance(data_config, str | Path):
        path = StoragePath.from_location(data_config)
        if not path.is_file():
            raise ConfigError(f"data_config is {data_config}, which is not a file")
        try:
            config = load_config_file(path)
        except ConfigError as error:
            raise ConfigError(f"{path}: {error}") from None
        base_directory = str(path.parent)
    else:
        config = to_config_value(data_config)
    if not isinstance(config, dict | None):
        raise ConfigError(
            f"data_config must be a dict or a YAML file of keys, not {format_truncated(config)}"
        )
    for section in (config or {}).values():
        if isinstance(section, dict) and isinstance(section.get("file"), str) and section["file"]:
            section["file"] = _resolve_location(section["file"], base_directory)
    return config or {}


def _resolve_location(location: str, base_directory: str | Path) -> str:
    path = units.parse_location(location)
    if isinstance(path, str):
        return str(StoragePath.from_location(path))  # rejects credentials before they are saved
    if path.is_absolute():
        return str(path)
    return str(StoragePath.from_location(base_directory) / str(path))


def _format_source(table_name: str) -> str:
    return f"data[{table_name!r}]"


def _reword_message(message: str, directory: Path, source_names: Collection[str]) -> str:
    """Replace the files in `directory` with the arguments of `sweep` that they came from."""
    directory_pattern = re.escape(str(directory))
    if match := re.match(rf"{directory_pattern} has no (\w+) table", message):
        return f"data has no {match[1]} table: add the key {match[1]!r}"
    if match := re.search(r"configures the (\w+) table, but (there is no file .*)", message):
        if match[1] in source_names:
            return f"{_format_source(match[1])}: {match[2]}"
        if match[2].endswith(f" {match[1]}"):  # the section has no `file`
            return f"data_config configures the {match[1]} table, but data has no such key"
    if f"in {CONFIG_FILE_NAME}" in message:
        message = re.sub(r"`([a-z_]+: [^`]+)`", _format_yaml_as_python, message)
    argument_by_file = {f"{name}.parquet": _format_source(name) for name in source_names}
    for file_name, argument in (argument_by_file | {CONFIG_FILE_NAME: "data_config"}).items():
        file_pattern = rf"(?:{directory_pattern}/|(?<![\w/-])){re.escape(file_name)}"
        message = re.sub(file_pattern, argument, message)
    return message.replace(str(directory), "data")


def _format_yaml_as_python(match: re.Match[str]) -> str:
    """Convert a quoted line of dataset.yaml to the equivalent dict."""
    try:
        return f"`{yaml.load(match[1], yaml.BaseLoader)!r}`"
    except yaml.YAMLError:
        return match[0]
