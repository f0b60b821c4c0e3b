"""Times a `boew+iegcn` epoch at D = 10,000, against plain PyTorch batched by segment."""

import timeit
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from benchmarks.epochs import (
    SETTINGS,
    TrainingInputs,
    run_backdrop_epochs,
    run_baseline_epochs,
    time_first_epoch,
)
from benchmarks.harness import BenchmarkOptions, BenchmarkResult, measure_time, run_in_subprocess
from benchmarks.synthetic_data import InMemoryDataset
from recsys.evaluation.candidates import build_sampled_candidates
from recsys.models.neumf.network import NeuMF
from recsys.signals.boew import Boew, BoewSettings
from recsys.signals.graph import GcnSettings, GraphSettings
from recsys.signals.iegcn import Iegcn
from recsys.training.definitions import Training
from recsys.training.trainer import train_epochs
from tests.support.training_factories import (
    create_evaluator,
    create_neumf,
    load_neumf,
)

MATRIX_SIZE = 2048


def run(options: BenchmarkOptions) -> BenchmarkResult:
    inputs = run_in_subprocess(_build_training_inputs, options.size)
    backdrop = run_in_subprocess(time_first_epoch, run_backdrop_epochs, inputs)
    if options.device == "cuda":
        metadata = run_in_subprocess(_time_gpu_trial, inputs)
    else:
        products = run_in_subprocess(_estimate_matmul_seconds, inputs)
        metadata = {"products_seconds": products, "over_products": backdrop.seconds / products}
    return BenchmarkResult(
        backdrop, options.run_baseline(time_first_epoch, run_baseline_epochs, inputs), metadata
    )


def _build_training_inputs(size: float) -> TrainingInputs:
    dataset = InMemoryDataset.generate_shop(size)
    signals = {"boew": Boew(BoewSettings()), "iegcn": Iegcn(GraphSettings(), GcnSettings())}
    snapshots = {name: dataset.compute_snapshots(signal) for name, signal in signals.items()}
    return TrainingInputs(dataset.shop_data, dataset.features, snapshots)


def _estimate_matmul_seconds(inputs: TrainingInputs) -> float:
    """Estimate an epoch's multiply-add time at the throughput of a large square product.

    Attention takes four products of distinct items and distinct keys. A layer takes three, or
    two where its input needs no gradient.
    """
    model = inputs.create_model()
    total = 0
    network = cast(NeuMF, model.network)
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    for batch in inputs.build_training_set().iter_batches(
        SETTINGS.negatives, SETTINGS.batch, np.random.default_rng(0)
    ):
        items = len(np.unique(batch.candidates))
        rows = dict.fromkeys(layers, 3 * items)
        rows |= {network.item: 2 * items, network.user: 2 * len(batch.users)}
        rows[network.tower_user] = 3 * len(batch.users)
        for layer in (*network.tower[1::2], network.hidden, network.logit):
            rows[layer] = 3 * batch.candidates.size
        total += sum(count * layer.weight.numel() for layer, count in rows.items())
        total += sum(
            4 * items * series[batch.segment][0].numel() for series in model.attention_keys.values()
        )
    square = torch.ones(MATRIX_SIZE, MATRIX_SIZE)
    return total / MATRIX_SIZE**3 * min(timeit.repeat(lambda: square @ square, number=1))


def _time_gpu_trial(inputs: TrainingInputs) -> dict[str, Any]:
    """Time all epochs on the GPU, with validation, and compare the final scores with the CPU's."""
    keys = inputs.build_attention_keys()
    examples = inputs.build_training_set()
    requests = build_sampled_candidates(inputs.shop_data.shop, "validation", 0)
    evaluator = create_evaluator(inputs.shop_data.shop, "validation")
    with measure_time() as trial:
        model = create_neumf(inputs.shop_data, inputs.features, keys, seed=0)
        epochs = train_epochs(model, examples, SETTINGS, 0)
        training = Training(model, epochs, model.export_weights)
        for _ in training.iter_validations(evaluator, requests):
            weights = model.export_weights()
    cpu_model = load_neumf(inputs.shop_data, inputs.features, keys, weights)
    queries = [(batch.segment, batch.purchases.user, batch.candidates) for batch in requests]
    return {
        "gpu": torch.cuda.get_device_name(),
        "trial_epochs": SETTINGS.epochs,
        "trial_seconds": trial.seconds,
        "gpu_memory_mb": round(torch.cuda.max_memory_reserved() / 1e6),
        "largest_gap_to_cpu": max(
            float(abs(model.score(*query) - cpu_model.score(*query)).max()) for query in queries
        ),
    }
