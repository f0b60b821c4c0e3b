from types import SimpleNamespace

import numpy as np
import pytest

from recsys.data.shop import Purchases
from recsys.data.times import DAY
from recsys.evaluation.slices import SliceAssigner

TEST_START = 10 * DAY
REQUEST_TIME = 12 * DAY


def compute_request_masks(*other_rows):
    """Return the slices of user 0 buying item 1. Rows are (user, item, seconds after that)."""
    rows = sorted([*other_rows, (0, 1, 0)], key=lambda row: row[2])
    users, items, offsets = np.array(rows).T
    purchases = Purchases(users, items, REQUEST_TIME + offsets)
    shop = SimpleNamespace(
        purchases=purchases,
        user_ids=["a", "b"],
        items=SimpleNamespace(ids=["x", "y"]),
        timeline=SimpleNamespace(get_split_range=lambda _: (TEST_START, 2 * TEST_START)),
    )
    masks = SliceAssigner(shop, "test").compute_masks(purchases)
    return {name: mask[rows.index((0, 1, 0))] for name, mask in masks.items()}


@pytest.mark.parametrize(
    ("other_rows", "is_repeat"),
    [
        pytest.param([(0, 1, -5 * DAY)], True, id="before the test period"),
        pytest.param([(0, 1, -61)], True, id="earlier in the segment"),
        pytest.param([(0, 1, -DAY), (0, 1, -1)], True, id="earlier order and same order"),
        pytest.param([(0, 1, 0)], False, id="equal time"),
        pytest.param([(0, 1, -2)], False, id="line of the same order"),
        pytest.param([(0, 1, -60)], False, id="order that spans two rounded minutes"),
        pytest.param([(0, 1, DAY)], False, id="later purchase"),
        pytest.param([(1, 1, -DAY), (0, 0, -DAY), (1, 0, -DAY)], False, id="other pairs"),
    ],
)
def test_compute_masks_marks_repeat_only_after_earlier_order(other_rows, is_repeat):
    masks = compute_request_masks(*other_rows)

    assert (masks["repeat"], masks["first-time"]) == (is_repeat, not is_repeat)
