"""A finished run's data, requests and metrics, rebuilt from one of its bundles."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from backdrop.config.formatting import format_advice
from backdrop.config.search_space import SweepSettings
from backdrop.runs.result_schema import RunMetadata
from backdrop.runs.run_spec import format_metric_key, get_method_version
from backdrop.tasks.purchases.bundle import load_bundle_data
from backdrop.tasks.purchases.evaluation import PeriodEvaluation, get_objective
from backdrop.tasks.purchases.fingerprints import compute_plugin_fingerprints
from backdrop.tasks.purchases.request_index import RequestIndex
from backdrop.tasks.purchases.settings import create_default_settings
from backdrop.tasks.purchases.task_data import PurchaseTaskData
from recsys.arrays import Floats, Ints
from recsys.data.shop import UNBOUNDED_WINDOW, Purchases
from recsys.errors import ConfigError
from recsys.features.catalog import ShopData
from recsys.features.vectors import FeatureVectors
from recsys.registry import Registry
from recsys.settings import Settings

logger = logging.getLogger(__name__)

EVALUATION_KEYS = ("seed", "protocol", "full.pairs", "objective", "metrics")
REQUEST_ORDER = [("as_of", "ascending"), ("request_id", "ascending")]


@dataclass(frozen=True)
class StoredPurchaseEvaluation:
    """The purchases task's `StoredEvaluation`. `record` is the run's run.json."""

    shop_data: ShopData
    features: FeatureVectors
    timezone: str
    record: RunMetadata

    @classmethod
    def load(cls, bundle: Path, record: RunMetadata) -> StoredPurchaseEvaluation:
        """Load any bundle of the run, without loading its model or any plug-in.

        Raises:
            ConfigError: If the run's candidates were sampled by another `method_version`.
        """
        version = get_method_version(record)
        if version > PurchaseTaskData.method_version:
            raise ConfigError("this run was swept by a newer release: upgrade Backdrop")
        if version < PurchaseTaskData.method_version:
            message = (
                f"this run has method_version {version}: an older release sampled its candidates, "
                "and they can't be rebuilt. Sweep again into a new directory, and use that run:"
            )
            raise ConfigError(format_advice(message, f"{record['command']} --out NEW_RUN"))
        return cls(*load_bundle_data(bundle), record)

    def iter_export_tables(self) -> Iterator[tuple[str, Iterable[pa.Table]]]:
        shop = self.shop_data.shop
        validation_start, validation_end = shop.timeline.get_split_range("validation")
        last_time = int(self._test.requests[-1].purchases.time[-1])
        for name, purchases in (
            ("train", shop.purchases.select_before(validation_start)),
            ("validation", shop.purchases.select_between(validation_start, validation_end)),
            ("history", shop.purchases.select_before(last_time)),
        ):
            yield name, [self._build_interaction_table(purchases)]
        yield from ((name, [table]) for name, table in self._build_feature_tables().items())
        for evaluation in (replace(self._test, split="validation"), self._test):
            index = RequestIndex(evaluation)
            # The run's own order is by time, user and item, which would hint at the purchases.
            requests = index.requests.sort_by(REQUEST_ORDER)
            if evaluation.split == "test":
                requests = requests.drop_columns("item_id")
            yield f"{evaluation.split}_requests", [requests]
            yield f"{evaluation.split}_candidates", index.iter_candidate_tables()

    def hash_candidates(self) -> list[str]:
        return RequestIndex(self._test).candidate_hashes

    def load_scoring_task(self, plugins: Sequence[str]) -> RequestIndex:
        settings = self._restore_settings(plugins)
        objective = get_objective(settings)
        registry = Registry.from_settings(settings)
        fingerprints = compute_plugin_fingerprints(registry)
        metric_names = []
        for name in dict.fromkeys([objective, *map(str.lower, settings[SweepSettings].metrics)]):
            base_name = name.partition("@")[0]
            fingerprint_key = format_metric_key(base_name)
            remedy = "name its module with --plugin, or with `plugins` in Python"
            if base_name not in registry.metrics:
                if name == objective:
                    raise ConfigError(f"the run's objective, {name}, is a plug-in: {remedy}")
                logger.warning("The plug-in metric %s is omitted. To compute it, %s", name, remedy)
            elif fingerprints.get(fingerprint_key) != self.record["data"].get(fingerprint_key):
                raise ConfigError(
                    f"the code of the metric {base_name} has changed since the sweep: use the "
                    "file as it was"
                )
            else:
                metric_names.append(name)
        settings = settings.replace_values({"metrics": metric_names})
        return RequestIndex(replace(self._test, settings=settings))

    @cached_property
    def _test(self) -> PeriodEvaluation:
        settings = self._restore_settings(plugins=())
        shop = self.shop_data.shop
        return PeriodEvaluation(shop, self.features.items, self.timezone, settings, "test")

    def _restore_settings(self, plugins: Sequence[str]) -> Settings:
        stored_values = self.record["settings"]
        values = {key: stored_values[key] for key in EVALUATION_KEYS if key in stored_values}
        return create_default_settings(plugins).replace_values(values)

    def _build_interaction_table(self, purchases: Purchases) -> pa.Table:
        shop = self.shop_data.shop
        return pa.table(
            {
                "user_id": pa.array(shop.user_ids[purchases.user], pa.string()),
                "item_id": pa.array(shop.items.ids[purchases.item], pa.string()),
                "timestamp": self._to_timestamps(purchases.time),
            }
        )

    def _build_feature_tables(self) -> dict[str, pa.Table]:
        shop = self.shop_data.shop
        items = shop.items
        columns_by_table = {
            "items": {
                "item_id": items.ids,
                "text": items.texts,
                "available_from": self._to_timestamps(items.available_from),
                "available_until": self._to_timestamps(items.available_until),
                "attributes": _to_list_array(self.shop_data.catalog.attributes),
                "text_vector": _to_list_array(self.features.items),
            },
            "sale_gaps": {
                "item_id": pa.array(items.ids[items.gaps.item], pa.string()),
                "start": self._to_timestamps(items.gaps.start),
                "end": self._to_timestamps(items.gaps.end),
            },
            "users": {
                "user_id": shop.user_ids,
                "attributes": _to_list_array(self.features.attributes[: len(shop.user_ids)]),
            },
        }
        return {name: pa.table(columns) for name, columns in columns_by_table.items()}

    def _to_timestamps(self, times: Ints) -> pa.Array:
        """Convert Unix times. The open end of a sale window becomes null."""
        is_unbounded = np.isin(times, UNBOUNDED_WINDOW)
        return pa.array(times, pa.timestamp("s", self.timezone), mask=is_unbounded)


def _to_list_array(matrix: Floats) -> pa.Array:
    """Convert each row to a list. A fixed-size list can't have the width 0."""
    offsets = np.arange(len(matrix) + 1) * matrix.shape[1]
    return pa.LargeListArray.from_arrays(offsets, matrix.ravel())
