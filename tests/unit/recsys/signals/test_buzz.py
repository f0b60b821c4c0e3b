import numpy as np
import pytest
from scipy import sparse

from recsys.data.times import HOUR
from recsys.signals import Past
from recsys.signals.buzz import Buzz, BuzzSettings, compute_log_ratios
from recsys.signals.graph import GraphSettings
from recsys.testing.factories import MemoryStream, format_words, make_random_shop, make_shop_data

TEXTS = [format_words(indices) for indices in ([0, 1], [2, 3, 4], [5], [6, 7])]
ITEMS = np.arange(4)
SHOP_DATA = make_shop_data(make_random_shop(0, items=4, seconds=10 * HOUR), TEXTS)
BUZZ = Buzz(BuzzSettings(window=2, usual=100), GraphSettings(phi=0.5))
# The item feature columns of the shortest window.
WORD_COLUMN = 0
TITLE_COLUMN = 3
NEIGHBOR_COLUMN = 6


def compute_snapshot(*extra_posts):
    """Post each of words 0–9 in every hour, and 20 copies of `extra_posts` in the last hour."""
    posts = [[word] for word in range(10)] * 100 + list(extra_posts) * 20
    hours = np.minimum(np.arange(len(posts)) // 10, 99)
    incidence = np.array([np.isin(np.arange(12), post) for post in posts])
    stream = MemoryStream(hours, incidence, np.eye(12, dtype=np.float32))
    _, snapshot = BUZZ.step({}, Past(stream, 100, SHOP_DATA))
    return snapshot


def test_compute_log_ratios_divides_smoothed_observed_by_expected():
    counts = sparse.csr_array([[1, 9], [1, 9], [28, 12]])

    actual, _ = compute_log_ratios(counts, np.array([10, 10, 40]), np.array([1, 3]))

    np.testing.assert_allclose(actual, np.log([[31 / 23, 1], [15 / 23, 1]]), atol=1e-12)


def test_buzz_ignores_uniform_volume_increase():
    snapshot = compute_snapshot(*([word] for word in range(10)))

    item_indices, _ = snapshot.find_rising_words(SHOP_DATA.catalog, ITEMS)
    assert len(item_indices) == 0
    np.testing.assert_allclose(snapshot.values, 0, atol=1e-3)


def test_buzz_trending_word_raises_only_items_containing_it():
    ratios = compute_snapshot([4]).get_item_features(SHOP_DATA, ITEMS)[:, WORD_COLUMN]

    assert ratios.argmax() == 1
    assert (np.delete(ratios, 1) < 0).all()


def test_buzz_title_requires_all_words_in_one_post():
    same_post = compute_snapshot([0, 1]).get_item_features(SHOP_DATA, ITEMS)
    separate_posts = compute_snapshot([0], [1]).get_item_features(SHOP_DATA, ITEMS)

    assert same_post[0, TITLE_COLUMN] > 1
    assert separate_posts[0, TITLE_COLUMN] == 0


def test_buzz_out_of_catalog_word_affects_items_by_cooccurrence():
    snapshot = compute_snapshot([11], [11, 7])

    neighbor_ratios = snapshot.get_item_features(SHOP_DATA, ITEMS)[:, NEIGHBOR_COLUMN]
    assert np.flatnonzero(neighbor_ratios).tolist() == [3]
    assert snapshot.get_row_words(SHOP_DATA.catalog)[snapshot.trending_rows[0]] == "w11"


@pytest.mark.parametrize("word", ["w11", "w07"])
def test_buzz_features_masking_equals_zeroing_row(word):
    snapshot = compute_snapshot([11], [11, 7])
    rows = snapshot.find_word_rows(SHOP_DATA.catalog, np.array([word] * 4, object))
    unmasked = snapshot.get_item_features(SHOP_DATA, ITEMS)

    masked = snapshot.get_item_features(SHOP_DATA, ITEMS, rows)

    assert not np.allclose(masked, unmasked)
    np.testing.assert_array_equal(snapshot.get_item_features(SHOP_DATA, ITEMS), unmasked)
    snapshot.values[rows[0]] = 0
    np.testing.assert_allclose(masked, snapshot.get_item_features(SHOP_DATA, ITEMS))
