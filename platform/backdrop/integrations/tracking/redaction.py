"""Removes credentials from the text that goes to a tracker or to the terminal."""

import json
import re
from collections.abc import Mapping
from typing import Any

from markupsafe import escape

REDACTED = "[redacted]"
MIN_SECRET_LENGTH = 8  # a shorter value, such as `true`, also occurs where it is no credential

# The last word of a credential's name.
_SECRET_NAME = (
    r"(?i:(?<![^\W_])"
    r"(?:password|passwd|secret|token|credentials?|signature|sig|(?:api|access|secret|private)_?key))"
)
# Group 1 of each pattern is the text that precedes the credential.
_SECRET_PATTERNS = (
    re.compile(r'(://)[^/\s"<>]+(?=@)'),  # the user and password of a URL
    re.compile(rf"({_SECRET_NAME}=)[^&\s\"'<>\\]+"),  # a command line or a query string
    re.compile(rf'({_SECRET_NAME}": ?")(?:[^"\\]|\\.)+'),  # JSON
)


class Redactor:
    """Redacts credentials by their context, and those among `values` wherever they occur."""

    def __init__(self, values: Mapping[str, object]) -> None:
        spellings = {
            spelling
            for name, value in values.items()
            if isinstance(value, str) and len(value) >= MIN_SECRET_LENGTH and _is_secret_name(name)
            for spelling in (value, str(escape(value)), json.dumps(value)[1:-1])
        }
        self._secrets = sorted(spellings, key=len, reverse=True)

    def redact_text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        for pattern in _SECRET_PATTERNS:
            text = pattern.sub(rf"\1{REDACTED}", text)
        return text

    def redact_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Redact the strings in JSON values. `settings` maps names to values."""
        return {name: self._redact_value(name, value) for name, value in settings.items()}

    def _redact_value(self, name: str, value: Any) -> Any:
        if isinstance(value, Mapping):
            return self.redact_settings(value)
        if isinstance(value, list | tuple):
            return [self._redact_value(name, element) for element in value]
        if isinstance(value, str):
            return REDACTED if _is_secret_name(name) else self.redact_text(value)
        return value


def _is_secret_name(name: str) -> bool:
    return re.search(f"{_SECRET_NAME}$", name) is not None
