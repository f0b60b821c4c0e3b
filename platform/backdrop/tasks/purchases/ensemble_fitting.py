"""Selects and weights an ensemble's members on validation data, within a latency budget."""

import math
import time
from collections.abc import Sequence
from functools import cache, partial
from statistics import fmean
from timeit import Timer

import numpy as np

from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.config.search_space import SweepSettings
from backdrop.protocols.task import Blend, TrainingSpec, Weights
from backdrop.tasks.purchases.evaluation import PeriodEvaluation
from recsys.arrays import Ints, join_member_weights
from recsys.data.shop import Shop
from recsys.evaluation.candidates import CandidateBatch, build_sampled_candidates
from recsys.models.ensemble import EnsembleScorer
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer, Scorer
from recsys.training.blending import ValidationScores, select_members

MAX_FITTED_REQUESTS = 8000
MAX_TIMED_CANDIDATES = 1000
TIMED_REQUEST_COUNT = 5
TIMING_REPEATS = 3

type Query = tuple[int, Ints, Ints, Ints]  # the arguments of `Scorer.score`


def blend_scorers(
    candidates: Sequence[tuple[TrainingSpec, Weights]],
    scorers: Sequence[BoundScorer],
    inputs: ModelInputs,
    validation: PeriodEvaluation,
) -> Blend:
    """Blend the `scorers` of `candidates`. `inputs` has the snapshots of them all."""
    settings = validation.settings
    # A softmax over sampled negatives has the same optimum as one over all, whatever `protocol`.
    batches = build_sampled_candidates(inputs.shop, "validation", settings[SweepSettings].seed)
    stride = math.ceil(sum(len(batch.purchases) for batch in batches) / MAX_FITTED_REQUESTS)
    batches = [batch.select_requests(slice(None, None, stride)) for batch in batches]
    queries = _build_timed_queries(inputs.shop, batches)

    def create_scorer(members: Sequence[int], weights: Sequence[float] = ()) -> EnsembleScorer:
        member_scorers = [scorers[index] for index in members]
        return EnsembleScorer(inputs, member_scorers, weights or [1.0] * len(members))

    @cache  # so that the reported latency is the one that was checked
    def measure_latency_ms(*members: int) -> float:
        return _measure_latency_ms(create_scorer(members), queries)

    every_model = create_scorer(range(len(scorers)))
    scores = [every_model.score_members(*batch.query) for batch in batches]
    limits = settings[EnsembleSettings]
    weights = select_members(
        ValidationScores.from_batches(batches, scores),
        limits.members,
        lambda members: measure_latency_ms(*members) <= limits.latency_ms,
    )
    members = list(weights)
    evaluator = validation.evaluator
    scorer = create_scorer(members, list(weights.values()))
    return Blend(
        [(candidates[index][0], weight) for index, weight in weights.items()],
        join_member_weights([candidates[index][1] for index in members]),
        evaluator.compute_means(evaluator.rank_requests(scorer, validation.requests)),
        measure_latency_ms(*members),
    )


def _build_timed_queries(shop: Shop, batches: Sequence[CandidateBatch]) -> list[Query]:
    """Return requests of the busiest segment, which each rank a sample of the items on sale."""
    batch = max(batches, key=lambda batch: len(batch.purchases))
    rng = np.random.default_rng(0)
    queries: list[Query] = []
    for row in rng.integers(len(batch.purchases), size=TIMED_REQUEST_COUNT):
        request = batch.purchases[row : row + 1]
        items = np.flatnonzero(shop.items.is_on_sale_during(request.time[0], request.time[0] + 1))
        items = np.sort(rng.permutation(items)[:MAX_TIMED_CANDIDATES])
        queries.append((batch.segment, request.user, items[None], request.time))
    return queries


def _measure_latency_ms(scorer: Scorer, queries: Sequence[Query]) -> float:
    """Return the mean CPU time of a query. The minimum omits compilation and item encoding."""
    timers = (Timer(partial(scorer.score, *query), timer=time.thread_time) for query in queries)
    return 1000 * fmean(min(timer.repeat(TIMING_REPEATS, number=1)) for timer in timers)
