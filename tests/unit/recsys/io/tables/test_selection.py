from collections import Counter

import pytest
from pydantic import TypeAdapter

from recsys.errors import DataError
from recsys.io.dataset import ROLES, open_dataset
from recsys.io.tables import RowFilters, TableSource
from tests.support.factories import write_files

PURCHASE = {"user_id": "u", "item_id": "i", "timestamp": "2025-03-01 10:00"}
DATASET_YAML = """
interactions: {quantity: Units, only: {Shop: web}, without: {Coupon: [free, ""]}, guests: [0]}
items: {attributes: [status], available_until: []}
"""


def make_request_table(name, filters):
    """Return a table like the server's, which has only the standard column names."""
    return TableSource(name, {role: (role,) for role in ROLES[name]}).with_row_filters(filters)


@pytest.fixture
def dataset(tmp_path):
    files = {"interactions_csv": "", "items_csv": "", "dataset_yaml": DATASET_YAML}
    return open_dataset(write_files(tmp_path, **files))


@pytest.mark.parametrize("name", ["interactions", "items"])
def test_row_filters_round_trip_as_json(dataset, name):
    filters = dataset.get_table(name).row_filters
    adapter = TypeAdapter(RowFilters)

    assert adapter.validate_json(adapter.dump_json(filters)) == filters


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"shop": "outlet"}, "by only: shop"),
        ({"shop": None}, "by only: shop"),
        ({"Coupon": "FREE"}, "by without: coupon"),
        ({"coupon": ""}, "by without: coupon"),
        ({"units": -1}, "a return"),
        ({"quantity": 0}, "a return"),
        ({"user_id": "0"}, "a guest"),
        ({"status": "cancelled"}, "cancelled or refunded: status"),
    ],
)
def test_parse_rows_applies_inherited_filters_per_row(dataset, fields, expected_reason):
    table = make_request_table("interactions", dataset.get_table("interactions").row_filters)
    skipped = Counter()

    rows = table.parse_rows([PURCHASE, PURCHASE | fields], skipped)

    assert (rows.to_pylist(), skipped) == ([PURCHASE], {(expected_reason, 0): 1})


def test_parse_rows_inherits_ignored_item_columns(dataset):
    item = {"item_id": "i", "text": "hat", "status": "draft", "end_date": "2025-03-01"}
    table = make_request_table("items", dataset.get_table("items").row_filters)

    assert len(table.parse_rows([item], Counter())) == 1
    with pytest.raises(DataError, match="'status' has 'draft'"):
        make_request_table("items", RowFilters()).parse_rows([item], Counter())


def test_with_row_filters_prefers_own_filter_and_allows_missing_column(tmp_path):
    rows = "user_id,item_id,timestamp,shop\nu,a,2025-03-01,web\nu,b,2025-03-01,outlet\n"
    write_files(tmp_path, interactions_csv=rows, dataset_yaml="interactions: {only: {shop: web}}")
    inherited = RowFilters(only={"region": ("east",)}, without={"Shop": ("web",)}, quantity=("n",))
    table = open_dataset(tmp_path).get_table("interactions").with_row_filters(inherited)

    assert table.read_file(table.files[0], Counter())["item_id"].to_pylist() == ["a"]


def test_find_filter_columns_omits_unused_columns(dataset):
    table = make_request_table("interactions", dataset.get_table("interactions").row_filters)

    names = table.find_filter_columns([*PURCHASE, "SHOP", "qty", "status", "order_id", "note"])

    assert names == ["SHOP", "qty", "status", "order_id"]


def test_get_parser_fingerprint_matches_stored_text(tmp_path):
    settings = """
timezone: Asia/Tokyo
interactions: {quantity: Units, only: {Shop: web}, without: {Status: []}, guests: [0], quoted: no,
  encoding: cp932, date_order: dmy, may_lose: 10%}
items: {attributes: [year], price: [], last_day: no}
"""
    files = dict.fromkeys(["posts_jsonl", "interactions_csv", "items_parquet", "users_tsv"], "")
    tables = open_dataset(write_files(tmp_path, dataset_yaml=settings, **files)).tables

    assert [table.get_parser_fingerprint(table.files[0]) for table in tables.values()] == [
        (
            "(Table(name='posts', columns={'created_at': ('created_at',), 'text': ('text',), "
            "'id': ('id',)}, required=('created_at', 'text'), attributes=(), only={}, without={},"
            " guests=None, encoding='utf-8', quoted=None, timezone='Asia/Tokyo', date_order=None,"
            " last_day=None), '.jsonl', 'utf-8')"
        ),
        (
            "(Table(name='interactions', columns={'user_id': ('user_id',), 'item_id': "
            "('item_id',), 'timestamp': ('timestamp',), 'quantity': ('Units',)}, "
            "required=('user_id', 'item_id', 'timestamp', 'quantity'), attributes=(), "
            "only={'shop': ('web',)}, without={'status': ()}, guests=('0',), encoding='cp932', "
            "quoted=False, timezone='Asia/Tokyo', date_order='dmy', last_day=None), '.csv', "
            "'cp932')"
        ),
        (
            "(Table(name='items', columns={'item_id': ('item_id',), 'text': ('text',), "
            "'available_from': ('available_from',), 'available_until': ('available_until',), "
            "'category': ('category',), 'price': ()}, required=('item_id', 'text', 'price'), "
            "attributes=('year',), only={}, without={}, guests=None, encoding='utf-8', "
            "quoted=None, timezone='Asia/Tokyo', date_order=None, last_day=False), '.parquet', "
            "'utf-8')"
        ),
        (
            "(Table(name='users', columns={'user_id': ('user_id',)}, required=('user_id',), "
            "attributes=None, only={}, without={}, guests=None, encoding='utf-8', quoted=None, "
            "timezone='Asia/Tokyo', date_order=None, last_day=None), '.tsv', 'utf-8')"
        ),
    ]
