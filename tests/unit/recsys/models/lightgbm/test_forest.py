"""The arrays and the kernel against LightGBM's own `predict`."""

import lightgbm
import numpy as np
import pytest

from recsys.errors import ModelError
from recsys.models.lightgbm.forest import MAX_BINS, MAX_LEAVES, Forest


def make_features(row_count, seed):
    """Column 1 has few values, column 2 has adjacent float32 values, and 3 and 4 have NaN."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((row_count, 6), np.float32)
    features[:, 1] = features[:, 1].round()
    features[:, 2] = 1 + np.finfo(np.float32).eps * rng.integers(20, size=row_count)
    features[:, 3:5][rng.random((row_count, 2)) < 0.3] = np.nan
    return features


def train_booster(rounds=8, **parameters):
    features = make_features(2000, seed=0)
    effects = np.random.default_rng(0).standard_normal(20)
    targets = (
        features[:, 0] * features[:, 1]
        + effects[((features[:, 2] - 1) / np.finfo(np.float32).eps).astype(int)]
        + np.nan_to_num(np.sin(2 * features[:, 3]), nan=0.3)
        + np.isnan(features[:, 4])
    )
    defaults = {"max_bin": MAX_BINS, "min_data_in_leaf": 2, "num_threads": 1, "verbosity": -1}
    return lightgbm.train(defaults | parameters, lightgbm.Dataset(features, targets), rounds)


@pytest.mark.parametrize(
    "parameters",
    [
        pytest.param({"num_leaves": 2}, id="stumps"),
        pytest.param({"num_leaves": MAX_LEAVES}, id="most leaves"),
        pytest.param({"min_gain_to_split": 20, "learning_rate": 0.3}, id="unequal sizes"),
        pytest.param({"min_gain_to_split": 1e9}, id="no split"),
    ],
)
def test_forest_predict_equals_booster(parameters):
    booster = train_booster(**parameters)
    forest = Forest.from_state(Forest.from_model_dump(booster.dump_model()).to_state())
    features = make_features(2300, seed=1)
    rng = np.random.default_rng(2)
    for feature, thresholds in zip(forest.column_features, forest.thresholds, strict=True):
        edges = thresholds[thresholds < 1e30]
        values = [*edges, *np.nextafter(edges, np.inf), 0, np.nan, np.inf, -np.inf]
        features[:900, feature] = rng.choice(values, 900)

    np.testing.assert_array_equal(forest.predict(features), booster.predict(features))


@pytest.mark.parametrize("request_count", [1, 5])
def test_forest_predict_broadcasts_blocks(request_count):
    booster = train_booster(rounds=7)
    features = make_features(request_count * 50, seed=1).reshape(request_count, 50, 6)
    features[:, :, :2] = features[:, :1, :2]
    features[:, :, 4:] = features[:1, :1, 4:]
    blocks = features[:, :1, :2], features[:, :, :0], features[:, :, 2:4], features[:1, :1, 4:]

    scores = Forest.from_model_dump(booster.dump_model()).predict(*blocks)

    expected = booster.predict(features.reshape(-1, 6)).reshape(request_count, 50)
    np.testing.assert_array_equal(scores, expected)


def test_forest_predict_rejects_too_few_features():
    forest = Forest.from_model_dump(train_booster().dump_model())

    with pytest.raises(ModelError, match="only 2 were given"):
        forest.predict(np.zeros((3, 2)))


@pytest.mark.parametrize(
    ("name", "corrupt_array"),
    [
        ("split.column", lambda array: array + 100),
        ("column.feature", lambda array: array - 100),
        ("column.thresholds", lambda array: array[:, :-1]),
        ("column.nan_value", lambda array: array[:-1]),
        ("leaf.value", lambda array: array[:, :-1]),
    ],
)
def test_forest_from_state_rejects_inconsistent_arrays(name, corrupt_array):
    state = Forest.from_model_dump(train_booster(rounds=1).dump_model()).to_state()

    with pytest.raises(ModelError, match="inconsistent"):
        Forest.from_state(state | {name: corrupt_array(state[name])})
