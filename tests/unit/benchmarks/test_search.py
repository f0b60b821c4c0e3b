import pytest

from benchmarks.curve_pool import CurvePool
from benchmarks.search import SeedResult, replay_random_search, replay_search


@pytest.fixture(scope="module")
def pool(tiny_dataset, tmp_path_factory):
    """Four curves, each of which is constant, and lower for a higher learning rate."""
    pool = CurvePool(tiny_dataset, "shop", ["train.negatives=4"], tmp_path_factory.mktemp("curves"))
    pool.entries = [({"train.lr": rate}, [-rate] * 5) for rate in (0.001, 0.002, 0.004, 0.008)]
    return pool


def test_find_nearest_index_uses_log_scale(pool):
    assert pool.find_nearest_index({"train.lr": 0.0029}) == 2


def test_replay_random_search_trains_distinct_curves_in_full(pool):
    scores = replay_random_search(pool, seed=0, trial_count=3)

    assert (len(scores), len(set(scores))) == (15, 3)


def test_replay_search_counts_only_epochs_before_pruning(pool):
    def count_worse_epochs(pruner):
        scores = replay_search(pool, seed=0, pruner=pruner, trial_count=4)
        return sum(score < -0.001 for score in scores)

    assert 0 < count_worse_epochs("halving") < 10 <= count_worse_epochs("none")


def test_seed_result_compares_first_half_of_epochs_with_random_best():
    result = SeedResult(0, random_scores=[1, 5, 2, 2], search_scores=[3, 4, 5, 9])

    assert (result.target, result.best_at_half) == (5, 4)
    assert result.count_epochs_to_target(result.search_scores) == 3
