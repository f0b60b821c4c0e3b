"""A self-contained purchase model, stored as JSON, Arrow and safetensors files in a directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file, save_file

from backdrop.ingest.snapshots import flatten_snapshot, unflatten_snapshot
from backdrop.runs.formats import (
    BUNDLE_FORMAT,
    PURCHASES_TASK_NAME,
    compute_model_id,
    read_versioned_json,
)
from backdrop.runs.manifest import (
    MANIFEST_NAME,
    open_verified_manifest,
    select_stored_settings,
    write_manifest,
)
from backdrop.storage.serialization import (
    deserialize_arrays,
    flatten_dataclass,
    select_by_prefix,
    serialize_arrays,
    unflatten_dataclass,
)
from backdrop.tasks.purchases.members import Member, get_signal_name
from backdrop.tasks.purchases.settings import create_default_settings
from recsys.arrays import Array
from recsys.data.shop import NO_GAPS, Shop
from recsys.errors import ConfigError, CorruptArtifactError
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.models.codes import ShopCodes
from recsys.models.ensemble import EnsembleScorer
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer
from recsys.registry import BUILTIN_REGISTRY, Registry
from recsys.settings import Settings
from recsys.signals.features import ByWord
from recsys.signals.snapshots import Snapshots
from recsys.variant_names import DEFAULT_MODEL, ENSEMBLE
from recsys.variants import FeatureGroup

REFIT_DIRECTORY = "refit"  # in a bundle: a second bundle, whose model was trained on all data


@dataclass(frozen=True)
class PurchaseBundle:
    """A trained model or an ensemble, with all of its inputs.

    Attributes:
        members: The models of an ensemble, or else the one model.
        zone: The shop's time zone.
        snapshots: By signal key and segment, from the first validation segment onward.
        model_id: The hash of the directory that the bundle was loaded from, or empty.
    """

    variant: str
    members: Sequence[Member]
    settings: Settings
    zone: str
    is_synthetic: bool
    shop_data: ShopData
    features: FeatureVectors
    codes: ShopCodes
    snapshots: Snapshots
    weights: Mapping[str, Array]
    model_id: str = ""

    @property
    def shop(self) -> Shop:
        return self.shop_data.shop

    @property
    def is_baseline(self) -> bool:
        return self.members[0].model.is_baseline

    @property
    def inputs(self) -> ModelInputs:
        return ModelInputs(self.shop_data, self.features, self.snapshots, self.codes)

    @property
    def supports_explanations(self) -> bool:
        """Whether any of its signals has `ByWord` snapshots."""
        return any(isinstance(series[min(series)], ByWord) for series in self.snapshots.values())

    def save(self, directory: Path) -> None:
        """Write the bundle. The manifest also covers the files and any refit in `directory`."""
        arrays = flatten_dataclass(self.shop_data) | flatten_dataclass(self.features, "features.")
        arrays |= flatten_dataclass(self.codes, "codes.")
        for name, series in self.snapshots.items():
            for segment, snapshot in series.items():
                arrays |= flatten_snapshot(snapshot, f"signals.{name}.{segment}.")
        (directory / "inputs.arrow").write_bytes(serialize_arrays(arrays))
        save_file(dict(self.weights), directory / "weights.safetensors")
        if self.variant == ENSEMBLE:
            description: dict[str, Any] = {
                "variant": ENSEMBLE,
                "model": ENSEMBLE,
                "members": [_describe_ensemble_member(member) for member in self.members],
            }
        else:
            description = _describe_model(self.members[0])
        if (directory / REFIT_DIRECTORY).is_dir():
            description["refit"] = compute_model_id(directory / REFIT_DIRECTORY)
        write_manifest(
            directory,
            self.settings,
            task=PURCHASES_TASK_NAME,
            **description,
            signals=list(self.snapshots),
            timezone=self.zone,
            synthetic=self.is_synthetic,
        )

    @classmethod
    def load(cls, directory: Path, plugins: Sequence[str] = ()) -> PurchaseBundle:
        """Verify the checksums of the files in `directory`, and load the bundle.

        Raises:
            ConfigError: If its model is a plug-in that `plugins` lacks or has changed. A bundle
                never causes code to be loaded.
        """
        return cls.load_with_defaults(directory, create_default_settings(plugins))

    @classmethod
    def load_with_defaults(cls, directory: Path, defaults: Settings) -> PurchaseBundle:
        """Load as `load` does, with the plug-ins that `defaults` has."""
        with open_verified_manifest(directory) as manifest:
            entries = manifest.get("members", [manifest])
            members = [_parse_member(entry, defaults) for entry in entries]
            arrays = deserialize_arrays(directory / "inputs.arrow")
            shop_data, features = _unflatten_data(arrays)
            if "model" in manifest:
                codes = unflatten_dataclass(ShopCodes, arrays, "codes.")
            else:
                codes = ShopCodes.from_shop(shop_data.shop)
            timeline = shop_data.shop.timeline
            return cls(
                variant=manifest["variant"],
                members=members,
                settings=defaults.restore_values(manifest["settings"]),
                zone=manifest["timezone"],
                is_synthetic=manifest["synthetic"],
                shop_data=shop_data,
                features=features,
                codes=codes,
                snapshots={
                    name: {
                        segment: unflatten_snapshot(arrays, f"signals.{name}.{segment}.")
                        for segment in range(timeline.validation, len(timeline))
                    }
                    for name in manifest["signals"]
                },
                weights=load_file(directory / "weights.safetensors"),
                model_id=compute_model_id(directory),
            )

    def load_refit(self, directory: Path) -> PurchaseBundle | None:
        """Load the refit from this bundle's `directory`, if it has one. They share `model_id`."""
        refit_id = read_versioned_json(directory / MANIFEST_NAME, BUNDLE_FORMAT).get("refit")
        if refit_id is None:
            return None
        refit = self.load_with_defaults(directory / REFIT_DIRECTORY, self.settings.get_defaults())
        if refit.model_id != refit_id:
            raise CorruptArtifactError(
                f"the model in {directory} is damaged: {REFIT_DIRECTORY}/ has changed"
            )
        return replace(refit, model_id=self.model_id)

    @cached_property
    def scorer(self) -> BoundScorer:
        inputs = self.inputs
        if self.variant != ENSEMBLE:
            return self.members[0].load_scorer(inputs, self.weights)
        scorers = [
            member.load_scorer(inputs, select_by_prefix(self.weights, f"{index}."))
            for index, member in enumerate(self.members)
        ]
        return EnsembleScorer(inputs, scorers, [member.weight for member in self.members])


def load_bundle_data(directory: Path) -> tuple[ShopData, FeatureVectors, str]:
    """Return a bundle's shop, features and time zone. This needs none of its plug-ins."""
    with open_verified_manifest(directory) as manifest:
        shop_data, features = _unflatten_data(deserialize_arrays(directory / "inputs.arrow"))
        return shop_data, features, manifest["timezone"]


def _unflatten_data(arrays: Mapping[str, Array]) -> tuple[ShopData, FeatureVectors]:
    format_1_defaults = flatten_dataclass(NO_GAPS, "shop.items.gaps.")
    return (
        unflatten_dataclass(ShopData, {**format_1_defaults, **arrays}),
        unflatten_dataclass(FeatureVectors, arrays, "features."),
    )


def _describe_model(member: Member) -> dict[str, Any]:
    return {
        "variant": member.variant,
        "model": member.model_name,
        "model_version": f"{member.model.version:x}",
        "removed_groups": [
            {"signal": group.signal, "name": group.name, "columns": group.columns}
            for group in member.removed_groups
        ],
    }


def _describe_ensemble_member(member: Member) -> dict[str, Any]:
    return _describe_model(member) | {
        "signals": list(member.signal_keys.values()),
        "weight": member.weight,
        "settings": select_stored_settings(member.settings),
    }


def _parse_member(entry: Mapping[str, Any], defaults: Settings) -> Member:
    """Parse the manifest of a single model, or an entry in an ensemble's `members`."""
    return Member(
        variant=entry["variant"],
        model_name=_resolve_model_name(entry, Registry.from_settings(defaults)),
        removed_groups=[
            FeatureGroup(group["signal"], group["name"], group["columns"])
            for group in entry.get("removed_groups", ())
        ],
        settings=defaults.restore_values(entry["settings"]),
        signal_keys={get_signal_name(key): key for key in entry["signals"]},
        weight=entry.get("weight", 1.0),
    )


def _resolve_model_name(manifest: Mapping[str, Any], registry: Registry) -> str:
    """Return the manifest's model, after checking that `registry` has the code that trained it."""
    variant: str = manifest["variant"]
    if "model" not in manifest:  # format 1
        return variant if variant in BUILTIN_REGISTRY.models else DEFAULT_MODEL
    name: str = manifest["model"]
    if name not in registry.models:
        raise ConfigError(
            f"{variant} needs the plug-in that defines the model {name}: name its module with "
            "--plugin, or with `plugins` in Python"
        )
    if f"{registry.models[name].version:x}" != manifest["model_version"]:
        raise ConfigError(
            f"the code of the model {name} has changed since {variant} was trained: use the file "
            "as it was, or sweep again"
        )
    return name
