"""Cosines with gathered rows, for which NumPy would need a large temporary array."""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints

_MIN_NORM = 1e-12


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def compute_cosines(queries: Floats, vectors: Floats, candidates: Ints) -> Floats:
    """Return the float32 cosines of each float64 query and its candidates' rows of `vectors`.

    A vector of zeros gives 0. Equal vectors give equal results at any position in `candidates`.
    """
    cosines = np.empty(candidates.shape, np.float32)
    for request in range(len(candidates)):
        query_square = 0.0
        for axis in range(queries.shape[1]):
            query_square += queries[request, axis] ** 2
        query_norm = max(np.sqrt(query_square), _MIN_NORM)
        for column in range(candidates.shape[1]):
            item = candidates[request, column]
            product = item_square = 0.0
            for axis in range(vectors.shape[1]):
                value = np.float64(vectors[item, axis])
                product += value * queries[request, axis]
                item_square += value * value
            cosines[request, column] = product / (query_norm * max(np.sqrt(item_square), _MIN_NORM))
    return cosines
