"""Selection of each request's k-th candidate while items go on and off sale."""

import numpy as np
from numba import njit

from recsys.arrays import Ints

type SaleChanges = tuple[Ints, Ints, Ints]  # times in order, pool indices, and 1 (off) or -1 (on)
type Exclusions = tuple[Ints, Ints, Ints]  # each request's start and end in the pool indices


@njit(cache=True, nogil=True)
def select_candidates(
    pool_size: int, changes: SaleChanges, exclusions: Exclusions, times: Ints, ranks: Ints
) -> tuple[Ints, Ints]:
    """Look up candidates by rank, in O(log pool_size) each.

    A pool index is a candidate of a request if it is on sale at the request's time and is not
    among its exclusions. Every index is on sale before its first change.

    Args:
        pool_size: Number of items that are on sale at any of `times`.
        changes: When pool indices go on and off sale.
        exclusions: The pool indices that each request excludes.
        times: (requests,) in ascending order.
        ranks: (requests, k) ranks from 0 among each request's candidates in pool order.

    Returns:
        (requests, k) pool indices, -1 for a rank beyond the last candidate, and (requests,)
        numbers of candidates.
    """
    change_times, change_indices, change_steps = changes
    starts, ends, excluded = exclusions
    blockers = np.zeros(pool_size, np.int64)  # the number of reasons to exclude each index
    nodes = np.arange(pool_size + 1)
    tree = nodes & -nodes  # a Fenwick tree over `blockers == 0`
    selected = np.full(ranks.shape, -1, np.int64)
    counts = np.zeros(len(times), np.int64)
    count = pool_size
    next_change = start = end = 0
    for request, time in enumerate(times):
        while next_change < len(change_times) and change_times[next_change] <= time:
            count += _update_blockers(
                tree, blockers, change_indices[next_change], change_steps[next_change]
            )
            next_change += 1
        if starts[request] != start or ends[request] != end:  # an order's lines share exclusions
            for index in excluded[start:end]:
                count += _update_blockers(tree, blockers, index, -1)
            start, end = starts[request], ends[request]
            for index in excluded[start:end]:
                count += _update_blockers(tree, blockers, index, 1)
        counts[request] = count
        for column, rank in enumerate(ranks[request]):
            if rank < count:
                selected[request, column] = _find_rank(tree, rank)
    return selected, counts


@njit(cache=True)
def _update_blockers(tree: Ints, blockers: Ints, index: int, step: int) -> int:
    """Add `step` to an index's blockers, and return the change in the number of candidates."""
    change = int(blockers[index] + step == 0) - int(blockers[index] == 0)
    blockers[index] += step
    node = index + 1
    while change and node < len(tree):
        tree[node] += change
        node += node & -node
    return change


@njit(cache=True)
def _find_rank(tree: Ints, rank: int) -> int:
    """Return the pool index of the candidate with `rank`, by descending the Fenwick tree."""
    step = 1
    while 2 * step < len(tree):
        step *= 2
    index = 0
    while step:
        if index + step < len(tree) and tree[index + step] <= rank:
            index += step
            rank -= tree[index]
        step //= 2
    return index
