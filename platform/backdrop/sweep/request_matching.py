"""Identifies the requests of prediction tables, so that two runs can be paired."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recsys.arrays import Ints

KEY_COLUMNS = ("user_id", "timestamp", "item_id")  # a task's predictions have some of these

type RequestKey = tuple[object, ...]


def to_request_keys(predictions: pa.Table) -> list[RequestKey]:
    """Return a distinct key for each row. Equal requests are numbered in their order."""
    columns = [predictions[name] for name in KEY_COLUMNS if name in predictions.column_names]
    values = [
        column.cast(pa.timestamp("ms")).cast(pa.int64())
        if pa.types.is_timestamp(column.type)
        else column
        for column in columns
    ]
    occurrences: Counter[RequestKey] = Counter()
    keys = []
    for row in zip(*(column.to_pylist() for column in values), strict=True):
        keys.append((*row, occurrences[row]))
        occurrences[row] += 1
    return keys


def read_request_keys(path: Path) -> list[RequestKey]:
    """Return the keys of a predictions file's requests, which every seed repeats."""
    table = pq.read_table(path)
    return to_request_keys(table.filter(pc.equal(table["seed"], table["seed"][0])))


def match_requests(keys_a: Sequence[RequestKey], keys_b: Sequence[RequestKey]) -> tuple[Ints, Ints]:
    """Return the indices in `keys_a` and in `keys_b` of each key that both have."""
    indices_by_key = {key: index for index, key in enumerate(keys_b)}
    indices_b = np.array([indices_by_key.get(key, -1) for key in keys_a], np.int64)
    indices_a = np.flatnonzero(indices_b >= 0)
    return indices_a, indices_b[indices_a]
