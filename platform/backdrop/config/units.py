"""Parsing of durations, sizes and locations. A quantity other than 0 needs a unit."""

import re
from collections.abc import Mapping
from pathlib import Path

from recsys.errors import ConfigError

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_BYTES_BY_UNIT = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}


def parse_duration(text: str, name: str, allow_unitless: bool = False) -> float:
    """Return a duration such as `45m` in seconds.

    Args:
        text: The value to parse.
        name: The setting or option, for the error message.
        allow_unitless: Whether to read a number without a unit as seconds.
    """
    units = _SECONDS_BY_UNIT | {"": 1} if allow_unitless else _SECONDS_BY_UNIT
    return _parse_quantity(text, units, f"{name} must be a time such as 90s, 45m, 8h or 2d")


def parse_byte_size(text: str, name: str) -> float:
    """Return a size such as `500MB` in bytes. `name` is the option, for the error message."""
    return _parse_quantity(text, _BYTES_BY_UNIT, f"{name} must be a size such as 500MB or 20GB")


def parse_location(location: str | Path) -> str | Path:
    """Return a `Path`, or a URL as a string, since `Path` would drop one of its slashes."""
    return location if "://" in str(location) else Path(location).expanduser()


def _parse_quantity(text: str, units: Mapping[str, float], requirement: str) -> float:
    if text.strip() == "0":
        return 0
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    if not match or match[2] not in units:
        raise ConfigError(f"{requirement}, not {text!r}")
    return float(match[1]) * units[match[2]]
