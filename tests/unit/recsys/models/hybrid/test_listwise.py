import numpy as np
import pytest

from recsys.models.hybrid.listwise import LearningSettings, fit_listwise_weights


def test_fit_listwise_weights_recovers_true_weights():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(4000, 5, 3))
    true_weights = np.array([1.0, -2.0, 0.0])
    accepted_indices = (features @ true_weights + rng.gumbel(size=(4000, 5))).argmax(axis=1)
    accepted = np.eye(5, dtype=bool)[accepted_indices].ravel()
    list_offsets = np.arange(0, 20_000, 5)

    actual = fit_listwise_weights(
        features.reshape(-1, 3), accepted, list_offsets, LearningSettings()
    )

    assert actual == pytest.approx(true_weights, abs=0.1)
