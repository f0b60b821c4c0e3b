"""Features of the purchases before each request's own cutoff time.

Purchases are in two tiers: those of a model version, and those that a server has received since.
The results don't depend on which tier has a row, nor on the order of rows with equal times.
"""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints
from recsys.kernels.purchase_index import (
    Index,
    compile_helper,
    find_first_row_from,
    find_rows_before,
)

type Tiers = tuple[Index, Index]
type TierRows = tuple[int, int, int, int]  # a range `[start, end)` of rows in each tier

NEVER_SECONDS = 1e8
_HOUR = 3600
_EMPTY_MEAN = 0.1
_MIN_DISTANCE = 1e-9  # a smaller one is a rounding error
# Walks have integer weights, so that subtracting one leaves no rounding error to learn from.
_WEIGHT_SCALE = 2**30
_WEIGHT_COUNT = 3
# The columns of `buyer_states` that follow the weights.
_BUYER, _VISIT = range(_WEIGHT_COUNT, _WEIGHT_COUNT + 2)


@njit(cache=True, nogil=True)
def compute_recency(tiers: Tiers, keys: Ints, cutoffs: Ints, windows: Ints, ranks: Ints) -> Floats:
    """Describe the rows of each key before the cutoff of its request.

    Args:
        keys: (requests, keys per request).
        cutoffs: (requests,) Unix times.
        windows: Ascending durations in seconds.
        ranks: Ascending positions from the latest row, which is 1.

    Returns:
        (requests, keys per request, windows + ranks + 2): the row count in each window and in all,
        then the seconds since the row at each rank and since the first.
    """
    output = np.empty((*keys.shape, len(windows) + len(ranks) + 2), np.float32)
    values, times = _create_row_buffers(tiers)
    first_times, second_times = tiers[0][2], tiers[1][2]
    for request, cutoff in enumerate(cutoffs):
        for column in range(keys.shape[1]):
            key = keys[request, column]
            rows = _find_tier_rows(tiers, key, cutoff)
            first_start, first_end, second_start, second_end = rows
            first_row, second_row = first_end, second_end
            for index in range(len(windows)):
                time = cutoff - windows[index]
                first_row = find_first_row_from(first_times, first_start, first_row, time)
                second_row = find_first_row_from(second_times, second_start, second_row, time)
                output[request, column, index] = first_end - first_row + second_end - second_row
            output[request, column, len(windows)] = _count_rows(rows)
            row_count = _read_latest_rows(tiers, rows, ranks[-1], values, times, False)
            for index in range(len(ranks)):
                rank = ranks[index]
                seconds = cutoff - times[rank - 1] if rank <= row_count else NEVER_SECONDS
                output[request, column, len(windows) + 1 + index] = seconds
            earliest_time = min(
                first_times[first_start] if first_start < first_end else cutoff,
                second_times[second_start] if second_start < second_end else cutoff,
            )
            output[request, column, -1] = cutoff - earliest_time if row_count else NEVER_SECONDS
    return output


@njit(cache=True, nogil=True, error_model="numpy")
def compute_cooccurrences(
    by_user: Tiers,
    by_item: Tiers,
    users: Ints,
    candidates: Ints,
    cutoffs: Ints,
    history_length: int,
    buyer_limit: int,
) -> Floats:
    """Score the walks user → latest items → their latest buyers → candidate.

    No walk starts at the candidate. A walk's weight is one over the square root of its item's
    buyer count and of its buyer's purchase count. Consecutive requests with equal users and
    cutoffs share the first half of their walks.

    Returns:
        (requests, candidates, 5): the sum of all walks; that sum with each weighted by the recency
        of the user's purchase; the walks from the user's very latest items; the walks weighted by
        the recency of the candidate's sale; and the first sum over the square root of the
        candidate's buyer count, which is a cosine.
    """
    output = np.zeros((*candidates.shape, 5), np.float32)
    user_count = max(len(by_user[0][0]), len(by_user[1][0]))
    # Each buyer that a walk reaches gets a slot from 1 on, so only `slots` must be initialized.
    slots = np.zeros(user_count, np.int32)
    buyer_states = np.empty((user_count, _VISIT + 1), np.int64)
    buyer_scales = np.empty(user_count, np.float64)
    items, item_times = _create_row_buffers(by_user)
    buyers, buyer_times = _create_row_buffers(by_item)
    # Likewise for the items at which walks start. An item's slot is 1 + its row in `items`.
    item_slots = np.zeros(len(by_item[0][0]), np.int32)
    item_weights = np.empty((len(items) + 1, _WEIGHT_COUNT), np.int64)
    for index in range(_WEIGHT_COUNT):
        item_weights[0, index] = 0
    item_count = slot_count = visit_stamp = 0
    for request, cutoff in enumerate(cutoffs):
        user = users[request]
        if not request or user != users[request - 1] or cutoff != cutoffs[request - 1]:
            for slot in range(1, slot_count + 1):
                slots[buyer_states[slot, _BUYER]] = 0
            slot_count = 0
            for row in range(item_count):
                item_slots[items[row]] = 0
            rows = _find_tier_rows(by_user, user, cutoff)
            item_count = _read_latest_rows(by_user, rows, history_length, items, item_times, True)
            for row in range(item_count):
                if item_slots[items[row]]:  # only the latest purchase of an item counts
                    continue
                item_slot = item_slots[items[row]] = row + 1
                rows = _find_tier_rows(by_item, items[row], cutoff)
                count = _read_latest_rows(by_item, rows, buyer_limit, buyers, buyer_times, True)
                for index, factor in enumerate(_weigh_purchase(item_times, row, cutoff)):
                    item_weights[item_slot, index] = _WEIGHT_SCALE * factor / np.sqrt(count)
                visit_stamp += 1
                for buyer_row in range(count):
                    buyer = buyers[buyer_row]
                    slot = slots[buyer]
                    if buyer == user or (slot and buyer_states[slot, _VISIT] == visit_stamp):
                        continue
                    if not slot:
                        slot_count += 1
                        slot = slots[buyer] = slot_count
                        buyer_states[slot, _BUYER] = buyer
                        degree = _count_rows(_find_tier_rows(by_user, buyer, cutoff))
                        buyer_scales[slot] = 1 / (_WEIGHT_SCALE * np.sqrt(degree))
                        for index in range(_WEIGHT_COUNT):
                            buyer_states[slot, index] = 0
                    buyer_states[slot, _VISIT] = visit_stamp
                    for index in range(_WEIGHT_COUNT):
                        buyer_states[slot, index] += item_weights[item_slot, index]
        for column in range(candidates.shape[1] if slot_count else 0):
            item = candidates[request, column]
            item_slot = item_slots[item]
            rows = _find_tier_rows(by_item, item, cutoff)
            count = _read_latest_rows(by_item, rows, buyer_limit, buyers, buyer_times, True)
            total = recent_total = latest_total = recent_sale_total = 0.0
            visit_stamp += 1
            for buyer_row in range(count):
                slot = slots[buyers[buyer_row]]
                if not slot or buyer_states[slot, _VISIT] == visit_stamp:
                    continue
                buyer_states[slot, _VISIT] = visit_stamp
                scale = buyer_scales[slot]
                weight = scale * (buyer_states[slot, 0] - item_weights[item_slot, 0])
                total += weight
                recent_total += scale * (buyer_states[slot, 1] - item_weights[item_slot, 1])
                latest_total += scale * (buyer_states[slot, 2] - item_weights[item_slot, 2])
                recent_sale_total += weight * _HOUR / (_HOUR + cutoff - buyer_times[buyer_row])
            output[request, column, 0] = total
            output[request, column, 1] = recent_total
            output[request, column, 2] = latest_total
            output[request, column, 3] = recent_sale_total
            output[request, column, 4] = total / np.sqrt(max(count, 1))
    return output


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def compute_distances(
    by_user: Tiers,
    vectors: Floats,
    uses_cosine: bool,
    users: Ints,
    candidates: Ints,
    cutoffs: Ints,
    history_length: int,
) -> Floats:
    """Compare each candidate's vector with the mean of the user's other latest items.

    Args:
        vectors: (items, size).
        uses_cosine: Whether a distance is 1 minus the cosine, or else the squared Euclidean one.

    Returns:
        (requests, candidates, 3): a distance for each weight of `_weigh_purchase`.
    """
    output = np.empty((*candidates.shape, _WEIGHT_COUNT), np.float32)
    items, times = _create_row_buffers(by_user)
    is_in_history = np.zeros(len(vectors), np.bool_)
    size = vectors.shape[1]
    # The means of all the latest items, and of those other than the candidate.
    means = np.empty((2, _WEIGHT_COUNT, size + 1))
    has_shared_means = False
    item_count = 0
    for request, cutoff in enumerate(cutoffs):
        user = users[request]
        if not request or user != users[request - 1] or cutoff != cutoffs[request - 1]:
            for row in range(item_count):
                is_in_history[items[row]] = False
            rows = _find_tier_rows(by_user, user, cutoff)
            item_count = _read_latest_rows(by_user, rows, history_length, items, times, True)
            for row in range(item_count):
                is_in_history[items[row]] = True
            has_shared_means = False
        for column in range(candidates.shape[1]):
            item = candidates[request, column]
            slot = 1 if is_in_history[item] else 0
            if slot or not has_shared_means:
                _average_vectors(vectors, items[:item_count], times, cutoff, item, means[slot])
                has_shared_means |= not slot
            item_square = plain_product = recent_product = latest_product = 0.0
            for axis in range(size):
                value = np.float64(vectors[item, axis])
                item_square += value * value
                plain_product += value * means[slot, 0, axis]
                recent_product += value * means[slot, 1, axis]
                latest_product += value * means[slot, 2, axis]
            for index, product in enumerate((plain_product, recent_product, latest_product)):
                mean_square = means[slot, index, size]
                if uses_cosine:
                    distance = 1 - product / max(np.sqrt(item_square * mean_square), 1e-12)
                else:
                    distance = item_square - 2 * product + mean_square
                output[request, column, index] = distance if distance > _MIN_DISTANCE else 0
    return output


@compile_helper
def _weigh_purchase(times: Ints, row: int, cutoff: int) -> tuple[float, float, float]:
    """Return a constant, the recency of a row of `_read_latest_rows`, and if it is the latest."""
    return 1.0, 1 / (1 + (cutoff - times[row]) / _HOUR), 1.0 if times[row] == times[0] else 0.0


@compile_helper
def _average_vectors(
    vectors: Floats, items: Ints, times: Ints, cutoff: int, excluded_item: int, means: Floats
) -> None:
    """Write the mean vector of `items` other than `excluded_item`, under each weighting.

    Each row of `means` ends with its squared length.

    With no such item, the mean is a constant vector. A special distance would reveal the
    exclusion.
    """
    first_row = 0
    while first_row < len(items) and items[first_row] == excluded_item:
        first_row += 1
    other_times = times[first_row:]
    for index in range(_WEIGHT_COUNT):
        total_weight = 0.0
        for axis in range(means.shape[1]):
            means[index, axis] = 0
        for row, item in enumerate(items[first_row:]):
            weight = _weigh_purchase(other_times, row, cutoff)[index] * (item != excluded_item)
            total_weight += weight
            for axis in range(vectors.shape[1] if weight else 0):
                means[index, axis] += weight * vectors[item, axis]
        for axis in range(vectors.shape[1]):
            means[index, axis] = means[index, axis] / total_weight if total_weight else _EMPTY_MEAN
            means[index, -1] += means[index, axis] ** 2


@njit()
def _create_row_buffers(tiers: Tiers) -> tuple[Ints, Ints]:
    """Return arrays that can hold any key's values and times. Unused pages cost no memory."""
    row_count = len(tiers[0][1]) + len(tiers[1][1])
    return np.empty(row_count, np.int64), np.empty(row_count, np.int64)


@compile_helper
def _find_tier_rows(tiers: Tiers, key: int, cutoff: int) -> TierRows:
    """Return the rows of `key` before `cutoff`."""
    return find_rows_before(tiers[0], key, cutoff) + find_rows_before(tiers[1], key, cutoff)


@compile_helper
def _count_rows(rows: TierRows) -> int:
    return rows[1] - rows[0] + rows[3] - rows[2]


@compile_helper
def _read_latest_rows(
    tiers: Tiers, rows: TierRows, limit: int, values: Ints, times: Ints, keeps_ties: bool
) -> int:
    """Write the latest `limit` of `rows`, latest first. Return their count.

    With `keeps_ties`, every row with the time of the last one is included.
    """
    (_, first_values, first_times), (_, second_values, second_times) = tiers
    first_start, first_row, second_start, second_row = rows
    row_count = _count_rows(rows)
    for count in range(row_count):
        if second_row == second_start or (
            first_row > first_start and first_times[first_row - 1] > second_times[second_row - 1]
        ):
            first_row -= 1
            values[count] = first_values[first_row]
            times[count] = first_times[first_row]
        else:
            second_row -= 1
            values[count] = second_values[second_row]
            times[count] = second_times[second_row]
        if count >= limit and not (keeps_ties and times[count] == times[count - 1]):
            return count
    return row_count
