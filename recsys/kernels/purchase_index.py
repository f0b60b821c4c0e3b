"""Searches in an index of purchases, for the kernels that compute pair features.

numba's cache does not detect changes to this file: delete `__pycache__` after editing it.
"""

from collections.abc import Callable
from typing import Any

from numba import njit

from recsys.arrays import Ints

# CSR layout: each key's row offset, then each row's value and time. A key's rows are in time order.
type Index = tuple[Ints, Ints, Ints]


def compile_helper[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, and that allocates no array.

    Without `_nrt=False`, each call would update every array's reference count atomically, which
    takes longer than a search. Omitting the wrappers for Python and C shortens compilation.
    """
    options: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    compiled: F = njit(error_model="numpy", forceinline=True, **options)(function)
    return compiled


@compile_helper
def find_first_row_from(times: Ints, start: int, end: int, time: int) -> int:
    """Return the first row in `[start, end)` whose time is at least `time`, or else `end`."""
    if start == end or times[end - 1] < time:  # the usual case in a server
        return end
    while start < end:
        middle = (start + end) >> 1
        if times[middle] < time:
            start = middle + 1
        else:
            end = middle
    return start


@compile_helper
def find_rows_before(index: Index, key: int, time: int) -> tuple[int, int]:
    """Return the range `[start, end)` of the rows of `key` before `time`."""
    offsets, _, times = index
    if key + 1 >= len(offsets):
        return 0, 0
    return offsets[key], find_first_row_from(times, offsets[key], offsets[key + 1], time)
