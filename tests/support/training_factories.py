"""Datasets and models for tests of training. They import only `recsys`, for bare GPU machines."""

from dataclasses import replace
from functools import partial

import numpy as np

from recsys.data.shop import UNBOUNDED_WINDOW, Purchases
from recsys.evaluation.candidates import build_sampled_candidates
from recsys.evaluation.evaluator import Evaluator
from recsys.evaluation.metrics import STANDARD_METRIC_NAMES, parse_metric
from recsys.evaluation.rankings import ItemFacts
from recsys.models.inference import InferenceScorer
from recsys.models.inputs import ModelInputs
from recsys.models.lightgbm.model import LightGbm
from recsys.models.lightgbm.settings import LightGbmSettings
from recsys.models.network_scorer import NetworkScorer
from recsys.models.neumf.network import NeuMF
from recsys.models.neumf.settings import NeumfSettings
from recsys.models.settings import TrainSettings
from recsys.settings import Settings
from recsys.signals.attention_keys import AttentionKeys
from recsys.tensors import select_device
from recsys.testing.factories import make_features, make_random_shop, make_shop_data
from recsys.training.batches import TrainingSet
from recsys.training.definitions import TrainingJob, define_model
from recsys.training.trainer import train_epochs

PARITY_SEGMENT_COUNT = 120


def create_neumf(shop_data, features, snapshots, *, seed=0, device=None, **settings):
    """Return the scorer of an untrained NeuMF."""
    inputs = ModelInputs.from_shop(shop_data, features, snapshots)
    create_network = partial(NeuMF, settings=NeumfSettings(**settings))
    return NetworkScorer(create_network, inputs, seed=seed, device=device or select_device())


def load_neumf(shop_data, features, snapshots, weights):
    inputs = ModelInputs.from_shop(shop_data, features, snapshots)
    return InferenceScorer(partial(NeuMF, settings=NeumfSettings()), inputs, weights)


def train_lightgbm(inputs, *, seed=0, **settings):
    """Return the scorer of a `lightgbm` model that was trained for one epoch, saved and loaded."""
    definition = define_model(LightGbm)
    settings = Settings([LightGbmSettings(**settings)])
    training_set = TrainingSet.from_shop(inputs.shop, inputs.features)
    training = definition.start_training(TrainingJob(inputs, training_set, settings, seed))
    next(training.epochs)
    return definition.load_scorer(inputs, settings, training.export_weights())


def create_evaluator(shop, split, names=STANDARD_METRIC_NAMES):
    item_facts = ItemFacts.from_shop(shop, np.zeros((len(shop.items.ids), 0)), split)
    return Evaluator({name: parse_metric(name) for name in names}, item_facts)


def compute_metrics(scorer, shop, split):
    """Return the standard metrics of `scorer` on the sampled candidates of seed 0."""
    evaluator = create_evaluator(shop, split)
    batches = build_sampled_candidates(shop, split, seed=0)
    return evaluator.compute_means(evaluator.rank_requests(scorer, batches))


def replace_purchases(shop, purchases):
    """Return `shop` with `purchases`, and with every item on sale at all times."""
    starts, ends = (np.full(len(shop.items.ids), bound) for bound in UNBOUNDED_WINDOW)
    items = replace(shop.items, available_from=starts, available_until=ends)
    return replace(shop, items=items, purchases=purchases)


def make_parity_dataset():
    """Return (shop data, features, snapshots by signal).

    In each segment only items of one parity sell, and only the snapshot encodes that parity.
    """
    parities = np.random.default_rng(0).integers(2, size=PARITY_SEGMENT_COUNT + 1)
    shop = make_random_shop(0, users=2000, purchases=3000, segments=PARITY_SEGMENT_COUNT)
    times = np.sort(np.random.default_rng(1).integers(100 * PARITY_SEGMENT_COUNT, size=3000))
    items = shop.purchases.item // 2 * 2 + parities[times // 100]
    shop = replace_purchases(shop, Purchases(shop.purchases.user, items, times))
    item_vectors = np.eye(2, dtype=np.float32)[np.arange(40) % 2]
    features = make_features(item_vectors, np.zeros((2001, 0), np.float32))
    snapshots = {
        segment: AttentionKeys.from_snapshot(np.eye(2, dtype=np.uint8)[[parity] * 3])
        for segment, parity in enumerate(parities)
    }
    return make_shop_data(shop), features, {"parity": snapshots}


def train_parity_model(*, uses_snapshots=True, seed=0, epochs=8, device=None):
    shop_data, features, snapshots = make_parity_dataset()
    if not uses_snapshots:
        snapshots = {}
    model = create_neumf(shop_data, features, snapshots, seed=seed, device=device)
    training_set = TrainingSet.from_shop(shop_data.shop, features)
    list(train_epochs(model, training_set, TrainSettings(epochs=epochs, lr=0.01), seed))
    return model


def make_ragged_model():
    """Return an untrained model and its raw snapshots.

    Its segments differ in the number of purchases, items on sale and distinct snapshot rows.
    """
    rng = np.random.default_rng(0)
    features = make_features(rng.standard_normal((40, 6), np.float32), np.ones((31, 1), np.float32))
    samplers = {
        "bits": lambda: (rng.random((50, 10)) < 0.1).astype(np.uint8),
        "floats": lambda: rng.standard_normal((rng.integers(1, 50), 5), np.float32),
        "vector": lambda: rng.standard_normal(9, np.float32),
    }
    snapshots = {
        name: {segment: sample_snapshot() for segment in range(13)}
        for name, sample_snapshot in samplers.items()
    }
    keys = {
        name: {segment: AttentionKeys.from_snapshot(array) for segment, array in arrays.items()}
        for name, arrays in snapshots.items()
    }
    shop_data = make_shop_data(make_random_shop(0))
    return create_neumf(shop_data, features, keys), snapshots
