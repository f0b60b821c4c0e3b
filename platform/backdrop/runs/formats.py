"""Versions of stored files. A release reads every earlier version and rejects later ones."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from backdrop.storage import hash_values
from backdrop.storage.atomic import write_json
from recsys.errors import CorruptArtifactError, InputError, format_truncated
from recsys.paths.io_errors import raise_if_resource_error

RUN_FORMAT = 2
BUNDLE_FORMAT = 2
LOG_FORMAT = 2
# The values of `task` in a manifest.
PURCHASES_TASK_NAME = "purchases"
FOLLOWS_TASK_NAME = "follows"


def compute_model_id(bundle: Path) -> str:
    """Hash the manifest of `bundle`, which contains a hash of every other file."""
    return hash_values(read_versioned_json(bundle / "model.json", BUNDLE_FORMAT))[:12]


def read_versioned_json(path: Path, max_format: int) -> dict[str, Any]:
    """Read a JSON object whose `format` is at most `max_format`.

    Raises:
        CorruptArtifactError: If the file is not such an object.
        ResourceError: If the disk is failing or unreachable.
        InputError: If the file is missing or unreadable, or has a later format.
    """
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise_if_resource_error(error, path)
        raise InputError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        position = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise CorruptArtifactError(
            f"{path} is damaged{position}: it is truncated, or is not JSON"
        ) from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise CorruptArtifactError(f"{path} is damaged: it has no format number")
    if content["format"] > max_format:
        raise InputError(f"{path} has format {content['format']}: upgrade Backdrop to open it")
    return content


def read_dataclass[T](schema: type[T], path: Path, max_format: int) -> T:
    """Read a file as `read_versioned_json` does, and validate it as a dataclass or `TypedDict`."""
    try:
        return TypeAdapter(schema).validate_python(read_versioned_json(path, max_format))
    except ValidationError as error:
        details = error.errors()[0]
        field_path = ".".join(map(str, details["loc"]))
        if details["type"] == "missing":
            problem = "is missing"
        else:
            problem = f"can't be {format_truncated(details['input'])}"
        raise CorruptArtifactError(f"{path} is damaged: {field_path} {problem}") from None


def to_json_value(value: object) -> Any:
    """Convert a dataclass to JSON values, by field alias. Fields that are None are omitted."""
    return TypeAdapter(type(value)).dump_python(
        value, mode="json", by_alias=True, exclude_none=True
    )


def write_dataclass(path: Path, value: object) -> None:
    write_json(path, to_json_value(value))
