import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.models.hybrid import mining
from recsys.models.hybrid.keyword_classes import ClassSettings, select_keyword_classes
from tests.support import reference_hybrid
from tests.support.follow_factories import itemsets_to_dict, mine_itemsets

# Few distinct weights, so that itemsets often tie with each other and with the threshold.
WEIGHTS = st.sampled_from([0.1, 0.2, 0.25, 0.5, 0.7301, 2.0])
USERS = st.lists(st.dictionaries(st.integers(0, 7), WEIGHTS), max_size=25)
SUPPORTS = st.sampled_from([0.001, 0.025, 0.05, 0.1, 0.25])


def make_keyword_matrix(users):
    rows = [[weights.get(keyword, 0.0) for keyword in range(8)] for weights in users]
    return sparse.csr_array(np.reshape(rows, (-1, 8)))


@given(USERS, SUPPORTS, st.integers(1, 5), st.integers(1, 200), st.integers(1, 30))
def test_mine_frequent_itemsets_matches_brute_force_for_any_shard_count(
    users, min_support, max_size, max_count, shard_count
):
    limits = min_support, max_size, max_count

    actual = itemsets_to_dict(mine_itemsets(make_keyword_matrix(users), *limits, shard_count))

    assert list(actual.items()) == list(reference_hybrid.mine_brute_force(users, *limits).items())


def test_mine_frequent_itemsets_prunes_candidate_with_infrequent_subset():
    """{0, 1, 2} is frequent in the first user's shard, but {1, 2} is globally infrequent."""
    users = [{0: 1, 1: 1, 2: 1}] + [{0: 1, 1: 1}, {0: 1, 2: 1}] * 2
    shards = mining.split_into_shards(make_keyword_matrix(users), 30)
    counted_itemsets = []

    def map_shards(function):
        if function.func is mining._compute_local_totals:
            counted_itemsets.extend(function.args[1].tolist())
        return map(function, shards)

    totals = itemsets_to_dict(mining.mine_frequent_itemsets(map_shards, 5, 0.5, 3, 100))

    assert [1, 2] in counted_itemsets
    assert (1, 2) not in totals
    assert [0, 1, 2] not in counted_itemsets


@given(USERS, SUPPORTS, st.integers(1, 60))
def test_filter_itemsets_matches_mining_with_higher_support(users, min_support, max_count):
    keywords = make_keyword_matrix(users)
    expected = mine_itemsets(keywords, min_support, 3, max_count)

    actual = mine_itemsets(keywords, 0.001, 3, max_count).filter_itemsets(min_support, 3, max_count)

    assert itemsets_to_dict(actual) == itemsets_to_dict(expected)


def test_split_into_shards_balances_pair_counts(monkeypatch):
    monkeypatch.setattr(mining, "MAX_SHARD_PAIRS", 128)
    users = [dict.fromkeys(range(8), 1.0)] * 4 + [{}] * 9 + [{0: 1.0}] * 128

    shards = mining.split_into_shards(make_keyword_matrix(users))

    assert [shard.shape[0] for shard in shards] == [2, 2, 128]


@pytest.mark.parametrize(
    ("confidence", "expected_pairs"), [(0.5, [[0, 1], [0, 2]]), (0.7, [[0, 1]]), (0.76, [])]
)
def test_select_keyword_classes_requires_any_confident_rule(confidence, expected_pairs):
    """The confidence of 1 → 0 is 0.75, and that of 2 → 0 is 0.5. Rules from 0 have less."""
    users = [{0: 1, 1: 1}] * 3 + [{1: 1}, {0: 1, 2: 1}, {2: 1}] + [{0: 1}] * 6
    itemsets = mine_itemsets(make_keyword_matrix(users), 0.01, 2)

    classes = select_keyword_classes(itemsets, ClassSettings(0.01, confidence), 2)

    assert sorted(classes.tolist()) == sorted([[0, -1], [1, -1], [2, -1], *expected_pairs])
