"""KDD Cup 2012 data: loading into the store, and keyword itemset mining with Ray Data."""

import json
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from backdrop.config.formatting import format_count
from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import Executor
from backdrop.protocols.task import Variant
from backdrop.protocols.task_data import DataSummary, DryRunStatus, TaskData, format_stage_status
from backdrop.runs.result_schema import DatasetSummary
from backdrop.storage import ArtifactStore, make_stage_key
from backdrop.storage.serialization import (
    arrays_to_table,
    flatten_dataclass,
    table_to_arrays,
    unflatten_dataclass,
)
from backdrop.tasks.follows.settings import resolve_variants
from backdrop.tasks.follows.summary import (
    count_kept_rows,
    describe_keyword_sets,
    describe_loading,
    describe_splits,
)
from backdrop.tasks.follows.task import GLOSSARY, PROTOCOL, FollowTask
from recsys.data.social_graph import FollowDataset
from recsys.evaluation.precision import MAP_METRIC
from recsys.io.dataset import is_synthetic
from recsys.io.follows.files import FollowFiles, find_files
from recsys.io.follows.loading import LoadStatistics, SplitSettings, load_follow_dataset
from recsys.models.hybrid.folds import iter_training_folds
from recsys.models.hybrid.keyword_classes import MiningSettings
from recsys.models.hybrid.mining import FrequentItemsets, mine_frequent_itemsets, split_into_shards
from recsys.models.hybrid.taxonomy import UserSettings
from recsys.models.hybrid.variants import VARIANT_SPECS
from recsys.paths.storage_path import StoragePath
from recsys.settings import Settings

READ_STAGE = "Read the contest's files"
MINE_STAGE = "Mine keyword sets"
MAX_MISSING_FRACTION = 0.5  # a profile field that more users lack causes a warning


@dataclass(frozen=True)
class FollowTaskData(TaskData):
    """The follows task's `TaskData`.

    Itemsets are mined once at `min_support`, the lowest `classes.support` in the search space.
    Each trial filters them by its own value.
    """

    source_stages = ("contest", "keyword-sets")

    location: StoragePath
    files: FollowFiles
    settings: Settings
    min_support: float
    callbacks: CallbackList

    @classmethod
    def open(
        cls, location: str | Path, space: SearchSpace, callbacks: CallbackList
    ) -> FollowTaskData:
        """Load and validate the files, so that errors are reported before Ray starts."""
        directory = StoragePath.from_location(location)
        task_data = cls(
            directory,
            find_files(directory),
            space.settings,
            space.get_bounds("classes.support")[0],
            callbacks,
        )
        task_data.store.check_writable()
        _ = task_data.is_synthetic  # validates dataset.yaml
        task_data.load_dataset()
        return task_data

    @cached_property
    def store(self) -> ArtifactStore:
        return ArtifactStore(self.settings[SweepSettings].store)

    @property
    def objective(self) -> str:
        return MAP_METRIC

    @property
    def directory(self) -> StoragePath:
        return self.location

    @cached_property
    def is_synthetic(self) -> bool:
        return is_synthetic(self.location)

    def list_variants(self) -> list[Variant]:
        return resolve_variants(self.settings)

    def list_component_keys(self) -> set[str]:
        return {key for spec in VARIANT_SPECS.values() for key in spec.setting_keys}

    def compute_fingerprints(self) -> dict[str, Any]:
        return {**self._file_hashes, "synthetic": self.is_synthetic}

    def get_dry_run_status(self) -> DryRunStatus:
        self._validate_training_size(self.load_dataset()[0])
        mining_status = format_stage_status(MINE_STAGE, 1, self._itemsets_key not in self.store)
        return DryRunStatus([(READ_STAGE, "done, to check them"), mining_status])

    def load_dataset(self) -> tuple[FollowDataset, LoadStatistics]:
        """Return the dataset from the store, parsing the files if it is not cached."""

        def build_entry() -> pa.Table:
            with self.callbacks.track_stage(READ_STAGE):
                dataset, statistics = load_follow_dataset(self.files, *self._split_arguments)
            stored_statistics = {
                "left_out": statistics.dropped_counts,
                "until": statistics.training_end_time,
                "validation_from": statistics.validation_start_time,
            }
            return arrays_to_table(
                flatten_dataclass(dataset)
                | {"notes": np.array(json.dumps(stored_statistics), object)}
            )

        arrays = table_to_arrays(self.store.get_or_build(self._dataset_key, build_entry))
        stored_statistics = json.loads(arrays["notes"].item())
        statistics = LoadStatistics(
            stored_statistics["left_out"],
            stored_statistics["until"],
            stored_statistics["validation_from"],
        )
        return unflatten_dataclass(FollowDataset, arrays), statistics

    def mine_frequent_itemsets(self, executor: Executor) -> FrequentItemsets:
        """Return the keyword itemsets from the store, mining them if they are not cached."""

        def build_entry() -> pa.Table:
            shards = split_into_shards(
                self.load_dataset()[0].graph.keywords, executor.count_slots()
            )
            user_count = sum(shard.shape[0] for shard in shards)
            limits = self.settings[MiningSettings]
            with executor.callbacks.track_stage(
                f"{MINE_STAGE} ({format_count(len(shards), 'shard')})"
            ):
                itemsets = mine_frequent_itemsets(
                    executor.scatter_shards(shards),
                    user_count,
                    self.min_support,
                    limits.size,
                    limits.most,
                )
            return arrays_to_table(flatten_dataclass(itemsets))

        return unflatten_dataclass(
            FrequentItemsets,
            table_to_arrays(self.store.get_or_build(self._itemsets_key, build_entry)),
        )

    def summarize_dataset(self, executor: Executor) -> DataSummary:
        itemsets = self.mine_frequent_itemsets(executor)
        dataset, statistics = self.load_dataset()
        graph = dataset.graph
        return DataSummary(
            title=f"{self.directory.name}: {len(graph.ids):,} accounts, {len(graph.items):,} "
            f"items, {graph.follows.nnz:,} follows",
            sections=[
                describe_splits(dataset, self.settings[UserSettings]),
                *describe_loading(statistics),
                describe_keyword_sets(itemsets, self.min_support),
            ],
            count_kept_rows=partial(count_kept_rows, self.files, dataset, statistics),
            dropped_counts=statistics.dropped_counts,
            warnings=self.collect_warnings(dataset, itemsets),
        )

    def build_task(self, executor: Executor) -> FollowTask:
        dataset, statistics = self.load_dataset()
        self._validate_training_size(dataset)
        itemsets = self.mine_frequent_itemsets(executor)
        default_thresholds = UserSettings()
        summary = DatasetSummary(
            dataset=self.location.name,
            synthetic=self.is_synthetic,
            language="en",
            protocol=PROTOCOL,
            cases={
                name: len(impressions.get_user_offsets())
                for name, impressions in dataset.get_splits().items()
            },
            stream=False,
            slicing=(
                f"A user is fake with under {default_thresholds.min_action} actions, and otherwise "
                f"active with over {default_thresholds.min_activeness} tweets, whatever thresholds "
                "a variant chose."
            ),
            left_out=statistics.dropped_counts,
            cautions=self.collect_warnings(dataset, itemsets),
            glossary={name: spec.summary for name, spec in VARIANT_SPECS.items()} | GLOSSARY,
        )
        return FollowTask(
            self.store, self._dataset_key, itemsets, statistics.training_end_time, summary
        )

    def collect_warnings(self, dataset: FollowDataset, itemsets: FrequentItemsets) -> list[str]:
        """Return warnings about missing profile data and about the limits of mining."""
        graph = dataset.graph
        users = dataset.log.get_unique_users()
        profile_fields = {
            "birth year": graph.birth_year,
            "gender of 1 or 2": graph.gender,
            "keyword": np.diff(graph.keywords.indptr),
        }
        warnings = []
        for field_name, values in profile_fields.items():
            missing_fraction = (values[users] == 0).mean()
            if missing_fraction > MAX_MISSING_FRACTION:
                warnings.append(
                    f"{missing_fraction:.0%} of the training log's users have no {field_name}."
                )
        if not (graph.mentions.nnz or graph.retweets.nnz or graph.comments.nnz):
            warnings.append("user_action has no action, so by default every user counts as fake.")
        if len(itemsets) == self.settings[MiningSettings].most:
            warnings.append(
                f"Only the {len(itemsets):,} most frequent keyword sets are kept (mining.most), so "
                f"a classes.support below {itemsets.min_support:.2g} adds no class."
            )
        elif itemsets.user_count and not len(itemsets):
            warnings.append(
                f"No keyword has a support of {self.min_support:g}, so no user has any interest: "
                "lower classes.support."
            )
        return warnings

    def _validate_training_size(self, dataset: FollowDataset) -> None:
        """Check the training folds of the search seed and each retraining seed, which differ."""
        names = [variant.name for variant in self.list_variants()]
        trainable_names = [name for name in names if VARIANT_SPECS[name].is_trainable]
        if not trainable_names:
            return
        sweep = self.settings[SweepSettings]
        train = dataset.train
        for seed in range(sweep.seed, sweep.seed + sweep.seeds + 1):
            next(iter_training_folds(train, trainable_names[0], seed))

    @cached_property
    def _file_hashes(self) -> dict[str, str]:
        return {name: self.store.get_file_hash(file) for name, file in self.files.items()}

    @property
    def _split_arguments(self) -> tuple[SplitSettings, int]:
        return self.settings[SplitSettings], self.settings[SweepSettings].seed

    @property
    def _dataset_key(self) -> str:
        return make_stage_key("contest", 2, self._file_hashes, *self._split_arguments)

    @property
    def _itemsets_key(self) -> str:
        """The store key of the itemsets. Keyword indices depend on both files' keywords."""
        file_hashes = self._file_hashes["user_key_word"], self._file_hashes["item"]
        return make_stage_key(
            "keyword-sets", 1, file_hashes, self.min_support, self.settings[MiningSettings]
        )
