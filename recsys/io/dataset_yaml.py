"""Locates dataset.yaml and parses it into dicts, lists and strings."""

from typing import Any

import yaml

from recsys.errors import ConfigError
from recsys.paths.storage_path import StoragePath

MAX_CONFIG_BYTES = 100_000
CONFIG_FILE_NAMES = ("dataset.yaml", "dataset.yml")


class _StringLoader(yaml.BaseLoader):
    """A loader that keeps every scalar a string, so that a column named `no` or `007` survives.

    Keys are case-folded. The values of a repeated key are merged; PyYAML would drop the first.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key, value in self.construct_pairs(node, deep=True):
            if not isinstance(key, str):
                raise ConfigError("a key must be a string, not a list or a mapping")
            name = key.casefold()
            mapping[name] = _merge_values(key, mapping.get(name, value), value)
        return mapping


def _merge_values(key: str, earlier: Any, later: Any, max_depth: int = 2) -> Any:
    """Merge two values of `key`. Mappings merge down to a table's `only` and `without`."""
    if earlier is later or (isinstance(later, str) and earlier == later):
        return earlier
    if not (max_depth and isinstance(earlier, dict) and isinstance(later, dict)):
        raise ConfigError(f"{key} is set twice, to different values; remove one")
    return earlier | {
        name: _merge_values(f"{key}.{name}", earlier.get(name, value), value, max_depth - 1)
        for name, value in later.items()
    }


def find_config_file(directory: StoragePath) -> StoragePath:
    """Return the path of the dataset.yaml in `directory`, whether or not the file exists."""
    children = directory.list_children()
    for path in children:
        if path.name.lower() in CONFIG_FILE_NAMES:
            return path
    for path in children:
        # Notepad appends .txt, and Windows hides that suffix.
        if path.name.lower().startswith(CONFIG_FILE_NAMES):
            raise ConfigError(f"{path} would be ignored; rename it to dataset.yaml, or remove it")
    return directory / CONFIG_FILE_NAMES[0]


def load_config_file(path: StoragePath) -> Any:
    """Return the unvalidated document at `path`, or None if the file is missing or empty.

    Raises:
        ConfigError: If the file is too large or is not YAML. The message omits `path`.
    """
    if not path.is_file():
        return None
    if path.get_info().size > MAX_CONFIG_BYTES:
        raise ConfigError(f"the file exceeds the limit of {MAX_CONFIG_BYTES:,} bytes")
    try:
        return yaml.load(path.read_bytes(), _StringLoader)
    except yaml.reader.ReaderError:
        raise ConfigError("the file is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise ConfigError(f"line {line_number} is not valid YAML: {error.problem}{hint}") from None
    except RecursionError:
        raise ConfigError("the document is nested too deeply") from None
