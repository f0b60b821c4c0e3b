"""IEGCN, and its ablation without the LSTM."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from recsys.signals import Past, State, run_signal
from recsys.signals.evolve_gcn import apply_lstm_cell
from recsys.signals.gcn import Gcn
from recsys.signals.graph import GcnSettings, GraphSettings
from recsys.signals.iegcn import Iegcn
from recsys.testing.factories import make_topical_stream
from tests.support import reference

STREAM = make_topical_stream(0, hours=480, posts=6000)


class SignalRun(NamedTuple):
    initial_state: State
    state: State
    snapshot: np.ndarray


def run_steps(hours, signal_type=Iegcn, **settings):
    signal = signal_type(GraphSettings(phi=0.5), GcnSettings(size=8, **settings))
    initial_state = signal.start(Past(STREAM, hours[0]), 0)
    *_, (state, snapshot) = run_signal(signal, initial_state, STREAM, hours)
    return SignalRun(initial_state, state, snapshot)


def compute_topic_loss(embeddings):
    """Return the class-balanced logistic loss of predicting whether two words share a topic."""
    logits = embeddings @ embeddings.T
    same_topic = np.arange(60)[:, None] % 6 == np.arange(60) % 6
    return np.logaddexp(0, -logits[same_topic]).mean() + np.logaddexp(0, logits[~same_topic]).mean()


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_iegcn_training_updates_all_gates_and_reduces_loss(depth):
    hours = range(24, 480, 8)

    trained = run_steps(hours, depth=depth)
    untrained = run_steps(hours, depth=depth, lr=1e-6)

    for layer in range(depth):
        for name in (f"{layer}.gates", f"{layer}.bias"):
            changes = np.abs(trained.state[name] - trained.initial_state[name])
            assert (changes.reshape(4, -1).max(axis=1) > 0.01).all(), f"{name} has a frozen gate"
    assert compute_topic_loss(trained.snapshot) < 0.85 * compute_topic_loss(untrained.snapshot)


@pytest.mark.parametrize("epochs", [1, 7])
def test_iegcn_advances_lstm_once_per_step(epochs):
    initial_state, state, _ = run_steps([24], epochs=epochs)

    inputs = initial_state["0.weights"], initial_state["0.cell"], state["0.gates"], state["0.bias"]
    expected_weights, expected_cell = apply_lstm_cell(*map(torch.tensor, inputs))
    np.testing.assert_allclose(state["0.weights"], expected_weights, atol=1e-6)
    np.testing.assert_allclose(state["0.cell"], expected_cell, atol=1e-6)
    assert state["0.gates.steps"] == epochs


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_iegcn_matches_torch_geometric_with_same_negatives(depth, monkeypatch):
    def sample_negative_edges(graph, rng):
        return torch.tensor(rng.integers(60, size=graph.edges.shape), device=graph.edges.device)

    monkeypatch.setattr(reference.EdgeListGraph, "sample_negative_edges", sample_negative_edges)

    actual = run_steps([24, 48, 72], Iegcn, depth=depth)
    expected = run_steps([24, 48, 72], reference.EdgeListIegcn, depth=depth)

    np.testing.assert_allclose(actual.snapshot, expected.snapshot, atol=1e-5)
    np.testing.assert_allclose(
        actual.state["0.bias.mean"], expected.state["0.bias.mean"], atol=1e-7
    )


def test_iegcn_weights_keep_full_rank_without_posts():
    state = run_steps(range(1000, 1300)).state

    assert np.linalg.matrix_rank(state["0.weights"], tol=0.01) == 8


def test_gcn_trains_each_snapshot_independently():
    single_step = run_steps([96], Gcn, epochs=40, lr=0.03).snapshot
    third_step = run_steps([24, 48, 96], Gcn, epochs=40, lr=0.03).snapshot
    untrained = run_steps([96], Gcn, lr=1e-6).snapshot

    np.testing.assert_allclose(single_step, third_step, atol=1e-5)  # GPU sums are unordered
    assert compute_topic_loss(single_step) < 0.85 * compute_topic_loss(untrained)
