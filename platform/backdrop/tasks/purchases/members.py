"""The members of an ensemble, and the keys under which they share snapshots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from backdrop.protocols.task import TrainingSpec, Weights
from backdrop.tasks.purchases.variants import parse_variant
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer
from recsys.registry import Registry
from recsys.settings import Settings
from recsys.signals import Signal
from recsys.training.definitions import ModelDefinition
from recsys.variants import FeatureGroup, remove_feature_groups

_KEY_SEPARATOR = "#"


@dataclass(frozen=True)
class Member:
    """A trained model in a bundle.

    Attributes:
        removed_groups: The feature groups that it doesn't read. The snapshots include them.
        signal_keys: The key in the bundle's snapshots of each signal that it reads, by name.
        weight: The factor of its scores.
    """

    variant: str
    model_name: str
    removed_groups: Sequence[FeatureGroup]
    settings: Settings
    signal_keys: Mapping[str, str]
    weight: float = 1.0

    @property
    def model(self) -> ModelDefinition:
        return Registry.from_settings(self.settings).models[self.model_name]

    def load_scorer(self, inputs: ModelInputs, weights: Weights) -> BoundScorer:
        """Restore the model on its own snapshots, which `inputs` has by key."""
        snapshots = {name: inputs.snapshots[key] for name, key in self.signal_keys.items()}
        inputs = replace(inputs, snapshots=remove_feature_groups(snapshots, self.removed_groups))
        return self.model.load_scorer(inputs, self.settings, weights)


def list_members(spec: TrainingSpec) -> list[tuple[TrainingSpec, Member]]:
    """Return the members of an ensemble, or else the one model of `spec`, each with its spec.

    A signal's key is its name, followed by `#2` and so on for other settings or another state.
    """
    versions_by_name: dict[str, list[tuple[Signal, int | None]]] = {}
    members = []
    for member_spec, weight in spec.members or [(spec, 1.0)]:
        settings = member_spec.settings
        variant = parse_variant(member_spec.variant, settings)
        signal_keys = {}
        for name, signal_type in variant.signals.items():
            seed = member_spec.seed if signal_type.stateful else None
            version = settings.build_component(signal_type), seed
            versions = versions_by_name.setdefault(name, [])
            if version not in versions:
                versions.append(version)
            index = versions.index(version)
            signal_keys[name] = f"{name}{_KEY_SEPARATOR}{index + 1}" if index else name
        member = Member(
            member_spec.variant,
            variant.model_name,
            variant.removed_groups,
            settings,
            signal_keys,
            weight,
        )
        members.append((member_spec, member))
    return members


def get_signal_name(key: str) -> str:
    return key.partition(_KEY_SEPARATOR)[0]
