import numpy as np
from scipy.spatial.distance import cdist

from recsys.arrays import to_read_only
from recsys.kernels.cosines import compute_cosines


def test_compute_cosines_matches_scipy_and_gives_0_for_zeros():
    rng = np.random.default_rng(0)
    queries, vectors = rng.normal(size=(3, 37)), rng.normal(size=(9, 37)).astype(np.float32)
    queries[0] = vectors[0] = 0
    candidates = rng.integers(9, size=(3, 20))

    actual = compute_cosines(
        queries, to_read_only(vectors, np.float32), to_read_only(candidates, np.int64)
    )

    expected = np.nan_to_num(1 - cdist(queries, vectors, "cosine"))
    np.testing.assert_allclose(actual, np.take_along_axis(expected, candidates, axis=1), atol=1e-7)
