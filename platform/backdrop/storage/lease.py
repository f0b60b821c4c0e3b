"""A lock in a bucket, for processes that share no disk. It expires when its holder dies.

Each contender writes a claim file into one directory and then lists the directory. A listing shows
every completed write, so of two concurrent contenders at least one sees the other and withdraws.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from recsys.errors import InputError
from recsys.paths.storage_path import StoragePath, disable_retries

RENEWAL_INTERVAL_SECONDS = 3
LEASE_TTL_SECONDS = 30


class Lease:
    """One contender for the lock in `directory`.

    Args:
        directory: The bucket prefix that holds the claims.
        name: The name of this contender's claim. A process that knows that the last holder is dead
            may reuse that holder's name, to acquire the lease before the claim expires.

    Attributes:
        competing_claims: The last renewal time of each other claim, as of the latest attempt.
    """

    def __init__(self, directory: StoragePath, name: str | None = None) -> None:
        self._directory = directory
        self._claim_path = directory / (name or uuid.uuid4().hex)
        self.competing_claims: dict[StoragePath, float] = {}
        # The bucket's clock minus `time.monotonic()`. None until a claim has been written.
        self._clock_offset: float | None = None

    @contextmanager
    def try_acquire(self) -> Iterator[bool]:
        """Yield whether the lease was acquired. If so, it is held until the block ends."""
        # Claims written while the lease is contended would only block other contenders.
        if self._clock_offset is not None and not self._is_uncontended():
            yield False
            return
        released = threading.Event()
        renewal_thread = threading.Thread(target=self._renew_until, args=[released], daemon=True)
        renewal_thread.start()
        try:
            self._claim_path.touch()
            yield self._is_uncontended()
        finally:
            released.set()
            renewal_thread.join(RENEWAL_INTERVAL_SECONDS)
            with suppress(InputError), disable_retries():  # on failure, the claim expires
                self._claim_path.remove_file()

    def is_held(self) -> bool:
        """Return False once the claim has expired and another contender has removed it."""
        return self._claim_path.is_file()

    def _is_uncontended(self) -> bool:
        """Update `competing_claims`, remove expired claims, and return whether none is left."""
        renewal_times = {
            claim: info.mtime_ns / 1e9 for claim, info in self._directory.list_files().items()
        }
        if self._claim_path in renewal_times:
            self._clock_offset = renewal_times.pop(self._claim_path) - time.monotonic()
        now = time.monotonic() + (self._clock_offset or 0)
        self.competing_claims = {
            claim: renewed_at
            for claim, renewed_at in renewal_times.items()
            if now - renewed_at < LEASE_TTL_SECONDS
        }
        for expired_claim in renewal_times.keys() - self.competing_claims.keys():
            expired_claim.remove_file()
        return not self.competing_claims

    def _renew_until(self, released: threading.Event) -> None:
        while not released.wait(RENEWAL_INTERVAL_SECONDS):
            # A write retried after an outage could recreate a claim that a new holder has removed.
            with suppress(InputError), disable_retries():
                if self.is_held():
                    self._claim_path.touch()
