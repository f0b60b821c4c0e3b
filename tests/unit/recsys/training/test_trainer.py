"""These tests use a GPU if there is one, and must pass with `--noconftest`."""

import numpy as np
import pytest
import torch

from recsys.evaluation.candidates import build_sampled_candidates
from recsys.models.settings import TrainingProcedure, TrainSettings
from recsys.signals import ByItem
from recsys.training.batches import TrainingSet
from recsys.training.losses import (
    compute_pairwise_loss,
    compute_pointwise_loss,
    compute_softmax_loss,
)
from recsys.training.trainer import (
    PAPER_PROCEDURE,
    make_backward_step,
    train_epochs,
)
from tests.support import reference
from tests.support.training_factories import (
    PARITY_SEGMENT_COUNT,
    compute_metrics,
    create_neumf,
    load_neumf,
    make_parity_dataset,
    make_ragged_model,
    train_parity_model,
)

CPU = torch.device("cpu")


def compute_test_hit_rate(model):
    return compute_metrics(model, model.inputs.shop, "test")["hr@10"]


def test_train_epochs_learns_pattern_that_only_snapshots_encode():
    assert compute_test_hit_rate(train_parity_model()) == pytest.approx(0.5, abs=0.01)
    assert compute_test_hit_rate(train_parity_model(uses_snapshots=False)) < 0.35


def test_train_epochs_is_deterministic_for_seed():
    weights, same_seed_weights, other_seed_weights = (
        train_parity_model(seed=seed, epochs=1, device=CPU).export_weights()["logit.weight"]
        for seed in (0, 0, 1)
    )

    assert np.array_equal(weights, same_seed_weights)
    assert not np.array_equal(weights, other_seed_weights)


def test_train_epochs_averaged_weights_lag_by_span():
    shop_data, features, _ = make_parity_dataset()
    training_set = TrainingSet.from_shop(shop_data.shop, features)

    def train_with_span(span):
        model = create_neumf(shop_data, features, {}, device=CPU)
        procedure = TrainingProcedure("softmax", average_span=span)
        epochs = train_epochs(model, training_set, TrainSettings(epochs=2), 0, procedure)
        return [model.export_weights()["logit.weight"] for _ in epochs][-1]

    latest_weights = train_with_span(1)
    short_lag = np.abs(train_with_span(2) - latest_weights).max()
    long_lag = np.abs(train_with_span(20) - latest_weights).max()

    # An average over two steps lags by one update, and Adam's updates are about `lr` in size.
    assert 0 < short_lag < 0.003
    assert long_lag > short_lag


def test_train_epochs_keeps_feature_that_is_nonzero_in_single_segment():
    shop_data, features, _ = make_parity_dataset()
    flags = {
        segment: ByItem(np.full((40, 1), segment == 37, np.float32))
        for segment in range(PARITY_SEGMENT_COUNT)
    }
    model = create_neumf(shop_data, features, {"flag": flags}, seed=0)

    next(train_epochs(model, TrainingSet.from_shop(shop_data.shop, features), TrainSettings(), 0))

    assert np.isfinite(model.export_weights()["weighing.scales.0.spread"]).all()


def test_train_epochs_matches_reference():
    model, snapshots = make_ragged_model()
    twin, _ = make_ragged_model()
    reference_model = reference.ReferenceModel(
        twin.network, twin.inputs.shop, twin.inputs.features, snapshots
    )
    training_set = TrainingSet.from_shop(model.inputs.shop, model.inputs.features)
    settings = TrainSettings(epochs=3, batch=20)
    (batch, *_) = build_sampled_candidates(model.inputs.shop, "validation", 0)
    compute_scores = model.bind_requests(*batch.query)

    epochs = train_epochs(model, training_set, settings, 0)
    reference_epochs = reference_model.train(training_set, settings, 0)
    epoch_scores = []
    for _ in zip(epochs, reference_epochs, strict=True):
        epoch_scores.append(compute_scores())
        expected = reference_model.score(*batch.query)
        np.testing.assert_allclose(epoch_scores[-1], expected, atol=1e-4)
    assert np.abs(epoch_scores[-1] - epoch_scores[0]).max() > 0.1


def test_trained_weights_give_same_scores_in_inference_model():
    """With a GPU, this compares CUDA with the CPU."""
    model = train_parity_model(epochs=1)
    inference_model = load_neumf(*make_parity_dataset(), model.export_weights())

    for segment in np.repeat(np.arange(100, 108), 2):  # the second request hits the cache
        request = segment, np.arange(5), np.tile(np.arange(39, segment % 3, -1), (5, 1))
        expected = model.score(*request)
        np.testing.assert_allclose(inference_model.score(*request), expected, atol=1e-4)


def test_compute_softmax_loss_ignores_padding():
    logits = torch.tensor([[2.0, 1.0, 9.0]])
    weights = torch.tensor([[0.5, 0.5, 0.0]])

    assert compute_softmax_loss(logits, weights).item() == pytest.approx(np.log(1 + np.exp(-1)))


def test_backward_step_keeps_all_tensors_on_model_device():
    """Like CUDA tensors, meta tensors raise an error if they are mixed with CPU tensors."""
    model = create_neumf(*make_parity_dataset(), device=torch.device("meta"))
    training_set = TrainingSet.from_shop(model.inputs.shop, model.inputs.features)
    batch = next(training_set.iter_batches(4, 7, np.random.default_rng(0)))

    make_backward_step(model, training_set, compute_pointwise_loss)(batch)

    assert all(parameter.grad.is_meta for parameter in model.network.parameters())


def test_compute_pairwise_loss_ignores_padding():
    logits = torch.tensor([[2.0, 1.0, 9.0]])
    weights = torch.tensor([[0.5, 0.5, 0.0]])

    assert compute_pairwise_loss(logits, weights).item() == pytest.approx(np.log1p(np.exp(-1)) / 2)


def train_logit_weights(procedure=PAPER_PROCEDURE, **settings):
    model, _ = make_ragged_model()
    inputs = model.inputs
    model = create_neumf(inputs.shop_data, inputs.features, {}, device=CPU, **settings)
    training_set = TrainingSet.from_shop(inputs.shop, inputs.features)
    list(train_epochs(model, training_set, TrainSettings(epochs=2), 0, procedure))
    assert not model.network.training
    return model.export_weights()["logit.weight"]


def test_train_epochs_seeds_dropout_without_changing_global_generator():
    state = torch.get_rng_state()
    weights = train_logit_weights(dropout=0.5)
    assert torch.equal(torch.get_rng_state(), state)

    torch.rand(1)

    assert np.array_equal(train_logit_weights(dropout=0.5), weights)
    assert not np.array_equal(train_logit_weights(), weights)


def test_train_epochs_weight_decay_shrinks_weights():
    decayed_weights = train_logit_weights(TrainingProcedure(weight_decay=50))

    assert np.abs(decayed_weights).sum() < 0.7 * np.abs(train_logit_weights()).sum()


def test_neumf_settings_set_layer_sizes():
    model = create_neumf(*make_parity_dataset(), factors=8, width=24, depth=2, hidden=5)

    shapes = {name: weights.shape for name, weights in model.export_weights().items()}

    assert shapes["tower_user.weight"] == (24, 8)
    assert shapes["tower.1.weight"] == (12, 24)
    assert "tower.3.weight" not in shapes
    assert shapes["hidden.weight"] == (5, 8 + 12)
