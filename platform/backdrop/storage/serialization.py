"""Named arrays, and dataclasses of them, as one-row Arrow tables: no pickle and no copying."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys.arrays import NOT_STORED, Array, StoredAs

_CSR_ATTRIBUTES = "data", "indices", "indptr", "shape"

_get_type_hints = cache(get_type_hints)  # every snapshot that is read or written needs them


def arrays_to_table(arrays: Mapping[str, Array]) -> pa.Table:
    """Return a one-row table with a column for each array, and the shapes in its metadata."""
    columns = {
        name: pa.LargeListArray.from_arrays([0, array.size], pa.array(array.ravel()))
        for name, array in arrays.items()
    }
    shapes = json.dumps({name: array.shape for name, array in arrays.items()})
    return pa.table(columns, metadata={"shapes": shapes})


def table_to_arrays(table: pa.Table) -> dict[str, Array]:
    """Invert `arrays_to_table`. Numeric arrays are read-only views of the table."""
    return {
        name: table[name].chunk(0).values.to_numpy(zero_copy_only=False).reshape(shape)
        for name, shape in json.loads(table.schema.metadata[b"shapes"]).items()
    }


def serialize_arrays(arrays: Mapping[str, Array], compression: str | None = None) -> memoryview:
    """Return the content of an Arrow IPC file of `arrays`."""
    table = arrays_to_table(arrays)
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(sink, table.schema, options=options) as file:
        file.write_table(table)
    return memoryview(sink.getvalue())


def deserialize_arrays(source: bytes | Path) -> dict[str, Array]:
    """Invert `serialize_arrays`. An uncompressed file is memory-mapped, not read."""
    stream = pa.memory_map(str(source)) if isinstance(source, Path) else source
    return table_to_arrays(pa.ipc.open_file(stream).read_all())


def select_by_prefix(arrays: Mapping[str, Array], prefix: str) -> dict[str, Array]:
    """Return the arrays whose names begin with `prefix`, with the prefix removed."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }


def flatten_dataclass(value: Any, prefix: str = "") -> dict[str, Array]:
    """Return the arrays, CSR arrays and integers in nested dataclasses, by dotted stored name.

    Raises:
        TypeError: If a field isn't annotated with `StoredAs`.
    """
    if isinstance(value, sparse.csr_array):
        return {prefix + name: np.asarray(getattr(value, name)) for name in _CSR_ATTRIBUTES}
    if not is_dataclass(value):
        return {prefix.rstrip("."): np.asarray(value)}
    arrays: dict[str, Array] = {}
    for field_name, stored_name, _ in _get_stored_fields(type(value)):
        arrays |= flatten_dataclass(getattr(value, field_name), f"{prefix}{stored_name}.")
    return arrays


def unflatten_dataclass[T](
    dataclass_type: type[T], arrays: Mapping[str, Array], prefix: str = ""
) -> T:
    """Invert `flatten_dataclass`."""
    values: dict[str, Any] = {}
    for field_name, stored_name, field_type in _get_stored_fields(dataclass_type):
        key = prefix + stored_name
        if is_dataclass(field_type):
            values[field_name] = unflatten_dataclass(field_type, arrays, f"{key}.")
        elif field_type is sparse.csr_array:
            *parts, shape = (arrays[f"{key}.{part}"] for part in _CSR_ATTRIBUTES)
            values[field_name] = sparse.csr_array(tuple(parts), tuple(shape))
        else:
            values[field_name] = int(arrays[key]) if field_type is int else arrays[key]
    return dataclass_type(**values)


def _get_stored_fields(dataclass_type: type) -> list[tuple[str, str, type]]:
    """Return each field's Python name, stored name and type."""
    hints = _get_type_hints(dataclass_type, include_extras=True)
    stored_fields = []
    for field in fields(dataclass_type):
        match get_args(hints[field.name]):
            case _, annotation if annotation == NOT_STORED:
                continue
            case field_type, StoredAs(stored_name):
                stored_fields.append((field.name, stored_name, field_type))
            case _:
                raise TypeError(
                    f"{dataclass_type.__name__}.{field.name} has no stored name; declare it as "
                    f'Annotated[..., StoredAs("{field.name}")]'
                )
    return stored_fields
