"""The contract of a `Metric`."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from recsys.evaluation.candidates import build_sampled_candidates
from recsys.evaluation.evaluator import Evaluator
from recsys.evaluation.metrics import Metric
from recsys.evaluation.rankings import ItemFacts, Rankings
from recsys.testing.scenario import Scenario


class MetricContract:
    """Tests of the class `metric`, at the cutoffs `cutoffs`."""

    metric: ClassVar[type[Metric]]
    cutoffs: ClassVar[tuple[int, ...]] = (3, 100)  # no request has 100 candidates

    def test_metric_is_finite_and_within_bounds(self) -> None:
        low, high = self.metric.bounds
        for score_level_count in (1, 3, 1000):
            evaluator, rankings = self._rank_random_scores(score_level_count)
            for name, value in evaluator.compute_means(rankings).items():
                assert low <= value <= high, f"{name} is {value}, which is outside its bounds"

    def test_metric_ignores_request_order(self) -> None:
        evaluator, rankings = self._rank_random_scores(1000)
        reversed_rankings = rankings.select_requests(np.arange(len(rankings))[::-1])

        np.testing.assert_allclose(
            list(evaluator.compute_means(reversed_rankings).values()),
            list(evaluator.compute_means(rankings).values()),
            rtol=1e-5,
            err_msg="the metric depends on the order of requests",
        )

    def test_metric_ignores_padding(self) -> None:
        """Index -1 in `top_items` is padding, but NumPy reads it as the last item."""
        evaluator, rankings = self._rank_random_scores(1000)
        items = rankings.items
        extended_items = replace(
            items,
            ids=np.append(items.ids, "unused"),
            vectors=np.vstack([items.vectors, np.ones_like(items.vectors[:1])]),
            buyer_counts=np.append(items.buyer_counts, items.user_count),
        )

        np.testing.assert_allclose(
            list(evaluator.compute_means(replace(rankings, items=extended_items)).values()),
            list(evaluator.compute_means(rankings).values()),
            rtol=1e-5,
            err_msg="the metric counts the -1 that pads a short list in `top_items`",
        )

    def _rank_random_scores(self, score_level_count: int) -> tuple[Evaluator, Rankings]:
        scenario = Scenario.generate()
        shop = scenario.shop_data.shop
        metrics = {f"{self.metric.__name__}@{k}": self.metric(k) for k in self.cutoffs}
        evaluator = Evaluator(metrics, ItemFacts.from_shop(shop, scenario.features.items, "test"))
        rng = np.random.default_rng(0)
        return evaluator, evaluator.rank_scores(
            (batch, rng.integers(score_level_count, size=batch.candidates.shape).astype(float))
            for batch in build_sampled_candidates(shop, "test", seed=0)
        )
