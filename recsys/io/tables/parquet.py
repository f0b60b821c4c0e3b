"""Parquet column types whose meaning Arrow's default schema loses."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq


def read_schema(file: pq.ParquetFile) -> pa.Schema:
    """Return the Arrow schema of `file`, with every INT96 timestamp marked as UTC.

    Spark writes an instant as INT96, which has no `isAdjustedToUTC` flag. Arrow reads it as a
    timestamp without a time zone, which the dataset's `timezone` would then shift.
    """
    physical_types = (file.schema.column(index).physical_type for index in range(len(file.schema)))
    return pa.schema([_mark_utc(field, physical_types) for field in file.schema_arrow])


def _mark_utc(field: pa.Field, physical_types: Iterator[str]) -> pa.Field:
    """Consume one of `physical_types` for each leaf column of `field`, in depth-first order."""
    data_type = field.type
    if isinstance(data_type, pa.BaseExtensionType):
        data_type = data_type.storage_type
    if data_type.num_fields == 0:
        is_int96 = next(physical_types) == "INT96"
        return field.with_type(pa.timestamp(data_type.unit, "UTC")) if is_int96 else field

    children = [data_type.field(index) for index in range(data_type.num_fields)]
    marked = [_mark_utc(child, physical_types) for child in children]
    if marked == children:
        return field
    if pa.types.is_struct(data_type):
        return field.with_type(pa.struct(marked))
    if pa.types.is_map(data_type):
        return field.with_type(pa.map_(*marked[0].type))
    return field.with_type(pa.list_(marked[0]))
