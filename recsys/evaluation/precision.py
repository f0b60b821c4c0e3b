"""Average precision as defined by KDD Cup 2012, where a user may accept several impressions."""

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.data.social_graph import Impressions

RANK_CUTOFF = 3
MAP_METRIC = f"map@{RANK_CUTOFF}"


def sort_by_user_and_score(impressions: Impressions, scores: Floats) -> Ints:
    """Return the row indices that sort `impressions` by user and then by descending score."""
    return np.lexsort((-scores, impressions.user))


def compute_average_precision(impressions: Impressions, scores: Floats) -> Floats:
    """Compute AP@3 for each distinct user, in user order.

    AP@3 is the sum of the precision at each hit in the top 3, divided by min(accepted count, 3).
    It is 0 for a user who accepted nothing. Ties get the expected value over their orders, so a
    constant model scores at chance level.

    Raises:
        FloatingPointError: If a score is NaN or infinite.
    """
    if not np.isfinite(scores).all():
        raise FloatingPointError("the model returned a score that is NaN or infinite")
    user_starts = impressions.get_user_offsets()
    user_ends = np.append(user_starts[1:], len(impressions))
    order = sort_by_user_and_score(impressions, scores)
    hits_before = np.append(0, impressions.accepted[order].cumsum())  # by sorted row
    is_boundary = (np.diff(scores[order]) != 0) | (np.diff(impressions.user) != 0)
    tie_offsets = np.flatnonzero(np.r_[True, is_boundary, True])

    precision_sums = np.zeros(len(user_starts))
    for rank in range(RANK_CUTOFF):
        has_rank = user_starts + rank < user_ends
        row = np.minimum(user_starts + rank, user_ends - 1)
        tie_index = np.searchsorted(tie_offsets, row, "right") - 1
        tie_start = tie_offsets[tie_index]
        tie_size = tie_offsets[tie_index + 1] - tie_start
        hits_in_tie = hits_before[tie_start + tie_size] - hits_before[tie_start]
        hits_above_tie = hits_before[tie_start] - hits_before[user_starts]
        # If this row is a hit, the tie's other hits are uniform over its other rows.
        earlier_tied_hits = (row - tie_start) * (hits_in_tie - 1) / np.maximum(tie_size - 1, 1)
        expected_hits = hits_above_tie + 1 + earlier_tied_hits
        precision_sums += has_rank * hits_in_tie / tie_size * expected_hits / (rank + 1)
    accepted_counts = hits_before[user_ends] - hits_before[user_starts]
    average_precision: Floats = precision_sums / np.clip(accepted_counts, 1, RANK_CUTOFF)
    return average_precision
