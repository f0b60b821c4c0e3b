"""The argument types with which the default variants call each kernel, in order of first use.

They serve only to fill numba's cache in advance. A call with other types compiles its own version.
"""

from typing import Any

from numba import types

from recsys.kernels import (
    affinity,
    attention,
    candidates,
    cooccurrence,
    copurchase,
    cosines,
    link_prediction,
    realtime,
    trees,
)


def list_signatures() -> list[tuple[Any, tuple[Any, ...]]]:
    """Return pairs of a kernel and the numba types of its arguments."""
    integer, boolean = types.int64, types.boolean
    ints, int_matrix = types.int64[::1], types.int64[:, ::1]
    int32s, byte_matrix = types.int32[::1], types.uint8[:, ::1]
    floats, matrix, tensor = types.float32[::1], types.float32[:, ::1], types.float32[:, :, ::1]
    float64_matrix = types.float64[:, ::1]

    def make_read_only(array_type: Any) -> Any:
        return array_type.copy(readonly=True)

    events = types.UniTuple(ints, 3)
    index = types.UniTuple(make_read_only(ints), 3)
    tiers = types.UniTuple(index, 2)
    read_only_matrix = make_read_only(matrix)
    word_weights = types.Tuple([make_read_only(array) for array in (int32s, int32s, floats)])
    shares = types.Tuple([make_read_only(byte_matrix), make_read_only(byte_matrix), floats])
    splits = types.Tuple([byte_matrix, int_matrix, byte_matrix])
    return [
        (cooccurrence._count_pairs, (int32s, int32s, ints, int32s, integer)),
        (candidates.select_candidates, (integer, events, events, ints, int_matrix)),
        (copurchase.count_rows_before, (index, ints, integer)),
        (copurchase.score_walks, (index, index, ints, ints, int_matrix, integer, integer, integer)),
        (realtime.compute_recency, (tiers, int_matrix, ints, ints, ints)),
        (realtime.compute_cooccurrences, (tiers, tiers, ints, int_matrix, ints, integer, integer)),
        (
            realtime.compute_distances,
            (tiers, read_only_matrix, boolean, ints, int_matrix, ints, integer),
        ),
        (
            affinity.compute_affinities,
            (index, index, word_weights, shares, ints, ints, int_matrix, integer),
        ),
        (cosines.compute_cosines, (float64_matrix, read_only_matrix, make_read_only(int_matrix))),
        (link_prediction.accumulate_link_gradient, (matrix, matrix, int_matrix, boolean)),
        (attention.compute_attention, (byte_matrix, floats, tensor, tensor)),
        (attention.compute_attention, (matrix, floats, tensor, tensor)),
        (attention.compute_query_gradients, (byte_matrix, tensor, tensor, tensor)),
        (attention.compute_query_gradients, (matrix, tensor, tensor, tensor)),
        (trees.compute_bins, (read_only_matrix, int32s, floats, matrix)),
        (trees.sum_trees, (byte_matrix, integer, splits, float64_matrix)),
    ]
