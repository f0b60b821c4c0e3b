from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from recsys.data.shop import Purchases
from recsys.models.inputs import ModelInputs
from recsys.models.network_scorer import NetworkScorer
from recsys.models.sasrec.network import SasRec
from recsys.models.sasrec.settings import SasrecSettings
from recsys.models.settings import TrainingProcedure, TrainSettings
from recsys.testing.factories import make_features, make_random_shop, make_shop_data
from recsys.training.batches import TrainingSet
from recsys.training.trainer import train_epochs
from tests.support.training_factories import compute_metrics, replace_purchases

USER_COUNT, KIND_COUNT, SEGMENT_COUNT = 60, 8, 12


def make_cycle_inputs(has_cold_items):
    """In each segment a user buys the next kind of item. The text gives an item's kind, or nothing.

    With `has_cold_items`, training has items 0 to 7, and later periods have items 8 to 15.
    """
    segments, users = np.divmod(np.arange(SEGMENT_COUNT * USER_COUNT), USER_COUNT)
    shop = make_random_shop(0, users=USER_COUNT, items=2 * KIND_COUNT, segments=SEGMENT_COUNT)
    is_cold = has_cold_items & (segments >= shop.timeline.validation)
    items = (users + segments) % KIND_COUNT + KIND_COUNT * is_cold
    shop = replace_purchases(shop, Purchases(users, items, 100 * segments))
    is_later_item = np.arange(2 * KIND_COUNT) >= KIND_COUNT
    switch_time = 100 * (shop.timeline.validation if has_cold_items else 2 * SEGMENT_COUNT)
    starts, ends = (
        np.where(is_later_item, switch_time, 0),
        np.where(is_later_item, 10**6, switch_time),
    )
    shop = replace(shop, items=replace(shop.items, available_from=starts, available_until=ends))
    vectors = np.tile(np.eye(KIND_COUNT, dtype=np.float32), (2, 1)) * has_cold_items
    features = make_features(vectors, np.zeros((USER_COUNT + 1, 0), np.float32))
    return ModelInputs.from_shop(make_shop_data(shop), features, {})


@pytest.mark.parametrize("has_cold_items", [False, True], ids=["from ids", "from text"])
def test_sasrec_learns_next_item_of_sequence(has_cold_items):
    inputs = make_cycle_inputs(has_cold_items)
    settings = SasrecSettings(history=2, dropout=0, id_dropout=0.5 * has_cold_items)
    create_network = partial(SasRec, settings=settings)
    scorer = NetworkScorer(create_network, inputs, seed=0, device=torch.device("cpu"))
    training_set = TrainingSet.from_shop(inputs.shop, inputs.features)
    train_settings = TrainSettings(epochs=20, lr=0.01, negatives=7)

    list(train_epochs(scorer, training_set, train_settings, 0, TrainingProcedure("softmax")))

    assert compute_metrics(scorer, inputs.shop, "test")["ndcg@10"] > 0.9  # chance is 0.49
