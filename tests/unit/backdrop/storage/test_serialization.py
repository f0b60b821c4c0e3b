from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from backdrop.storage.serialization import (
    arrays_to_table,
    flatten_dataclass,
    table_to_arrays,
    unflatten_dataclass,
)
from recsys.arrays import StoredAs
from recsys.data.shop import Shop
from recsys.testing.factories import make_random_shop


@dataclass(frozen=True)
class RenamedField:
    row_count: Annotated[int, StoredAs("rows")]


@dataclass(frozen=True)
class UndeclaredField:
    row_count: int


def test_unflatten_dataclass_round_trips_shop():
    expected = make_random_shop(0)

    table = arrays_to_table(flatten_dataclass(expected))
    actual = unflatten_dataclass(Shop, table_to_arrays(table))

    np.testing.assert_equal(flatten_dataclass(actual), flatten_dataclass(expected))
    assert actual.timeline.get_split_segments("test") == expected.timeline.get_split_segments(
        "test"
    )


def test_flatten_dataclass_uses_stored_names():
    arrays = flatten_dataclass(RenamedField(3), "prefix.")

    assert arrays == {"prefix.rows": 3}
    assert unflatten_dataclass(RenamedField, arrays, "prefix.") == RenamedField(3)


def test_flatten_dataclass_rejects_field_without_stored_name():
    with pytest.raises(TypeError, match=r"UndeclaredField\.row_count has no stored name"):
        flatten_dataclass(UndeclaredField(3))
