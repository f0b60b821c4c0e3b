import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.features.vectors import FeatureVectors, average_word_vectors
from recsys.testing.factories import make_features, make_random_shop
from tests.support import reference


def fit_features(**user_attributes):
    """Fit to 30 users and 40 items. The last item has no word."""
    incidence = sparse.csr_array(np.eye(40, 39, dtype=np.int32))
    vectors = np.eye(39, 5, dtype=np.float32)
    columns = {name: np.array(values, object) for name, values in user_attributes.items()}
    return FeatureVectors.fit(
        make_random_shop(0), average_word_vectors(incidence, vectors), columns
    )


@given(st.integers(0, 999))
def test_compute_user_features_averages_strictly_earlier_purchases(seed):
    purchases = make_random_shop(seed).purchases
    rng = np.random.default_rng(seed)
    item_vectors = rng.standard_normal((40, 4), np.float32)
    features = make_features(item_vectors, np.zeros((31, 0), np.float32))
    users = rng.integers(31, size=20)
    times = rng.choice(purchases.time, 20)

    actual = features.compute_user_features(purchases, users, times)

    expected = [
        reference.compute_history_mean(purchases, item_vectors, user, time)
        for user, time in zip(users, times, strict=True)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_feature_vectors_encode_only_frequent_levels():
    features = fit_features(gender=["f", "m", None] * 10, name=[f"user {n}" for n in range(30)])

    assert sorted(features.attributes[:3].tolist()) == [[0, 0], [0, 1], [1, 0]]
    assert features.attributes[30].tolist() == [0, 0]


def test_feature_vectors_split_multi_valued_attributes():
    features = fit_features(likes=["a|b", "b | a", "b"] * 10)

    assert features.attributes[:3].tolist() == [[1, 1], [1, 1], [1, 0]]


def test_feature_vectors_normalize_level_spelling():
    features = fit_features(drink=["Tea", "tea ", "ＴＥＡ"] * 10, size=["12", "12.0", "１２"] * 10)

    assert features.attributes[:30].tolist() == [[1, 1, 0]] * 30


def test_feature_vectors_scale_numbers_and_impute_mean():
    ages = fit_features(age=[*map(str, range(20, 49)), "n/a"]).attributes[:, 0]

    assert (np.diff(ages[:29]) > 0).all()
    assert ages[29:].tolist() == [0, 0]


def test_feature_vectors_impute_mean_for_item_without_words():
    assert fit_features().items[39].tolist() == [0] * 5
