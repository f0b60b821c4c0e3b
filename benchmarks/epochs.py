"""Times one training epoch, including negative sampling, in Backdrop or the reference model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import torch

from benchmarks.harness import Measurement, measure_time
from recsys.arrays import Array
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.models.network_scorer import NetworkScorer
from recsys.models.settings import TrainSettings
from recsys.signals.attention_keys import AttentionKeys
from recsys.training.batches import TrainingSet
from recsys.training.trainer import train_epochs
from tests.support import reference
from tests.support.training_factories import (
    compute_metrics,
    create_neumf,
)

SETTINGS = TrainSettings()


@dataclass(frozen=True)
class TrainingInputs:
    """A model's training data. `snapshots[signal][segment]` is the signal's raw output."""

    shop_data: ShopData
    features: FeatureVectors
    snapshots: Mapping[str, Mapping[int, Array]]

    def build_training_set(self) -> TrainingSet:
        return TrainingSet.from_shop(self.shop_data.shop, self.features)

    def build_attention_keys(self) -> dict[str, dict[int, AttentionKeys]]:
        return {
            name: {
                segment: AttentionKeys.from_snapshot(snapshot)
                for segment, snapshot in series.items()
            }
            for name, series in self.snapshots.items()
        }

    def create_model(self) -> NetworkScorer:
        scorer: NetworkScorer = create_neumf(
            self.shop_data, self.features, self.build_attention_keys()
        )
        return scorer


def run_backdrop_epochs(
    inputs: TrainingInputs, model: NetworkScorer, examples: TrainingSet
) -> Iterator[None]:
    return train_epochs(model, examples, SETTINGS, 0)


def run_baseline_epochs(
    inputs: TrainingInputs, model: NetworkScorer, examples: TrainingSet
) -> Iterator[None]:
    scorer = reference.ReferenceModel(
        model.network, inputs.shop_data.shop, inputs.features, inputs.snapshots
    )
    epochs: Iterator[None] = scorer.train(examples, SETTINGS, 0)
    return epochs


def time_first_epoch(
    epochs: Callable[[TrainingInputs, NetworkScorer, TrainingSet], Iterator[None]],
    inputs: TrainingInputs,
) -> Measurement:
    """Time an epoch. Both implementations get the same weights and batches, so scores agree."""
    examples = inputs.build_training_set()
    # Warm up with one segment on a separate model, to exclude imports and compilation.
    next(epochs(inputs, inputs.create_model(), replace(examples, samplers=examples.samplers[:1])))
    model = inputs.create_model()
    training = epochs(inputs, model, examples)
    with measure_time() as measurement:
        next(training)
        synchronize_device()
    metrics = compute_metrics(model, inputs.shop_data.shop, "validation")
    measurement.metrics["ndcg@10"] = metrics["ndcg@10"]
    measurement.metrics["samples"] = len(examples.user_vectors) * (1 + SETTINGS.negatives)
    return measurement


def synchronize_device() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
