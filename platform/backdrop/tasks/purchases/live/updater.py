"""The updater that keeps a model's signals, items and purchases current with the event log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from backdrop.protocols.serving import EventBatch, LiveModelUpdater
from backdrop.runs.event_log import Event, EventLog, LogSnapshot
from backdrop.tasks.purchases.bundle import REFIT_DIRECTORY, PurchaseBundle
from backdrop.tasks.purchases.live.catalog import LiveCatalog
from backdrop.tasks.purchases.live.row_parsing import is_self_contained_purchase, parse_rows
from backdrop.tasks.purchases.live.shop_state import ItemState, LiveShopState
from backdrop.tasks.purchases.live.signal_runner import SignalRunner, StateCheckpoint
from backdrop.tasks.purchases.live.stream import LiveCorpus, LiveStream
from backdrop.tasks.purchases.live.table_specs import list_table_specs
from backdrop.tasks.purchases.members import get_signal_name
from backdrop.tasks.purchases.recommender import PurchaseRecommender
from backdrop.tasks.purchases.refit_recommender import create_offline_recommender
from backdrop.tasks.purchases.serving_state import ServingStateReader
from recsys.data.timeline import Timeline, compute_segment_edges
from recsys.data.times import DAY, HOUR, MAX_TIMESTAMP
from recsys.errors import ConfigError
from recsys.features.catalog import ShopData
from recsys.io.tables import ATTRIBUTE_PREFIX, EMBEDDING_ROLE, RowFilters
from recsys.registry import Registry
from recsys.signals.base import StreamSignal
from recsys.signals.snapshots import Snapshot, validate_consistent_shapes

ALLOWED_LATENESS_SECONDS = 2 * DAY  # behind the latest row, within which a late row counts in full
MAX_BACKFILL_SECONDS = 30 * DAY  # the longest gap in the stream that late rows can fill
POST_RETENTION_SECONDS = 64 * DAY  # longer than the lookback of any built-in signal
SALES_RETENTION_SECONDS = 366 * DAY
# With `realtime`, replicas index the interactions that a version lacks. The next version is built
# when they exceed this count and this fraction of the run's purchases, on which its cost depends.
MIN_PENDING_LIMIT = 5000
PENDING_FRACTION = 0.02
TABLE_BY_SIGNAL_INPUT = {"posts": "posts", "sales": "interactions"}


class PurchaseModelUpdater(LiveModelUpdater):
    """An updater that starts at the run's last segment or, in a replay, at its test period.

    It updates the bundle's refit if there is one. A replay updates the evaluated model.
    """

    def __init__(
        self, bundle_directory: Path, log: EventLog, replay: bool, plugins: Sequence[str] = ()
    ) -> None:
        evaluated = PurchaseBundle.load(bundle_directory, plugins)
        refit = None if replay else evaluated.load_refit(bundle_directory)
        bundle = refit or evaluated
        self._serving_state = ServingStateReader(
            bundle_directory / REFIT_DIRECTORY if refit else bundle_directory
        )
        self._metadata = self._serving_state.metadata
        self._log = log
        self._replay = replay
        parsing_options = self._metadata.parsing_options
        if parsing_options.has_posts:  # the log stores their tokens
            log.require_metadata(
                "language", parsing_options.language, "this model needs another --state"
            )

        timeline = bundle.shop.timeline
        self.start_time = timeline.get_segment_start(timeline.test if replay else len(timeline) - 1)
        run_cutoff = self.start_time if replay else MAX_TIMESTAMP + 1
        self._shop_state = LiveShopState(bundle, self._serving_state, before=run_cutoff)
        self._catalog = LiveCatalog(self._serving_state, log, before=run_cutoff)
        self._corpus = LiveCorpus(self._serving_state, before=run_cutoff)
        self._bundle = _remove_test_period(bundle) if replay else bundle
        self._offline_version = create_offline_recommender(
            self._bundle if replay else evaluated, refit, parsing_options.infers_items
        )
        self._item_state: ItemState | None = None
        self._segment_start = self._offline_version.info.as_of
        self._segment_end = self._offline_version.end_time
        self._last_sequence = 0

        self.tables = list_table_specs(parsing_options)
        self.default_time = self._offline_version.default_time
        known_until = {
            "posts": min(run_cutoff // HOUR, self._metadata.last_post_hour) * HOUR,
            "interactions": min(run_cutoff, int(bundle.shop.purchases.time[-1])),
        }
        if not parsing_options.has_posts:
            del known_until["posts"]
        self.known_until = known_until
        self.dropped_counts = {}
        self.max_pending_count = math.inf
        if self._offline_version.info.is_realtime:
            purchase_count = len(bundle.shop.purchases)
            self.max_pending_count = max(MIN_PENDING_LIMIT, PENDING_FRACTION * purchase_count)
        self.item_attributes = [
            column.removeprefix(ATTRIBUTE_PREFIX)
            for column in self._serving_state.listings.column_names
            if column.startswith(ATTRIBUTE_PREFIX) or column == EMBEDDING_ROLE
        ]
        # A format 1 bundle stores no filters, but its attributes must not act as status columns.
        attribute_filters = RowFilters(exempt_columns=tuple(self.item_attributes))
        self.row_filters = {"items": attribute_filters, **parsing_options.row_filters}

    def get_offline_version(self) -> PurchaseRecommender:
        return self._offline_version.prepare_for_replicas()

    def parse_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> EventBatch:
        options = replace(self._metadata.parsing_options, row_filters=self.row_filters)
        return parse_rows(table, rows, options, self.item_attributes)

    def is_self_contained(self, table: str, row: Mapping[str, Any]) -> bool:
        return table == "interactions" and is_self_contained_purchase(row)

    def merge_batch(
        self, table: str, batch: EventBatch, now: int, exported_at: float | None
    ) -> EventBatch:
        return self._catalog.merge_batch(batch, now, exported_at) if table == "items" else batch

    def rebase_events(self) -> Mapping[str, Sequence[Event]]:
        return {"items": self._catalog.rebase_log()}

    def build_next_version(self, now: int, force: bool = False) -> PurchaseRecommender | None:
        input_tables = {"interactions", *map(_get_input_table, self._runners)}
        with self._log.open_snapshot() as log_snapshot:
            changed_times = self._catalog.find_changed_times(log_snapshot, self._last_sequence)
            self._corpus.attach_snapshot(log_snapshot, changed_times["posts"])
            has_late_rows = any(
                changed_times[table] and changed_times[table][0] < self._segment_start
                for table in input_tables
            )
            # The offline version is sufficient only while the log is empty.
            has_first_rows = log_snapshot.last_sequence > 0 and self._last_sequence == 0
            has_changes = has_late_rows or has_first_rows or bool(changed_times["items"])
            version = None
            if force or has_changes or now >= self._segment_end:
                timestamp = max(now, self.start_time, self._segment_start)
                version = self._build_version(log_snapshot, timestamp, changed_times)
                self._checkpoint_states(log_snapshot, version.start_time)
                self._segment_start = version.start_time
                self._segment_end = version.end_time
            self._last_sequence = log_snapshot.last_sequence
        return version

    def compact_log(self) -> None:
        checkpoint_times = [
            runner.committed_checkpoint.hour * HOUR
            for runner in self._runners
            if runner.signal.stateful
        ]
        earliest_step_time = min([self._segment_start, *checkpoint_times])
        post_cutoff = min(
            self._segment_start - POST_RETENTION_SECONDS,
            earliest_step_time - self._metadata.lookback_hours * HOUR,
        )
        sales_cutoff = self._segment_start - SALES_RETENTION_SECONDS
        self._log.delete_before("posts", post_cutoff)
        self._log.delete_before("interactions", sales_cutoff)
        self._shop_state.drop_before(sales_cutoff)
        self._catalog.delete_before(sales_cutoff)

    def _build_version(
        self, log_snapshot: LogSnapshot, timestamp: int, changed_times: Mapping[str, Sequence[int]]
    ) -> PurchaseRecommender:
        """Build the version for the segment that contains `timestamp`."""
        bundle = self._bundle
        checkpoint_times = [runner.committed_checkpoint.hour * HOUR for runner in self._runners]
        timestamp = max([timestamp, *checkpoint_times])
        first_step_time = max(self.start_time, timestamp - POST_RETENTION_SECONDS)
        segment_hours = self._metadata.parsing_options.segment_hours
        edges = compute_segment_edges(first_step_time, timestamp, bundle.zone, segment_hours)[:-1]
        segment_start, segment_end = edges[-2:].tolist()
        train_start, train_end = bundle.shop.timeline.get_split_range("train")

        # A replay uses the same listings as evaluation did.
        listing_time = train_end if self._replay else segment_end
        item_state = self._item_state
        if item_state is None or changed_times["items"] or listing_time > item_state.valid_until:
            listings = self._catalog.read_listings(log_snapshot)
            item_state = self._shop_state.build_item_state(listings, listing_time)
            self._item_state = item_state

        timeline = Timeline(np.array([train_start, train_end, segment_start, segment_end]), 1, 2)
        state = self._shop_state.build_interaction_state(log_snapshot, item_state, timeline)
        self.dropped_counts = state.dropped_counts
        snapshots = self._compute_snapshots(
            (edges // HOUR).tolist(), state.shop_data, changed_times
        )
        live_bundle = replace(
            bundle,
            shop_data=state.shop_data,
            features=state.features,
            codes=bundle.codes.reindex(bundle.shop, state.shop_data.shop),
            snapshots={name: {timeline.test: snapshot} for name, snapshot in snapshots.items()},
        )
        version = PurchaseRecommender(
            live_bundle,
            segment_start,
            revision=log_snapshot.last_sequence,
            excluded_purchases=state.excluded_purchases,
            infers_items=self._offline_version.infers_items,
            is_live=True,
        )
        return version.prepare_for_replicas()

    def _compute_snapshots(
        self,
        edge_hours: Sequence[int],
        shop_data: ShopData,
        changed_times: Mapping[str, Sequence[int]],
    ) -> dict[str, Snapshot]:
        """Compute each signal's snapshot for the last segment, after rewinding for changed rows."""
        segment_hours = self._metadata.parsing_options.segment_hours
        stream = LiveStream(self._corpus, self._serving_state, self._bundle.zone, segment_hours)
        snapshots = {}
        for runner in self._runners:
            input_times = changed_times[_get_input_table(runner)]
            if input_times:
                runner.rewind_to(input_times[0] // HOUR, stream)
            if changed_times["items"] and not isinstance(runner.signal, StreamSignal):
                runner.rewind_to(edge_hours[-2] - 1, stream)
            snapshot = runner.compute_snapshot(edge_hours, stream, shop_data)
            run_snapshots = self._bundle.snapshots[runner.name].values()
            validate_consistent_shapes(runner.name, [snapshot, *run_snapshots])
            snapshots[runner.name] = snapshot
        return snapshots

    def _checkpoint_states(self, log_snapshot: LogSnapshot, as_of: int) -> None:
        """Store each signal state that late rows can no longer change."""
        for runner in self._runners:
            if not runner.signal.stateful:
                continue
            latest_time = log_snapshot.get_latest_time(_get_input_table(runner)) or self.start_time
            watermark = max(
                min(latest_time, as_of) - ALLOWED_LATENESS_SECONDS, as_of - MAX_BACKFILL_SECONDS
            )
            if runner.commit_before(watermark // HOUR):
                key = self._get_state_key(runner.name)
                self._log.set_metadata(**{key: runner.committed_checkpoint.serialize()})
        self._corpus.evict_before(as_of // HOUR - self._metadata.lookback_hours)

    @cached_property
    def _runners(self) -> list[SignalRunner]:
        """One runner for each signal. A bundle has no code, so plug-ins are verified."""
        settings = self._bundle.settings.restore_values(self._metadata.signal_settings)
        signals = Registry.from_settings(settings).signals
        start_hour = self.start_time // HOUR
        runners = []
        for key, version in self._metadata.signal_versions.items():
            name = get_signal_name(key)
            if name not in signals:
                raise ConfigError(f"signal {name} is a plug-in: name its module with --plugin")
            if f"{signals[name].version:x}" != version:
                raise ConfigError(
                    f"signal {name} has changed since the model was trained: sweep again"
                )
            run_state = self._serving_state.read_signal_state(key, start_hour)
            checkpoint = StateCheckpoint(start_hour, run_state)
            if stored_checkpoint := self._log.get_metadata(self._get_state_key(key)):
                checkpoint = StateCheckpoint.deserialize(stored_checkpoint)
            overrides = self._metadata.signal_overrides.get(key, {})
            signal = settings.restore_values(overrides).build_component(signals[name])
            runners.append(SignalRunner(key, signal, checkpoint))
        return runners

    def _get_state_key(self, signal_name: str) -> str:
        return f"state {self._bundle.model_id} {signal_name}"


def _get_input_table(runner: SignalRunner) -> str:
    return TABLE_BY_SIGNAL_INPUT[runner.signal.reads]


def _remove_test_period(bundle: PurchaseBundle) -> PurchaseBundle:
    """Truncate the shop, so that a replay can't use the run's data of the test period."""
    timeline = bundle.shop.timeline
    purchases = bundle.shop.purchases.select_before(timeline.get_segment_start(timeline.test))
    timeline = replace(timeline, edges=timeline.edges[: timeline.test + 1])
    shop = replace(bundle.shop, timeline=timeline, purchases=purchases)
    return replace(bundle, shop_data=ShopData(shop, bundle.shop_data.catalog))
