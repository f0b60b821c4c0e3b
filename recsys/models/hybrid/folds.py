"""Cross-fitting folds, which separate training examples from the rows behind their accept rates."""

from collections.abc import Iterator

import numpy as np

from recsys.arrays import Bools
from recsys.data.social_graph import Impressions
from recsys.errors import DataError

FOLD_COUNT = 5
MAX_EXAMPLE_COUNT = 200_000  # impressions, which suffice for about a dozen weights


def iter_training_folds(
    log: Impressions, variant: str, seed: int
) -> Iterator[tuple[Impressions, Bools]]:
    """Yield each fold's examples, with a mask of the rows of `log` that are outside the fold.

    Rows are assigned to folds at random. A ranking list is one user's impressions in one fold.

    Raises:
        DataError: If no list has both an accepted and a rejected impression.
    """
    rng = np.random.default_rng([seed, FOLD_COUNT])
    fold_by_row = rng.integers(FOLD_COUNT, size=len(log))
    remaining_count = MAX_EXAMPLE_COUNT
    for fold in range(FOLD_COUNT):
        if remaining_count <= 0:
            break
        examples = _sample_mixed_label_users(log[fold_by_row == fold], remaining_count, rng)
        if len(examples):
            remaining_count -= len(examples)
            yield examples, fold_by_row != fold
    if remaining_count == MAX_EXAMPLE_COUNT:
        raise DataError(
            f"{variant} has too little to learn from: the training split needs users with several "
            "accepted and rejected impressions; try variants=[hybrid]"
        )


def _sample_mixed_label_users(
    impressions: Impressions, target_count: int, rng: np.random.Generator
) -> Impressions:
    """Select users who have both labels, and sample them down to about `target_count` rows."""
    user_offsets = impressions.get_user_offsets()
    row_counts = impressions.count_per_user()
    accept_counts = np.add.reduceat(impressions.accepted.astype(np.int64), user_offsets)
    has_both_labels = (accept_counts > 0) & (accept_counts < row_counts)
    is_sampled = rng.random(len(user_offsets)) * row_counts[has_both_labels].sum() < target_count
    return impressions[(has_both_labels & is_sampled).repeat(row_counts)]
