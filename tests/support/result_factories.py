"""Results with chosen scores, for tests of the summary and the report."""

import numpy as np
from scipy import special

from backdrop.runs.result_schema import Ablation, Results, Retraining, VariantResult
from recsys.evaluation.intervals import Estimate, MeanVariance

OBJECTIVE = "ndcg@10"
BEST_SCORE = 0.5  # the test score of the first variant of `make_results`


def make_estimate(value, p=0.001):
    return Estimate(value, value - 0.01, value + 0.01, p)


def make_mean_variance(mean, p=0.001):
    """Return a mean over 28 days and 3 seeds, whose day variance gives the p-value `p`."""
    dof = np.float64(7)
    day_variance = (mean / special.stdtrit(dof, p / 2)) ** 2
    return MeanVariance(np.float64(mean), day_variance, np.float64(0), np.float64(0), dof, 28, 3)


def make_variant(name, score, *, kind="model", validation=None, p=0.001, metrics=(), **fields):
    """Return a result with the test `score`. `p` is that of its difference from `BEST_SCORE`."""
    test = {OBJECTIVE: score, **dict(metrics)}
    validation_scores = {OBJECTIVE: score if validation is None else validation}
    if kind == "ablation":
        whole, part = name.split("~")
        verdict = "no evidence" if p >= 0.05 else "helps" if score < BEST_SCORE else "hurts"
        gain = make_estimate(BEST_SCORE - score, p)
        fields |= {"of": whole, "ablation": Ablation(whole, part, gain, verdict, p)}
    defaults = {
        "trials": 4,
        "failed": 0,
        "trial": 0,
        "params": {},
        "retrainings": [Retraining(1, 1, validation_scores, [0.2, 0.1])],
        "slices": {},
    }
    return VariantResult(
        name=name,
        kind=kind,
        validation={} if kind == "external" else validation_scores,
        test=test,
        intervals={metric: make_estimate(value) for metric, value in test.items()},
        over_best={OBJECTIVE: make_estimate(score - BEST_SCORE, p)},
        **defaults | fields,
    )


def make_results(*variants, seeds=3, days=14, settings=(), search=(), data=(), **fields):
    """Return the results of a run without a stream, whose best variant is the first."""
    record = {
        "format": 2,
        "command": "backdrop sweep quick",
        "settings": {"seeds": seeds, "trials": 4, **dict(settings)},
        "search": dict(search),
        "data": dict(data),
        "versions": {},
    }
    return Results(
        dataset="shop",
        synthetic=False,
        language="en",
        protocol="1+99",
        cases={"validation": 500, "test": 500},
        left_out={},
        format=2,
        space="quick",
        objective=OBJECTIVE,
        seeds=seeds,
        days=days,
        full_cases=0,
        best=variants[0].name,
        variants=variants,
        record=record,
        **{"stream": False, "cautions": [], "slice_cases": {}} | fields,
    )
