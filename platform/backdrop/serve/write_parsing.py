"""The conversion of write requests' bodies to events."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any, NamedTuple

from backdrop.protocols.serving import EventBatch, LiveModelUpdater
from backdrop.serve.messages import MAX_ROWS_PER_WRITE, ErrorResponse
from recsys.errors import DataError, InputError, ResourceError
from recsys.io.tables import NUMBERS_AS_STRINGS

type Rows = list[dict[str, Any]]


class ParsedWrite(NamedTuple):
    """A valid request's number of rows, and their events."""

    row_count: int
    batch: EventBatch


def parse_writes(
    updater: LiveModelUpdater, table_name: str, bodies: Sequence[bytes]
) -> list[ParsedWrite | ErrorResponse]:
    """Parse each request's JSON list of rows. An invalid request doesn't affect the others."""
    decoded = list(map(_decode_rows, bodies))
    batches = _parse_together(updater, table_name, decoded)

    def parse_write(index: int, rows: Rows) -> ParsedWrite | ErrorResponse:
        try:
            batch = batches.get(index) or updater.parse_rows(table_name, rows)
        except InputError as error:
            return to_error_response(error)
        return ParsedWrite(len(rows), batch)

    return [
        rows if isinstance(rows, ErrorResponse) else parse_write(index, rows)
        for index, rows in enumerate(decoded)
    ]


def to_error_response(error: InputError) -> ErrorResponse:
    return ErrorResponse(503 if isinstance(error, ResourceError) else 422, str(error))


def _decode_rows(body: bytes) -> Rows | ErrorResponse:
    try:
        rows = json.loads(body, **NUMBERS_AS_STRINGS)
    except (ValueError, RecursionError) as error:
        return ErrorResponse(422, f"the body is not JSON: {error}")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        return ErrorResponse(422, "send a JSON list of objects, one for each row")
    if len(rows) > MAX_ROWS_PER_WRITE:
        detail = f"send at most {MAX_ROWS_PER_WRITE:,} rows at once, not {len(rows):,}"
        return ErrorResponse(413, detail)
    return rows


def _parse_together(
    updater: LiveModelUpdater, table_name: str, decoded: Sequence[Rows | ErrorResponse]
) -> Mapping[int, EventBatch]:
    """Parse several requests in one call, whose cost hardly depends on the number of rows.

    A request is omitted unless its rows are self-contained. All are omitted if a row is invalid or
    dropped, since its request is then unknown.

    Returns:
        The batches by index in `decoded`.
    """
    rows_by_index = {
        index: rows
        for index, rows in enumerate(decoded)
        if isinstance(rows, list)
        and rows
        and all(updater.is_self_contained(table_name, row) for row in rows)
    }
    if len(rows_by_index) < 2:
        return {}
    all_rows = list(chain.from_iterable(rows_by_index.values()))
    try:
        batch = updater.parse_rows(table_name, all_rows)
    except DataError:
        return {}
    if not len(batch.events) == len(batch.event_times) == len(all_rows):
        return {}
    events, times = iter(batch.events), iter(batch.event_times)
    return {
        index: replace(
            batch,
            events=list(islice(events, len(rows))),
            event_times=list(islice(times, len(rows))),
        )
        for index, rows in rows_by_index.items()
    }
