"""Tunes RecTools' CatBoost reranker with Optuna within a CPU budget, and blends the best trials."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import pandas as pd
from catboost import CatBoostRanker, Pool
from rectools import Columns
from rectools.models.ranking import CatBoostReranker

from benchmarks.accuracy_peer.export import Requests
from benchmarks.accuracy_peer.metrics import compute_ndcg
from recsys.arrays import Floats

logger = logging.getLogger(__name__)

NEGATIVE_COUNT = 20  # for each training request; a trial may use fewer
MAX_TRIALS = 200
MAX_TREES = 1000
EVALUATION_PERIOD = 25  # trees
MAX_TRIAL_FRACTION = 0.18  # of the search's budget
MAX_BLEND_SIZE = 5
FIXED_PARAMS = {
    # QuerySoftMax defaults to 100 gradient steps for each tree, which take 8 times as long.
    "leaf_estimation_method": "Newton",
    "leaf_estimation_iterations": 1,
    "bootstrap_type": "No",
    "score_function": "L2",
    "random_strength": 0,
    "border_count": 64,
    "metric_period": MAX_TREES,
    "thread_count": 1,
    "allow_writing_files": False,
    "verbose": False,
}
INITIAL_PARAMS = {
    "loss_function": "QuerySoftMax",
    "depth": 6,
    "learning_rate": 0.12,
    "l2_leaf_reg": 10,
    "rsm": 0.15,
    "negative_count": 10,
    "iterations": 400,
}


@dataclass(frozen=True)
class FeatureTable:
    """Requests, and one row of features for each of their pairs."""

    requests: Requests
    features: pd.DataFrame


@dataclass(frozen=True)
class FittedTrial:
    """A reranker that is cut to its best number of trees, with its validation results."""

    params: dict[str, Any]
    model: CatBoostRanker
    validation_scores: Floats
    ndcg: float
    seconds_per_pair: float  # the CPU time of a prediction


@dataclass(frozen=True)
class Deadline:
    """A CatBoost callback that stops training when this process has used `cpu_seconds`."""

    cpu_seconds: float

    def after_iteration(self, info: object) -> bool:
        return time.process_time() < self.cpu_seconds


def run_search(
    train: FeatureTable, validation: FeatureTable, cpu_seconds: float, test_pair_count: int
) -> list[FittedTrial]:
    """Run trials while this process's CPU time leaves enough of `cpu_seconds` to score the test.

    At least one trial runs. The trials are returned with the best first.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(n_startup_trials=3, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial(INITIAL_PARAMS)
    validation_pool = Pool(validation.features, thread_count=1)
    trial_seconds = max(1.0, MAX_TRIAL_FRACTION * (cpu_seconds - time.process_time()))
    logger.info("Built the features in %.0f CPU seconds", time.process_time())
    trials: list[FittedTrial] = []
    deadline = math.inf
    while time.process_time() < deadline and len(trials) < MAX_TRIALS:
        trial = study.ask()
        params = _suggest_params(trial)
        model = _fit_reranker(
            train, params, trial.number, min(deadline, time.process_time() + trial_seconds)
        )
        start_time = time.process_time()
        curve = [
            compute_ndcg(validation.requests, scores)
            for scores in model.staged_predict(
                validation_pool, eval_period=EVALUATION_PERIOD, thread_count=1
            )
        ]
        model.shrink(min(model.tree_count_, EVALUATION_PERIOD * (1 + int(np.argmax(curve)))))
        prediction_start_time = time.process_time()
        scores = model.predict(validation_pool, thread_count=1)
        end_time = time.process_time()
        seconds_per_pair = (end_time - prediction_start_time) / len(scores)
        trials.append(FittedTrial(params, model, scores, max(curve), seconds_per_pair))
        trials.sort(key=lambda fitted: -fitted.ndcg)
        study.tell(trial, max(curve))
        logger.info(
            "Trial %d: validation NDCG@10 %.4f with %d trees, at %.0f of %.0f CPU seconds. %s",
            *(len(trials), max(curve), model.tree_count_, end_time, cpu_seconds, params),
        )
        test_seconds = test_pair_count * sum(
            fitted.seconds_per_pair for fitted in trials[:MAX_BLEND_SIZE]
        )
        deadline = cpu_seconds - test_seconds - (end_time - start_time)
    return trials


def select_blend(trials: list[FittedTrial], requests: Requests) -> tuple[list[FittedTrial], float]:
    """Return the prefix of sorted `trials` whose blend is best on validation, and its NDCG@10."""
    blends = [trials[:size] for size in range(1, min(len(trials), MAX_BLEND_SIZE) + 1)]
    values = [
        compute_ndcg(requests, _blend_scores(blend, [trial.validation_scores for trial in blend]))
        for blend in blends
    ]
    return blends[int(np.argmax(values))], max(values)


def predict_blend(blend: list[FittedTrial], features: pd.DataFrame) -> Floats:
    pool = Pool(features, thread_count=1)
    return _blend_scores(blend, [trial.model.predict(pool, thread_count=1) for trial in blend])


def _blend_scores(blend: list[FittedTrial], scores: list[Floats]) -> Floats:
    """Sum the trials' scores, each divided by its standard deviation on validation."""
    weights = np.array([1 / (trial.validation_scores.std() or 1) for trial in blend])
    result: Floats = np.sum(np.column_stack(scores) * weights, axis=1)
    return result


def _suggest_params(trial: optuna.Trial) -> dict[str, Any]:
    # YetiRank, PairLogit and depthwise trees validate lower in the same CPU time.
    trial.suggest_categorical("loss_function", ["QuerySoftMax", "QueryRMSE"])
    trial.suggest_int("depth", 4, 8)
    trial.suggest_float("learning_rate", 0.05, 0.3, log=True)
    trial.suggest_float("l2_leaf_reg", 1, 300, log=True)
    trial.suggest_float("rsm", 0.1, 0.4, log=True)
    trial.suggest_int("negative_count", 5, NEGATIVE_COUNT, log=True)
    trial.suggest_int("iterations", 150, MAX_TREES, log=True)
    return dict(trial.params)


def _fit_reranker(
    train: FeatureTable, params: dict[str, Any], seed: int, deadline: float
) -> CatBoostRanker:
    """Fit with `params`, and stop early when this process has used `deadline` CPU seconds."""
    model_params = dict(params)
    requests = train.requests
    rows = requests.select_negatives(model_params.pop("negative_count"))
    # The reranker groups rows by its user column. Here a group is one request.
    table = train.features[rows].assign(
        **{
            Columns.User: requests.pair_requests[rows],
            Columns.Item: requests.pair_items[rows],
            Columns.Target: requests.is_target[rows].astype(np.int32),
        }
    )
    model = CatBoostRanker(random_seed=seed, **FIXED_PARAMS, **model_params)
    fit_options = {"callbacks": [Deadline(deadline)]}
    CatBoostReranker(model, fit_options, pool_kwargs={"thread_count": 1}).fit(table)
    return model
