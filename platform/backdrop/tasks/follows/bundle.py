"""A self-contained follow model, stored as JSON, Arrow and safetensors files in a directory."""

from dataclasses import dataclass
from pathlib import Path

from safetensors.numpy import load_file, save_file

from backdrop.runs.formats import FOLLOWS_TASK_NAME, compute_model_id
from backdrop.runs.manifest import open_verified_manifest, write_manifest
from backdrop.storage.serialization import (
    deserialize_arrays,
    flatten_dataclass,
    serialize_arrays,
    unflatten_dataclass,
)
from backdrop.tasks.follows.settings import create_default_settings
from recsys.data.social_graph import Impressions, SocialGraph
from recsys.models.hybrid.mining import FrequentItemsets
from recsys.models.hybrid.model import FollowModel


@dataclass(frozen=True)
class FollowBundle:
    """A trained model with its graph and training log.

    Attributes:
        log_end_time: The end of the training log in Unix seconds, or 0 if it has no timestamps.
        model_id: The hash of the directory that the bundle was loaded from, or empty.
    """

    model: FollowModel
    log_end_time: int
    is_synthetic: bool
    model_id: str = ""

    def save(self, directory: Path) -> None:
        model = self.model
        parts = {"network": model.graph, "frequent": model.itemsets, "log": model.train_log}
        for name, part in parts.items():
            (directory / f"{name}.arrow").write_bytes(
                serialize_arrays(flatten_dataclass(part), "zstd")
            )
        save_file(dict(model.weights), directory / "weights.safetensors")
        write_manifest(
            directory,
            model.settings,
            task=FOLLOWS_TASK_NAME,
            variant=model.variant,
            until=self.log_end_time,
            synthetic=self.is_synthetic,
        )

    @classmethod
    def load(cls, directory: Path) -> FollowBundle:
        with open_verified_manifest(directory) as manifest:
            model = FollowModel(
                manifest["variant"],
                create_default_settings().replace_values(manifest["settings"]),
                weights=load_file(directory / "weights.safetensors"),
                graph=unflatten_dataclass(
                    SocialGraph, deserialize_arrays(directory / "network.arrow")
                ),
                itemsets=unflatten_dataclass(
                    FrequentItemsets, deserialize_arrays(directory / "frequent.arrow")
                ),
                train_log=unflatten_dataclass(
                    Impressions, deserialize_arrays(directory / "log.arrow")
                ),
            )
            return cls(model, manifest["until"], manifest["synthetic"], compute_model_id(directory))
