from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recsys.models.architecture import InputShapes, ItemBatch, UserBatch
from recsys.models.neumf.attention import Attention
from recsys.models.neumf.network import NeuMF
from recsys.models.neumf.settings import NeumfSettings
from recsys.signals.attention_keys import AttentionKeys
from tests.support import reference

SNAPSHOT_SAMPLERS = {
    "float32": torch.randn,
    "float16": lambda *shape: torch.randn(shape).half(),
    "bits": lambda *shape: (torch.rand(shape) < 0.2).byte(),
    "counts": lambda *shape: torch.randint(3, shape).byte(),
}


def make_key_tensors(snapshot):
    keys = AttentionKeys.from_snapshot(snapshot.numpy())
    return torch.tensor(keys.rows), torch.tensor(keys.log_repeats)


def assert_close(actual, expected, min_scale=1):
    assert (actual - expected).abs().max() <= 1e-4 * max(min_scale, expected.abs().max())


def compute_gradient_pairs(actual, expected, inputs, reference_inputs):
    """Return (actual, expected) gradients of a random projection. `expected` is float64."""
    grad_output = torch.randn_like(actual)
    actual_gradients = torch.autograd.grad(actual, inputs, grad_output)
    expected_gradients = torch.autograd.grad(expected, reference_inputs, grad_output.double())
    return list(zip(actual_gradients, expected_gradients, strict=True))


@given(
    st.sampled_from([1, 33, 900]),
    st.sampled_from([1, 50, 5003]),
    st.sampled_from([1, 7, 24, 33]),
    st.sampled_from(list(SNAPSHOT_SAMPLERS)),
    st.integers(0, 99),
)
def test_attention_matches_reference(query_count, key_count, key_size, snapshot_type, seed):
    torch.manual_seed(seed)
    snapshot = SNAPSHOT_SAMPLERS[snapshot_type](key_count, key_size)
    keys = make_key_tensors(snapshot)
    attention = Attention(10, key_size)
    items = (3 * torch.randn(query_count, 10)).requires_grad_()
    inputs = [items, attention.general.weight]
    reference_inputs = [tensor.detach().double().requires_grad_() for tensor in inputs]

    actual = attention(items, *keys)

    expected = reference.compute_attention(*reference_inputs, snapshot.double())
    assert_close(actual, expected)
    item_gradients, weight_gradients = compute_gradient_pairs(
        actual, expected, inputs, reference_inputs
    )
    assert_close(*item_gradients)
    # The rounding error sums over the queries, even if the exact gradient is 0 (a single key).
    assert_close(*weight_gradients, min_scale=query_count**0.5)
    with torch.no_grad():
        assert torch.equal(attention(items, *keys), actual)


@pytest.mark.parametrize("snapshot_type", ["float32", "bits"])
def test_attention_is_stable_for_large_logits_and_propagates_nan(snapshot_type):
    torch.manual_seed(0)
    snapshot = SNAPSHOT_SAMPLERS[snapshot_type](300, 24)
    attention = Attention(10, 24)
    items = 1e6 * torch.randn(20, 10)
    items[3] = torch.nan

    actual = attention(items, *make_key_tensors(snapshot))

    expected = reference.compute_attention(items, attention.general.weight, snapshot.float())
    torch.testing.assert_close(actual, expected, equal_nan=True)


@given(st.sets(st.sampled_from(["boew", "bow", "iegcn"])), st.integers(0, 99))
def test_neumf_per_item_attention_matches_per_pair_reference(signals, seed):
    torch.manual_seed(seed)
    shapes = {name: (40,) if name == "bow" else (40, 5) for name in sorted(signals)}
    snapshots = {name: (torch.rand(shape) < 0.3).double() for name, shape in shapes.items()}
    keys = {name: make_key_tensors(snapshot) for name, snapshot in snapshots.items()}
    network = NeuMF(InputShapes(7, 9, snapshot_shapes=shapes), NeumfSettings())
    reference_network = deepcopy(network).double()
    users = torch.randn(6, 7)
    items = torch.randn(4, 9)
    candidate_indices = torch.randint(4, (6, 5))

    encodings = network.encode_items(ItemBatch(None, items, None, keys, {}))
    user_batch = UserBatch(*[None] * len(UserBatch._fields))._replace(vectors=users)
    gathered = [encoding[candidate_indices] for encoding in encodings]
    actual = network.score_pairs(user_batch, gathered).flatten()

    pair_users = users.repeat_interleave(5, 0).double()
    pair_items = items[candidate_indices.flatten()].double()
    expected = reference.compute_neumf_logits(reference_network, pair_users, pair_items, snapshots)
    assert_close(actual, expected)
    parameters = list(network.parameters())
    reference_parameters = list(reference_network.parameters())
    for gradients in compute_gradient_pairs(actual, expected, parameters, reference_parameters):
        assert_close(*gradients)


def test_attention_keys_merge_equal_rows():
    keys = AttentionKeys.from_snapshot(np.array([[0, 1], [1, 1], [0, 1], [0, 1]], np.uint8))

    assert keys.rows.tolist() == [[0, 1], [1, 1]]
    np.testing.assert_allclose(np.exp(keys.log_repeats), [3, 1], rtol=1e-6)
