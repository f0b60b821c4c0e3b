import csv
import io
import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.errors import DataError
from tests.support.factories import write_files
from tests.support.table_reader import read_table

TIME = "2025-03-01 10:00"


def write_table(directory, table_name, extra_columns, suffix="csv"):
    """Write a row for each value of `extra_columns`, with the item ids i0, i1, ..."""
    rows = []
    for index, values in enumerate(zip(*extra_columns.values(), strict=True)):
        roles = {"text": "hat"} if table_name == "items" else {"user_id": "u", "timestamp": TIME}
        rows.append(
            {"item_id": f"i{index}", **roles, **dict(zip(extra_columns, values, strict=True))}
        )
    path = directory / f"{table_name}.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif suffix == "json":
        path.write_text(json.dumps(rows))
    else:
        text = io.StringIO()
        csv.writer(text).writerows([rows[0].keys(), *(row.values() for row in rows)])
        path.write_text(text.getvalue())


def read_suggested_settings(directory, table_name):
    with pytest.raises(DataError) as error:
        read_table(directory, table_name, batch_size=1)
    return re.findall(r"`(.+?)` in dataset\.yaml", str(error.value))


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", ["paid", "Cancelled", None]),
        ("Order Status", ["wc-completed", "wc-refunded", "wc-on-hold"]),
        ("financial_status", ["partially_refunded", "voided", "pending"]),
        ("state", ["complete", "canceled", "new"]),
        ("注文ステータス", ["発送済み", "キャンセル", "入金待ち"]),
        ("event", ["purchase", "refund", "purchase"]),
        ("is_cancelled", [False, True, None]),
        ("refunded", [0, 1, 0]),
        ("キャンセルフラグ", ["0", "1", ""]),
        ("cancelled_at", ["NULL", "2025-03-02", "0000-00-00 00:00:00"]),
        ("Refund Date", [None, "2-Mar-25", None]),
    ],
)
def test_filter_rows_drops_cancelled_rows(tmp_path, suffix, name, values):
    write_table(tmp_path, "interactions", {name: values}, suffix)

    columns, skipped = read_table(tmp_path, "interactions")

    assert columns["item_id"] == ["i0", "i2"]
    assert skipped == {(f"cancelled or refunded: {name.lower().replace(' ', '_')}", 0): 1}


@pytest.mark.parametrize(
    ("table_name", "name", "values"),
    [
        ("interactions", "event", ["transaction", "view", "addtocart"]),
        ("interactions", "event_type", ["rate", "view_item", "view_item"]),
        ("interactions", "behavior_type", ["4", "1", "2"]),
        ("interactions", "order_status_id", ["5", "3", "3"]),
        ("interactions", "status", ["paid", "cancel requested, by: phone", "unpaid"]),
        ("interactions", "subscription_status", ["active", "cancelled", "cancelled"]),
        ("interactions", "return_date", ["", "2025-03-04", "2025-03-05"]),
        ("interactions", "is_paid", ["true", "false", "false"]),
        ("interactions", "行動", ["購入", "閲覧", "カート追加"]),
        ("items", "active", ["TRUE", "FALSE", "FALSE"]),
        ("items", "is_deleted", ["0", "1", "1"]),
        ("items", "discontinued_at", ["", "2025-03-04", "2025-03-05"]),
        ("items", "Status", ["active", "draft", "archived"]),
        ("items", "公開状態", ["公開", "非公開", "廃番"]),
    ],
)
def test_filter_rows_suggests_settings_for_ambiguous_values(tmp_path, table_name, name, values):
    write_table(tmp_path, table_name, {name: values})
    existing = f"{table_name}: {{only: {{item_id: [i0, i1, i2]}}, without: {{item_id: x}}}}\n"
    write_files(tmp_path, dataset_yaml=existing)

    item_ids = []
    for setting in read_suggested_settings(tmp_path, table_name):
        write_files(tmp_path, dataset_yaml=existing + setting)
        item_ids.append(read_table(tmp_path, table_name)[0]["item_id"])

    assert item_ids == [["i0"], ["i0", "i1", "i2"]]


def test_filter_rows_suggests_only_purchase_event(tmp_path):
    write_table(tmp_path, "interactions", {"event": ["view", "transaction"]})

    settings = read_suggested_settings(tmp_path, "interactions")

    assert settings[0] == "interactions: {only: {event: transaction}}"


@pytest.mark.parametrize(
    ("start_name", "end_name"),
    [
        ("sale_start", "sale_end"),
        ("Start Date", "End Date"),
        ("valid_from", "valid_to"),
        ("startsAt", "expiresAt"),
        ("販売開始", "販売終了"),
        ("販売開始日時", "販売終了日時"),
    ],
)
def test_filter_rows_suggests_settings_for_unmapped_sale_window(tmp_path, start_name, end_name):
    write_table(tmp_path, "items", {start_name: ["1980-01-01"], end_name: ["1980-01-02 00:00"]})

    windows = []
    for setting in read_suggested_settings(tmp_path, "items"):
        columns, _ = read_table(write_files(tmp_path, dataset_yaml=setting), "items")
        windows.append(columns["available_from"] + columns["available_until"])

    assert windows == [[315_532_800, 315_619_200], [None, None]]


@pytest.mark.parametrize(
    ("table_name", "extra_columns", "settings"),
    [
        ("interactions", {"state": ["CA", "NY"], "type": ["hat", "shoe"]}, ""),
        ("interactions", {"status": ["paid", "at the depot"], "member_status": ["a", "b"]}, ""),
        ("interactions", {"status": ["paid", "cancelled"]}, "without: {status: []}"),
        ("interactions", {"status": ["paid", "cancelled"]}, "without: {Status: test}"),
        ("items", {"active": ["1", "1"], "status": ["new", "used"], "end_date": ["", ""]}, ""),
        ("items", {"release_date": ["1995-01-01", ""], "start": ["easy", "hard"]}, ""),
        ("items", {"available_from": ["", ""], "start_date": ["2025-01-01", ""]}, ""),
        ("items", {"status": ["active", "draft"]}, "attributes: [status]"),
    ],
)
def test_filter_rows_keeps_unambiguous_rows(tmp_path, table_name, extra_columns, settings):
    write_table(tmp_path, table_name, extra_columns)
    write_files(tmp_path, dataset_yaml=f"{table_name}: {{{settings}}}")

    columns, skipped = read_table(tmp_path, table_name)

    assert (columns["item_id"], skipped) == (["i0", "i1"], {})


@pytest.mark.parametrize("batch_size", [1, 20_000])
@pytest.mark.parametrize("order_id_name", ["Name", "order_id"])
@pytest.mark.parametrize(
    "settings", ["", "without: {Financial Status: [refunded]}", "only: {Financial Status: [paid]}"]
)
def test_filter_rows_applies_first_line_status_to_order(
    tmp_path, batch_size, order_id_name, settings
):
    extra_columns = {
        order_id_name: ["#1", "#2", "#1", "#2", "#2"],
        "Financial Status": ["refunded", "paid", "", "", ""],
    }
    write_table(tmp_path, "interactions", extra_columns)
    write_files(tmp_path, dataset_yaml=f"interactions: {{{settings}}}")

    columns, skipped = read_table(tmp_path, "interactions", batch_size)

    assert (columns["item_id"], list(skipped.values())) == (["i1", "i3", "i4"], [2])


def test_filter_rows_applies_order_status_in_any_row_order(tmp_path):
    extra_columns = {"order_id": [*"abcde"] * 2, "status": [""] * 5 + ["paid"] + ["void"] * 4}
    write_table(tmp_path, "interactions", extra_columns)

    assert read_table(tmp_path, "interactions")[0]["item_id"] == ["i0", "i5"]


@pytest.mark.parametrize(
    "extra_columns",
    [
        pytest.param({"order_id": [*"aabb"], "status": ["void", "", "", "void"]}, id="line status"),
        pytest.param({"order_id": [*"aabc"], "coupon": ["free", "", "", "free"]}, id="no status"),
        pytest.param({"Name": [*"aaab"], "status": ["void", "", "", "void"]}, id="customer name"),
        pytest.param({"order_id": [""] * 4, "status": ["void", "", "", "void"]}, id="no order id"),
    ],
)
def test_filter_rows_keeps_blank_line_level_values(tmp_path, extra_columns):
    write_table(tmp_path, "interactions", extra_columns)
    if "coupon" in extra_columns:
        write_files(tmp_path, dataset_yaml="interactions: {without: {coupon: free}}")

    assert read_table(tmp_path, "interactions")[0]["item_id"] == ["i1", "i2"]
