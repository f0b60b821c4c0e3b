"""The HTTP request and response bodies, and the messages between the replicas and the writer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.recommendation import MAX_ITEMS
from backdrop.protocols.serving import PendingInteraction, TableSpec, VersionInfo
from backdrop.serve.clock import ClockMode, ServerClock
from recsys.io.tables import MAX_ATTRIBUTES, MAX_ID_LENGTH, RowFilters

WRITE_OUTCOMES = ("accepted", "repeats", "late")  # the counts in a `WriteResponse`
MAX_ROWS_PER_WRITE = 10_000
MAX_WRITE_BYTES = 16 * 2**20
MAX_QUERY_BYTES = 2**20

IdString = Annotated[
    str,
    Field(min_length=1, max_length=MAX_ID_LENGTH),
    BeforeValidator(
        lambda value: str(value) if type(value) is int else value, json_schema_input_type=str | int
    ),
]
AttributeValue = Annotated[str, Field(max_length=MAX_ID_LENGTH)] | int | float | bool | None


class RecommendRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, strict=True)

    user_id: IdString
    k: int = Field(10, ge=1, le=MAX_ITEMS)
    at: IdString | None = Field(None, description="The default time zone is the dataset's")
    candidates: list[IdString] | None = Field(None, max_length=MAX_ITEMS)
    user: dict[IdString, AttributeValue] | None = Field(
        None, max_length=MAX_ATTRIBUTES, description="Attributes, as in the users table"
    )
    exclude_bought: bool = False
    explain: bool = Field(
        False,
        description="Name the words or keyword classes behind each item. Effects that the "
        "model's placebo matches are omitted",
    )


class WriteOptions(BaseModel):
    """The query parameters of a write."""

    exported_at: float | None = Field(
        None,
        ge=0,
        allow_inf_nan=False,
        description="For rows of a file: its modification time, in seconds since 1970",
    )


class SwapRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    run: str = Field(min_length=1, max_length=4096, description="The run directory, on the server")
    variant: IdString | None = None


@dataclass(frozen=True)
class WriteResponse:
    """The result of a write. Every row is stored, except those counted in `left_out`.

    Attributes:
        late: The number of accepted rows that predate the current segment.
        left_out: The number of dropped rows, by reason.
    """

    accepted: int
    repeats: int
    late: int
    left_out: Mapping[str, int] | None = None
    ignored_columns: Sequence[str] | None = None
    warning: str | None = None


@dataclass(frozen=True)
class ErrorResponse:
    """An HTTP error that the writer returns, since Ray would log every exception that it raised."""

    status_code: int
    detail: str


@dataclass(frozen=True)
class EventLogStatus:
    """The contents of the event log. Every field is empty for a model that accepts no rows.

    Attributes:
        known_until: By table, the time before which the model has the rows without the log.
        rows: The row count, by table.
        newest: The time of the latest row, by table.
        left_out: The number of logged rows that the model does not use, by reason.
        row_filters: With `item_attributes`, tells `feed` how the served run read its files.
    """

    known_until: Mapping[str, str]
    rows: Mapping[str, int]
    newest: Mapping[str, str]
    left_out: Mapping[str, int]
    row_filters: Mapping[str, RowFilters]
    item_attributes: Sequence[str]


@dataclass(frozen=True)
class ServerStatus:
    """The served model and its snapshot.

    Attributes:
        fault: Why the snapshot is stale, if it is.
        log: Absent, like `replicas`, while the writer is unavailable.
    """

    model: str
    model_id: str
    synthetic: bool
    timezone: str
    clock: ClockMode
    now: str
    as_of: str
    snapshot: str
    snapshot_age_seconds: int
    replicas: int | None = None
    fault: str | None = None
    log: EventLogStatus | None = None


@dataclass(frozen=True)
class HealthResponse:
    """The server's health. A `stale` server still answers, from an outdated snapshot."""

    status: Literal["ok", "stale"]


@dataclass(frozen=True)
class StateUpdate:
    """The writer's state, as a replica needs it.

    Attributes:
        serial: The writer's instance id, and the number of updates that it has published.
        tables: The tables that accept rows.
        versions: Ray object references to the model versions, latest first.
        evidence: The verdict and the effect threshold of their model.
        refresh_error: Why the last attempt to build a version failed, if it did.
        interactions: The pending interactions that the replica has not received yet.
    """

    serial: tuple[str, int]
    tables: Sequence[TableSpec]
    versions: Mapping[VersionInfo, Any]
    evidence: ModelEvidence
    clock: ServerClock
    refresh_error: str | None
    interactions: Sequence[PendingInteraction]


@dataclass(frozen=True)
class PollRequest:
    """A replica's request for the update after `serial`. It also reports the replica's metrics."""

    replica_id: str
    serial: tuple[str, int] = ("", 0)
    last_seen_sequence: int = 0
    metrics: Sequence[Any] = field(default_factory=list)


@dataclass(frozen=True)
class WriterStatus:
    """The writer's part of the server status, and the metrics by replica id."""

    log: EventLogStatus
    metrics: Mapping[str, Sequence[Any]]
