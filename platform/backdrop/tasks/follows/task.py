"""Training, testing and export for the follows task."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from backdrop.protocols.task import METRIC_PREFIX, SLICE_PREFIX, EpochResult, TrainingSpec, Weights
from backdrop.runs.result_schema import DatasetSummary
from backdrop.storage import ArtifactStore
from backdrop.storage.serialization import table_to_arrays, unflatten_dataclass
from backdrop.tasks.follows.bundle import FollowBundle
from recsys.data.social_graph import FollowDataset, Impressions
from recsys.evaluation.precision import (
    MAP_METRIC,
    RANK_CUTOFF,
    compute_average_precision,
    sort_by_user_and_score,
)
from recsys.models.hybrid.mining import FrequentItemsets
from recsys.models.hybrid.model import FollowModel
from recsys.models.hybrid.taxonomy import USER_CLASSES, UserSettings, classify_users

PROTOCOL = "given offers"
GLOSSARY = {
    PROTOCOL: "a case is one user, and the items that they were offered are ranked",
    MAP_METRIC.upper(): "the objective: the mean over users of average precision in the top "
    "three, which is 0 for a user who accepted nothing. It depends on the list lengths, which "
    "differ between validation and test",
}


@dataclass(frozen=True)
class FollowTask:
    """The follows task's `Task`. Workers read the dataset from `store` under `dataset_key`.

    `log_end_time` is the end of the training log in Unix seconds, or 0 if it has no timestamps.
    """

    store: ArtifactStore
    dataset_key: str
    itemsets: FrequentItemsets
    log_end_time: int
    dataset_summary: DatasetSummary
    objective: str = MAP_METRIC

    def describe_dataset(self) -> DatasetSummary:
        return self.dataset_summary

    def fit(self, spec: TrainingSpec) -> Iterator[EpochResult]:
        train, validation = self._splits
        model = self._create_model(spec, train, {}).fit(spec.seed)
        precision = compute_average_precision(validation, model.score_impressions(validation))
        yield EpochResult({MAP_METRIC: float(precision.mean())}, model.weights)

    def predict_test_split(self, spec: TrainingSpec, weights: Weights) -> pa.Table:
        """Return one row per test user, with the ids of the user's top `RANK_CUTOFF` items.

        Model selection is complete, so accept rates also count the validation impressions.
        """
        graph = self._dataset.graph
        impressions = self._dataset.test
        scores = self._create_model(spec, self._dataset.log, weights).score_impressions(impressions)
        user_offsets = impressions.get_user_offsets()
        impression_counts = impressions.count_per_user()
        users = impressions.user[user_offsets]
        is_top_ranked = (
            np.arange(len(impressions)) - user_offsets.repeat(impression_counts) < RANK_CUTOFF
        )
        order = sort_by_user_and_score(impressions, scores)
        top_item_ids = graph.item_ids[impressions.item[order[is_top_ranked]]]
        list_offsets = np.append(0, np.minimum(impression_counts, RANK_CUTOFF).cumsum()).astype(
            np.int32
        )
        user_classes = classify_users(graph, UserSettings())[users]
        return pa.table(
            {
                "user_id": pa.array(graph.ids[users]).cast(pa.string()),
                "item_ids": pa.ListArray.from_arrays(
                    list_offsets, pa.array(top_item_ids).cast(pa.string())
                ),
                **{
                    f"{SLICE_PREFIX}{name} users": user_classes == class_index
                    for class_index, name in enumerate(USER_CLASSES)
                },
                METRIC_PREFIX + MAP_METRIC: compute_average_precision(impressions, scores),
            }
        )

    def export_bundle(self, spec: TrainingSpec, weights: Weights, directory: Path) -> None:
        model = self._create_model(spec, self._dataset.log, weights)
        FollowBundle(model, self.log_end_time, self.dataset_summary.synthetic).save(directory)

    def _create_model(self, spec: TrainingSpec, log: Impressions, weights: Weights) -> FollowModel:
        graph = self._dataset.graph
        return FollowModel(spec.variant, spec.settings, graph, self.itemsets, log, weights)

    @cached_property
    def _dataset(self) -> FollowDataset:
        return unflatten_dataclass(
            FollowDataset, table_to_arrays(self.store.read_entry(self.dataset_key))
        )

    @cached_property
    def _splits(self) -> tuple[Impressions, Impressions]:
        return self._dataset.train, self._dataset.validation
