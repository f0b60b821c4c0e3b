"""Values by full key, read from a YAML file or from `key=value` overrides."""

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from recsys.errors import ConfigError, format_truncated

# Far above any real search space, and low enough for OmegaConf, which is slow and recursive.
MAX_SOURCE_BYTES = 100_000
MAX_NODE_COUNT = 5000  # values, after alias expansion
MAX_LIST_LENGTH = 1000
MAX_VALUE_LENGTH = 2000
MAX_NESTING_DEPTH = 8

FlatConfig = dict[str, Any]


def read_config_file(path: Path) -> FlatConfig:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    if len(content) > MAX_SOURCE_BYTES:
        raise ConfigError(
            f"{path} is too large for a space: it has over {MAX_SOURCE_BYTES:,} bytes"
        )
    try:
        text = content.decode("utf-8-sig")
        root = yaml.compose(text, yaml.CSafeLoader)
        if root and not isinstance(root, yaml.MappingNode):
            raise ConfigError("the file must hold `key: value` lines")
        _validate_yaml_limits("", root)
        # OmegaConf counts keys too. An explicit limit also overrides its environment variable.
        parsed = OmegaConf.load(io.StringIO(text), max_yaml_expanded_nodes=2 * MAX_NODE_COUNT)
        return _to_flat_config("", OmegaConf.to_container(parsed))
    except UnicodeError, yaml.reader.ReaderError:
        raise ConfigError(f"can't read {path}: save it as plain UTF-8 text") from None
    except yaml.MarkedYAMLError as error:
        raise ConfigError(f"can't read {path}: {_format_yaml_error(error, text)}") from None
    except Exception as error:  # PyYAML propagates whatever a tag such as `!!int` raises
        raise ConfigError(f"can't read {path}: {summarize_error(error)}") from None


def parse_overrides(overrides: Sequence[str]) -> FlatConfig:
    """Parse `key=value` pairs whose values are YAML. The last pair for a key takes precedence."""
    values: FlatConfig = {}
    for pair in overrides:
        key, equals, text = pair.partition("=")
        if not key or not equals:
            raise ConfigError(f"expected key=value, not {format_truncated(pair)}")
        try:
            if len(pair) > MAX_SOURCE_BYTES:
                raise ConfigError(f"the override has over {MAX_SOURCE_BYTES:,} characters")
            _validate_yaml_limits(key, yaml.compose(text, yaml.CSafeLoader))
            parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
            values |= _to_flat_config(key, parsed["value"])
        except Exception as error:  # see `read_config_file`
            truncated_pair = pair if len(pair) <= 80 else f"{pair[:80]}..."
            raise ConfigError(f"can't read {truncated_pair}: {summarize_error(error)}") from None
    return values


def summarize_error(error: Exception) -> str:
    """Return the first line of the error's message or, for a YAML error, of its cause."""
    return str(getattr(error, "problem", None) or error).partition("\n")[0]


def _format_yaml_error(error: yaml.MarkedYAMLError, text: str) -> str:
    line_index = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.splitlines()[line_index : line_index + 1])
    if not line:
        return f"at its end: {summarize_error(error)}"
    cause = (
        "indent with spaces, not tabs" if line.lstrip(" ")[:1] == "\t" else summarize_error(error)
    )
    return f"line {line_index + 1}, {format_truncated(line)}: {cause}"


def _validate_yaml_limits(name: str, root: yaml.Node | None) -> None:
    """Check sizes and nesting on the node graph, before aliases are expanded into values.

    OmegaConf limits only the node count, and its error doesn't name the key.
    """
    pending = [(name, root, 0)]
    node_count = 0
    while pending:
        key, node, depth = pending.pop()
        node_count += 1
        match node:
            case yaml.ScalarNode(value=text):
                if len(text) > MAX_VALUE_LENGTH:
                    raise ConfigError(
                        f"{format_truncated(key)} has over {MAX_VALUE_LENGTH:,} characters"
                    )
                depth += text.count("${")
            case yaml.CollectionNode(value=entries) if len(entries) > MAX_LIST_LENGTH:
                subject = format_truncated(key) if key else "the file"
                raise ConfigError(f"{subject} lists over {MAX_LIST_LENGTH:,} values")
            case yaml.SequenceNode(value=entries):
                pending += [(key, entry, depth + 1) for entry in entries]
            case yaml.MappingNode(value=entries):
                if not all(isinstance(part, yaml.ScalarNode) for part, _ in entries):
                    raise ConfigError("a key must be a name, and not a list or a mapping")
                pending += [
                    (_join_key(key, part.value), entry, depth + 1) for part, entry in entries
                ]
        if depth > MAX_NESTING_DEPTH:
            raise ConfigError(f"{format_truncated(key)} is nested over {MAX_NESTING_DEPTH} deep")
        if node_count > MAX_NODE_COUNT:
            raise ConfigError(
                f"{format_truncated(key)} exceeds the limit of {MAX_NODE_COUNT:,} values"
            )


def _to_flat_config(name: str, content: Any) -> FlatConfig:
    config: FlatConfig = {}
    for key, value in _flatten_mapping(name, content):
        if key in config:
            raise ConfigError(f"{key} is set twice")
        config[key] = value
    return config


def _flatten_mapping(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(content, dict):
        yield name, content
        return
    for part, value in content.items():
        yield from _flatten_mapping(_join_key(name, part), value)


def _join_key(name: str, part: object) -> str:
    return f"{name}.{part}" if name else str(part)
