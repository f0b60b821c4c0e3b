import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from recsys.evaluation.candidates import (
    NegativeSampler,
    build_sampled_candidates,
    iter_full_candidates,
    list_nonempty_segments,
)
from recsys.testing.factories import make_random_shop

SHOPS = st.builds(
    make_random_shop,
    st.integers(0, 999),
    users=st.sampled_from([1, 30]),
    items=st.sampled_from([2, 40, 400]),
    gap_fraction=st.sampled_from([0, 0.5]),
)


def iter_actual_and_expected_negatives(shop, batch):
    """Yield each request's negatives, with the items on sale that its user does not buy."""
    segment_purchases = shop.get_segment_purchases(batch.segment)
    rows = batch.purchases.user, batch.purchases.time, batch.candidates, batch.valid_mask
    for user, time, candidates, valid_mask in zip(*rows, strict=True):
        items_on_sale = np.flatnonzero(shop.items.is_on_sale_during(time, time + 1))
        purchased_items = segment_purchases.item[segment_purchases.user == user]
        actual = candidates[valid_mask][1:].tolist()
        yield actual, set(items_on_sale.tolist()) - set(purchased_items.tolist())


@given(SHOPS)
def test_build_sampled_candidates_has_99_distinct_negatives_on_sale(shop):
    for batch in build_sampled_candidates(shop, "train", seed=0):
        purchased_items = shop.get_segment_purchases(batch.segment).item
        assert batch.candidates[:, 0].tolist() == purchased_items.tolist()
        for actual, expected in iter_actual_and_expected_negatives(shop, batch):
            assert len(set(actual)) == len(actual) == min(99, len(expected))
            assert set(actual) <= expected


def test_sample_with_replacement_is_uniform_over_items_on_sale():
    shop = make_random_shop(0, users=5, gap_fraction=0.5)
    for segment in list_nonempty_segments(shop, "train"):
        sampler = NegativeSampler(shop, segment)
        batch = sampler.sample_with_replacement(5000, np.random.default_rng(0))
        for actual, expected in iter_actual_and_expected_negatives(shop, batch):
            sampled_items, counts = np.unique(actual, return_counts=True)
            assert set(sampled_items) == expected
            assert counts.max() < 1.8 * counts.min()


@given(SHOPS)
def test_iter_full_candidates_has_every_item_on_sale(shop):
    test_purchases = shop.purchases.select_between(*shop.timeline.get_split_range("test"))
    assume(len(test_purchases))

    batches = list(iter_full_candidates(shop, "test", 10**6, seed=0))

    assert sum(len(batch.purchases) for batch in batches) == len(test_purchases)
    for batch in batches:
        for actual, expected in iter_actual_and_expected_negatives(shop, batch):
            assert actual == sorted(expected)


def test_iter_full_candidates_samples_requests_by_seed_above_max_pairs():
    shop = make_random_shop(0, items=1000, purchases=4000)

    def sample_request_times(seed):
        batches = list(iter_full_candidates(shop, "test", 50_000, seed))
        assert sum(batch.valid_mask.sum() for batch in batches) == pytest.approx(50_000, rel=0.1)
        return [time for batch in batches for time in batch.purchases.time]

    assert sample_request_times(0) == sample_request_times(0) != sample_request_times(1)
