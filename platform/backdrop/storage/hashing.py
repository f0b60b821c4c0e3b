"""Hashes of a stage's inputs."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa

from recsys.arrays import Array
from recsys.paths.storage_path import StoragePath

HASH_LENGTH = 32  # hexadecimal digits


def hash_values(*inputs: object) -> str:
    """Hash JSON values and dataclasses of them. A dataclass's field names are hashed too."""
    text = json.dumps(inputs, sort_keys=True, default=asdict)
    return hashlib.sha256(text.encode()).hexdigest()[:HASH_LENGTH]


def hash_file(path: Path | StoragePath) -> str:
    def hash_blocks(blocks: Iterable[pa.Buffer]) -> str:
        hasher = hashlib.sha256()
        for block in blocks:
            hasher.update(block)
        return hasher.hexdigest()[:HASH_LENGTH]

    return StoragePath.from_location(path).consume_blocks(hash_blocks)


def hash_arrays(arrays: Mapping[str, Array]) -> str:
    """Hash the name, shape, dtype and content of each array, in order."""
    hasher = hashlib.sha256()
    for name, array in arrays.items():
        hasher.update(repr((name, array.shape, array.dtype)).encode())
        if array.dtype == object:
            hasher.update(json.dumps(array.tolist()).encode())
        else:
            hasher.update(array.tobytes())
    return hasher.hexdigest()[:HASH_LENGTH]


def make_stage_key(stage: str, version: int, *inputs: object) -> str:
    """Return the store key of a stage's output for `inputs`.

    Increment `version` whenever the stage would produce a different output for the same inputs.
    """
    return f"{stage}/{hash_values(version, *inputs)}"
