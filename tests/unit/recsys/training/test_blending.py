import numpy as np
import pytest

from recsys.data.shop import Purchases
from recsys.evaluation.candidates import CandidateBatch
from recsys.training.blending import ValidationScores, select_members

REQUEST_COUNT = 4000
CANDIDATE_COUNT = 10


def make_scores(factors, scales=1):
    """Return models whose scores, times `factors` and over `scales`, sum to the true logits."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(len(factors), REQUEST_COUNT, CANDIDATE_COUNT))
    logits = np.tensordot(factors, scores, 1) + rng.gumbel(size=scores.shape[1:])
    candidates = np.argsort(-logits, axis=1)
    zeros = np.zeros(REQUEST_COUNT, np.int64)
    purchases = Purchases(zeros, candidates[:, 0], zeros)
    batch = CandidateBatch(0, purchases, candidates, np.ones(candidates.shape, bool))
    return ValidationScores.from_batches([batch], [scores * np.reshape(scales, (-1, 1, 1))])


def test_select_members_recovers_weights_of_any_scale_in_order_of_gain():
    scores = make_scores([1, 0.5, 0, 2], scales=[1, 1000, 1, 0.01])

    weights = select_members(scores, 4, lambda _: True)

    assert list(weights) == [0, 3, 1]
    assert list(weights.values()) == pytest.approx([1, 200, 0.0005], rel=0.1)


def test_select_members_skips_unaffordable_model():
    weights = select_members(make_scores([1, 0.5, 2]), 4, lambda members: 2 not in members)

    assert list(weights) == [0, 1]


def test_select_members_keeps_first_model_and_omits_harmful_and_constant_ones():
    weights = select_members(make_scores([-1, -1, 1, 0], scales=[1, 1, 1, 0]), 4, lambda _: True)

    assert list(weights) == [0, 2]


def test_select_members_stops_at_max_members():
    assert len(select_members(make_scores([0.5] * 6), 4, lambda _: True)) == 4


def test_fit_weights_ignores_padding():
    scores = make_scores([1])
    padded = ValidationScores(
        np.pad(scores.margins, [(0, 0), (0, 0), (0, 3)], constant_values=50),
        np.pad(scores.valid_mask, [(0, 0), (0, 3)]),
        scores.scales,
    )

    (actual_weight,), actual_loss = padded.fit_weights([0], np.ones(1))

    (weight,), loss = scores.fit_weights([0], np.ones(1))
    assert (actual_weight, actual_loss) == pytest.approx((weight, loss), rel=1e-3)
