from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from backdrop.config.python_values import to_config_value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.int64(3), 3),
        (np.float32(0.001), 0.001),
        (np.bool_(False), False),
        (np.str_("base"), "base"),
        (np.array(3), 3),
        (np.array([0.1, 0.2], np.float32), [0.1, 0.2]),
        (pd.Series(["a", "b"], index=[7, 3], dtype="category"), ["a", "b"]),
        (pl.Series([1, 2]), [1, 2]),
        (pa.chunked_array([[1], [2]]), [1, 2]),
        (pa.scalar(3), 3),
        (pd.NA, None),
        (range(2), [0, 1]),
        ({"b", "a"}, ["a", "b"]),
        ({"low": np.int8(1), 0: (np.float64(2),)}, {"low": 1, "0": [2.0]}),
        (timedelta(minutes=2), "120.0s"),
        (np.timedelta64(2 * 10**9, "ns"), "2.0s"),
        (np.datetime64("2017-06-25T16:00", "ns"), "2017-06-25 16:00:00"),
        (date(2017, 6, 25), "2017-06-25"),
        (Path("a/b"), "a/b"),
    ],
)
def test_to_config_value_returns_builtin_types(value, expected):
    assert repr(to_config_value(value)) == repr(expected)
