"""Hourly deviations of words' shares of the posts, and of the purchases, from their usual ones."""

import numpy as np
from scipy import ndimage, sparse

from recsys.arrays import Floats, Ints
from recsys.data.shop import Items, Purchases
from recsys.data.times import HOUR
from recsys.evaluation.cross_correlation import HourlyDeviations

WEEK_HOURS = 7 * 24
BASELINE_HOURS = 2 * WEEK_HOURS + 1  # the centered window over which a share is the usual one


def compute_post_deviations(counts: Floats, totals: Floats) -> HourlyDeviations:
    """Subtract from (hours, words) `counts` each word's trend and its daily and weekly rhythm.

    Args:
        counts: The posts that contain each word.
        totals: (hours,) the number of all posts.
    """
    deviations = _subtract_baseline(counts, totals[:, None])
    for hour_of_week in range(WEEK_HOURS):
        hours = slice(hour_of_week, None, WEEK_HOURS)
        mean_excess_shares = deviations[hours].sum(axis=0) / max(int(totals[hours].sum()), 1)
        deviations[hours] -= np.outer(totals[hours], mean_excess_shares)
    return HourlyDeviations(deviations, totals)


def compute_purchase_deviations(
    items: Items, purchases: Purchases, incidence: sparse.csr_array, hours: range
) -> HourlyDeviations:
    """Return the deviations of each word's purchases from what the items on sale explain.

    An item is expected to have a constant weight among the items on sale, so the start or end of
    a sale is no deviation.

    Args:
        items: The sale windows.
        purchases: Purchases within `hours`, each at a time when its item is on sale.
        incidence: (items, words) with 1 where an item's text contains the word.
        hours: The hours since the epoch that the result covers.
    """
    shape = len(hours), len(items.ids)
    coordinates = purchases.time // HOUR - hours.start, purchases.item
    sales = sparse.csr_array((np.ones(len(purchases)), coordinates), shape)
    totals = sales.sum(axis=1)
    changes = _build_availability_changes(items, hours)
    exposures = totals[::-1].cumsum()[::-1] @ changes  # all purchases while each item is on sale
    weight_changes = changes * (sales.sum(axis=0) / exposures.clip(1))
    word_weights = (weight_changes @ incidence).toarray().cumsum(axis=0)
    total_weights = weight_changes.sum(axis=1).cumsum()
    expected = word_weights * (totals / total_weights.clip(1e-9))[:, None]
    return HourlyDeviations(_subtract_baseline((sales @ incidence).toarray(), expected), totals)


def _build_availability_changes(items: Items, hours: range) -> sparse.csr_array:
    """Return (hours, items) with +1 where a sale starts and -1 where it has ended.

    An item counts as on sale in an hour if it is for any part of it.
    """

    def find_rows(times: Ints, round_up: bool) -> Ints:
        seconds = times.clip(hours.start * HOUR, hours.stop * HOUR) - hours.start * HOUR
        rows: Ints = (seconds + (HOUR - 1 if round_up else 0)) // HOUR
        return rows

    gaps = items.gaps
    gap_ends = find_rows(gaps.end, round_up=False)
    starts = np.append(find_rows(items.available_from, round_up=False), gap_ends)
    gap_starts = np.minimum(find_rows(gaps.start, round_up=True), gap_ends)
    ends = np.append(find_rows(items.available_until, round_up=True), gap_starts)
    columns = np.tile(np.append(np.arange(len(items.ids)), gaps.item), 2)
    signs = np.repeat([1.0, -1.0], len(starts))
    shape = len(hours) + 1, len(items.ids)
    return sparse.csr_array((signs, (np.append(starts, ends), columns)), shape)[:-1]


def _subtract_baseline(counts: Floats, expected: Floats) -> Floats:
    """Subtract `expected`, scaled to the sum of `counts` in the surrounding `BASELINE_HOURS`."""
    count_means, expected_means = (
        ndimage.uniform_filter1d(values, BASELINE_HOURS, axis=0, mode="constant")
        for values in (counts, expected)
    )
    return np.asarray(counts - expected * count_means / expected_means.clip(1e-9))
