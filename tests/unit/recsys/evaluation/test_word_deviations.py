import numpy as np
import pytest
from scipy import sparse

from recsys.data.shop import UNBOUNDED_WINDOW, Items, Purchases, SaleGaps
from recsys.data.times import HOUR
from recsys.evaluation.word_deviations import (
    WEEK_HOURS,
    compute_post_deviations,
    compute_purchase_deviations,
)


def test_compute_post_deviations_removes_weekly_rhythm_and_keeps_burst():
    hours = np.arange(8 * WEEK_HOURS)
    totals = 1000.0 + hours
    shares = 0.01 + 0.1 * (hours % 24 == 8) + 0.02 * (hours % WEEK_HOURS < 48)
    counts = np.column_stack([shares * totals] * 2)
    counts[700, 1] += 100

    deviations = compute_post_deviations(counts, totals).counts

    assert np.abs(deviations[:, 0]).max() < 0.025 * counts[:, 0].max()
    assert deviations[700, 1] == pytest.approx(100, rel=0.2)


def test_compute_purchase_deviations_ignores_sale_windows_and_gaps():
    hours = range(1000, 1400)
    ids = np.array(["always", "relisted"], object)
    starts, ends = np.array([UNBOUNDED_WINDOW, (1100 * HOUR, 1300 * HOUR)]).T
    gaps = SaleGaps(np.array([1]), np.array([1150 * HOUR]), np.array([1200 * HOUR]))
    items = Items(ids, ids, starts, ends, gaps)
    item_indices = np.tile([0] * 19 + [1], len(hours))
    times = np.repeat(hours, 20) * HOUR
    purchases = Purchases(np.zeros_like(times), item_indices, times)
    purchases = purchases[items.is_on_sale_at(item_indices, times)]

    deviations = compute_purchase_deviations(items, purchases, sparse.eye_array(2).tocsr(), hours)

    assert deviations.totals.sum() == len(purchases)
    assert np.abs(deviations.counts).max() < 0.05
