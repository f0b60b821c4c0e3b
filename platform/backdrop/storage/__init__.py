"""The artifact store: each stage's output, cached under a hash of all of its inputs."""

from backdrop.storage.artifact_store import ArtifactStore
from backdrop.storage.checksummed_io import CorruptEntryError
from backdrop.storage.hashing import hash_arrays, hash_file, hash_values, make_stage_key
from backdrop.storage.local_cache import get_cache_directory

__all__ = [
    "ArtifactStore",
    "CorruptEntryError",
    "get_cache_directory",
    "hash_arrays",
    "hash_file",
    "hash_values",
    "make_stage_key",
]
