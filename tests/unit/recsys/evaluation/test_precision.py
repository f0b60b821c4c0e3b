from itertools import permutations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.social_graph import Impressions
from recsys.evaluation.precision import compute_average_precision
from tests.support import reference_hybrid

USER_ROWS = st.lists(st.tuples(st.booleans(), st.integers(0, 2)), min_size=1, max_size=6)


def evaluate_users(*rows_by_user):
    """Compute AP@3 from a list of (accepted, score) rows for each user."""
    users = np.repeat(np.arange(len(rows_by_user)), [len(rows) for rows in rows_by_user])
    accepted, scores = np.array([row for rows in rows_by_user for row in rows], float).T
    impressions = Impressions(users, np.arange(len(users)), accepted > 0)
    return compute_average_precision(impressions, scores)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([1, 0, 1, 1, 0], 0.56), ([1, 0, 1], 0.83), ([1, 0, 0], 1), ([0, 0, 1], 0.33), ([0, 0], 0)],
)
def test_compute_average_precision_matches_published_examples(labels, expected):
    rows = [(label, -rank) for rank, label in enumerate(labels)]

    assert evaluate_users(rows).round(2) == [expected]


@given(st.lists(USER_ROWS, min_size=1, max_size=4))
def test_compute_average_precision_averages_over_orders_of_ties(rows_by_user):
    def average_over_permutations(rows):
        rankings = (sorted(order, key=lambda row: -row[1]) for order in permutations(rows))
        return fmean(
            reference_hybrid.compute_average_precision([label for label, _ in ranking])
            for ranking in rankings
        )

    expected = [average_over_permutations(rows) for rows in rows_by_user]
    assert evaluate_users(*rows_by_user) == pytest.approx(expected)


def test_compute_average_precision_rejects_nan_score():
    with pytest.raises(FloatingPointError):
        evaluate_users([(1, 0.5), (0, np.nan)])
