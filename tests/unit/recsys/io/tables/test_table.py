import bz2
import csv
import gzip
import io
import json
import lzma
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from recsys.io.loaded_rows import LoadedRows
from recsys.io.tables import json_reader, lines
from tests.support.factories import write_files
from tests.support.table_reader import read_table

CSV_TEXT = 'item_id,text\n007,"傘, 青い"\n12,"二\n行"\n'
EXPECTED_COLUMNS = {"item_id": ["007", "12"], "text": ["傘, 青い", "二\n行"]}
OBJECTS = [{"item_id": "007", "text": "傘, 青い"}, {"item_id": 12, "text": "二\n行"}]


def read_items(directory, batch_size=20_000):
    columns, _ = read_table(directory, "items", batch_size)
    return {name: columns[name] for name in EXPECTED_COLUMNS}


@pytest.mark.parametrize(
    "files",
    [
        {"items_csv": CSV_TEXT},
        {"items_csv": "\ufeff" + CSV_TEXT},
        {"items_csv": 'Item ID ; TEXT\r\n007;傘, 青い\r\n\r\n;\r\n 12 ;"二\n行"\r\n'},
        {"items_csv": CSV_TEXT.replace("12,", "12.0,") + "  \n"},
        {"items_csv": "Item list\n\n" + CSV_TEXT},
        {"items_tsv": 'text\titem_id\textra\n傘, 青い\t007\tx\n"二\n行"\t12\n'},
        {"items_csv": CSV_TEXT.replace("\n", "\r\n")},
        {"items_csv": CSV_TEXT.replace("\n", "\r")},
        {"items_csv": CSV_TEXT.rstrip()},
        {"items_csv": CSV_TEXT.replace("item_id,", "ItemID, ").replace(',"', ', "')},
        {"items_csv": "sep=|\n" + CSV_TEXT.replace("d,", "d|").replace(',"', '|"')},
        {"items_csv": CSV_TEXT.replace("007", '"=""007"""').replace("12,", '"12,0",')},
        {"items_csv": CSV_TEXT.replace("12,", "\ufeffitem_id,text\n12,")},
        {"items_csv": CSV_TEXT + "Total,\n\nExported on Monday\n(2 rows)\n\x1a"},
        {"items_csv": CSV_TEXT + "Item_ID,Text\nTotal,2 items\nSource: ERP\n※価格は税込です"},
        {"items_json": json.dumps({"products": OBJECTS})},
        {"items_csv": "```csv\n" + CSV_TEXT + "```"},
        {"items_txt": CSV_TEXT.encode("utf-16"), "dataset_yaml": "items: {encoding: utf-16}"},
        {"items_json": json.dumps(OBJECTS)},
        {"items_txt": json.dumps(OBJECTS, indent=2)},
        {"items_jsonl": json.dumps(OBJECTS[0]) + '\r\n{"Item ID": 12.0, "Text": "二\\n行"}\n'},
        {"goods-2017_csv": CSV_TEXT, "dataset_yaml": "items: {file: goods-*.csv}"},
        {"items.csv_xz": lzma.compress(CSV_TEXT.encode())},
        {"items.csv_bz2": bz2.compress(CSV_TEXT.encode())},
        {"items.csv_zst": pa.compress(CSV_TEXT.encode(), "zstd", asbytes=True)},
        {"items.csv_gz": gzip.compress(CSV_TEXT.encode())},
        {"items_csv": CSV_TEXT.encode("cp932"), "dataset_yaml": "items: {encoding: cp932}"},
        {"items_csv": CSV_TEXT.replace("item_id", "no"), "dataset_yaml": "items: {item_id: no}"},
        {"items_jsonl": '{"item_id":"007","text":"傘, 青い"}\n\n{"text":"二\\n行","item_id":12}'},
    ],
)
def test_iter_batches_reads_every_format_and_dialect(tmp_path, files):
    assert read_items(write_files(tmp_path, **files)) == EXPECTED_COLUMNS


def test_table_source_combines_files_in_mixed_formats(tmp_path):
    directory = write_files(
        tmp_path / "items", a_csv='item_id,text\n007,"傘, 青い"\n', c_csv="", _SUCCESS_=""
    )
    pq.write_table(pa.table({"item_id": [12.0], "text": ["二\n行"]}), directory / "b.parquet")
    assert read_items(tmp_path) == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    ("quoted", "texts"), [("false", ['"a', "b", '12"']), ("true", ["a\n2\tb\n3\t12"])]
)
def test_iter_batches_applies_quoted_option(tmp_path, quoted, texts):
    rows = 'item_id\ttext\n1\t"a\n2\tb\n3\t12"\n'
    write_files(tmp_path, items_tsv=rows, dataset_yaml=f"items: {{quoted: {quoted}}}")
    assert read_items(tmp_path)["text"] == texts


def test_normalize_ids_rejects_inexact_float(tmp_path):
    table = pa.table({"item_id": [909000000000000001.0], "text": ["a"]})
    pq.write_table(table, tmp_path / "items.parquet")
    with pytest.raises(DataError, match="rounded to scientific notation"):
        read_items(tmp_path)


def test_normalize_values_replaces_lone_surrogate(tmp_path):
    write_files(tmp_path, items_jsonl='{"item_id": "1", "text": "a\\ud83db"}')
    assert read_items(tmp_path)["text"] == ["a?b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no items table"),
        (
            {"items_csv": "item_id,title\n1,a\n"},
            r"items.csv: no column 'text'.*items: \{text: NAME",
        ),
        ({"items_csv": "item_id,text,Text\n1,a,b\n"}, "more than one column"),
        ({"items_csv": "item_id,text\n1,a\n2,b,c\n"}, "line 3: 3 fields"),
        ({"items_csv": 'item_id,text\n1,"a\n2,b\n'}, "line 2: a quoted field"),
        (
            {"items_tsv": 'item_id\ttext\n1\t"a\n2\tb\n3\t12"\n'},
            r"line 2.*whole rows.*items: \{quoted: false",
        ),
        ({"items_csv": 'item_id,text\n1,"a"b\n'}, "line 2: a quoted field"),
        ({"items_csv": CSV_TEXT + "\n3,b,c\n"}, "line 6: 3 fields"),
        (
            {"items_csv": CSV_TEXT.encode("cp932")},
            r"csv, line 2, is not utf-8.*items: \{encoding: ",
        ),
        ({"items_csv": CSV_TEXT.encode("utf-16")}, "line 1, is not utf-8"),
        ({"items_csv": b"item_id,text\n1,caf\xe9"}, "line 2, is not utf-8"),
        ({"items_json": json.dumps(OBJECTS, ensure_ascii=False).encode("cp932")}, "not utf-8"),
        ({"items_json": json.dumps(OBJECTS, indent=1)[:-1]}, "truncated"),
        ({"items_json": '{"item_id": {"0": 1, "1": 2}, "text": {}}'}, "stored by column"),
        ({"items_json": json.dumps(OBJECTS, indent=1).replace("12", "12x")}, "line 7 is not JSON"),
        ({"items_json": "[1, 2]"}, "not a JSON object"),
        ({"items_jsonl": '{"a":' * 500_000 + "\n"}, "nested too deeply"),
        ({"items_jsonl": '{"item_id": 1, "text": "a", "Text": "b"}'}, "more than one column"),
        ({"items_jsonl": '{"item_id": 1, "text": "a"}\n{"item\n{}'}, "line 2 is not JSON"),
        ({"items.csv_gz": gzip.compress(CSV_TEXT.encode())[:-12]}, "truncated"),
        ({"items_csv": f"item_id,text\n{'1' * 1001},a\n"}, "over 1,000 characters"),
        ({"items_csv": "item_id,text" + ",a" * 30_000}, "over 20,000 columns"),
        ({"items_xlsx": "PK"}, "items.xlsx.*save it as CSV"),
        ({"goods_csv": CSV_TEXT}, r"items: \{file: NAME\}.*unused: goods.csv"),
        ({"items_csv": "item_id,text\n9.09091E+17,a\n"}, "rounded to scientific notation"),
        ({"items_jsonl": '{"item_id": 1, "text": "a"}\n{"item'}, "truncated at line 2"),
        ({"items_parquet": "not parquet"}, "items.parquet"),
        ({"items.csv_gz": "not gzip"}, "items.csv.gz"),
        ({"items_csv": CSV_TEXT, "items_tsv": CSV_TEXT}, "keep one"),
    ],
)
def test_table_source_rejects_invalid_file_with_cause(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_items(write_files(tmp_path, **files))


@pytest.mark.parametrize("name", ["items_csv", "items_jsonl", "items_json"])
def test_iter_batches_rejects_row_over_max_record_length(tmp_path, monkeypatch, name):
    for module in (lines, json_reader):
        monkeypatch.setattr(module, "MAX_RECORD_LENGTH", 1000)
    monkeypatch.setattr(json_reader, "CHUNK_CHARACTERS", 100)
    prefix = {"items_csv": "item_id,text\n1,", "items_jsonl": '{"a": "', "items_json": '[{"a": "'}
    with pytest.raises(DataError, match="exceeds the limit of 1,000 characters"):
        read_items(write_files(tmp_path, **{name: prefix[name] + "a" * 100_000}))


def test_iter_batches_formats_typed_price_and_list(tmp_path):
    row = {"item_id": "1", "text": "a", "price": 1.125, "category": ["x", "y"]}
    write_files(tmp_path / "items", a_jsonl=json.dumps(row))
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "items" / "b.parquet")
    columns, _ = read_table(tmp_path, "items")
    assert (columns["price"], columns["category"]) == (["1.1250"] * 2, ["x|y"] * 2)


def test_normalize_values_strips_trailing_zeros_of_decimal(tmp_path):
    numbers = pa.array([Decimal(17850), Decimal(0)], pa.decimal128(38, 9))
    pq.write_table(
        pa.table({"item_id": numbers, "text": ["a", "b"], "price": numbers}),
        tmp_path / "items.parquet",
    )
    columns, _ = read_table(tmp_path, "items")
    assert columns["item_id"] == columns["price"] == ["17850", "0"]


def test_iter_batches_accepts_unterminated_last_row_with_blank_optional_value(tmp_path):
    write_files(tmp_path, items_csv="item_id,text,available_until\na,x,2017-09-30 10:00\nb,y,")
    assert read_items(tmp_path)["item_id"] == ["a", "b"]


def test_loaded_rows_include_field_absent_from_first_batch(tmp_path):
    rows = '{"user_id": "John Smith"}\n' * 20_000 + '{"user_id": 1, "age": 3}'
    users = LoadedRows.from_source(
        open_dataset(write_files(tmp_path, users_jsonl=rows)).get_table("users")
    )
    assert users.rows["attribute:age"][-2:].to_pylist() == [None, "3"]


def test_iter_batches_nullifies_missing_value_markers(tmp_path):
    rows = "NULL,\\N,0000-00-00 00:00:00\nnan,#N/A,NaT\nNULLA,0,0\n"
    write_files(tmp_path, interactions_csv="user_id,item_id,timestamp\n" + rows)
    assert read_table(tmp_path, "interactions")[0] == {
        "user_id": [None, None, "NULLA"],
        "item_id": [None, None, "0"],
        "timestamp": [None] * 3,
    }


SPECIAL_TOKENS = st.sampled_from([*',;|"\t\n\0\\ 猫ｶ😀\u2028\ufeff', "item_id", "1"])
TEXTS = st.lists(SPECIAL_TOKENS | st.characters(codec="utf-8", exclude_characters="\r")).map(
    "".join
)


@given(
    texts=st.lists(TEXTS.map("<{}>".format), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    preamble=st.sampled_from(["", "\ufeff", "Goods, 2017\n\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    batch_size=st.integers(1, 4),
)
def test_iter_batches_round_trips_text_in_any_csv_dialect(
    tmp_path_factory, texts, delimiter, line_ending, preamble, quoting, batch_size
):
    ids = [f"0{n}" for n in range(len(texts))]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=quoting)
    writer.writerows([("Item ID", "TEXT"), *zip(ids, texts, strict=True)])
    directory = write_files(
        tmp_path_factory.mktemp("items"),
        items_csv=(preamble + file.getvalue()).replace("\n", line_ending).encode(),
        dataset_yaml="items: {quoted: true}",
    )
    # A BOM at the start of a line is removed, even inside a quoted field.
    expected_texts = [text.replace("\n\ufeff", "\n") for text in texts]
    assert read_items(directory, batch_size) == {"item_id": ids, "text": expected_texts}


@given(
    texts=st.lists(TEXTS.map("<{}>".format), min_size=1, max_size=6),
    indent=st.sampled_from([None, 0, 2, "lines"]),
    ensure_ascii=st.booleans(),
    chunk_characters=st.integers(1, 60),
)
def test_iter_batches_round_trips_text_in_any_json_layout(
    tmp_path_factory, texts, indent, ensure_ascii, chunk_characters
):
    rows = [{"item_id": 10**18 + n, "text": text} for n, text in enumerate(texts)]
    if indent == "lines":
        content = "\n".join(json.dumps(row, ensure_ascii=ensure_ascii) for row in rows)
    else:
        content = json.dumps(rows, indent=indent, ensure_ascii=ensure_ascii)
    directory = write_files(tmp_path_factory.mktemp("items"), items_json=content.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_reader, "CHUNK_CHARACTERS", chunk_characters)
        assert read_items(directory) == {
            "item_id": [str(row["item_id"]) for row in rows],
            "text": texts,
        }


@given(
    st.sampled_from(["items_csv", "items_json", "items_txt", "items.csv_gz", "items_parquet"]),
    st.sampled_from([b"", b"item_id,text\n", b'{"item_id":1,"text":', b"["]),
    st.binary(max_size=30) | TEXTS.map(str.encode),
)
def test_iter_batches_returns_rows_or_raises_data_error_for_any_bytes(
    tmp_path_factory, name, prefix, rest
):
    directory = write_files(tmp_path_factory.mktemp("items"), **{name: prefix + rest})
    message = None
    try:
        columns, _ = read_table(directory, "items")
    except DataError as error:
        columns = {}
        message = str(error)
    assert message is None or message.startswith(f"{directory}/items.")
    assert all(isinstance(text, str) for text in columns.get("text", []))
