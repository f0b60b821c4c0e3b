"""The validation metric."""

import numpy as np

from benchmarks.accuracy_peer.export import Requests
from recsys.arrays import Floats

CUTOFF = 10


def compute_ndcg(requests: Requests, scores: Floats) -> float:
    """Return the mean NDCG@10 of (pairs,) `scores`. Ties get the expected value, as in Backdrop."""
    target_scores = scores[requests.is_target][requests.pair_requests]
    higher_counts, tied_counts = (
        np.bincount(requests.pair_requests[mask], minlength=len(requests.users))
        for mask in (scores > target_scores, scores == target_scores)
    )
    cumulative_gains = np.append(0, np.cumsum(1 / np.log2(np.arange(CUTOFF) + 2)))
    gains = cumulative_gains.take(higher_counts + tied_counts, mode="clip")
    gains -= cumulative_gains.take(higher_counts, mode="clip")
    return float(np.mean(gains / tied_counts))
