import pytest

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from recsys.io.loaded_rows import LoadedRows
from recsys.io.optional_data import (
    iter_absent_table_warnings,
    resolve_text_column,
    validate_absent_table,
)
from tests.support.factories import write_files

POSTS_CSV = "date,text\n2017-06-01 10:00,hello\n"


@pytest.mark.parametrize(
    ("table", "files", "expected_message"),
    [
        ("posts", {"posts (1)_csv": ""}, r"name of posts \(1\).csv"),
        ("posts", {"tweets-2024_zip": b"PK"}, "name of tweets-2024.zip"),
        ("posts", {"psots_csv": POSTS_CSV}, "psots.csv has the columns"),
        ("posts", {"dump_jsonl": '{"created_at": 1, "full_text": "a"}\n'}, "has the columns"),
        ("posts", {"dataset_yaml": "posts: {timezone: UTC}"}, "dataset.yaml configures it"),
        ("items", {"products_xlsx": b"PK"}, "name of products.xlsx"),
        ("items", {"movies_csv": "itemId,title\n1,a\n"}, "movies.csv has the columns"),
    ],
)
def test_validate_absent_table_rejects_misnamed_table(tmp_path, table, files, expected_message):
    dataset = open_dataset(write_files(tmp_path, **files))

    with pytest.raises(DataError, match=f"{expected_message}.*`{table}: false`"):
        validate_absent_table(dataset, table)


def test_validate_absent_table_inspects_directories(tmp_path):
    write_files(tmp_path / "collected" / "06", a_csv=POSTS_CSV)
    with pytest.raises(DataError, match="collected has the columns"):
        validate_absent_table(open_dataset(tmp_path), "posts")

    (tmp_path / "Posts").mkdir()
    with pytest.raises(DataError, match="name of Posts"):
        validate_absent_table(open_dataset(tmp_path), "posts")


def test_unrelated_files_give_warnings_and_no_error(tmp_path):
    files = {"postage_csv": "zone,fee\n1,2\n", "refunds_csv": "user_id,item_id\n1,2\n"}
    dataset = open_dataset(write_files(tmp_path, broken_parquet=b"\xff", **files))

    validate_absent_table(dataset, "posts")
    validate_absent_table(dataset, "items")

    items_warning, posts_warning = iter_absent_table_warnings(dataset)
    assert "`items: false`" in items_warning
    assert "(broken.parquet, postage.csv, refunds.csv)" in posts_warning


def test_disabled_table_ignores_its_files(tmp_path):
    config = "posts: false\nitems: No"
    dataset = open_dataset(write_files(tmp_path, posts_csv=POSTS_CSV, dataset_yaml=config))

    validate_absent_table(dataset, "posts")

    assert list(iter_absent_table_warnings(dataset)) == []
    with pytest.raises(DataError, match="sets `posts: false`"):
        dataset.get_table("posts")


def read_item_texts(directory):
    table = resolve_text_column(open_dataset(directory).get_table("items"))
    return LoadedRows.from_source(table).rows["text"].to_pylist()


@pytest.mark.parametrize(
    "files",
    [
        {"items_csv": "item_id\n1\n"},
        {"items_csv": "Unnamed: 0;item_id;price\n0;1;5\n"},
        {"items_jsonl": '{"item_id": 1, "color": "red"}\n'},
        {"items_csv": "item_id,name\n1,a\n", "dataset_yaml": "items: {item_id: name}"},
        {"items_csv": "item_id,text\n1,a\n", "dataset_yaml": "items: {text: []}"},
    ],
)
def test_resolve_text_column_gives_empty_texts(tmp_path, files):
    assert read_item_texts(write_files(tmp_path, **files)) == [""]


@pytest.mark.parametrize("column", ["Title", "product_name", "商品名"])
def test_resolve_text_column_requires_choice_for_likely_text(tmp_path, column):
    with pytest.raises(DataError, match=r"no column 'text'.*`text: \[\]`"):
        read_item_texts(write_files(tmp_path, items_csv=f"item_id,{column}\n1,a\n"))


def test_resolve_text_column_rejects_partly_missing_column(tmp_path):
    write_files(tmp_path / "items", a_csv="item_id\n1\n", b_csv="item_id,text\n2,hat\n")

    with pytest.raises(DataError, match=r"a\.csv: no column 'text'"):
        read_item_texts(tmp_path)
