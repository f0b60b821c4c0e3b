"""Digests of in-memory values, for cache keys. They are never stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass

import numpy as np
from scipy import sparse


def hash_content(*values: object) -> bytes:
    """Hash arrays, CSR arrays, scalars, and tuples, frozensets and dataclasses of them.

    Raises:
        TypeError: For a value of another type.
    """
    hasher = hashlib.sha256()
    for block in _iter_blocks(values):
        hasher.update(block)
    return hasher.digest()


def _iter_blocks(value: object) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        yield f"{value.dtype.str}{value.shape}".encode()
        yield repr(value.tolist()).encode() if value.dtype == object else value.tobytes()
    elif isinstance(value, tuple):
        yield f"tuple {len(value)};".encode()
        for element in value:
            yield from _iter_blocks(element)
    elif value is None or isinstance(value, int | str | bytes | np.generic):
        yield f"{value!r};".encode()
    elif isinstance(value, frozenset):
        yield from _iter_blocks(tuple(sorted(value)))
    elif isinstance(value, sparse.csr_array):
        yield from _iter_blocks((value.shape, value.data, value.indices, value.indptr))
    elif is_dataclass(value):
        field_values = (getattr(value, field.name) for field in fields(value))
        yield from _iter_blocks((type(value).__name__, *field_values))
    else:
        raise TypeError(f"hash_content does not support the type {type(value).__name__}")
