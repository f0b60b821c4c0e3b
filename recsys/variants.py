"""Variant names: `[MODEL:]SIGNALS[~GROUP]...`, or a baseline's name.

SIGNALS is a `+`-joined set, or `base` for the empty set. Each GROUP is `SIGNAL.NAME` or a whole
`SIGNAL`, and is removed from the model's inputs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from recsys.errors import ConfigError, SignalError, make_unknown_name_error
from recsys.registry import Registry
from recsys.settings import Section, get_section_types
from recsys.signals import Signal
from recsys.signals.snapshots import Snapshots
from recsys.training.definitions import ModelDefinition
from recsys.variant_names import DEFAULT_MODEL, ENSEMBLE, NO_SIGNALS, VariantName


class FeatureGroup(NamedTuple):
    """The part `name` of a signal's snapshots, or the whole signal if `name` is empty."""

    signal: str
    name: str = ""
    columns: Sequence[int] = ()

    @property
    def label(self) -> str:
        return f"{self.signal}.{self.name}" if self.name else self.signal


@dataclass(frozen=True)
class VariantSpec:
    """A parsed variant. `signal_names` and `removed_groups` are in the order of `registry`."""

    registry: Registry = field(repr=False, compare=False)
    model_name: str
    signal_names: tuple[str, ...] = ()
    removed_groups: tuple[FeatureGroup, ...] = ()

    @classmethod
    def parse(cls, variant: str, registry: Registry) -> "VariantSpec":
        """Parse `variant`, whose signals and groups may be in any order.

        Raises:
            ConfigError: If a name is unknown, or the parts don't fit together.
        """
        parts = VariantName.parse(variant)
        if ENSEMBLE in parts.components:
            raise ConfigError(
                f"variant {variant!r}: {ENSEMBLE} blends the other variants, so it is named alone"
            )
        model_name, signal_names, group_labels = parts
        if model_name is None and len(signal_names) == 1 and signal_names[0] in registry.models:
            model_name, signal_names = signal_names[0], ()
        elif model_name is None:
            model_name = DEFAULT_MODEL
        elif model_name not in registry.models:
            raise make_unknown_name_error("model", model_name, registry.models)

        names = () if signal_names == (NO_SIGNALS,) else signal_names
        model = registry.models[model_name]
        if model.is_baseline:
            if names:
                raise ConfigError(
                    f"variant {variant!r}: the baseline {model_name} can't be given signals"
                )
            names = tuple(model.baseline_signals)
        for name in names:
            if name == NO_SIGNALS or name in registry.models:
                raise ConfigError(
                    f"variant {variant!r}: only signals can be joined, and {name} is not a signal"
                )
            if name not in registry.signals:
                known_names = [NO_SIGNALS, ENSEMBLE, *registry.signals, *registry.models]
                raise make_unknown_name_error("variant", name, known_names)
        spec = cls(registry, model_name, tuple(name for name in registry.signals if name in names))
        return spec.remove_groups(group_labels)

    @property
    def name(self) -> str:
        """The canonical name."""
        if self.model.is_baseline:
            return self.model_name
        labels = tuple(group.label for group in self.removed_groups)
        return str(VariantName(self.model_name, self.signal_names, labels))

    @property
    def model(self) -> ModelDefinition:
        return self.registry.models[self.model_name]

    @property
    def signals(self) -> dict[str, type[Signal]]:
        """The signals that the model reads: all those named but the wholly removed ones."""
        return {
            name: self.registry.signals[name]
            for name in self.signal_names
            if FeatureGroup(name) not in self.removed_groups
        }

    @property
    def reads_sales(self) -> bool:
        """Whether a named signal reads sales. An ablation keeps its variant's procedure."""
        return any(self.registry.signals[name].reads == "sales" for name in self.signal_names)

    @property
    def control(self) -> "VariantSpec | None":
        """The variant without its signals that read posts, or None if it reads no posts."""
        if all(signal_type.reads != "posts" for signal_type in self.signals.values()):
            return None
        names = [name for name in self.signal_names if self.registry.signals[name].reads != "posts"]
        groups = [group for group in self.removed_groups if group.signal in names]
        return replace(self, signal_names=tuple(names), removed_groups=tuple(groups))

    def list_sections(self) -> list[type[Section]]:
        """List the sections that a trial reads."""
        sections = self.model.list_sections(self.reads_sales)
        for signal_type in self.signals.values():
            sections += get_section_types(signal_type)
        return list(dict.fromkeys(sections))

    def list_groups(self) -> dict[str, FeatureGroup]:
        """Return each named signal as a whole, followed by its groups, by label.

        A baseline has none to remove.
        """
        groups = []
        for signal in () if self.model.is_baseline else self.signal_names:
            groups.append(FeatureGroup(signal))
            for name, columns in self.registry.signals[signal].feature_groups.items():
                groups.append(FeatureGroup(signal, name, tuple(map(int, columns))))
        return {group.label: group for group in groups}

    def remove_groups(self, labels: Sequence[str]) -> "VariantSpec":
        """Return the variant that also lacks the groups `labels`."""
        groups = self.list_groups()
        for label in labels:
            if not groups:
                raise ConfigError(f"{self.name} has no signal from which to remove {label!r}")
            if label not in groups:
                raise make_unknown_name_error(f"feature group of {self.name}:", label, groups)
        removed_groups = [
            group
            for label, group in groups.items()
            if label in labels or group in self.removed_groups
        ]
        return replace(self, removed_groups=tuple(removed_groups))


def remove_feature_groups(snapshots: Snapshots, groups: Iterable[FeatureGroup]) -> Snapshots:
    """Return `snapshots` with `groups` set to zero, so that a network keeps its shape and seed.

    Raises:
        SignalError: If a group has a column that its signal's snapshots lack.
    """
    result = dict(snapshots)
    for group in groups:
        if group.signal not in result:
            continue
        try:
            result[group.signal] = {
                segment: snapshot.remove_group(group.name, group.columns)
                for segment, snapshot in result[group.signal].items()
            }
        except IndexError:
            raise SignalError(
                f"feature group {group.label} has the columns {list(group.columns)}, which the "
                "signal's snapshots lack"
            ) from None
    return result


def build_glossary(registry: Registry) -> dict[str, str]:
    """Return a description of each name that can occur in a variant."""
    glossary = {
        NO_SIGNALS: "no signal: the model reads only the users and the items' text",
        ENSEMBLE: "a weighted sum of the leading models' seeds, fitted on validation data",
    }
    for name, signal_type in registry.signals.items():
        glossary[name] = f"the model also reads {signal_type.summary}"
    for name, model in registry.models.items():
        prefix = "a ranking with no model: " if model.is_baseline else ""
        glossary[name] = f"{prefix}{model.summary}"
    return glossary
