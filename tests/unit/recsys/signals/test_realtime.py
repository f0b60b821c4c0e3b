from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine

from recsys.data.pending_purchases import IndexedPurchases, PendingPurchases
from recsys.data.shop import UNBOUNDED_WINDOW, Purchases
from recsys.data.times import DAY, HOUR
from recsys.kernels.realtime import NEVER_SECONDS
from recsys.signals import Past
from recsys.signals.features import PairRequests
from recsys.signals.realtime import (
    GROUP_COLUMNS,
    ITEM_RANKS,
    ITEM_WINDOWS,
    MAX_WINDOW_SECONDS,
    USER_RANKS,
    USER_WINDOWS,
    WALK_SCALE,
    RealtimeSettings,
    RealtimeSignal,
)
from recsys.testing.factories import make_random_shop, make_shop_data

SETTINGS = RealtimeSettings(history=3, buyers=4)
USER_COUNT, ITEM_COUNT = 8, 6
SHOP = make_random_shop(0, users=USER_COUNT, items=ITEM_COUNT)
TEXT_VECTORS, ATTRIBUTES = np.random.default_rng(0).normal(size=(2, ITEM_COUNT, 3)).astype("f4")
resolutions = st.sampled_from([1, 60, HOUR, DAY])


def make_purchases(seed, resolution=1, count=60):
    """Return purchases over five days, whose times are rounded down to `resolution`."""
    rng = np.random.default_rng(seed)
    times = (5 * DAY * (1 - rng.random(count) ** 4)).astype(int) // resolution * resolution
    users, items = rng.integers(USER_COUNT, size=count), rng.integers(ITEM_COUNT, size=count)
    return Purchases(users, items, times).sort_distinct()


def compute_features(purchases, users, times, pending=None, shop=SHOP, settings=SETTINGS):
    """Return the features of every item, without the logarithm."""
    shop_data = make_shop_data(replace(shop, purchases=purchases))
    shop_data = replace(shop_data, catalog=replace(shop_data.catalog, attributes=ATTRIBUTES))
    if pending is not None:
        shop_data = replace(
            shop_data, pending_purchases=PendingPurchases(IndexedPurchases(pending))
        )
    _, snapshot = RealtimeSignal(settings).step({}, Past(None, 0, shop_data, "sales"))
    candidates = np.tile(np.arange(ITEM_COUNT), (len(users), 1))
    requests = PairRequests(np.array(users), candidates, np.array(times), TEXT_VECTORS)
    features = snapshot.get_pair_features(shop_data, requests)
    return np.expm1(features, dtype=np.float64)


def select_latest(purchases, limit):
    return purchases[purchases.time >= np.sort(purchases.time)[-limit:].min(initial=2**62)]


def describe_ages(ages, windows, ranks):
    ages = sorted(ages)
    return [
        *(sum(age <= window for age in ages) for window in windows),
        len(ages),
        *(ages[rank - 1] if rank <= len(ages) else NEVER_SECONDS for rank in ranks),
        max(ages, default=NEVER_SECONDS),
    ]


def sum_walks(purchases, user, candidate, cutoff):
    """A direct implementation of `compute_cooccurrences`, on the purchases before `cutoff`."""
    degrees = Counter(purchases.user)
    history = select_latest(purchases[purchases.user == user], SETTINGS.history)
    sales = select_latest(purchases[purchases.item == candidate], SETTINGS.buyers)
    totals = np.zeros(4)
    for item in set(history.item) - {candidate}:
        time = history.time[history.item == item].max()
        item_sales = select_latest(purchases[purchases.item == item], SETTINGS.buyers)
        for buyer in set(item_sales.user) & set(sales.user) - {user}:
            sale_time = sales.time[sales.user == buyer].max()
            factors = [
                1,
                1 / (1 + (cutoff - time) / HOUR),
                time == history.time.max(),
                1 / (1 + (cutoff - sale_time) / HOUR),
            ]
            totals += np.array(factors) / np.sqrt(len(item_sales) * degrees[buyer])
    return WALK_SCALE * np.append(totals, totals[0] / np.sqrt(max(len(sales), 1)))


def describe_content(purchases, user, candidate, cutoff):
    """A direct implementation of `compute_distances`, followed by the number of words."""
    history = select_latest(purchases[purchases.user == user], SETTINGS.history)
    history = history[history.item != candidate]
    text_means = attribute_means = np.full((3, 3), 0.1)
    if len(history):
        recency = 1 / (1 + (cutoff - history.time) / HOUR)
        weights = np.array([np.ones(len(history)), recency, history.time == history.time.max()])
        weights /= weights.sum(axis=1, keepdims=True)
        text_means = weights @ TEXT_VECTORS[history.item]
        attribute_means = weights @ ATTRIBUTES[history.item]
    return [
        *(cosine(TEXT_VECTORS[candidate].astype(float), mean) for mean in text_means),
        *((ATTRIBUTES[candidate] - attribute_means) ** 2).sum(axis=1),
        3,
    ]


@given(st.integers(0, 1000), resolutions)
def test_realtime_features_match_direct_computation(seed, resolution):
    purchases = make_purchases(seed, resolution)
    requests = purchases[np.random.default_rng(seed).integers(len(purchases), size=3)]

    features = compute_features(purchases, requests.user, requests.time)

    for row, user, time in zip(features, requests.user, requests.time, strict=True):
        cutoff = time - SETTINGS.delay
        past = purchases.select_before(cutoff)
        ages = cutoff - past.time
        activity = describe_ages(ages[past.user == user], USER_WINDOWS, USER_RANKS)
        for item in range(ITEM_COUNT):
            velocity = describe_ages(ages[past.item == item], ITEM_WINDOWS, ITEM_RANKS)
            pair = past, user, item, cutoff
            expected = [*velocity, *activity, *sum_walks(*pair), *describe_content(*pair)]
            actual = np.delete(row[item], GROUP_COLUMNS["age"])
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@given(st.integers(0, 1000), resolutions)
def test_realtime_features_are_equal_wherever_purchases_are_stored(seed, resolution):
    purchases = make_purchases(seed, resolution)
    is_pending = np.random.default_rng(seed).random(len(purchases)) < seed / 1000
    requests = purchases.user, purchases.time

    actual = compute_features(purchases[~is_pending], *requests, pending=purchases[is_pending])

    np.testing.assert_array_equal(actual, compute_features(purchases, *requests))


@given(st.integers(0, 1000), resolutions, st.integers(1, DAY))
def test_realtime_features_ignore_purchases_from_the_delay_on(seed, resolution, delay):
    purchases = make_purchases(seed, resolution)
    request = purchases[[seed % len(purchases)]]
    cutoff = request.time[0] - delay
    other = make_purchases(seed + 1)
    future = Purchases(other.user, other.item, cutoff + other.time % 3 * delay)
    changed = purchases.select_before(cutoff).concatenate(future).sort_distinct()
    settings = replace(SETTINGS, delay=delay)

    np.testing.assert_array_equal(
        compute_features(changed, request.user, request.time, settings=settings),
        compute_features(purchases, request.user, request.time, settings=settings),
    )


def test_realtime_features_count_purchase_once_delay_has_passed():
    """An order whose lines are a rounded minute apart stays hidden from its last line."""
    purchases = Purchases(*np.array([[0], [1], [600]]))

    features = compute_features(purchases, [0, 0, 0], [600, 660, 661])

    assert features[:, 1, 0].round().tolist() == [0, 0, 1]


def test_realtime_cooccurrences_do_not_reveal_that_user_bought_candidate():
    """User 1 shares only item 0 with user 0, and also bought item 1."""
    purchases = Purchases(*np.array([[1, 1, 0], [0, 1, 0], [10, 20, 30]]))

    (walks,) = compute_features(purchases, [0], [HOUR])[:, :, GROUP_COLUMNS["cooccurrence"]]

    assert not walks[0].any()
    assert walks[1].all()


def test_realtime_age_is_measured_at_request():
    starts, ends = np.transpose([(HOUR, DAY), *[UNBOUNDED_WINDOW] * (ITEM_COUNT - 1)])
    shop = replace(SHOP, items=replace(SHOP.items, available_from=starts, available_until=ends))

    (features,) = compute_features(make_purchases(0), [0], [HOUR + 90], shop=shop)

    assert features[0, GROUP_COLUMNS["age"]] == pytest.approx([90, DAY - HOUR - 90], rel=1e-5)
    assert features[1, GROUP_COLUMNS["age"]] == pytest.approx([MAX_WINDOW_SECONDS] * 2, rel=1e-5)
