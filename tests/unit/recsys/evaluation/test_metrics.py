from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import label_ranking_average_precision_score, ndcg_score, top_k_accuracy_score

from recsys.errors import ConfigError, ModelError
from recsys.evaluation.candidates import build_sampled_candidates
from recsys.evaluation.evaluator import Evaluator
from recsys.evaluation.intervals import estimate_mean
from recsys.evaluation.metrics import METRICS, Metric, parse_metric
from recsys.evaluation.rankings import Rankings
from recsys.testing import MetricContract
from recsys.testing.factories import make_random_shop
from tests.support.training_factories import compute_metrics, create_evaluator

LARGE_SHOP = make_random_shop(0, items=1000, purchases=2000)
SMALL_SHOP = make_random_shop(0)  # every request has fewer than 99 negatives


class TestBuiltinMetrics(MetricContract):
    @pytest.fixture(params=["hr", "ndcg", "mrr", "coverage", "novelty"], autouse=True)
    def _select_metric(self, request):
        self.metric = METRICS[request.param]


def make_scorer(compute_scores):
    return SimpleNamespace(
        score=lambda segment, users, candidates, times: compute_scores(candidates)
    )


def rank_requests(shop, names, compute_scores):
    evaluator = create_evaluator(shop, "test", names)
    batches = build_sampled_candidates(shop, "test", seed=0)
    return evaluator, evaluator.rank_requests(make_scorer(compute_scores), batches), batches


def evaluate_random_scores(names, sample_scores):
    """Return the metrics of random scores, the scores, and the labels for scikit-learn."""
    evaluator = create_evaluator(LARGE_SHOP, "test", names)
    batches = build_sampled_candidates(LARGE_SHOP, "test", seed=0)
    labels = [batch.sorted_candidates.items == batch.candidates[:, :1] for batch in batches]
    scores = [sample_scores(label.shape) + label for label in labels]
    metrics = evaluator.compute_means(evaluator.rank_scores(zip(batches, scores, strict=True)))
    return metrics, np.vstack(scores), np.vstack(labels)


def test_metrics_are_at_chance_level_for_constant_scorer():
    expected = {
        "hr@3": 0.03,
        "hr@5": 0.05,
        "hr@10": 0.1,
        "ndcg@5": 0.029485,
        "ndcg@10": 0.045436,
        "map@3": 0.018333,
    }

    actual = compute_metrics(make_scorer(np.ones_like), LARGE_SHOP, "test")

    assert actual == pytest.approx(expected, abs=1e-6)


def test_rankings_ignore_padding():
    _, rankings, batches = rank_requests(SMALL_SHOP, ["coverage@100"], np.zeros_like)

    candidate_counts = np.concatenate([batch.valid_mask.sum(axis=1) for batch in batches])
    assert parse_metric("hr@3").compute(rankings) == pytest.approx(
        (3 / candidate_counts).clip(0, 1)
    )
    assert ((rankings.top_items >= 0).sum(axis=1) == candidate_counts).all()


def test_sorted_candidates_hide_purchased_item_in_column_and_padding():
    for batch in build_sampled_candidates(SMALL_SHOP, "test", seed=0):
        rows = zip(batch.candidates, batch.valid_mask, batch.query[2], strict=True)
        for candidates, valid_mask, actual in rows:
            expected = np.sort(candidates[valid_mask])  # the same whichever one was purchased
            assert (actual == np.pad(expected, (0, (~valid_mask).sum()), "edge")).all()


def test_rankings_reject_nan_score():
    with pytest.raises(FloatingPointError):
        rank_requests(SMALL_SHOP, ["mrr"], lambda candidates: candidates * np.nan)


@given(st.integers(0, 15), st.integers(0, 15))
def test_rank_metric_averages_over_tied_ranks(higher_count, tie_count):
    ranks = higher_count + 1 + np.arange(tie_count + 1)
    rankings = Rankings(None, None, np.array([higher_count]), np.array([tie_count]), None, None)

    actual = {name: parse_metric(name).compute(rankings) for name in ("hr@5", "ndcg@10", "mrr")}

    assert actual["hr@5"] == pytest.approx((ranks <= 5).mean())
    assert actual["ndcg@10"] == pytest.approx(((ranks <= 10) / np.log2(ranks + 1)).mean())
    assert actual["mrr"] == pytest.approx((1 / ranks).mean())


def test_rank_metrics_match_scikit_learn():
    names = ["hr@3", "recall@50", "ndcg@5", "ndcg@20", "ndcg", "mrr", "map@3"]

    actual, scores, labels = evaluate_random_scores(names, np.random.default_rng(0).standard_normal)

    classes = labels.argmax(axis=1)
    # scikit-learn's average precision has no cutoff, so pass it only the hits in the top 3.
    is_hit = scores[labels] >= np.sort(scores)[:, -3]
    hit_precision = label_ranking_average_precision_score(labels[is_hit], scores[is_hit])
    assert actual == pytest.approx(
        {
            "hr@3": top_k_accuracy_score(classes, scores, k=3, labels=np.arange(100)),
            "recall@50": top_k_accuracy_score(classes, scores, k=50, labels=np.arange(100)),
            "ndcg@5": ndcg_score(labels, scores, k=5),
            "ndcg@20": ndcg_score(labels, scores, k=20),
            "ndcg": ndcg_score(labels, scores),
            "mrr": label_ranking_average_precision_score(labels, scores),
            "map@3": hit_precision * is_hit.mean(),
        }
    )
    assert min(actual.values()) > 0.05


def test_ndcg_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)

    actual, scores, labels = evaluate_random_scores(
        ["ndcg@10"], lambda shape: rng.integers(8, size=shape).astype(float)
    )

    assert actual["ndcg@10"] == pytest.approx(ndcg_score(labels, scores, k=10))


def test_list_metrics_match_their_definitions_with_ties_in_id_order():
    names = ["coverage@2", "novelty@2"]
    evaluator, rankings, batches = rank_requests(SMALL_SHOP, names, lambda items: items % 3)

    top_lists = [
        sorted(row[mask], key=lambda item: (-(item % 3), item))[:2]
        for batch in batches
        for row, mask in zip(batch.candidates, batch.valid_mask, strict=True)
    ]
    timeline = SMALL_SHOP.timeline
    training = SMALL_SHOP.purchases.select_between(*timeline.get_split_range("train"))
    shares = [
        [max(1, len(set(training.user[training.item == item]))) for item in top_list]
        for top_list in top_lists
    ] / np.float64(len(set(training.user)))
    on_sale_count = SMALL_SHOP.items.is_on_sale_during(*timeline.get_split_range("test")).sum()
    assert evaluator.compute_means(rankings) == pytest.approx(
        {
            "coverage@2": len(np.unique(top_lists)) / on_sale_count,
            "novelty@2": -np.log2(shares).mean(),
        }
    )


class MeanScore(Metric):
    def compute(self, rankings):
        return rankings.score.mean()


def test_compute_per_request_gives_aggregate_metric_the_interval_of_its_parts():
    """For a mean, the pseudo-values must reproduce the interval of the daily means."""
    rng = np.random.default_rng(0)
    evaluator, rankings, _ = rank_requests(
        LARGE_SHOP, ["mrr"], lambda items: rng.random(items.shape)
    )
    days = np.sort(rng.integers(9, size=len(rankings)))

    evaluator = Evaluator({"mean": MeanScore(1)}, evaluator.items)
    values = evaluator.compute_per_request(rankings, days)["mean"]

    actual = estimate_mean(values[None], days)
    day_means = np.bincount(days, rankings.score) / np.bincount(days)
    expected = estimate_mean(day_means[days][None], days)
    assert (actual.value, actual.low) == pytest.approx((expected.value, expected.low))


@pytest.mark.parametrize(("result", "message"), [([1, 2], "one for each"), (np.nan, "NaN")])
def test_evaluator_rejects_invalid_metric_values(result, message):
    evaluator, rankings, _ = rank_requests(SMALL_SHOP, ["mrr"], np.ones_like)
    metric = SimpleNamespace(list_length=0, compute=lambda _: result)

    with pytest.raises(ModelError, match=message):
        Evaluator({"mine": metric}, evaluator.items).compute_means(rankings)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ndgc@10", "did you mean 'ndcg'"),
        ("hr@0", "cutoff"),
        ("hr@", "cutoff"),
        ("hr@1e9", "cutoff"),
    ],
)
def test_parse_metric_rejects_invalid_name(name, message):
    with pytest.raises(ConfigError, match=message):
        parse_metric(name)
