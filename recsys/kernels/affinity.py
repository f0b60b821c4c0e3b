"""Compares a user's purchases of an item, and of its words, with everyone's at the same times."""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints
from recsys.kernels.purchase_index import Index, compile_helper, find_rows_before

FEATURE_COUNT = 13
MAX_HISTORY_ROWS = 5000  # of a user's latest purchases
SESSION_GAP_SECONDS = 3600
_DAY = 86_400
_SESSION_DECAY = 0.7
_HALF_LIFE_SECONDS = 30 * _DAY
_WEAK_PRIOR, _STRONG_PRIOR = 0.3, 2.0  # purchases added to both sides of a ratio
# The columns of `item_states`.
_SESSIONS, _SESSION_RECENCY, _TIME_RECENCY, _LAST_SESSION = range(4)


@njit(cache=True, nogil=True, error_model="numpy")
def compute_affinities(
    by_user: Index,
    by_item: Index,
    item_words: tuple[Ints, Ints, Floats],
    shares: tuple[Ints, Ints, Floats],
    period_starts: Ints,
    users: Ints,
    candidates: Ints,
    now: int,
) -> Floats:
    """Return (requests, candidates, FEATURE_COUNT) features of the purchases before `now`.

    Args:
        item_words: The CSR arrays of the (items, words) weights.
        shares: (items, periods) and (words, periods) codes, and the share of all sales that each
            code stands for.
        period_starts: Descending Unix times. An earlier purchase is in the last period.
        users: (requests,) in an order in which equal users are consecutive.
    """
    _, items, times = by_user
    item_offsets, _, item_times = by_item
    word_offsets, words, word_weights = item_words
    item_codes, word_codes, share_by_code = shares
    period_count = len(period_starts) + 1
    output = np.zeros((*candidates.shape, FEATURE_COUNT), np.float32)
    item_states = np.zeros((len(item_codes), 4), np.float32)
    word_counts = np.zeros(len(word_codes), np.float32)
    purchase_counts = np.zeros(period_count, np.float32)
    token_counts = np.zeros(period_count, np.float32)
    start = end = session_count = distinct_count = 0
    for request, user in enumerate(users):
        if not request or user != users[request - 1]:
            for item in items[start:end]:
                item_states[item] = 0
                for entry in range(word_offsets[item], word_offsets[item + 1]):
                    word_counts[words[entry]] = 0
            purchase_counts[:] = token_counts[:] = 0
            first_row, end = find_rows_before(by_user, user, now)
            start = max(first_row, end - MAX_HISTORY_ROWS)
            while first_row < start < end and times[start - 1] == times[start]:
                start -= 1  # an order is never split, since its lines are in no fixed order
            session_count = distinct_count = period = 0
            session_weight = time_weight = 0.0
            for row in range(end - 1, start - 1, -1):
                item = items[row]
                if row == end - 1 or times[row + 1] - times[row] > SESSION_GAP_SECONDS:
                    session_weight = _SESSION_DECAY**session_count
                    time_weight = 2 ** ((times[row] - now) / _HALF_LIFE_SECONDS)
                    session_count += 1
                if item_states[item, _LAST_SESSION] == session_count:
                    continue
                while period < period_count - 1 and times[row] < period_starts[period]:
                    period += 1
                purchase_counts[period] += 1
                if not item_states[item, _SESSIONS]:
                    distinct_count += 1
                    token_counts[period] += word_offsets[item + 1] - word_offsets[item]
                    for entry in range(word_offsets[item], word_offsets[item + 1]):
                        word_counts[words[entry]] += 1
                item_states[item, _SESSIONS] += 1
                item_states[item, _SESSION_RECENCY] += session_weight
                item_states[item, _TIME_RECENCY] += time_weight
                item_states[item, _LAST_SESSION] = session_count
        if start == end:
            continue
        purchase_count = purchase_counts.sum()
        repeat_rate = (purchase_count - distinct_count) / (purchase_count + 4)
        log_session_count = np.log1p(session_count)
        for column in range(candidates.shape[1]):
            item = candidates[request, column]
            sessions = item_states[item, _SESSIONS]
            expected = np.float32(0)
            for period in range(period_count):
                expected += purchase_counts[period] * share_by_code[item_codes[item, period]]
            first_sale_time = now
            if item_offsets[item] < item_offsets[item + 1]:
                first_sale_time = min(now, item_times[item_offsets[item]])
            novelty_days = (first_sale_time - times[end - 1]) / _DAY
            weak_lift = strong_lift = total_lift = overlap = np.float32(0)
            for entry in range(word_offsets[item], word_offsets[item + 1]):
                word = words[entry]
                count = word_counts[word] - np.float32(sessions > 0)  # of the other items
                word_expected = np.float32(0)
                for period in range(period_count):
                    word_expected += token_counts[period] * share_by_code[word_codes[word, period]]
                lift = _compute_lift(count, word_expected, _STRONG_PRIOR)
                total_lift += lift
                strong_lift += word_weights[entry] * lift
                weak_lift += word_weights[entry] * _compute_lift(count, word_expected, _WEAK_PRIOR)
                overlap += word_weights[entry] * count
            output[request, column, 0] = sessions / (session_count + 1)
            output[request, column, 1] = item_states[item, _SESSION_RECENCY]
            output[request, column, 2] = item_states[item, _TIME_RECENCY]
            output[request, column, 3] = _compute_lift(sessions, expected, _WEAK_PRIOR)
            output[request, column, 4] = repeat_rate
            output[request, column, 5] = log_session_count
            output[request, column, 6] = np.sqrt(expected)
            output[request, column, 7] = np.sqrt(expected / purchase_count)
            output[request, column, 8] = np.copysign(np.sqrt(abs(novelty_days)), novelty_days)
            output[request, column, 9] = weak_lift
            output[request, column, 10] = strong_lift
            output[request, column, 11] = total_lift
            output[request, column, 12] = np.sqrt(overlap / distinct_count)
    return output


@compile_helper
def _compute_lift(count: np.float32, expected: np.float32, prior: float) -> np.float32:
    lift: np.float32 = np.log(np.float32((count + prior) / (expected + prior)))
    return lift
