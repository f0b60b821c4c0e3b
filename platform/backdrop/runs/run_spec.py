"""The inputs of a sweep, and their comparison with those of a stored run."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from backdrop.config.backtest_settings import BacktestSettings, RefitSettings, SplitSettings
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.config.formatting import format_command, format_plugin_options
from backdrop.config.resumable import ADDITIVE_KEYS, Resumable
from backdrop.config.search_space import SweepSettings
from backdrop.runs.result_schema import RunMetadata
from backdrop.storage import hash_values
from recsys.variant_names import VariantName

_PLUGIN_PREFIX = "plugin "  # of a key of `data`, whose last word is the component's name
RESUMABLE_SETTINGS = {
    key: annotation
    for section_type in (
        SweepSettings,
        ClusterSettings,
        EnsembleSettings,
        SplitSettings,
        BacktestSettings,
        RefitSettings,
    )
    for key, annotation in section_type.find_annotations(Resumable)
}


@dataclass(frozen=True)
class RunSpec:
    """The inputs of a sweep.

    Attributes:
        command: The command line that starts or resumes it.
        settings: Every setting, by key.
        search: The searched choices or range, by key.
        data: Fingerprints of the dataset and of any plug-ins.
        method_version: The task's version of training and evaluation. Scores of two versions
            can't be compared.
        default_settings: The default of each setting. A run that predates a setting behaves as
            its default does.
        keys_by_variant: The settings that each of the sweep's variants reads, by canonical name.
        component_keys: The settings of every known signal, model and baseline. They affect only
            the variants that read them, and all other settings affect every variant.
        data_location: The absolute path or URL of the dataset, or None for the built-in one.
        unset_plugin_keys: The plug-ins' settings that the sweep leaves at their defaults.
    """

    command: str
    settings: Mapping[str, Any]
    search: Mapping[str, Any]
    data: Mapping[str, Any]
    method_version: int = 1
    default_settings: Mapping[str, Any] = field(default_factory=dict)
    keys_by_variant: Mapping[str, Collection[str]] = field(default_factory=dict)
    component_keys: Collection[str] = ()
    data_location: str | None = None
    unset_plugin_keys: Collection[str] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the fields that run.json records."""
        fields = {
            "command": self.command,
            "settings": self.settings,
            "search": self.search,
            "data": self.data,
            "method_version": self.method_version,
        }
        if self.data_location:
            fields["data_location"] = self.data_location
        if self.unset_plugin_keys:
            fields["unset_plugin_keys"] = sorted(self.unset_plugin_keys)
        return dict(json.loads(json.dumps(fields)))

    def get_identity(self) -> dict[str, Any]:
        """Return the values that distinguish this sweep from others, after a JSON round trip."""
        return _flatten_identity(self.settings, self.search, self.data)

    def list_read_keys(self, variants: Iterable[str]) -> set[str]:
        """Return the settings that any of `variants` reads."""
        return {key for variant in variants for key in self.keys_by_variant.get(variant, ())}

    def list_differences(
        self, stored: RunMetadata, trained_variants: Collection[str] | None = None
    ) -> list[str]:
        """Describe each way in which the `stored` run is another sweep.

        Args:
            stored: The run's metadata.
            trained_variants: The run's variants that have a scored trial. If given, this sweep
                may add to the run's lists, and change any input that none of them reads.
        """
        added_keys = self.settings.keys() - stored["settings"].keys()
        defaults = {key: self.default_settings.get(key) for key in added_keys}
        unread_keys = added_keys - self.list_read_keys(self.keys_by_variant)
        unread_search = {key: self.search[key] for key in unread_keys & self.search.keys()}
        old = _flatten_identity(
            defaults | stored["settings"], unread_search | stored["search"], stored["data"]
        )
        new = self.get_identity()
        changed_keys = [key for key in old | new if old.get(key) != new.get(key)]
        if trained_variants is not None:
            changed_keys = [
                key for key in changed_keys if self._is_conflict(key, stored, trained_variants)
            ]
        return [_describe_difference(key, old, new) for key in changed_keys]

    def has_same_budget(self, stored: RunMetadata) -> bool:
        stored_settings = {**self.default_settings, **stored["settings"]}
        budget_keys = [key for key, resumable in RESUMABLE_SETTINGS.items() if resumable.is_budget]
        # Halving raised the default `trials`, which is no request to extend an earlier run.
        is_upgraded = (
            "pruner" not in stored["settings"] and self.settings.get("pruner") == "halving"
        )
        if is_upgraded and "trials=" not in self.command:
            stored_settings["trials"] = self.settings["trials"]
        return all(
            self.settings.get(key) == stored_settings.get(key)
            for key in (*budget_keys, *ADDITIVE_KEYS)
        )

    def adds_to(self, stored: RunMetadata) -> bool:
        """Return whether any additive setting has a name that the `stored` run lacks."""
        return any(
            set(self.settings.get(key, ())) - set(stored["settings"].get(key, ()))
            for key in ADDITIVE_KEYS
        )

    def hash_variant_inputs(self, variant: str, stored: RunMetadata | None = None) -> str:
        """Hash the settings, search and plug-ins of `variant`, here or in the `stored` run."""
        source: Mapping[str, Any] = stored or self.to_json()
        keys = sorted(self.keys_by_variant[variant])
        return hash_values(
            [source["search"].get(key, source["settings"].get(key)) for key in keys],
            sorted(select_plugin_fingerprints(source["data"], [variant]).items()),
        )

    def _is_conflict(
        self, identity_key: str, stored: RunMetadata, trained_variants: Collection[str]
    ) -> bool:
        """Return whether a change to `identity_key` invalidates or drops anything in the run."""
        stored_settings = stored["settings"]
        if identity_key in ADDITIVE_KEYS:
            stored_names = set(stored_settings.get(identity_key, ()))
            return not stored_names.issubset(self.settings[identity_key])
        if identity_key.startswith(f"data.{_PLUGIN_PREFIX}"):
            used_plugins = select_used_plugins(stored, trained_variants)
            return identity_key.removeprefix("data.") in used_plugins
        if identity_key.startswith("data."):
            return True
        key = identity_key.removeprefix("search.")
        is_shared = key in self.settings and key not in self.component_keys
        return is_shared or key in self.list_read_keys(trained_variants)


def get_method_version(stored: RunMetadata) -> int:
    return stored.get("method_version", 1)


def list_plugin_modules(stored: RunMetadata) -> list[str]:
    """Return the modules that the `stored` run names. They are untrusted: never execute them."""
    return list(map(str, stored["settings"].get("plugins") or ()))


def format_extend_command(location: object, stored: RunMetadata, *arguments: object) -> str:
    """Return the `extend` command of the `stored` run, which names each of its plug-ins."""
    options = format_plugin_options(list_plugin_modules(stored))
    return format_command("extend", location, *options, *arguments)


def is_same_dataset(first_data: Mapping[str, Any], second_data: Mapping[str, Any]) -> bool:
    """Return whether two runs' fingerprints are equal, apart from those of plug-ins."""
    first, second = (
        {key: value for key, value in data.items() if not key.startswith(_PLUGIN_PREFIX)}
        for data in (first_data, second_data)
    )
    return _flatten_identity({}, {}, first) == _flatten_identity({}, {}, second)


def format_metric_key(metric_name: str) -> str:
    """Return the key in `RunSpec.data` of a plug-in metric's version."""
    return f"{_PLUGIN_PREFIX}metric {metric_name}"


def select_plugin_fingerprints(
    data: Mapping[str, Any], names: Iterable[str] | None = None
) -> dict[str, Any]:
    """Return the plug-ins' entries of `data`, or only those that `names` use.

    Args:
        data: The fingerprints of a run.
        names: Variants or metrics, such as `mine:shop+surge` or `margin@10`.
    """
    fingerprints = {key: value for key, value in data.items() if key.startswith(_PLUGIN_PREFIX)}
    if names is None:
        return fingerprints
    base_names = (name.lower().partition("@")[0] for name in names)  # without a metric's cutoff
    components = {part for name in base_names for part in VariantName.parse(name).components}
    return {key: value for key, value in fingerprints.items() if key.split()[-1] in components}


def select_used_plugins(
    stored: RunMetadata, variants: Iterable[str] | None = None
) -> dict[str, Any]:
    """Return the fingerprints of the plug-ins that the `stored` run's metrics and `variants` use.

    `variants` defaults to all of the run's variants and baselines.
    """
    settings = stored["settings"]
    if variants is None:
        variants = [*settings.get("variants", ()), *settings.get("baselines", ())]
    metrics = [settings.get("objective") or "", *settings.get("metrics", ())]
    return select_plugin_fingerprints(stored["data"], [*variants, *metrics])


def _flatten_identity(
    settings: Mapping[str, Any], search: Mapping[str, Any], data: Mapping[str, Any]
) -> dict[str, Any]:
    values = {key: value for key, value in settings.items() if key not in RESUMABLE_SETTINGS}
    values |= {f"search.{key}": value for key, value in search.items()}
    values |= {f"data.{key}": value for key, value in data.items()}
    return dict(json.loads(json.dumps(values)))


def _describe_difference(key: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    if all(re.fullmatch("[0-9a-f]{30,}", str(values.get(key))) for values in (old, new)):
        return f"{key} has changed"
    return f"{key} was {old.get(key, 'absent')} and is now {new.get(key, 'absent')}"
