"""These tests use a dataset in which a burst of one word sells the items that contain the word."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from recsys.data.shop import Purchases
from recsys.data.times import HOUR
from recsys.models.attribution import (
    attribute_top_items,
    compute_word_attributions,
    select_peak_segments,
)
from recsys.models.inputs import ModelInputs
from recsys.models.settings import TrainSettings
from recsys.signals import run_signal
from recsys.signals.buzz import Buzz, BuzzSettings
from recsys.signals.graph import GraphSettings
from recsys.signals.shop import ShopSignal
from recsys.testing.factories import (
    MemoryStream,
    format_words,
    make_features,
    make_random_shop,
    make_shop_data,
)
from recsys.training.batches import TrainingSet
from recsys.training.trainer import train_epochs
from tests.support.training_factories import (
    compute_metrics,
    create_neumf,
    load_neumf,
    replace_purchases,
    train_lightgbm,
)

SEGMENT_COUNT = 80
TOPIC_COUNT = 10
RNG = np.random.default_rng(0)
TRENDING_TOPICS = RNG.integers(TOPIC_COUNT, size=SEGMENT_COUNT + 1)  # by segment
ITEMS = np.arange(40)
USER = 7
SEGMENT = 65


@pytest.fixture(scope="module")
def dataset():
    """(shop data, features, snapshots). Item `i` has word `i % 10`.

    Words 20 to 29 burst together with words 0 to 9, but are in no item.
    """
    rng = deepcopy(RNG)  # so that the data does not depend on the test order
    shop = make_random_shop(0, users=2000, purchases=2000, segments=SEGMENT_COUNT, seconds=HOUR)
    times = shop.purchases.time
    purchased_items = shop.purchases.item // 10 * 10 + TRENDING_TOPICS[times // HOUR]
    shop = replace_purchases(shop, Purchases(shop.purchases.user, purchased_items, times))
    texts = [format_words([item % TOPIC_COUNT, 10 + item // 4]) for item in ITEMS]
    shop_data = make_shop_data(shop, texts)

    words = np.arange(30)
    post_hours = np.repeat(np.arange(-1, SEGMENT_COUNT), 60)
    posts = rng.random((len(post_hours), len(words))) < 0.05
    is_next_topic = words % 10 == TRENDING_TOPICS[post_hours[::3, None] + 1]
    posts[::3] |= np.isin(words // 10, [0, 2]) & is_next_topic
    stream = MemoryStream(post_hours, posts, rng.standard_normal((30, 8)).astype(np.float32) / 3)

    signals = {
        "shop": ShopSignal(),
        "buzz": Buzz(BuzzSettings(1, 48), GraphSettings(window=2, phi=0.5)),
    }
    snapshots = {}
    for name, signal in signals.items():
        steps = run_signal(signal, {}, stream, range(SEGMENT_COUNT), shop_data)
        snapshots[name] = {segment: snapshot for segment, (_, snapshot) in enumerate(steps)}
    item_vectors = rng.standard_normal((40, 8)).astype(np.float32)
    return shop_data, make_features(item_vectors, np.zeros((2001, 0), np.float32)), snapshots


@pytest.fixture(scope="module")
def model(dataset):
    model = create_neumf(*dataset)
    training_set = TrainingSet.from_shop(model.inputs.shop, model.inputs.features)
    list(train_epochs(model, training_set, TrainSettings(epochs=4, lr=0.005), 0))
    return model


def test_feature_tower_learns_trending_word(model):
    assert compute_metrics(model, model.inputs.shop, "test")["hr@5"] > 0.95


def test_compute_word_attributions_ranks_bursting_word_first(model):
    for segment in range(60, 70):
        topic = TRENDING_TOPICS[segment]
        items = ITEMS[topic::TOPIC_COUNT]
        for effects in compute_word_attributions(model, segment, USER, items):
            assert next(iter(effects)) in format_words([topic, 20 + topic])


def test_compute_word_attributions_matches_rescoring_without_word(model, dataset):
    """With a GPU, this also compares CUDA with the CPU."""
    shop_data, features, snapshots = dataset
    request = SEGMENT, np.array([USER]), ITEMS[None]
    scores = model.score(*request)[0]

    attributions = compute_word_attributions(model, SEGMENT, USER, ITEMS)

    words = {word for effects in attributions for word in effects}
    assert len(words) > 3
    for word in words:
        masked_snapshot = deepcopy(snapshots["buzz"][SEGMENT])
        masked_snapshot.values[masked_snapshot.get_row_words(shop_data.catalog) == word] = 0
        masked_snapshots = snapshots | {"buzz": snapshots["buzz"] | {SEGMENT: masked_snapshot}}
        masked_model = load_neumf(shop_data, features, masked_snapshots, model.export_weights())
        expected = scores - masked_model.score(*request)[0]
        items = [item for item in ITEMS if word in attributions[item]]
        actual = [attributions[item][word] for item in items]
        np.testing.assert_allclose(actual, expected[items], atol=1e-4)
    for effects in attributions:
        assert list(effects.values()) == sorted(effects.values(), reverse=True)


def test_compute_word_attributions_ranks_bursting_word_first_for_lightgbm(dataset):
    scorer = train_lightgbm(ModelInputs.from_shop(*dataset), negatives=4, rounds=10)

    for segment in range(60, 70):
        topic = TRENDING_TOPICS[segment]
        items = ITEMS[topic::TOPIC_COUNT]
        for effects in compute_word_attributions(scorer, segment, USER, items):
            top_phrase = next(iter(effects))
            assert set(top_phrase.split()) & set(format_words([topic, 20 + topic]))


@pytest.mark.parametrize("signal_names", [[], ["shop"]])
def test_compute_word_attributions_is_empty_without_word_features(dataset, signal_names):
    shop_data, features, snapshots = dataset
    snapshots = {name: snapshots[name] for name in signal_names}
    model = create_neumf(shop_data, features, snapshots, device=torch.device("cpu"))

    assert compute_word_attributions(model, SEGMENT, USER, ITEMS[:2]) == [{}, {}]


def test_attribute_top_items_explains_highest_scores(model):
    topic = TRENDING_TOPICS[SEGMENT]

    attributions = attribute_top_items(model, SEGMENT, USER, item_count=4)

    assert sorted(attributions) == ITEMS[topic::TOPIC_COUNT].tolist()
    for effects in attributions.values():
        assert next(iter(effects)) in format_words([topic, 20 + topic])


def test_select_peak_segments_takes_largest_rise_of_each_day(dataset):
    shop_data, features, snapshots = dataset
    buzz = dict(snapshots["buzz"])
    for segment, value in {5: 9, 30: 9, 31: -20}.items():
        buzz[segment] = replace(buzz[segment], values=np.full_like(buzz[segment].values, value))
    inputs = ModelInputs.from_shop(shop_data, features, {"buzz": buzz})
    inputs_without_words = replace(inputs, snapshots={"shop": snapshots["shop"]})

    assert select_peak_segments(inputs, "train", "UTC")[:2] == [5, 30]
    assert select_peak_segments(inputs_without_words, "train", "UTC") == []
