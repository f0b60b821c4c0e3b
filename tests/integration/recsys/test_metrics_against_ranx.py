"""Rank metrics against ranx. It runs in a subprocess, where its slow compilation is disabled."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from recsys.evaluation.candidates import build_sampled_candidates
from recsys.testing.factories import make_random_shop
from tests.support.training_factories import create_evaluator

RANX_NAMES = {
    "hr@1": "hit_rate@1",
    "hr@10": "hit_rate@10",
    "recall@20": "recall@20",
    "ndcg@3": "ndcg@3",
    "ndcg@20": "ndcg@20",
    "ndcg": "ndcg",
    "map@5": "map@5",
    "mrr@10": "mrr@10",
    "mrr": "mrr",
}
RANX_SCRIPT = """
import json, sys
from ranx import Qrels, Run, evaluate

names, qrels, scores = json.load(sys.stdin)
run = Run(scores)
evaluate(Qrels(qrels), run, names)
json.dump(run.scores, sys.stdout, default=float)
"""


def test_rank_metrics_match_ranx_with_and_without_ties(tmp_path):
    """ranx has no rule for ties, so it gets the purchased item at each position among them."""
    shop = make_random_shop(0, items=80, purchases=200)
    batches = build_sampled_candidates(shop, "test", seed=0)
    rng = np.random.default_rng(0)
    scored_batches = [
        (batch, rng.integers(level_count, size=batch.candidates.shape).astype(float))
        for batch in batches
        for level_count in (1, 6, 10**6)
    ]
    qrels, scores, queries_by_request = {}, {}, []
    for batch, batch_scores in scored_batches:
        _, valid_masks, columns = batch.sorted_candidates
        for row_scores, valid_mask, column in zip(batch_scores, valid_masks, columns, strict=True):
            negatives = np.delete(row_scores[valid_mask], column)
            is_tied = negatives == row_scores[column]
            negatives[is_tied] += (np.arange(is_tied.sum()) + 1) / 1000
            queries_by_request.append([])
            for position in range(is_tied.sum() + 1):
                query = f"q{len(qrels)}"
                qrels[query] = {"purchase": 1}
                scores[query] = {f"n{index}": score for index, score in enumerate(negatives)}
                scores[query]["purchase"] = row_scores[column] + (position + 0.5) / 1000
                queries_by_request[-1].append(query)
    evaluator = create_evaluator(shop, "test", RANX_NAMES)
    rankings = evaluator.rank_scores(scored_batches)

    output = subprocess.check_output(
        [sys.executable, "-c", RANX_SCRIPT],
        input=json.dumps([list(RANX_NAMES.values()), qrels, scores]),
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "IR_DATASETS_HOME": str(tmp_path)},
        text=True,
    )

    ranx_scores = json.loads(output)
    assert min(rankings.tie_count) == 0 < 10 < max(rankings.tie_count)
    for name, ranx_name in RANX_NAMES.items():
        expected = [
            np.mean([ranx_scores[ranx_name][query] for query in queries])
            for queries in queries_by_request
        ]
        assert evaluator.metrics[name].compute(rankings) == pytest.approx(expected), name
