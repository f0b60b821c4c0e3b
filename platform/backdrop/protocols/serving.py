"""The interfaces through which the server uses a task's models. Times are Unix seconds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from backdrop.protocols.recommendation import Query, Recommendation
from backdrop.runs.event_log import Event, EventLog
from recsys.io.tables import RowFilters


@dataclass(frozen=True)
class VersionInfo:
    """The identity of a model version.

    Attributes:
        as_of: The start of the version's last segment.
        revision: The sequence number of the last event log row that the version includes.
        is_realtime: Whether its scores depend on the interactions after `revision`.
    """

    model: str
    model_id: str
    synthetic: bool
    as_of: int
    revision: int
    is_realtime: bool = False


class PendingInteraction(NamedTuple):
    """A logged interaction that a model version does not include."""

    sequence: int
    user_id: str
    item_id: str
    time: int


def format_snapshot_id(as_of: str, revision: int) -> str:
    return f"{as_of}#{revision}"


class ModelVersion(Protocol):
    """An immutable model with its signal snapshots for the times `[start_time, end_time)`."""

    @property
    def info(self) -> VersionInfo: ...

    @property
    def start_time(self) -> int: ...

    @property
    def end_time(self) -> int: ...

    @property
    def timezone(self) -> str: ...

    def warm_up(self) -> None:
        """Prepare to score. Each replica calls this once, before the first query."""

    def list_purchased_items(self, user_id: str, before: int) -> list[str]: ...

    def recommend(
        self,
        query: Query,
        timestamp: int,
        excluded_item_ids: Collection[str],
        interactions: Sequence[PendingInteraction] = (),
    ) -> Recommendation:
        """Rank items at `timestamp`, or raise `InputError` if `query` is invalid.

        `interactions` has every logged interaction before `timestamp` that this version lacks, in
        the log's order. The caller only appends to it, so what is derived from it can be cached.
        """


class OfflineRecommender(ModelVersion, Protocol):
    """The model version that a run exported, as it is used without a server."""

    @property
    def default_time(self) -> int:
        """The timestamp for a query that specifies none."""

    @property
    def no_explanation_reason(self) -> str | None:
        """Why the model can't explain its scores, as a phrase to follow the model's name."""

    def get_item_texts(self, item_ids: Sequence[str]) -> list[str]:
        """Return the text to display for each item."""


@dataclass(frozen=True)
class ColumnSpec:
    """A standard column of a table. `example` is a value for the OpenAPI description."""

    name: str
    is_required: bool
    example: str | int | list[float]


@dataclass(frozen=True)
class TableSpec:
    """A table that accepts rows at `POST /v1/{name}`.

    By default a write takes effect in the next model version that the updater builds.

    Attributes:
        is_mutable: Whether rows update current state instead of recording events. Such a write
            builds a version before it is acknowledged, is never late, and accepts `exported_at`.
        interaction_columns: The user id column and the item id column, if `exclude_bought` applies
            to the rows. Every replica receives them before the write is acknowledged.
    """

    name: str
    columns: Sequence[ColumnSpec]
    is_mutable: bool = False
    interaction_columns: tuple[str, str] | None = None


@dataclass(frozen=True)
class EventBatch:
    """The parsed rows of one write request.

    Attributes:
        event_times: When the rows occurred. These times advance a replay's clock.
        availability_times: When the rows' sale windows start, which may be in the future.
        dropped_counts: The number of rows that a sweep would drop too, by reason.
        accepted_count: The number of rows that are not repeats, if that can differ from the
            number of new events.
    """

    events: Sequence[Event]
    ignored_columns: Sequence[str] = ()
    event_times: Sequence[int] = ()
    availability_times: Sequence[int] = ()
    dropped_counts: Mapping[str, int] = field(default_factory=dict)
    accepted_count: int | None = None


class ModelUpdater(Protocol):
    """The writer's source of model versions. Only a `LiveModelUpdater` accepts rows.

    Attributes:
        start_time: The start of the segment from which serving continues.
        default_time: The time at which to serve the run's data until newer rows arrive.
    """

    start_time: int
    default_time: int

    def get_offline_version(self) -> ModelVersion:
        """Return the version that the run exported."""


@runtime_checkable
class LiveModelUpdater(ModelUpdater, Protocol):
    """An updater that builds new model versions from the rows of an event log.

    Attributes:
        tables: The tables that accept rows.
        known_until: For each table of events, the time before which the run has the rows.
        dropped_counts: The number of logged rows that the last version could not use, by reason.
        row_filters: The run's row filters, by table.
        item_attributes: The item columns that the model reads, besides the standard ones.
        max_pending_count: The number of interactions after which to build a version that includes
            them, within the same segment.
    """

    tables: Sequence[TableSpec]
    known_until: Mapping[str, int]
    dropped_counts: Mapping[str, int]
    row_filters: Mapping[str, RowFilters]
    item_attributes: Sequence[str]
    max_pending_count: float

    def parse_rows(self, table: str, rows: Sequence[Mapping[str, Any]]) -> EventBatch:
        """Convert JSON rows to events, or raise `DataError` if any row is invalid."""

    def is_self_contained(self, table: str, row: Mapping[str, Any]) -> bool:
        """Return whether `parse_rows` gives `row` the same meaning beside any other such rows."""

    def merge_batch(
        self, table: str, batch: EventBatch, now: int, exported_at: float | None
    ) -> EventBatch:
        """Return the events to append for `batch`, given the current contents of the log.

        The caller must allow no other write between this call and the append. `exported_at` is
        the modification time of the file that the rows are from, if any.
        """

    def rebase_events(self) -> Mapping[str, Sequence[Event]]:
        """Return the events to append when this model is activated, by table."""

    def build_next_version(self, now: int, force: bool = False) -> ModelVersion | None:
        """Build a version for time `now` from the whole log.

        Returns:
            None if the last version would give the same scores, unless `force` is set.
        """

    def compact_log(self) -> None:
        """Delete the rows that no later version needs."""


# The arguments are a bundle directory, the event log, and whether to replay the test period.
type UpdaterFactory = Callable[[Path, EventLog, bool], ModelUpdater]
