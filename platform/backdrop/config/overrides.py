"""Writing and combining `key=value` overrides."""

import json
import re
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

from backdrop.config.sources import parse_overrides
from recsys.errors import ConfigError


def format_override(key: str, value: Any) -> str:
    """Return a `key=value` pair that parses to `value`, without quotes where none are needed."""
    if isinstance(value, str | list):
        text = value if isinstance(value, str) else f"[{','.join(map(str, value))}]"
        with suppress(ConfigError):
            if parse_overrides([f"{key}={text}"]) == {key: value}:
                return f"{key}={text}"
    return f"{key}={json.dumps(value, ensure_ascii=False)}"


def format_overrides(values: Mapping[str, Any]) -> list[str]:
    return [format_override(key, value) for key, value in values.items()]


def list_overridden_keys(overrides: Sequence[str]) -> set[str]:
    """Return the keys of the settings that `overrides` set or search."""
    return {
        re.sub(r"^search\.(.+\..+)\.(?:low|high|log)$", r"\1", key).removeprefix("search.")
        for key in parse_overrides(overrides)
    }


def merge_overrides(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """Return one layer of overrides that has the effect of `earlier` followed by `later`.

    Concatenation is not enough: within a layer, `search.KEY` takes precedence over `KEY`.
    """
    return [*remove_overrides(earlier, list_overridden_keys(later)), *later]


def remove_overrides(overrides: Sequence[str], keys: Set[str]) -> list[str]:
    """Return `overrides` without the values and the searches of the settings `keys`."""
    kept = []
    for pair in overrides:
        pair_keys = list_overridden_keys([pair])
        if pair_keys.isdisjoint(keys):
            kept.append(pair)
        elif not pair_keys <= keys:  # a mapping, such as `train={lr: 0.1, epochs: 2}`
            flat_pairs = format_overrides(parse_overrides([pair]))
            kept += [flat for flat in flat_pairs if list_overridden_keys([flat]) - keys]
    return kept
