"""The requests and metrics that a run's settings select, and a model's prediction table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.task import RESAMPLING_COLUMN, SLICE_PREFIX, create_metric_field
from recsys.arrays import Floats
from recsys.data.shop import Purchases, Shop
from recsys.data.timeline import Split
from recsys.data.times import to_local_date
from recsys.errors import ConfigError, make_unknown_name_error
from recsys.evaluation.candidates import (
    CandidateBatch,
    build_sampled_candidates,
    iter_full_candidates,
)
from recsys.evaluation.evaluator import Evaluator
from recsys.evaluation.metrics import STANDARD_METRIC_NAMES, Metric, parse_metric
from recsys.evaluation.rankings import ItemFacts
from recsys.evaluation.settings import FullRankingSettings
from recsys.evaluation.slices import SliceAssigner
from recsys.models.scorer import BoundScorer
from recsys.registry import Registry
from recsys.settings import Settings

OBJECTIVE = "ndcg@10"
# Each value of `protocol`, with its name in the results and its description.
PROTOCOLS = {
    "sampled": (
        "1+99",
        "each case's true item is ranked among sampled ones, the same for every variant",
    ),
    "full": ("full", "each case's true item is ranked among all the items that are on sale"),
}


def get_objective(settings: Settings) -> str:
    return (settings[SweepSettings].objective or OBJECTIVE).lower()


def resolve_metrics(settings: Settings) -> dict[str, Metric]:
    """Return the standard metrics, the objective and those in `metrics`, by name.

    Raises:
        ConfigError: If a metric or the protocol is unknown, or the objective can't be maximized.
    """
    sweep = settings[SweepSettings]
    if sweep.protocol not in PROTOCOLS:
        raise make_unknown_name_error("protocol", sweep.protocol, PROTOCOLS)
    objective = get_objective(settings)
    names = [*STANDARD_METRIC_NAMES, objective, *map(str.lower, sweep.metrics)]
    metric_types = Registry.from_settings(settings).metrics
    metrics = {name: parse_metric(name, metric_types) for name in names}
    if not metrics[objective].higher_is_better:
        raise ConfigError(
            f"objective={objective} has higher_is_better = False, but the search maximizes: "
            "use a metric that negates it"
        )
    return metrics


@dataclass(frozen=True)
class PeriodEvaluation:
    """The evaluation of one split. Every model gets the same requests and candidates."""

    shop: Shop
    item_vectors: Floats
    timezone: str
    settings: Settings
    split: Split

    @cached_property
    def evaluator(self) -> Evaluator:
        # A bundle may lack the segment after the last purchase, so no metric may depend on it.
        timeline = self.shop.timeline
        last_segment = timeline.find_segment(int(self.shop.purchases.time[-1]))
        edges = timeline.edges[: max(last_segment, timeline.test) + 2]
        shop = replace(self.shop, timeline=replace(timeline, edges=edges))
        item_facts = ItemFacts.from_shop(shop, self.item_vectors, self.split)
        return Evaluator(resolve_metrics(self.settings), item_facts)

    @cached_property
    def requests(self) -> list[CandidateBatch]:
        """The requests, with the candidates of `protocol`."""
        sweep = self.settings[SweepSettings]
        if sweep.protocol == "full":
            return list(self.iter_full_requests())
        return build_sampled_candidates(self.shop, self.split, sweep.seed)

    def iter_full_requests(self) -> Iterator[CandidateBatch]:
        """Yield requests with every item on sale, up to `full.pairs` pairs."""
        max_pairs = self.settings[FullRankingSettings].pairs
        seed = self.settings[SweepSettings].seed
        return iter_full_candidates(self.shop, self.split, max_pairs, seed)

    def count_requests(self) -> int:
        if self.settings[SweepSettings].protocol == "full":
            return sum(len(batch.purchases) for batch in self.requests)
        period = self.shop.timeline.get_split_range(self.split)
        return len(self.shop.select_targets(*period))

    def build_prediction_table(
        self, scorer: BoundScorer, requests: Iterable[CandidateBatch]
    ) -> pa.Table:
        """Score `requests`, and return one row for each.

        The features of a sequence are cached for other models. Those of an iterator are not, since
        a full ranking would evict all others.
        """
        if isinstance(requests, Sequence):
            scorer = scorer.with_inputs(scorer.inputs.with_process_cache())
        return self.tabulate_scores((batch, scorer.score(*batch.query)) for batch in requests)

    def tabulate_scores(self, scored_batches: Iterable[tuple[CandidateBatch, Floats]]) -> pa.Table:
        """Return one row per request. A request's day is the local date of its segment's start."""
        batch_tables = []

        def describe_requests() -> Iterator[tuple[CandidateBatch, Floats]]:
            """Describe each batch as it passes, so that a full ranking is never all in memory."""
            for batch, scores in scored_batches:
                batch_tables.append(self._describe_batch(batch.segment, batch.purchases))
                yield batch, scores

        rankings = self.evaluator.rank_scores(describe_requests())
        table = pa.concat_tables(batch_tables).combine_chunks()
        table = table.add_column(3, "score", [rankings.score.astype(np.float64)])
        days = table[RESAMPLING_COLUMN].to_numpy()
        for name, values in self.evaluator.compute_per_request(rankings, days).items():
            field = create_metric_field(name, self.evaluator.metrics[name].bounds)
            table = table.append_column(field, [values])
        return table

    @cached_property
    def _slice_assigner(self) -> SliceAssigner:
        return SliceAssigner(self.shop, self.split)

    def _describe_batch(self, segment: int, purchases: Purchases) -> pa.Table:
        shop = self.shop
        day = to_local_date(shop.timeline.get_segment_start(segment), self.timezone)
        masks = self._slice_assigner.compute_masks(purchases)
        return pa.table(
            {
                "user_id": shop.user_ids[purchases.user],
                "timestamp": pa.array(purchases.time, pa.timestamp("s", self.timezone)),
                "item_id": shop.items.ids[purchases.item],
                RESAMPLING_COLUMN: pa.repeat(day, len(purchases)),
                **{SLICE_PREFIX + name: mask for name, mask in masks.items()},
            }
        )


def build_evaluation_glossary(settings: Settings) -> dict[str, str]:
    """Return a description of the protocol, the objective and the metrics in `metrics`."""
    metrics = resolve_metrics(settings)
    glossary = dict([PROTOCOLS[settings[SweepSettings].protocol]])
    for name in map(str.lower, settings[SweepSettings].metrics):
        direction = "" if metrics[name].higher_is_better else " (lower is better)"
        glossary[name.upper()] = f"{metrics[name].summary}{direction}"
    objective = get_objective(settings)
    glossary[objective.upper()] = f"the objective: {metrics[objective].summary}"
    return glossary
