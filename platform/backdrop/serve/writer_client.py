"""A replica's calls to the writer."""

import asyncio
import logging
from typing import Any, NamedTuple

from fastapi import HTTPException
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from backdrop.serve.messages import (
    ErrorResponse,
    PollRequest,
    StateUpdate,
    SwapRequest,
    WriteResponse,
    WriterStatus,
)

STATUS_TIMEOUT_SECONDS = 2
WRITE_TIMEOUT_SECONDS = 60
SWAP_TIMEOUT_SECONDS = 900

logger = logging.getLogger("ray.serve")


class _WriteGroup(NamedTuple):
    """The bodies of requests that share a call to the writer, and the task that makes the call."""

    bodies: list[bytes]
    task: asyncio.Task[list[WriteResponse | ErrorResponse]]


class WriterClient:
    """A wrapper of the writer's deployment handle that reports failures as `HTTPException`."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._waiting_groups: dict[str, _WriteGroup] = {}
        self._group_lock = asyncio.Lock()

    async def write_rows(self, table: str, body: bytes, exported_at: float | None) -> WriteResponse:
        (response,) = await self._send_writes(table, [body], exported_at)
        return _raise_if_error(response)

    async def write_rows_in_group(self, table: str, body: bytes) -> WriteResponse:
        """Write rows in one call with the others that arrive while a call is in progress.

        A call costs about the same for one row as for a hundred.
        """
        if table not in self._waiting_groups:
            task = asyncio.create_task(self._send_group(table))
            self._waiting_groups[table] = _WriteGroup([], task)
        group = self._waiting_groups[table]
        index = len(group.bodies)
        group.bodies.append(body)
        return _raise_if_error((await asyncio.shield(group.task))[index])

    async def swap_model(self, request: SwapRequest) -> None:
        await _await_call(self._handle.swap_model.remote(request), SWAP_TIMEOUT_SECONDS)

    async def get_status(self) -> WriterStatus | None:
        """Return the writer's status, or None if the writer is unavailable."""
        call = self._handle.get_status.remote()
        try:
            status: WriterStatus = await _await_call(call, STATUS_TIMEOUT_SECONDS)
        except HTTPException:
            return None
        return status

    async def wait_for_update(self, poll: PollRequest) -> StateUpdate:
        call = self._handle.wait_for_update.remote(poll)
        update: StateUpdate = await _await_call(call, WRITE_TIMEOUT_SECONDS)
        return update

    async def wait_for_first_update(self, replica_id: str) -> StateUpdate:
        """Wait with no timeout, since a starting writer may have a long log to process."""
        update: StateUpdate = await self._handle.wait_for_update.remote(PollRequest(replica_id))
        return update

    async def _send_group(self, table: str) -> list[WriteResponse | ErrorResponse]:
        async with self._group_lock:
            return await self._send_writes(table, self._waiting_groups.pop(table).bodies, None)

    async def _send_writes(
        self, table: str, bodies: list[bytes], exported_at: float | None
    ) -> list[WriteResponse | ErrorResponse]:
        call = self._handle.write_rows.remote(table, bodies, exported_at)
        results: list[WriteResponse | ErrorResponse] = await _await_call(
            call, WRITE_TIMEOUT_SECONDS
        )
        return results


async def _await_call(call: Any, timeout_seconds: float) -> Any:
    try:
        async with asyncio.timeout(timeout_seconds):
            result = await call
    except (TimeoutError, RayError, RayServeException) as error:
        call.cancel()
        logger.warning("The writer did not answer: %r", error)
        detail = "the writer did not answer: send the same request again"
        raise HTTPException(503, detail, {"Retry-After": "1"}) from None
    return _raise_if_error(result)


def _raise_if_error[T](result: T | ErrorResponse) -> T:
    if isinstance(result, ErrorResponse):
        raise HTTPException(result.status_code, result.detail)
    return result
