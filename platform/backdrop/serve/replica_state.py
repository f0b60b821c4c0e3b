"""A replica's copy of the state that the writer publishes."""

import asyncio
import time
from typing import Any

import ray

from backdrop.protocols.serving import ModelVersion, VersionInfo, format_snapshot_id
from backdrop.serve.messages import PollRequest, ServerStatus, StateUpdate, WriterStatus
from backdrop.serve.metrics import ReplicaMetrics
from backdrop.serve.model_router import ModelVersionRouter
from backdrop.serve.publisher import REPLICA_TIMEOUT_SECONDS
from recsys.data.times import format_time

MAX_SNAPSHOT_DELAY_SECONDS = 300  # into a segment, after which a missing snapshot is reported


class ReplicaState:
    """The model versions and metrics of one replica. Call `apply_update` before any other use."""

    router: ModelVersionRouter

    def __init__(self, replica_id: str) -> None:
        self.metrics = ReplicaMetrics(replica_id)
        self._replica_id = replica_id
        self._versions: dict[VersionInfo, ModelVersion] = {}
        self._serial = "", 0
        self._last_seen_sequence = 0
        self._refresh_error: str | None = None
        self._last_update_time = 0.0

    @property
    def stale_reason(self) -> str | None:
        """Why the snapshot may be outdated, or None if it is current."""
        if time.monotonic() > self._last_update_time + REPLICA_TIMEOUT_SECONDS:
            return "the writer is not answering"
        if self._refresh_error is not None:
            return self._refresh_error
        deadline = self.router.latest_version.end_time + MAX_SNAPSHOT_DELAY_SECONDS
        return "the writer is catching up" if self.router.clock.get_time() > deadline else None

    def create_poll_request(self) -> PollRequest:
        metrics = self.metrics.collect_local()
        return PollRequest(self._replica_id, self._serial, self._last_seen_sequence, metrics)

    async def apply_update(self, update: StateUpdate) -> None:
        """Load new versions in a thread, then change all state at once between two requests."""
        previous = self._versions
        versions = {
            info: previous.get(info) or await asyncio.to_thread(_load_version, object_ref)
            for info, object_ref in update.versions.items()
        }
        if update.refresh_error and versions.keys() <= previous.keys():
            versions = previous  # a restarted writer that can't build has only the offline version
        if list(versions) != list(previous):
            pending = self.router.interactions if previous else []
            self.router = ModelVersionRouter(list(versions.values()), update.clock, pending)
        self.router.clock = update.clock
        self.router.evidence = update.evidence
        self.router.add_interactions(update.interactions)
        for interaction in update.interactions:
            self._last_seen_sequence = max(self._last_seen_sequence, interaction.sequence)
        self._versions = versions
        self._serial = update.serial
        self._refresh_error = update.refresh_error
        self._last_update_time = time.monotonic()

    def get_status(self, writer_status: WriterStatus | None) -> ServerStatus:
        clock = self.router.clock
        info = self.router.latest_version.info
        timezone = self.router.latest_version.timezone
        as_of = format_time(info.as_of, timezone)
        reference_time = clock.get_time() if clock.mode == "replay" else int(time.time())
        return ServerStatus(
            model=info.model,
            model_id=info.model_id,
            synthetic=info.synthetic,
            timezone=timezone,
            clock=clock.mode,
            now=format_time(clock.get_time(), timezone),
            as_of=as_of,
            snapshot=format_snapshot_id(as_of, info.revision),
            snapshot_age_seconds=max(0, reference_time - info.as_of),
            replicas=len(writer_status.metrics) if writer_status else None,
            fault=self.stale_reason,
            log=writer_status.log if writer_status else None,
        )


def _load_version(object_ref: Any) -> ModelVersion:
    version: ModelVersion = ray.get(object_ref)
    version.warm_up()
    return version
