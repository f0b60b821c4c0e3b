from dataclasses import replace
from itertools import islice
from typing import ClassVar

import numpy as np
import pytest

from recsys.errors import ConfigError, ModelError
from recsys.models import TrainingData
from recsys.models.inputs import ModelInputs
from recsys.models.lightgbm import boosting, table
from recsys.models.lightgbm.context import MAX_CONTEXT_COLUMNS, ContextProjection
from recsys.models.lightgbm.model import LightGbm
from recsys.models.lightgbm.settings import LOSS_NAMES, LightGbmSettings
from recsys.models.training_data import Examples
from recsys.signals.attention_keys import AttentionKeys
from recsys.testing import ModelContract
from recsys.testing.factories import make_features, make_random_shop, make_shop_data
from recsys.training.batches import TrainingSet
from tests.support.training_factories import replace_purchases, train_lightgbm


class TestLightGbm(ModelContract):
    model = LightGbm
    signals = ("shop", "bow")
    settings: ClassVar = {"lightgbm.rounds": 2, "lightgbm.min_leaf_rows": 5}


def make_inputs(snapshots=None, attribute_count=0, items=40, **shop_sizes):
    purchases = make_random_shop(0, **shop_sizes).purchases
    shop = make_random_shop(0, items=items, **shop_sizes)
    shop = replace_purchases(shop, replace(purchases, item=purchases.item % items))
    rng = np.random.default_rng(0)
    features = make_features(
        rng.standard_normal((len(shop.items.ids), 4), np.float32),
        rng.standard_normal((len(shop.user_ids) + 1, attribute_count), np.float32),
    )
    return ModelInputs.from_shop(make_shop_data(shop), features, snapshots or {})


def make_training_data(inputs):
    training_set = TrainingSet.from_shop(inputs.shop, inputs.features)
    return TrainingData(inputs, training_set.iter_candidates, seed=0)


def score_all_items(scorer):
    item_count = len(scorer.inputs.shop.items.ids)
    return scorer.score(9, np.arange(3), np.tile(np.arange(item_count), (3, 1)))


def test_lightgbm_scores_depend_on_seed():
    first, second = (train_lightgbm(make_inputs(), seed=seed, rounds=2) for seed in (0, 2**40))

    assert not np.allclose(score_all_items(first), score_all_items(second))


def test_lightgbm_adds_rounds_each_epoch():
    model = LightGbm(LightGbmSettings(rounds=3))

    epochs = islice(model.fit(make_training_data(make_inputs())), 3)

    assert [len(model.save()["leaf.value"]) for _ in epochs] == [3, 6, 9]


@pytest.mark.parametrize("loss", LOSS_NAMES)
@pytest.mark.parametrize(
    "case", ["constant features", "groups of one row", "few rows", "large minimum leaf"]
)
def test_lightgbm_gives_equal_scores_if_nothing_can_be_learned(case, loss):
    sizes = {"groups of one row": {"items": 1}, "few rows": {"purchases": 6}}
    inputs = make_inputs(**sizes.get(case, {}))
    if case == "constant features":
        inputs = replace(inputs, features=replace(inputs.features, items=np.zeros((40, 4))))
    min_leaf_rows = 10_000 if case == "large minimum leaf" else 50

    scorer = train_lightgbm(inputs, loss=loss, negatives=4, rounds=2, min_leaf_rows=min_leaf_rows)

    scores = score_all_items(scorer)
    assert np.isfinite(scores).all()
    assert np.ptp(scores) == 0


def test_lightgbm_settings_reject_unknown_loss():
    with pytest.raises(ConfigError, match="lambdarank"):
        LightGbmSettings(loss="lambdarnak")


@pytest.mark.parametrize("loss", LOSS_NAMES)
def test_iter_boosting_epochs_learns_to_rank(loss):
    features = np.random.default_rng(0).standard_normal((200, 5, 2), np.float32)
    best_columns = features[:, :, 1].argmax(axis=1)
    labels = np.eye(5, dtype=np.int64)[best_columns].ravel()
    examples = Examples(features.reshape(-1, 2), labels, np.full(200, 5))
    settings = LightGbmSettings(loss=loss, rounds=10, min_leaf_rows=5, feature_fraction=1)

    booster = next(boosting.iter_boosting_epochs(examples, settings, seed=0))

    scores = booster.predict(examples.features).reshape(200, 5)
    assert (scores.argmax(axis=1) == best_columns).mean() > 0.75


def test_compute_softmax_gradients_matches_closed_form():
    scores = np.array([1000, 1000 + np.log(3), -5, 0, 0, 0, 0])
    labels = np.array([1, 0, 1, 0, 0, 1, 0])

    gradients, hessians = boosting.compute_softmax_gradients(labels, np.array([2, 1, 4]), scores)

    np.testing.assert_allclose(gradients, [-0.75, 0.75, 0, 0.25, 0.25, -0.75, 0.25])
    np.testing.assert_allclose(hessians * 16, [3, 3, 0, 3, 3, 3, 3])


@pytest.mark.parametrize("torch_has_openmp", [True, False])
def test_import_lightgbm_falls_back_to_openmp_of_torch(monkeypatch, torch_has_openmp):
    imported_names = []

    def import_module(name):
        if name == "lightgbm" and not (torch_has_openmp and "torch" in imported_names):
            raise OSError("libgomp.so.1: cannot open shared object file")
        imported_names.append(name)
        return name

    monkeypatch.setattr(boosting, "import_module", import_module)

    if torch_has_openmp:
        assert boosting.import_lightgbm() == "lightgbm"
    else:
        with pytest.raises(ModelError, match="apt install libgomp1"):
            boosting.import_lightgbm()


def test_build_training_table_keeps_latest_purchases_within_max_rows():
    inputs = make_inputs(purchases=800)
    all_examples = make_training_data(inputs).sample_examples(negatives=4)

    examples, _ = table.build_training_table(make_training_data(inputs), 4, max_rows=300)

    assert 270 <= len(examples.labels) <= 300
    assert examples.group_sizes.sum() == len(examples.labels)
    expected = all_examples.features[all_examples.labels == 1][-len(examples.group_sizes) :]
    np.testing.assert_array_equal(examples.features[examples.labels == 1], expected)


def test_build_training_table_has_fewer_rows_if_wide():
    inputs = make_inputs(attribute_count=4 * table.MAX_ROW_VALUES)

    examples, _ = table.build_training_table(make_training_data(inputs), 4, max_rows=1000)

    assert 0.8 < examples.features.size / (1000 * table.MAX_ROW_VALUES) <= 1


def test_build_training_table_puts_purchase_at_random_position():
    data = make_training_data(make_inputs(purchases=1000))

    examples, _ = table.build_training_table(data, negatives=4, max_rows=10_000)

    labels = examples.labels.reshape(-1, 5)
    assert (labels.sum(axis=1) == 1).all()
    np.testing.assert_allclose(labels.mean(axis=0), 0.2, atol=0.06)


def test_build_training_table_projects_wide_context():
    contexts = np.random.default_rng(0).standard_normal((41, 5000), np.float32)
    snapshots = {"wide": dict(enumerate(map(AttentionKeys.from_snapshot, contexts)))}
    data = make_training_data(make_inputs(snapshots, segments=40))

    examples, _ = table.build_training_table(data, negatives=4, max_rows=10_000)

    assert examples.features.shape[1] == 1 + MAX_CONTEXT_COLUMNS


def test_context_projection_finds_factors_at_any_scale():
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((50, 2))
    contexts = np.hstack([(factors * [1e6, 1e-6]).repeat(20, axis=1), np.ones((50, 9))])

    projection = ContextProjection.from_contexts(contexts)

    projected = (contexts - projection.mean) @ projection.weights
    assert projected.shape == (50, 2)
    _, residuals, *_ = np.linalg.lstsq(projected, factors - factors.mean(axis=0))
    np.testing.assert_allclose(residuals, 0, atol=1e-9)


@pytest.mark.parametrize(("width", "expected_column_count"), [(0, 0), (3, 3), (100, 0)])
def test_context_projection_accepts_one_segment(width, expected_column_count):
    projection = ContextProjection.from_contexts(np.ones((1, width), np.float32))

    assert projection.weights.shape == (width, expected_column_count)
