from dataclasses import replace

import numpy as np
import pytest

from recsys.data.shop import Purchases
from recsys.data.times import DAY, HOUR
from recsys.kernels.affinity import FEATURE_COUNT, MAX_HISTORY_ROWS
from recsys.signals import Past
from recsys.signals.affinity import PERIOD_AGES, AffinitySignal
from recsys.signals.features import PairRequests
from recsys.testing.factories import make_random_shop, make_shop_data

NOW = 300 * DAY
ITEM_COUNT = 12
USER_COUNT = 6


def make_data(users, items, times):
    order = np.argsort(times, kind="stable")
    purchases = Purchases(*(np.array(column)[order] for column in (users, items, times)))
    shop = make_random_shop(0, items=ITEM_COUNT, users=USER_COUNT)
    return make_shop_data(replace(shop, purchases=purchases))


def make_random_data(seed):
    """Return purchases in 30 bursts of up to three hours, some of them after `NOW`."""
    rng = np.random.default_rng(seed)
    bursts = rng.integers(30, size=300)
    starts = NOW + DAY - np.geomspace(HOUR, 290 * DAY, 30).astype(int)
    times = starts[bursts] + 1800 * rng.integers(6, size=300)
    return make_data(bursts % (USER_COUNT - 1), rng.integers(ITEM_COUNT, size=300), times)


def compute_snapshot(shop_data):
    return AffinitySignal().step({}, Past(None, NOW // HOUR, shop_data, "sales"))[1]


def compute_pair_features(snapshot, shop_data, users):
    candidates = np.tile(np.arange(ITEM_COUNT), (len(users), 1))
    requests = PairRequests(np.array(users), candidates, times=None, item_vectors=None)
    return snapshot.get_pair_features(shop_data, requests)


def list_session_rows(purchases, user):
    """Return each (session from the latest, item) of `user` with its last time."""
    rows = purchases.select_before(NOW)
    rows = rows[rows.user == user][::-1]
    sessions = np.cumsum(np.diff(rows.time, prepend=rows.time[:1]) < -HOUR)
    return dict(reversed(list(zip(zip(sessions, rows.item, strict=True), rows.time, strict=True))))


def compute_reference(shop_data, user, item):
    """Compute the documented features with exact shares."""
    weights = shop_data.catalog.weights.toarray()
    has_word = weights > 0

    def count_by_period(pairs):
        counts = np.zeros((ITEM_COUNT, len(PERIOD_AGES) + 1))
        for other, time in pairs:
            counts[other, (NOW - time > PERIOD_AGES).sum()] += 1
        return counts

    rows_by_user = [list_session_rows(shop_data.shop.purchases, u) for u in range(USER_COUNT)]
    rows = rows_by_user[user]
    if not rows:
        return np.zeros(FEATURE_COUNT)
    totals = count_by_period((i, t) for rows in rows_by_user for (_, i), t in rows.items())
    word_totals = has_word.T @ totals
    latest_times = {other: time for (_, other), time in sorted(rows.items(), reverse=True)}
    own = count_by_period((other, time) for (_, other), time in rows.items())
    tokens = (has_word.T @ count_by_period(latest_times.items())).sum(axis=0)
    expected = (totals / totals.sum(axis=0).clip(1) @ own.sum(axis=0))[item]
    expected_words = word_totals / word_totals.sum(axis=0).clip(1) @ tokens
    words = has_word[[other for other in latest_times if other != item]].sum(axis=0)
    weak, strong = (np.log((words + prior) / (expected_words + prior)) for prior in (0.3, 2))
    repeats = [session for session, other in rows if other == item]
    end_times = {key[0]: time for key, time in sorted(rows.items(), key=lambda entry: entry[1])}
    session_count = len(end_times)
    purchases = shop_data.shop.purchases
    novelty_days = (purchases.time[purchases.item == item].min(initial=NOW) - end_times[0]) / DAY
    return [
        len(repeats) / (session_count + 1),
        sum(0.7**session for session in repeats),
        sum(2 ** ((end_times[session] - NOW) / (30 * DAY)) for session in repeats),
        np.log((len(repeats) + 0.3) / (expected + 0.3)),
        (len(rows) - len(latest_times)) / (len(rows) + 4),
        np.log1p(session_count),
        np.sqrt(expected),
        np.sqrt(expected / len(rows)),
        np.sign(novelty_days) * np.sqrt(abs(novelty_days)),
        weights[item] @ weak,
        weights[item] @ strong,
        has_word[item] @ strong,
        np.sqrt(weights[item] @ words / len(latest_times)),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_pair_features_match_reference(seed):
    shop_data = make_random_data(seed)
    users = [3, 0, USER_COUNT - 1, 3, 1]  # unsorted, repeated, and one with no purchase

    actual = compute_pair_features(compute_snapshot(shop_data), shop_data, users)

    expected = [
        [compute_reference(shop_data, user, item) for item in range(ITEM_COUNT)] for user in users
    ]
    np.testing.assert_allclose(actual, expected, rtol=0.03, atol=0.08)  # shares are rounded
    np.testing.assert_allclose(actual[..., :3], np.array(expected)[..., :3], rtol=1e-5)


def test_pair_features_keep_whole_order_at_history_limit():
    row_count = MAX_HISTORY_ROWS + 1
    shop_data = make_data([0] * row_count, [1] + [2] * MAX_HISTORY_ROWS, [DAY] * row_count)

    (features,) = compute_pair_features(compute_snapshot(shop_data), shop_data, [0])

    assert features[:3, 0].tolist() == [0, 0.5, 0.5]


def test_snapshot_weights_sessions_by_size_and_counts_repeats():
    # User 0 buys item 0 twice in one session with item 1, and again two weeks earlier.
    shop_data = make_data([0] * 4, [0, 0, 1, 0], [NOW - 1, NOW - 60, NOW - 1, NOW - 14 * DAY])

    values = compute_snapshot(shop_data).values.astype(float)

    np.testing.assert_allclose(np.expm1(values[:3, 1]) / 20, [0.5 + 0.5, 0.5, 0], rtol=0.01)
    np.testing.assert_allclose(np.expm1(values[:3, 5]), [1, 1, 0], rtol=0.01)
    np.testing.assert_allclose(values[:3, 6], [1 / 6, 0, 0], rtol=0.01)


def test_remove_group_zeroes_only_its_pair_features():
    shop_data = make_random_data(0)
    snapshot = compute_snapshot(shop_data).remove_group("words", ())

    is_used = compute_pair_features(snapshot, shop_data, [0, 1]).any(axis=(0, 1))

    assert is_used.tolist() == [True] * 9 + [False] * 4
