"""Conversion of a Python caller's values, such as NumPy scalars, to built-in types."""

import sys
from collections.abc import Mapping, Set
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa


def to_builtin(value: Any) -> Any:
    """Replace NumPy, pandas, Polars and Arrow values in `value` with built-in ones, recursively.

    Arrays, series, tuples and ranges become lists, and a set becomes a sorted list. `pd.NA` and
    `NaT` become None. Other objects are returned as they are.
    """
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    match value:
        case np.floating():
            return float(str(value))  # `float(np.float32(0.1))` is 0.10000000149011612
        case np.datetime64() | np.timedelta64() if np.datetime_data(value.dtype)[0] == "ns":
            return value.astype(f"{value.dtype.char}8[us]").item()  # `item` would give an int
        case np.bytes_():
            return value.decode(errors="replace")
        case np.generic():
            return value.item()
        case pa.Scalar():
            return to_builtin(value.as_py())
        case Mapping():
            return {to_builtin(key): to_builtin(element) for key, element in value.items()}
        case Set():
            return sorted(map(to_builtin, value), key=str)
        case list() | tuple() | range():
            return [to_builtin(element) for element in value]
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        return to_builtin(list(array) if array.ndim else array[()])
    return value


def to_config_value(value: Any) -> Any:
    """Convert `value` to what YAML and JSON can hold. A duration becomes text such as `90.0s`."""
    match builtin := to_builtin(value):
        case dict():
            return {str(key): to_config_value(element) for key, element in builtin.items()}
        case list():
            return [to_config_value(element) for element in builtin]
        case timedelta():
            return f"{builtin.total_seconds()}s"
    return builtin if type(builtin) in (bool, int, float, type(None)) else str(builtin)
