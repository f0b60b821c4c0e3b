"""A signal's snapshots over the timeline, cached in one store entry for each week."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from backdrop.config.formatting import format_key_values
from backdrop.ingest.stages import run_store_jobs
from backdrop.ingest.stored_stream import StoredStream
from backdrop.protocols.executor import Executor
from backdrop.storage import hash_arrays, hash_values, make_stage_key
from backdrop.storage.serialization import (
    arrays_to_table,
    flatten_dataclass,
    select_by_prefix,
    table_to_arrays,
    unflatten_dataclass,
)
from recsys.arrays import Array, Ints
from recsys.data.times import DAY, HOUR
from recsys.errors import SignalError
from recsys.features.catalog import ShopData
from recsys.registry import Registry
from recsys.settings import get_section_types
from recsys.signals import Past, Signal, State, run_signal
from recsys.signals.base import StreamSignal
from recsys.signals.graph import GraphSettings
from recsys.signals.snapshots import (
    SNAPSHOT_TYPES,
    Snapshot,
    validate_consistent_shapes,
    validate_snapshot,
)

logger = logging.getLogger(__name__)

SHARD_STAGE_LABEL = "Word vectors, graphs and snapshots"

Week = Sequence[int]  # the hours of a week's steps


def flatten_snapshot(snapshot: Snapshot, prefix: str) -> dict[str, Array]:
    """Return the arrays of `snapshot`, and its type name under `form`."""
    type_name = next(name for name, cls in SNAPSHOT_TYPES.items() if type(snapshot) is cls)
    return flatten_dataclass(snapshot, prefix) | {f"{prefix}form": np.array([type_name], object)}


def unflatten_snapshot(arrays: Mapping[str, Array], prefix: str) -> Snapshot:
    return unflatten_dataclass(SNAPSHOT_TYPES[arrays[f"{prefix}form"][0]], arrays, prefix)


def group_by_week(segment_starts: Ints) -> list[Week]:
    """Round sorted Unix times down to hours, and group them by week since the epoch."""
    boundaries = np.flatnonzero(np.diff(segment_starts // (7 * DAY))) + 1
    return [week.tolist() for week in np.split(segment_starts // HOUR, boundaries) if len(week)]


@dataclass(frozen=True)
class SnapshotSeries:
    """One signal's snapshots, built on first use.

    A week's entry also holds the signal's final state, so the test period's snapshots need not be
    built until a selected model is tested.
    """

    stream: StoredStream
    shop_data: ShopData | None
    name: str
    signal: Signal
    seed: int
    weeks: Sequence[Week]

    @cached_property
    def keys(self) -> list[str]:
        """Each week's store key. For a stateful signal, it includes the previous week's key."""
        keys: list[str] = []
        for hours in self.weeks:
            history = (self.seed, keys[-1:]) if self.signal.stateful else None
            inputs = self.signal, self._compute_fingerprint(hours[-1]), hours, history
            key = make_stage_key(self.name, self.signal.version, *inputs)
            if source_hash := getattr(self.signal, "source_hash", None):
                key = make_stage_key(self.name, self.signal.version, key, source_hash)
            keys.append(key)
        return keys

    def find_missing_weeks(self) -> list[int]:
        """Return the indices of the weeks that are not in the store."""
        return [index for index, key in enumerate(self.keys) if key not in self.stream.corpus.store]

    def load_snapshots(self) -> list[Snapshot]:
        """Return the snapshot of every step, in order, building any missing weeks."""
        snapshots = []
        for week_index, hours in enumerate(self.weeks):
            arrays = table_to_arrays(self.load_week(week_index))
            snapshots += [unflatten_snapshot(arrays, f"{step}.") for step in range(len(hours))]
        validate_consistent_shapes(self.name, snapshots)
        return snapshots

    def load_week(self, week_index: int) -> pa.Table:
        build_week = partial(self._build_week, week_index)
        return self.stream.corpus.store.get_or_build(self.keys[week_index], build_week)

    def get_state_at(self, hour: int) -> State:
        """Return the input state of the step at `hour`, by replaying the week's earlier steps."""
        if not self.signal.stateful:
            return {}
        week_index = next(index for index, hours in enumerate(self.weeks) if hour in hours)
        earlier_hours = [step_hour for step_hour in self.weeks[week_index] if step_hour < hour]
        state = self._get_state_before(week_index)
        for next_state, _ in run_signal(
            self.signal, state, self.stream, earlier_hours, self.shop_data
        ):
            state = next_state
        return state

    def _compute_fingerprint(self, hour: int) -> str:
        """Return a hash of all the data that the signal can read at `hour`."""
        if self.shop_data and self.signal.reads == "sales":
            purchases = self.shop_data.shop.purchases.select_before(hour * HOUR)
            return hash_values(self._items_hash, hash_arrays(flatten_dataclass(purchases)))
        return hash_values(self._items_hash, self.stream.compute_fingerprint(hour))

    @cached_property
    def _items_hash(self) -> str | None:
        if self.shop_data is None or isinstance(self.signal, StreamSignal):
            return None
        catalog_arrays = flatten_dataclass(self.shop_data.catalog)
        return hash_arrays(catalog_arrays | flatten_dataclass(self.shop_data.shop.items))

    def _build_week(self, week_index: int) -> pa.Table:
        """Build a week's entry, adding the signal's settings to any `SignalError`."""
        state = self._get_state_before(week_index)
        try:
            return self._run_week(week_index, state)
        except SignalError as error:
            sections = [getattr(self.signal, field.name) for field in fields(self.signal)]
            setting_values = {
                key: getattr(section, field_name)
                for section in sections
                for key, field_name in section.get_field_names_by_key().items()
            }
            if not setting_values:
                raise
            raise SignalError(f"{error}, with {format_key_values(setting_values)}") from error

    def _run_week(self, week_index: int, initial_state: State) -> pa.Table:
        arrays: dict[str, Array] = {}
        state = initial_state
        hours = self.weeks[week_index]
        steps = run_signal(self.signal, initial_state, self.stream, hours, self.shop_data)
        for step, (state, output) in enumerate(steps):
            if state and not self.signal.stateful:
                raise SignalError(f"signal {self.name} keeps a state, so set `stateful = True`")
            snapshot = validate_snapshot(self.name, output, self.shop_data)
            arrays |= flatten_snapshot(snapshot, f"{step}.")
        return arrays_to_table(arrays | {f"state.{name}": array for name, array in state.items()})

    def _get_state_before(self, week_index: int) -> State:
        if week_index == 0 or not self.signal.stateful:
            past = Past(self.stream, self.weeks[week_index][0], self.shop_data, self.signal.reads)
            return self.signal.start(past, self.seed)
        return select_by_prefix(table_to_arrays(self.load_week(week_index - 1)), "state.")


def plan_shard_jobs(
    stream: StoredStream,
    shop_data: ShopData | None,
    signal_names: Sequence[str],
    weeks: Sequence[Week],
) -> list[Callable[[], object]]:
    """Return jobs for the missing entries that can be built in any order.

    Those are the word vectors, the word pairs that stateful signals need, and the snapshots of
    stateless signals, all with the settings of `stream`.
    """
    store = stream.corpus.store
    settings = stream.settings
    signal_types = {name: Registry.from_settings(settings).signals[name] for name in signal_names}
    jobs: list[Callable[[], object]] = []
    if stream.vectors_key not in store:
        jobs.append(stream.load_vocabulary_vectors)

    needs_word_pairs = any(
        signal_type.stateful and GraphSettings in get_section_types(signal_type)
        for signal_type in signal_types.values()
    )
    if needs_word_pairs:
        graph = settings[GraphSettings]
        for hours in weeks:
            windows = [(hour - graph.window, hour, graph.min_count) for hour in hours]
            if any(stream.get_pairs_key(*window) not in store for window in windows):
                jobs.append(partial(_build_word_pairs, stream, windows))

    for name, signal_type in signal_types.items():
        if not signal_type.stateful and (shop_data or issubclass(signal_type, StreamSignal)):
            signal = settings.build_component(signal_type)
            series = SnapshotSeries(stream, shop_data, name, signal, 0, weeks)
            jobs += [partial(series.load_week, index) for index in series.find_missing_weeks()]
    return jobs


def build_shards(
    executor: Executor, jobs: Sequence[Callable[[], object]], post_count: int = 0
) -> None:
    """Run the jobs of `plan_shard_jobs` for a corpus of `post_count` posts.

    A `SignalError` is only logged: it is raised again in the trials that need that result.
    """
    guarded_jobs = [partial(_catch_signal_error, job) for job in jobs]
    errors = run_store_jobs(executor, SHARD_STAGE_LABEL, guarded_jobs, post_count)
    if first_error := next(filter(None, errors), None):
        logger.warning("Some snapshots were not built: %s", first_error)


def _catch_signal_error(job: Callable[[], object]) -> str | None:
    try:
        job()
    except SignalError as error:
        return str(error)
    return None


def _build_word_pairs(stream: StoredStream, windows: Sequence[tuple[int, int, int]]) -> None:
    for start, end, min_count in windows:
        stream.compute_word_pairs(start, end, min_count)
