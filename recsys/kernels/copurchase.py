"""Features of the purchases before one time that all requests share."""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints
from recsys.kernels.purchase_index import Index, compile_helper, find_rows_before

PAIR_FEATURE_COUNT = 7
_HOUR = 3600
_DAY = 24 * _HOUR


@njit(cache=True, nogil=True)
def count_rows_before(index: Index, keys: Ints, now: int) -> Ints:
    """Return the number of rows of each of `keys` before `now`."""
    counts = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        start, end = find_rows_before(index, key, now)
        counts[position] = end - start
    return counts


@njit(cache=True, nogil=True, error_model="numpy")
def score_walks(
    by_user: Index,
    by_item: Index,
    users: Ints,
    skipped_items: Ints,
    candidates: Ints,
    now: int,
    history_limit: int,
    row_limit: int,
) -> Floats:
    """Score the walks user → purchased item → other buyer → candidate, and repeat purchases.

    No walk of a request starts at its entry in `skipped_items`. Consecutive requests with the same
    user and skipped item share the first half of their walks.

    Args:
        history_limit: The number of a user's latest purchases from which walks start.
        row_limit: The number of latest purchases of an item in a walk, and of a user's repeats.

    Returns:
        (requests, candidates, PAIR_FEATURE_COUNT). Columns 0 to 4 weight a walk: by node degrees
        only, by the recency of the user's purchase, by the rarity of the item, by the recency of
        the candidate's sale, and by the time between the other buyer's two purchases. The constant
        factors scale each to about 1. Columns 5 and 6 are the count and the recency of the user's
        own purchases of the candidate.
    """
    user_offsets, user_items, user_times = by_user
    item_offsets, buyers, buyer_times = by_item
    features = np.zeros((*candidates.shape, PAIR_FEATURE_COUNT), np.float32)
    repeat_counts = np.zeros(len(item_offsets), np.int32)
    repeat_times = np.empty(len(item_offsets), np.int64)
    # Each buyer that a walk reaches gets a slot from 1 on, so only `slots` must be initialized.
    slots = np.zeros(len(user_offsets), np.int32)
    slot_buyers = np.empty(len(slots), np.int64)
    shared_item_times = np.empty(len(slots), np.int64)
    buyer_weights = np.empty(len(slots), np.float64)
    similarities = np.empty((len(slots), 3), np.float32)  # to the current user
    slot_count = repeat_start = user_end = 0
    for request, user in enumerate(users):
        skipped_item = skipped_items[request]
        if not request or user != users[request - 1] or skipped_item != skipped_items[request - 1]:
            for slot in range(1, slot_count + 1):
                slots[slot_buyers[slot]] = 0
            slot_count = 0
            for user_row in range(repeat_start, user_end):
                repeat_counts[user_items[user_row]] = 0
            repeat_start, user_end = _find_latest_rows(by_user, user, now, row_limit)
            for user_row in range(repeat_start, user_end):
                repeat_counts[user_items[user_row]] += 1
                repeat_times[user_items[user_row]] = user_times[user_row]

            history_start, _ = _find_latest_rows(by_user, user, now, history_limit)
            history_weight = 1 / np.sqrt(user_end - history_start)
            for user_row in range(history_start, user_end):
                if user_items[user_row] == skipped_item:
                    continue
                start, end = _find_latest_rows(by_item, user_items[user_row], now, row_limit)
                item_weight = 1 / np.sqrt(end - start)
                age_weeks = (now - user_times[user_row]) / (7 * _DAY)
                recency = 1 / (user_end - user_row) / (1 + age_weeks)
                for item_row in range(start, end):
                    buyer = buyers[item_row]
                    if buyer == user:
                        continue
                    slot = slots[buyer]
                    if not slot:
                        slot_count += 1
                        slot = slots[buyer] = slot_count
                        slot_buyers[slot] = buyer
                        buyer_start, buyer_end = find_rows_before(by_user, buyer, now)
                        buyer_weights[slot] = 1 / np.sqrt(buyer_end - buyer_start)
                        similarities[slot, 0] = similarities[slot, 1] = similarities[slot, 2] = 0
                    weight = item_weight * buyer_weights[slot]
                    similarities[slot, 0] += weight * history_weight
                    similarities[slot, 1] += weight * recency
                    similarities[slot, 2] += weight * weight
                    shared_item_times[slot] = buyer_times[item_row]

        for column in range(candidates.shape[1]):
            item = candidates[request, column]
            if repeat_counts[item]:
                features[request, column, 5] = repeat_counts[item]
                features[request, column, 6] = 1000 / (1 + (now - repeat_times[item]) / _HOUR)
            if not slot_count:
                continue
            total = recent_total = rare_total = recent_sale_total = interval_total = 0.0
            start, end = _find_latest_rows(by_item, item, now, row_limit)
            for item_row in range(start, end):
                slot = slots[buyers[item_row]]
                if slot:
                    time = buyer_times[item_row]
                    interval = abs(shared_item_times[slot] - time)
                    total += similarities[slot, 0]
                    recent_total += similarities[slot, 1]
                    rare_total += similarities[slot, 2]
                    recent_sale_total += similarities[slot, 0] / np.float64(3 * _DAY + now - time)
                    interval_total += similarities[slot, 1] / np.float64(_DAY + interval)
            features[request, column, 0] = 30 * total
            features[request, column, 1] = 30 * recent_total
            features[request, column, 2] = 300 * rare_total
            features[request, column, 3] = 100 * 3 * _DAY * recent_sale_total
            features[request, column, 4] = 100 * _DAY * interval_total
    return features


@compile_helper
def _find_latest_rows(index: Index, key: int, now: int, limit: int) -> tuple[int, int]:
    """Return the range `[start, end)` of the last `limit` rows of `key` before `now`."""
    start, end = find_rows_before(index, key, now)
    return max(start, end - limit), end
