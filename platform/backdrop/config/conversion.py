"""Conversion of a parsed YAML value to the type of a setting."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, get_type_hints

from omegaconf import MISSING, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import TypeAdapter, ValidationError

from backdrop.config import units
from backdrop.config.sources import summarize_error
from recsys.errors import ConfigError, format_truncated
from recsys.settings import Section

MAX_CAUSE_LENGTH = 200
_CONVERSION_ERRORS = OmegaConfBaseException, TypeError, ValueError, OverflowError, RuntimeError


def convert_setting(section: Section, key: str, value: Any, base_directory: Path) -> Any:
    """Convert `value` to the type of the setting `key`. The section itself checks bounds.

    A list may be written as comma-separated text. Paths are resolved against `base_directory`.

    Raises:
        ConfigError: If `value` can't be converted.
    """
    field_name = section.get_field_names_by_key()[key]
    if isinstance(getattr(section, field_name), list) and isinstance(value, str):
        value = [element.strip() for element in value.split(",")]
    elements = value if isinstance(value, list) else [value]
    if MISSING in elements:
        raise ConfigError(f"{key} needs a value in place of {MISSING}")
    try:
        if isinstance(value, list) and any(isinstance(element, list | dict) for element in value):
            raise ValueError("a list must hold plain values")
        resolved = _resolve_interpolations(section, field_name, value)
        converted = _validate_type(get_type_hints(type(section))[field_name], resolved)
        if field_name in section.paths and converted:
            return _resolve_path(converted, base_directory)
        if field_name in section.names_or_paths and converted != getattr(type(section), field_name):
            return _resolve_if_path(converted, base_directory)
        if key == "plugins":
            return [
                _resolve_path(module, base_directory) if module.endswith(".py") else module
                for module in converted
            ]
        return converted
    except _CONVERSION_ERRORS as error:
        if isinstance(error, ValidationError):
            cause = error.errors()[0]["msg"].replace("Input should", "the value must")
        else:
            cause = summarize_error(error)[:MAX_CAUSE_LENGTH]
        raise ConfigError(f"{key} can't be {format_truncated(value)}: {cause}") from None


def _resolve_interpolations(section: Section, field_name: str, value: Any) -> Any:
    """Expand `${oc.env:NAME}`, and references to the defaults of the section's other fields."""
    if "${" not in str(value):
        return value
    config = OmegaConf.create(asdict(type(section)()) | {field_name: value})
    resolved: Any = OmegaConf.to_container(config, resolve=True)
    return resolved[field_name]


def _validate_type(field_type: Any, value: Any) -> Any:
    adapter = TypeAdapter(field_type)
    try:
        return adapter.validate_python(value, strict=True)
    except ValidationError:
        # YAML guesses a scalar's type, so parse its text: `time_budget=90` is a valid string.
        # Lax validation of the value itself would accept `trials=true` as 1.
        return adapter.validate_python(_convert_to_text(value))


def _convert_to_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_to_text(element) for element in value]
    return str(value) if isinstance(value, int | float | Path) else value


def _resolve_if_path(text: str, base_directory: Path) -> str:
    if not text:
        raise ValueError("it must be a name or a directory")
    is_path = text.startswith((".", "/", "~")) or (base_directory / text).is_dir()
    return _resolve_path(text, base_directory) if is_path else text


def _resolve_path(text: str, base_directory: Path) -> str:
    location = units.parse_location(text)
    return str((base_directory / location).resolve()) if isinstance(location, Path) else location
