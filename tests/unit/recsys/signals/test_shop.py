from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.shop import UNBOUNDED_WINDOW, Purchases
from recsys.data.times import DAY, HOUR
from recsys.kernels.copurchase import score_walks
from recsys.signals import Past
from recsys.signals.features import PairRequests
from recsys.signals.shop import MAX_HOURS, ShopSignal
from recsys.testing.factories import make_random_shop, make_shop_data


def compute_snapshot(shop_data, hour):
    _, snapshot = ShopSignal().step({}, Past(None, hour, shop_data, "sales"))
    return snapshot


def make_requests(users, candidates):
    return PairRequests(np.array(users), np.array(candidates), times=None, item_vectors=None)


def make_small_shop_data(*purchases):
    """Return a shop with (user, item, hour) `purchases`. Only item 0 has a window: hours 2–30."""
    shop = make_random_shop(0, items=4, users=5)
    starts, ends = np.transpose([(2 * HOUR, 30 * HOUR), *[UNBOUNDED_WINDOW] * 3])
    items = replace(shop.items, available_from=starts, available_until=ends)
    users, item_indices, hours = np.array(purchases).T
    return make_shop_data(
        replace(shop, items=items, purchases=Purchases(users, item_indices, hours * HOUR))
    )


def test_shop_signal_computes_decayed_sales_and_durations():
    shop_data = make_small_shop_data((0, 0, 8), (1, 0, 14), (2, 0, 20))

    snapshot = compute_snapshot(shop_data, hour=20)

    sold, unsold = np.expm1(snapshot.values[:2].astype(float))
    np.testing.assert_allclose(sold[[0, 5, 6, 7, 8]], [4 * (0.25 + 0.5), 12, 6, 18, 10], rtol=0.01)
    np.testing.assert_allclose(unsold[:9], [0] * 6 + [MAX_HOURS] * 3, rtol=0.01)


def test_sales_features_count_copurchases_and_repeats():
    shop_data = make_small_shop_data((0, 0, 3), (0, 1, 4), (1, 2, 5), (2, 0, 6), (2, 0, 7))
    snapshot = compute_snapshot(shop_data, hour=8)

    known_user, unknown_user = snapshot.get_pair_features(
        shop_data, make_requests([2, 5], np.tile(np.arange(4), (2, 1)))
    )

    assert (known_user[:, 0] > 0).tolist() == [True, True, False, False]
    np.testing.assert_allclose(np.expm1(known_user[:, 5]), [2, 0, 0, 0], rtol=1e-6)
    assert not unknown_user.any()


def test_sales_features_without_repeat_group_omit_walks_from_candidate():
    """User 2 shares only item 0 with user 0, so only a walk from item 0 reaches item 0."""
    shop_data = make_small_shop_data((0, 0, 3), (0, 1, 4), (2, 0, 6))
    snapshot = compute_snapshot(shop_data, hour=8)
    request = shop_data, make_requests([2], [[0, 1]])

    (full,) = snapshot.get_pair_features(*request)
    (ablated,) = snapshot.remove_group("repeat", ()).get_pair_features(*request)

    assert full[0].all()
    assert not ablated[0].any()
    np.testing.assert_array_equal(ablated[1], full[1])


def sum_walks(past, user, candidate, now, history_limit, row_limit):
    """A direct implementation of `score_walks`, on the purchases before `now`."""
    purchases = past[past.user == user]
    history = purchases[-history_limit:]
    similarities, shared_item_times = defaultdict(lambda: np.zeros(3)), {}
    for row, (item, time) in enumerate(zip(history.item, history.time, strict=True)):
        sales = past[past.item == item][-row_limit:]
        recency = 1 / (len(history) - row) / (1 + (now - time) / (7 * DAY))
        for buyer, sale_time in zip(sales.user, sales.time, strict=True):
            weight = (len(sales) * (past.user == buyer).sum()) ** -0.5
            similarities[buyer] += weight * np.array([len(history) ** -0.5, recency, weight])
            shared_item_times[buyer] = sale_time
    totals = np.zeros(5)
    sales = past[past.item == candidate][-row_limit:]
    for buyer, time in zip(sales.user, sales.time, strict=True):
        if buyer != user and buyer in similarities:
            plain, recent, rare = similarities[buyer]
            by_sale = plain / (1 + (now - time) / (3 * DAY))
            by_interval = recent / (1 + abs(shared_item_times[buyer] - time) / DAY)
            totals += [30 * plain, 30 * recent, 300 * rare, 100 * by_sale, 100 * by_interval]
    repeat_times = purchases.time[-row_limit:][purchases.item[-row_limit:] == candidate]
    recency = 1000 / (1 + (now - repeat_times[-1]) / HOUR) if len(repeat_times) else 0
    return [*totals, len(repeat_times), recency]


@pytest.mark.parametrize("seed", range(3))
def test_score_walks_matches_direct_computation(seed):
    shop = make_random_shop(seed, users=8, items=6, purchases=80)
    now = int(shop.purchases.time[60])
    users = np.array([0, 0, 3, 8, 5])
    candidates = np.tile(np.arange(6), (5, 1))
    indexes = make_shop_data(shop).interaction_index.read_only_indexes

    actual = score_walks(*indexes, users, np.full(5, -1), candidates, now, 3, 5)

    past = shop.purchases.select_before(now)
    expected = [[sum_walks(past, user, item, now, 3, 5) for item in range(6)] for user in users]
    assert actual.any(axis=(0, 1)).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@given(st.integers(0, 1000), st.integers(0, 12))
def test_sales_features_ignore_other_batch_rows_and_later_purchases(seed, hour):
    shop = make_random_shop(seed, purchases=150, seconds=HOUR)
    full_data = make_shop_data(shop)
    past_data = make_shop_data(replace(shop, purchases=shop.purchases.select_before(hour * HOUR)))
    users = np.arange(31)
    candidates = np.random.default_rng(seed).integers(40, size=(31, 6))
    rows = [seed % 31]

    snapshot = compute_snapshot(full_data, hour)

    np.testing.assert_array_equal(
        snapshot.get_pair_features(full_data, make_requests(users, candidates))[rows],
        snapshot.get_pair_features(past_data, make_requests(users[rows], candidates[rows])),
    )
    np.testing.assert_allclose(
        snapshot.get_user_features(full_data, users)[rows],
        snapshot.get_user_features(past_data, users[rows]),
        rtol=1e-6,
    )
