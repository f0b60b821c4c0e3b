from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recsys.errors import DataError
from recsys.io.frames import convert_frame, has_row_order, hash_table

NOON = datetime.fromisoformat("2020-01-02 12:00")
SOME_UUID = UUID(int=7)


def convert_column(values):
    if isinstance(values, pl.Series):
        return convert_frame(values.alias("x").to_frame(), "data")["x"]
    make_frame = pa.table if isinstance(values, pa.Array) else pd.DataFrame
    return convert_frame(make_frame({"x": values}), "data")["x"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([2**60 + 1, None], "Int64"), [2**60 + 1, None]),
        (pd.Categorical(["b", None, "a"]), ["b", None, "a"]),
        (pd.Categorical([2**60 + 1, None]), [2**60 + 1, None]),
        (pd.Categorical([1, "a"]), ["1", "a"]),
        (pd.cut([20, 99], [18, 25]), ["(18, 25]", None]),
        (pd.PeriodIndex(["2020-01-02", None], freq="D"), ["2020-01-02", None]),
        (pd.arrays.SparseArray([0, 3]), [0, 3]),
        (
            pd.Series([7, "007", np.nan, pd.NA, True], dtype=object),
            ["7", "007", None, None, "true"],
        ),
        (pd.Series([2**60 + 1, 0.5], dtype=object), [str(2**60 + 1), "0.5"]),
        (pd.Series([2**70, 1], dtype=object), [str(2**70), "1"]),
        (pd.Series([Decimal("1.50"), None]), [Decimal("1.50"), None]),
        (pd.Series([SOME_UUID]), [str(SOME_UUID)]),
        (pd.Series([["a", "b"], None]), [["a", "b"], None]),
        (pd.Series([{"b", "a"}, ("c",), "d", np.array([1, 2])]), ["a|b", "c", "d", "1|2"]),
        (pd.Series([{}, {}]), [None, None]),
        (
            pd.Series([NOON.replace(tzinfo=UTC), NOON, date(2020, 1, 2), pd.NaT], dtype=object),
            ["2020-01-02 12:00:00+00:00", "2020-01-02 12:00:00", "2020-01-02", None],
        ),
        (pl.Series(["b", None], dtype=pl.Categorical), ["b", None]),
        (pl.Series(["b"], dtype=pl.Enum(["a", "b"])), ["b"]),
        (pl.Series([SOME_UUID], dtype=pl.Object), [str(SOME_UUID)]),
        (pl.Series([2**70], dtype=pl.Int128), [str(2**70)]),
        (pa.array(["b", None], pa.string_view()).dictionary_encode(), ["b", None]),
        (pa.array([SOME_UUID.bytes], pa.uuid()), [str(SOME_UUID)]),
    ],
)
def test_convert_frame_preserves_values(values, expected):
    assert convert_column(values).to_pylist() == expected


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_convert_frame_preserves_time_zone(timezone):
    column = convert_column(pd.DatetimeIndex([NOON], tz=timezone))

    assert column.type.tz == timezone
    assert column[0].as_py().hour == 12


def test_convert_frame_keeps_only_named_index_levels_that_are_not_columns():
    index = pd.MultiIndex.from_tuples([("u", "i", 5)], names=["user_id", "item_id", None])
    frame = pd.DataFrame({"item_id": ["j"], 0: [1]}, index)

    assert convert_frame(frame, "data").to_pylist() == [{"item_id": "j", "0": 1, "user_id": "u"}]


def test_convert_frame_joins_column_levels():
    frame = pd.DataFrame({("item_id", ""): [1], ("price", "mean"): [2]})

    assert convert_frame(frame, "data").column_names == ["item_id", "price_mean"]


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        (pd.DataFrame({1: [0], "1": [0]}), "orders: more than one column is named '1'"),
        (pd.DataFrame(), "orders has no columns"),
        (pd.Series([1]), "orders must be a pandas, Polars or Arrow table.*Series"),
        ([{"a": 1}], "orders must be a pandas, Polars or Arrow table.*list"),
        (pl.LazyFrame({"a": [1]}).select("b"), "can't collect orders"),
    ],
)
def test_convert_frame_rejects_invalid_table(frame, expected_message):
    with pytest.raises(DataError, match=expected_message):
        convert_frame(frame, "orders")


def test_hash_table_is_equal_for_every_library_and_chunk_layout():
    columns = {"id": ["a", "b"], "count": [1, 2]}
    table = pa.table(columns)
    frames = [
        pd.DataFrame(columns, index=[9, 4]),
        pd.DataFrame(columns).astype({"id": "category"}),
        pl.DataFrame(columns),
        pl.LazyFrame(columns),
        pa.concat_tables([table[:1], table[1:]]),
        table.to_reader(),
        table.to_batches()[0],
    ]

    assert {hash_table(convert_frame(frame, "data")) for frame in frames} == {
        hash_table(convert_frame(table, "data"))
    }


def test_hash_table_differs_for_any_other_value_name_or_zone():
    columns = [
        *(pa.array(values) for values in (["a", ""], ["a", None], ["", "a"], [[1]], [[2]])),
        *(pa.array([0], pa.timestamp("us", zone)) for zone in (None, "UTC")),
        *(pa.array([value]) for value in (0.1, np.nextafter(0.1, 1), b"\xff", b"\xfe")),
    ]
    tables = [pa.table({name: column}) for column in columns for name in "xy"]

    assert len(set(map(hash_table, tables))) == len(tables)


def test_hash_table_ignores_row_order_of_lazy_frame():
    frames = [pl.LazyFrame({"id": ids, "tags": [[1], [1]]}) for ids in (["a", "b"], ["b", "a"])]

    first, second = (
        hash_table(convert_frame(frame, "data"), ordered=has_row_order(frame)) for frame in frames
    )

    assert first == second
