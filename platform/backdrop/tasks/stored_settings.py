"""The overrides with which a command inherits the settings of a stored run."""

import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from backdrop.config.backtest_settings import MAX_TEST_DAYS_KEY
from backdrop.config.formatting import format_command
from backdrop.config.overrides import (
    format_override,
    format_overrides,
    list_overridden_keys,
    merge_overrides,
)
from backdrop.config.resumable import ADDITIVE_KEYS
from backdrop.config.search_space import SweepSettings, apply_overrides
from backdrop.config.sources import parse_overrides
from backdrop.runs.result_schema import RunMetadata
from backdrop.runs.run_spec import RunSpec, is_same_dataset
from recsys.errors import ConfigError, CorruptArtifactError, format_truncated
from recsys.settings import Settings


@dataclass(frozen=True)
class SweepCommand:
    """The `sweep` command that run.json records. It has no `--out`."""

    space: str
    data: str | Path | None
    overrides: Sequence[str]

    @classmethod
    def from_metadata(cls, stored: RunMetadata) -> Self:
        try:
            words = shlex.split(stored["command"])
            space, *arguments = words[words.index("sweep") + 1 :]
            if arguments[:1] != ["--data"]:
                return cls(space, None, arguments)
            _, data, *overrides = arguments
        except ValueError:
            command = format_truncated(stored["command"])
            raise CorruptArtifactError(f"run.json is damaged: command can't be {command}") from None
        return cls(space, data, overrides)

    def list_leading_arguments(self) -> list[str]:
        """Return the arguments that precede the overrides."""
        return ["sweep", self.space, *(["--data", str(self.data)] if self.data else [])]

    def __str__(self) -> str:
        return format_command(*self.list_leading_arguments(), *self.overrides)


def restore_overrides(
    stored: RunMetadata, changes: Sequence[str], plugins: Sequence[str], dropped_keys: Set[str]
) -> list[str]:
    """Return overrides for the settings of the `stored` run, followed by `changes`.

    Args:
        stored: The run's metadata.
        changes: The command's overrides.
        plugins: The modules to execute. The run's own list is never restored.
        dropped_keys: Other settings not to restore.
    """
    changed_keys = list_overridden_keys(changes)
    keys = [key for key in stored["settings"] if key not in dropped_keys and key != "plugins"]
    # A searched key also has a value, from which its first trial starts.
    searched_keys = changed_keys - parse_overrides(changes).keys()
    return [
        *_format_stored_overrides(stored, [key for key in keys if key not in changed_keys]),
        *format_overrides(_select_stored_values(stored, searched_keys.intersection(keys))),
        *changes,
        format_override("plugins", list(plugins)),
    ]


def parse_list_setting(key: str, overrides: Sequence[str]) -> list[str]:
    """Return the list that `overrides` give the sweep's setting `key`, or else an empty one."""
    values = {key: parse_overrides(overrides).get(key, [])}
    return list(apply_overrides(Settings([SweepSettings()]), values).to_flat_dict()[key])


def merge_stored_lists(stored: RunMetadata, overrides: Sequence[str]) -> list[str]:
    """Return `overrides`, with each additive list that they set merged with the `stored` one."""
    requested = {key: parse_list_setting(key, overrides) for key in ADDITIVE_KEYS}
    merged = _merge_additive_settings(stored, requested)
    set_keys = parse_overrides(overrides).keys()
    list_values = {key: names for key, names in merged.items() if key in set_keys}
    return merge_overrides(overrides, format_overrides(list_values))


def list_split_overrides(stored: RunMetadata, spec: RunSpec, overrides: Sequence[str]) -> list[str]:
    """Return the override that keeps the `stored` run's default test period, if `spec` differs."""
    key = MAX_TEST_DAYS_KEY
    if key not in spec.settings or key in list_overridden_keys(overrides):
        return []
    stored_value = stored["settings"].get(key, spec.default_settings[key])
    if stored_value == spec.settings[key] or stored["data"].get("split") == spec.data["split"]:
        return []
    _validate_literals({key: stored_value})
    return [format_override(key, stored_value)]


def list_inherited_overrides(
    stored: RunMetadata, spec: RunSpec, overrides: Sequence[str]
) -> list[str]:
    """Return the overrides that make a `sweep` command include all that the `stored` run has.

    The run's variants that the command doesn't name keep those of their settings that `overrides`
    doesn't mention and the command's own variants don't read.

    Args:
        stored: The run's metadata.
        spec: The command's sweep.
        overrides: The command's overrides.
    """
    current = spec.to_json()
    if not is_same_dataset(stored["data"], current["data"]):
        return []  # it is another sweep, possibly of another task
    merged = _merge_additive_settings(stored, spec.settings)
    values = {key: names for key, names in merged.items() if names != spec.settings[key]}
    if not values:
        return []
    requested_keys = spec.list_read_keys(spec.keys_by_variant) | list_overridden_keys(overrides)
    inherited_keys = [
        key
        for key in stored["settings"]
        if key not in requested_keys
        and key in spec.component_keys
        and any(stored[part].get(key) != current[part].get(key) for part in ("settings", "search"))
    ]
    return [*format_overrides(values), *_format_stored_overrides(stored, inherited_keys)]


def list_default_overrides(
    stored: RunMetadata, spec: RunSpec, trained_variants: Collection[str], overrides: Sequence[str]
) -> list[str]:
    """Pin to their defaults the settings that the `stored` run predates and its trials read.

    A later release's built-in space may set or search such a setting.
    """
    unread_keys = set(spec.component_keys) - spec.list_read_keys(trained_variants)
    excluded_keys = stored["settings"].keys() | unread_keys | list_overridden_keys(overrides)
    return format_overrides(
        {
            key: default
            for key, default in spec.default_settings.items()
            if key not in excluded_keys and (spec.settings[key] != default or key in spec.search)
        }
    )


def _format_stored_overrides(stored: RunMetadata, keys: Sequence[str]) -> list[str]:
    """Return overrides that set, and search or pin, each of `keys` as the `stored` run does."""
    search = {f"search.{key}": stored["search"][key] for key in keys if key in stored["search"]}
    _validate_literals(search)
    return format_overrides(_select_stored_values(stored, keys) | search)


def _select_stored_values(stored: RunMetadata, keys: Iterable[str]) -> dict[str, Any]:
    """Return the values of `keys`, except plug-ins' defaults, which an edit may have changed."""
    unset_keys = stored.get("unset_plugin_keys", ())
    values = {key: stored["settings"][key] for key in keys if key not in unset_keys}
    _validate_literals(values)
    return values


def _validate_literals(values: Mapping[str, Any]) -> None:
    """Reject stored values that, as overrides, would set another key or read the environment."""
    for key, value in values.items():
        if not re.fullmatch(r"[^=\s]+", key):
            raise CorruptArtifactError(f"run.json is damaged: {format_truncated(key)} is not a key")
        if "${" in str(value):
            raise ConfigError(
                f"run.json has an interpolation in {key}, {format_truncated(value)}: only a "
                f"command can give one, as {key}=VALUE"
            )


def _merge_additive_settings(
    stored: RunMetadata, requested: Mapping[str, Any]
) -> dict[str, list[str]]:
    stored_lists = _select_stored_values(stored, stored["settings"].keys() & ADDITIVE_KEYS)
    return {
        key: list(dict.fromkeys([*stored_lists.get(key, ()), *requested[key]]))
        for key in ADDITIVE_KEYS
    }
