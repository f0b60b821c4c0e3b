"""A cache of features, which the trials, seeds and models in one process share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from threading import Lock

from recsys.arrays import Floats

MAX_CACHE_BYTES = 2**29
ENTRY_OVERHEAD_BYTES = 400  # of a key and an array object, so that empty arrays are also evicted


class ArrayStore:
    """Read-only arrays by key. The least recently used are evicted above `max_bytes` in total."""

    def __init__(self, max_bytes: int = MAX_CACHE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._byte_count = 0
        self._arrays: OrderedDict[Hashable, Floats] = OrderedDict()
        self._lock = Lock()

    def get_or_compute(self, key: Hashable, compute: Callable[[], Floats]) -> Floats:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
                return self._arrays[key]
        array = compute()
        array.setflags(write=False)
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self._byte_count += array.nbytes + ENTRY_OVERHEAD_BYTES
            while self._byte_count > self._max_bytes:
                _, evicted = self._arrays.popitem(last=False)
                self._byte_count -= evicted.nbytes + ENTRY_OVERHEAD_BYTES
        return array


PROCESS_STORE = ArrayStore()


@dataclass(frozen=True)
class FeatureCache:
    """The features of one dataset in a `store`. By default, no other cache has that store.

    Attributes:
        data_hash: A digest of the purchases and items from which the features are computed.
    """

    data_hash: bytes = b""
    store: ArrayStore = field(default_factory=ArrayStore)

    def get_or_compute(self, key: Hashable, compute: Callable[[], Floats]) -> Floats:
        """Return the read-only result of `compute`. `key` must determine it, given the dataset."""
        return self.store.get_or_compute((self.data_hash, key), compute)
