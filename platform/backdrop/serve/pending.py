"""The logged interactions that the writer and the replicas keep in memory."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from backdrop.protocols.serving import PendingInteraction, VersionInfo


def select_pending(
    interactions: Iterable[PendingInteraction], versions: Sequence[VersionInfo]
) -> list[PendingInteraction]:
    """Return the interactions that a version lacks and that its requests can read.

    `versions` is latest first, and ends with the offline version. A live version answers the
    requests before the start of the next one.
    """
    revision = versions[0].revision
    earlier_versions = [
        (version.revision, next_version.as_of)
        for next_version, version in pairwise(versions[:-1])
        if version.is_realtime
    ]
    return [
        row
        for row in interactions
        if row.sequence > revision
        or any(row.sequence > sequence and row.time < end for sequence, end in earlier_versions)
    ]
