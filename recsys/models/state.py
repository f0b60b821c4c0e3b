"""Conversion between a model's state and the arrays of a safetensors file."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recsys.arrays import Array
from recsys.errors import ModelError

# Stored names begin with these prefixes, which are part of the bundle format.
_ARRAY_PREFIX = "array:"
_BYTES_PREFIX = "bytes:"
_TEXT_PREFIX = "text:"
_PICKLE_HEADERS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


def encode_state(state: object) -> dict[str, Array]:
    """Return a copy of `state`, the result of `Model.save`, as arrays.

    Raises:
        ModelError: If a value is a pickle, or is not a numeric array, bytes or text.
    """
    if not isinstance(state, Mapping):
        raise ModelError(f"save must return a dict, not {type(state).__name__}")
    arrays = {}
    for name, value in state.items():
        if isinstance(value, str):
            arrays[f"{_TEXT_PREFIX}{name}"] = np.frombuffer(value.encode(), np.uint8)
        elif isinstance(value, bytes | bytearray):
            if value.startswith(_PICKLE_HEADERS) and value.endswith(b"."):
                raise ModelError(
                    f"save returned a pickle as {name!r}, which would let a bundle run code: "
                    "return arrays, or the library's own format"
                )
            arrays[f"{_BYTES_PREFIX}{name}"] = np.frombuffer(bytes(value), np.uint8)
        elif np.asarray(value).dtype.kind in "buif":
            arrays[f"{_ARRAY_PREFIX}{name}"] = np.array(np.asarray(value), order="C")
        else:
            raise ModelError(
                f"save returned {type(value).__name__} as {name!r}: each value must be a numeric "
                "array, bytes or text"
            )
    return arrays


def decode_state(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """Invert `encode_state`. The arrays are writable copies."""
    state: dict[str, Any] = {}
    for stored_name, array in arrays.items():
        name = stored_name.partition(":")[2]
        if stored_name.startswith(_TEXT_PREFIX):
            state[name] = array.tobytes().decode()
        elif stored_name.startswith(_BYTES_PREFIX):
            state[name] = array.tobytes()
        else:
            state[name] = array.copy()
    return state
