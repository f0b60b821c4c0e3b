"""Distribution of the writer's state to the replicas by long polling."""

import asyncio
import time
import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.serving import PendingInteraction, TableSpec, VersionInfo
from backdrop.serve.clock import ServerClock
from backdrop.serve.messages import PollRequest, StateUpdate
from backdrop.serve.pending import select_pending

POLL_TIMEOUT_SECONDS = 2.0
REPLICA_TIMEOUT_SECONDS = 6.0  # since its last poll, after which a replica is not waited for
MAX_LIVE_VERSIONS = 4


class VersionReference(NamedTuple):
    """A model version in Ray's object store."""

    info: VersionInfo
    object_ref: Any


class UpdatePublisher:
    """The published state. Each replica keeps one poll open, which acknowledges its last update."""

    def __init__(self, clock: ServerClock, tables: Sequence[TableSpec]) -> None:
        self.clock = clock
        self.refresh_error: str | None = None
        self.evidence = ModelEvidence()
        self._tables = tables
        self._writer_id = uuid.uuid4().hex
        self._update_count = 0
        self._versions: list[VersionReference] = []
        self._interactions: list[PendingInteraction] = []
        self._last_polls: dict[str, tuple[float, PollRequest]] = {}
        self._condition = asyncio.Condition()

    @property
    def latest_info(self) -> VersionInfo:
        return self._versions[0].info

    @property
    def pending_count(self) -> int:
        """The number of interactions that the latest version lacks."""
        return len(self._list_interactions_after(self.latest_info.revision))

    @property
    def _serial(self) -> tuple[str, int]:
        return self._writer_id, self._update_count

    def list_active_polls(self) -> list[PollRequest]:
        """Return the last poll of each replica that has not timed out."""
        cutoff = time.monotonic() - REPLICA_TIMEOUT_SECONDS
        self._last_polls = {
            replica_id: (poll_time, poll)
            for replica_id, (poll_time, poll) in self._last_polls.items()
            if poll_time > cutoff
        }
        return [poll for _, poll in self._last_polls.values()]

    def reset_versions(self, offline_version: VersionReference, clock: ServerClock) -> None:
        self._versions = [offline_version]
        self.clock = clock
        self.refresh_error = None

    def add_version(self, version: VersionReference) -> None:
        """Make `version` the latest, replacing any live version of the same segment."""
        *live_versions, offline_version = self._versions
        earlier = [other for other in live_versions if other.info.as_of < version.info.as_of]
        self._versions = [version, *earlier[: MAX_LIVE_VERSIONS - 1], offline_version]
        self._interactions = select_pending(
            self._interactions, [info for info, _ in self._versions]
        )

    def add_interactions(self, interactions: Iterable[PendingInteraction]) -> None:
        self._interactions += interactions

    async def publish_and_wait(self) -> None:
        """Publish the current state, and return when every active replica has applied it."""
        self._update_count += 1
        update_count = self._update_count

        def is_acknowledged() -> bool:
            serials = (poll.serial for poll in self.list_active_polls())
            return all(
                writer_id == self._writer_id and count >= update_count
                for writer_id, count in serials
            )

        await self._notify_and_wait(is_acknowledged, REPLICA_TIMEOUT_SECONDS)

    async def wait_for_update(self, poll: PollRequest) -> StateUpdate:
        """Return the state as soon as it differs from `poll.serial`, or after the poll timeout."""
        self._last_polls[poll.replica_id] = time.monotonic(), poll
        await self._notify_and_wait(lambda: poll.serial != self._serial, POLL_TIMEOUT_SECONDS)
        return StateUpdate(
            serial=self._serial,
            tables=self._tables,
            versions=dict(self._versions),
            evidence=self.evidence,
            clock=self.clock,
            refresh_error=self.refresh_error,
            interactions=self._list_interactions_after(poll.last_seen_sequence),
        )

    def _list_interactions_after(self, sequence: int) -> list[PendingInteraction]:
        start = bisect_right(self._interactions, sequence, key=lambda pending: pending.sequence)
        return self._interactions[start:]

    async def _notify_and_wait(self, predicate: Callable[[], bool], timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds), self._condition:
                self._condition.notify_all()
                await self._condition.wait_for(predicate)
