"""The Serve deployment that commits rows, builds model versions and publishes them."""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray.exceptions import ObjectStoreFullError

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.serving import PendingInteraction, TableSpec, VersionInfo
from backdrop.runs.event_log import Event
from backdrop.runs.formats import compute_model_id
from backdrop.runs.run_directory import RunDirectory
from backdrop.serve.clock import ServerClock
from backdrop.serve.config import ServerConfig, require_ray_token_auth
from backdrop.serve.messages import (
    ErrorResponse,
    PollRequest,
    StateUpdate,
    SwapRequest,
    WriteResponse,
    WriterStatus,
)
from backdrop.serve.publisher import UpdatePublisher
from backdrop.serve.served_model import ServedModel
from backdrop.serve.state_directory import StateDirectory
from backdrop.serve.write_parsing import ParsedWrite, parse_writes, to_error_response
from recsys.errors import DISK_FULL_ERRNOS, DataError, InputError, ResourceError
from recsys.paths.storage_path import disable_retries

REFRESH_INTERVAL_SECONDS = 1
RETRY_INTERVAL_SECONDS = 10
LOCK_TIMEOUT_SECONDS = 30
THREAD_COUNT = 6

logger = logging.getLogger("ray.serve")


class Writer:
    """The only process that writes to the state directory.

    Blocking work runs in low-priority threads, so that a replica on the same core runs first.
    """

    async def __init__(self, config: ServerConfig) -> None:  # type: ignore[misc]
        require_ray_token_auth()
        self._config = config
        self._state = StateDirectory(config.state_directory, config.replay, LOCK_TIMEOUT_SECONDS)
        self._log = self._state.log
        thread_pool = ThreadPoolExecutor(THREAD_COUNT, initializer=_lower_thread_priority)
        asyncio.get_running_loop().set_default_executor(thread_pool)
        self._commit_lock = asyncio.Lock()
        self._build_lock = asyncio.Lock()
        self._swap_lock = asyncio.Lock()

        self._state.save_evidence(config.model_id, config.evidence)
        resumed_bundle = self._state.find_resumable_model(config.model_id)
        bundle = resumed_bundle or self._state.copy_bundle(config.bundle)
        model = await asyncio.to_thread(self._open_model, bundle)
        clock = model.create_clock(config.replay)
        # A swap can't change the task, so the tables are fixed from here on.
        self._publisher = UpdatePublisher(clock, list(model.tables.values()))
        await self._activate_model(model, clock)
        await asyncio.to_thread(self._delete_inactive_models)
        await self._refresh_model()
        self._refresh_task = asyncio.create_task(self._run_refresh_loop())

    async def wait_for_update(self, poll: PollRequest) -> StateUpdate:
        return await self._publisher.wait_for_update(poll)

    async def write_rows(
        self, table: str, bodies: Sequence[bytes], exported_at: float | None
    ) -> list[WriteResponse | ErrorResponse] | ErrorResponse:
        """Store JSON lists of rows, and return when they have the effect that `table` declares.

        Each of `bodies` is a request, with its own response. They share one transaction, and only
        a table with `interaction_columns` takes more than one.
        """
        return await _run_shielded(self._write_rows(table, bodies, exported_at))

    async def swap_model(self, request: SwapRequest) -> VersionInfo | ErrorResponse:
        """Serve another run's model, once it has processed the log and scored a request."""
        return await _run_shielded(self._swap_model(request))

    async def get_status(self) -> WriterStatus | ErrorResponse:
        return await _run_shielded(self._get_status())

    async def _get_status(self) -> WriterStatus:
        metrics = {poll.replica_id: poll.metrics for poll in self._publisher.list_active_polls()}
        return WriterStatus(await asyncio.to_thread(self._model.get_log_status), metrics)

    async def _write_rows(
        self, table_name: str, bodies: Sequence[bytes], exported_at: float | None
    ) -> list[WriteResponse | ErrorResponse]:
        model = self._model
        publisher = self._publisher
        updater = model.require_live_updater()
        parsed = await asyncio.to_thread(parse_writes, updater, table_name, bodies)
        errors = {i: write for i, write in enumerate(parsed) if isinstance(write, ErrorResponse)}
        writes = {i: write for i, write in enumerate(parsed) if isinstance(write, ParsedWrite)}
        if not writes:
            return list(errors.values())
        table = model.tables[table_name]

        async with self._commit_lock:
            clock = previous_clock = publisher.clock
            as_of = publisher.latest_info.as_of
            for index, (_, batch) in list(writes.items()):
                try:
                    clock = clock.advance_to(batch.event_times, model.timezone)
                    clock = clock.activate_if_recent(batch.availability_times)
                except DataError as error:
                    errors[index] = to_error_response(error)
                    del writes[index]
            if not writes:
                return [errors[index] for index in range(len(bodies))]
            writes, new_events = await self._commit_writes(table, writes, clock, exported_at)
            if self._config.replay:  # later writes wait, so that a replay is deterministic
                await self._refresh_model(always_publish=True)

        if table.is_mutable and not self._config.replay:
            await self._refresh_model(always_publish=True)
        elif clock.mode != previous_clock.mode or (
            table.interaction_columns and not self._config.replay
        ):
            await publisher.publish_and_wait()

        # By identity: of two requests with an equal row, only the first has added it.
        new_event_ids = {id(event) for _, event in new_events}

        def create_response(write: ParsedWrite) -> WriteResponse:
            batch = write.batch
            times = [event.time for event in batch.events if id(event) in new_event_ids]
            accepted_count = len(times) if batch.accepted_count is None else batch.accepted_count
            error = publisher.refresh_error
            return WriteResponse(
                accepted=accepted_count,
                repeats=write.row_count - accepted_count - sum(batch.dropped_counts.values()),
                late=0 if table.is_mutable else sum(time < as_of for time in times),
                left_out=batch.dropped_counts or None,
                ignored_columns=batch.ignored_columns or None,
                warning=f"the rows are stored, but not in use: {error}" if error else None,
            )

        return [errors.get(index) or create_response(writes[index]) for index in range(len(bodies))]

    async def _commit_writes(
        self,
        table: TableSpec,
        writes: Mapping[int, ParsedWrite],
        clock: ServerClock,
        exported_at: float | None,
    ) -> tuple[dict[int, ParsedWrite], Sequence[tuple[int, Event]]]:
        """Log `writes` and `clock` under the commit lock. Return merged writes and new events."""
        now = clock.get_time()
        metadata = {} if clock == self._publisher.clock else {"clock": now}
        updater = self._model.require_live_updater()  # a swap may have completed during parsing

        def merge_and_append() -> tuple[dict[int, ParsedWrite], Sequence[tuple[int, Event]]]:
            merged = {
                index: ParsedWrite(count, updater.merge_batch(table.name, batch, now, exported_at))
                for index, (count, batch) in writes.items()
            }
            events = [event for _, batch in merged.values() for event in batch.events]
            return merged, self._log.append_events(table.name, events, **metadata)

        merged_writes, new_events = await asyncio.to_thread(merge_and_append)
        self._publisher.clock = clock
        if table.interaction_columns:
            user_column, item_column = table.interaction_columns
            self._publisher.add_interactions(
                PendingInteraction(
                    sequence, event.row[user_column], event.row[item_column], event.time
                )
                for sequence, event in new_events
            )
        return merged_writes, new_events

    async def _swap_model(self, request: SwapRequest) -> VersionInfo:
        async with self._swap_lock:
            try:
                bundle, evidence = await asyncio.to_thread(_fetch_model, request)
                model_id = compute_model_id(bundle)
                await asyncio.to_thread(self._state.save_evidence, model_id, evidence)
                if model_id != self._model.bundle.name:
                    bundle_copy = await asyncio.to_thread(self._state.copy_bundle, bundle)
                    await self._replace_model(bundle_copy)
                self._publisher.evidence = evidence  # extending a run can change it for one bundle
            except Exception as error:
                error_type = ResourceError if _is_retryable(error) else InputError
                raise error_type(f"can't serve the model of {request.run!r}: {error}") from error
            finally:
                await asyncio.to_thread(self._delete_inactive_models)
        await self._refresh_model(always_publish=True)
        return self._publisher.latest_info

    async def _replace_model(self, bundle: Path) -> None:
        """Process the log while writes continue, then block them to process the remainder."""
        replay = self._config.replay
        model = await asyncio.to_thread(self._open_model, bundle)
        version = await asyncio.to_thread(model.build_version, model.create_clock(replay))
        async with self._commit_lock, self._build_lock:
            clock = model.create_clock(replay)
            # Replicas drop the interactions that a version includes, so the next must include them.
            revision = version.info.revision if version else 0
            is_behind = self._publisher.latest_info.revision > revision
            version = await asyncio.to_thread(model.build_version, clock, is_behind) or version
            await self._activate_model(model, clock)
            if version:
                self._publisher.add_version(version)

    def _open_model(self, bundle: Path) -> ServedModel:
        updater = self._config.create_updater(bundle, self._log, self._config.replay)
        return ServedModel(bundle, updater, self._log)

    async def _activate_model(self, model: ServedModel, clock: ServerClock) -> None:
        metadata = {"clock": clock.get_time()} if clock.mode == "live" else {}
        updater = model.live_updater
        events = await asyncio.to_thread(updater.rebase_events) if updater else {}
        evidence = await asyncio.to_thread(self._state.read_evidence, model.bundle.name)
        await asyncio.to_thread(
            self._state.activate_model, model.bundle, self._config.model_id, events, **metadata
        )
        self._model = model
        self._publisher.evidence = evidence
        self._publisher.reset_versions(model.offline_version, clock)

    def _delete_inactive_models(self) -> None:
        # A failure only wastes disk space until the next swap.
        with suppress(ResourceError, sqlite3.OperationalError):
            self._state.delete_inactive_models()

    async def _run_refresh_loop(self) -> None:
        while True:
            has_failed = self._publisher.refresh_error is not None
            await asyncio.sleep(RETRY_INTERVAL_SECONDS if has_failed else REFRESH_INTERVAL_SECONDS)
            await self._refresh_model()

    async def _refresh_model(self, always_publish: bool = False) -> None:
        """Build and publish a new version if one is due.

        After a failure the last version stays in service, and the log keeps the rows for a retry.
        """
        publisher = self._publisher
        async with self._build_lock:
            model = self._model
            previous_error = publisher.refresh_error
            try:
                force = (
                    previous_error is not None or publisher.pending_count > model.max_pending_count
                )
                version = await asyncio.to_thread(model.build_version, publisher.clock, force)
                if version:
                    publisher.add_version(version)
                    await asyncio.to_thread(model.require_live_updater().compact_log)
                publisher.refresh_error = None
            except Exception as error:
                version = None
                publisher.refresh_error = str(error) or repr(error)
                if publisher.refresh_error != previous_error:
                    logger.exception("The snapshot could not be advanced")
        if version or always_publish:
            await publisher.publish_and_wait()


async def _run_shielded[T](coroutine: Coroutine[Any, Any, T]) -> T | ErrorResponse:
    """Run `coroutine` to completion, so that a cancellation can't leave a commit unpublished."""
    try:
        return await asyncio.shield(coroutine)
    except InputError as error:
        return to_error_response(error)
    except sqlite3.OperationalError as error:
        return ErrorResponse(503, f"nothing was stored: {error}")


def _is_retryable(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in DISK_FULL_ERRNOS
    return isinstance(
        error, ResourceError | sqlite3.OperationalError | MemoryError | ObjectStoreFullError
    )


def _lower_thread_priority() -> None:
    # On Linux this affects only the calling thread, which still gets a tenth of a busy core.
    os.nice(10)


def _fetch_model(request: SwapRequest) -> tuple[Path, ModelEvidence]:
    with disable_retries():  # during an outage, the client gets a 503 and retries
        run = RunDirectory.from_location(request.run)
        results = run.read_results()
        variant = results.resolve_variant_name(request.variant)
        evidence = ModelEvidence.from_results(results, variant)
        return run.download_path(run.get_bundle_path(variant)), evidence
