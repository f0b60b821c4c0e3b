"""Formatting of values and commands for messages, as a user would type them."""

import re
import shlex
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path


def escape_control_characters(text: object) -> str:
    """Escape control characters except newlines, so that data can't control the terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") and char != "\n" else char
        for char in str(text)
    )


def format_single_line(text: object) -> str:
    return escape_control_characters(text).replace("\n", " ")


def format_count(number: int, noun: str) -> str:
    """Return, for example, `1 trial` or `1,200 trials`."""
    suffix = "" if number == 1 else "s"
    return f"{number:,} {noun}{suffix}"


def format_key_values(values: Mapping[str, object]) -> str:
    """Return `key=value` pairs, with floats rounded to three significant digits."""
    return " ".join(f"{key}={_format_value(value)}" for key, value in values.items())


def _format_value(value: object) -> str:
    if isinstance(value, float):
        rounded = float(f"{value:.3g}")
        return f"{rounded:g}"
    return f"{value}"


def format_command(*arguments: object) -> str:
    """Return a shell command line that invokes the program as this process was invoked."""
    program = ["python", sys.argv[0]] if Path(sys.argv[0]).name == "cli.py" else ["backdrop"]
    return shlex.join([*program, *map(str, arguments)])


def format_plugin_options(modules: Iterable[str]) -> list[str]:
    return [argument for module in modules for argument in ("--plugin", module)]


def format_advice(text: str, command: str | None) -> str:
    """Return `text`, followed by any `command` on an indented line."""
    return text if command is None else f"{text}\n  {command}"


def split_commands(message: str) -> list[str]:
    """Split `message` so that the commands that `format_advice` added have the odd indices."""
    return re.split(r"(\n  (?:backdrop|python) .*)", message)


def add_location_suffix(location: str | Path, suffix: object) -> str:
    """Return the sibling `LOCATION-SUFFIX` of a directory or of a bucket URL's prefix."""
    if "://" in str(location):
        prefix, separator, options = str(location).partition("?")
        if prefix.rstrip("/").count("/") == 2:  # a bucket's root has no sibling
            return f"{prefix.rstrip('/')}/run-{suffix}{separator}{options}"
        return f"{prefix.rstrip('/')}-{suffix}{separator}{options}"
    path = Path(location)
    return f"{path.resolve() if path.name in ('', '..') else path}-{suffix}"
