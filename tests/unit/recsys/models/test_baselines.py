from dataclasses import replace

import numpy as np
import pytest

from recsys.data.shop import UNBOUNDED_WINDOW, Purchases
from recsys.data.timeline import Timeline
from recsys.data.times import HOUR
from recsys.models.baselines import (
    ContentSimilarityBaseline,
    DecayedPopularityBaseline,
    ItemKnnBaseline,
    ItemKnnSettings,
    NewestBaseline,
    PopularityBaseline,
    RandomBaseline,
    RealtimePopularityBaseline,
    RealtimeRecentSettings,
    RecentSettings,
    RepeatBaseline,
    RepeatSettings,
)
from recsys.models.inputs import ModelInputs
from recsys.models.model_scorer import ModelScorer
from recsys.signals import Past
from recsys.signals.realtime import RealtimeSettings, RealtimeSignal
from recsys.testing.factories import make_features, make_random_shop, make_shop_data

SHOP = replace(
    make_random_shop(0),
    purchases=Purchases(
        np.zeros(5, int), np.array([0, 0, 1, 2, 2]), HOUR * np.array([0, 1, 2, 3, 4])
    ),
    timeline=Timeline(HOUR * np.arange(6), validation=2, test=3),
)
FEATURES = make_features(np.array([[3, 0], [0, 6], [-1, 0], [0, 0]], np.float32), np.zeros((31, 0)))


def score_items(baseline, segment, users=(0,), items=(0, 1, 2), shop=SHOP):
    candidates = np.tile(items, (len(users), 1))
    inputs = ModelInputs.from_shop(make_shop_data(shop), FEATURES, {})
    return ModelScorer(baseline, inputs).score(segment, np.array(users), candidates)


def score_in_realtime(baseline, rows, user, minute):
    """Score items 0 to 3 in the segment from hour 3, given (user, item, minute) `rows`."""
    users, items, minutes = np.transpose(rows)
    shop_data = make_shop_data(replace(SHOP, purchases=Purchases(users, items, 60 * minutes)))
    _, snapshot = RealtimeSignal(RealtimeSettings()).step({}, Past(None, 3, shop_data, "sales"))
    inputs = ModelInputs.from_shop(shop_data, FEATURES, {"realtime": {3: snapshot}})
    request = np.array([user]), np.arange(4)[None], np.array([60 * minute])
    return ModelScorer(baseline, inputs).score(3, *request)[0]


def make_shop_with_sale_starts(*times):
    return replace(SHOP, items=replace(SHOP.items, available_from=np.resize(times, 40)))


def test_popularity_baseline_counts_training_purchases_before_segment():
    assert score_items(PopularityBaseline(), 4).tolist() == [[2, 0, 0]]
    assert score_items(PopularityBaseline(), 1).tolist() == [[1, 0, 0]]


def test_decayed_popularity_baseline_halves_past_purchases_each_half_life():
    (scores,) = score_items(DecayedPopularityBaseline(RecentSettings(half_life=1)), 4)

    assert scores == pytest.approx([1 / 16 + 1 / 8, 1 / 4, 1 / 2])


def test_random_baseline_is_uniform_and_uncorrelated_across_segments():
    scores = score_items(RandomBaseline(), 3, range(31), range(40))
    next_segment_scores = score_items(RandomBaseline(), 4, range(31), range(40))

    assert np.histogram(scores, 4, (0, 1))[0] / scores.size == pytest.approx([0.25] * 4, abs=0.04)
    assert abs(np.corrcoef(scores.flat, next_segment_scores.flat)[0, 1]) < 0.1


def test_random_baseline_is_independent_of_other_candidates():
    expected = score_items(RandomBaseline(), 3, range(31), range(40))[5:6, 7:9]

    assert score_items(RandomBaseline(), 3, [5], [7, 8]).tolist() == expected.tolist()


def test_newest_baseline_uses_sale_start():
    shop = make_shop_with_sale_starts(HOUR, -HOUR, 3 * HOUR)

    assert score_items(NewestBaseline(), 3, shop=shop).tolist() == [[-2, -4, 0]]


def test_newest_baseline_orders_items_listed_during_segment():
    shop = make_shop_with_sale_starts(HOUR, 3 * HOUR + 1800, 3 * HOUR + 900)

    assert score_items(NewestBaseline(), 3, shop=shop).tolist() == [[-2, 0.5, 0.25]]


def test_newest_baseline_uses_first_past_purchase_without_sale_start():
    shop = make_shop_with_sale_starts(UNBOUNDED_WINDOW[0])

    *purchased_scores, unpurchased_score = score_items(NewestBaseline(), 3, shop=shop)[0]

    assert purchased_scores == [-3, -1]
    assert -np.inf < unpurchased_score < -3


def test_content_similarity_baseline_is_cosine_with_purchase_history():
    known_user_scores, unknown_user_scores = score_items(
        ContentSimilarityBaseline(), 3, users=[0, 30], items=range(4)
    )

    assert known_user_scores == pytest.approx(np.array([1, 1, -1, 0]) / np.sqrt(2))
    assert not unknown_user_scores.any()


def test_realtime_popularity_baseline_counts_sales_within_segment():
    rows = [(1, 0, 10), (2, 0, 20), (1, 1, 200), (1, 2, 210)]
    baseline = RealtimePopularityBaseline(RealtimeRecentSettings(half_life=1))

    scores = score_in_realtime(baseline, rows, user=0, minute=210)

    assert scores[1] > scores[0] > scores[2] == scores[3] == 0


def test_repeat_baseline_ranks_own_purchases_before_segment_then_recent_sales():
    rows = [(0, 1, 10), (0, 0, 100), (1, 3, 185), (2, 3, 186), (3, 3, 187), (0, 2, 190)]

    scores = score_in_realtime(RepeatBaseline(RepeatSettings(half_life=24)), rows, 0, minute=210)

    assert np.argsort(-scores).tolist() == [0, 1, 3, 2]


def test_itemknn_baseline_ranks_items_with_shared_buyers_then_recent_sales():
    rows = [(1, 0, 10), (1, 1, 11), (2, 2, 12), (3, 2, 13), (4, 2, 14), (0, 0, 200)]

    scores = score_in_realtime(ItemKnnBaseline(ItemKnnSettings()), rows, user=0, minute=210)

    assert np.argsort(-scores).tolist() == [1, 2, 0, 3]
