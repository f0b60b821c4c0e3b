import re
import sys

import pytest

from recsys.errors import ConfigError, InputError
from recsys.io.dataset import is_synthetic, open_dataset, open_file, open_generated_dataset
from recsys.paths.storage_path import StoragePath
from tests.support.cli_runner import ROOT
from tests.support.factories import write_files

CONFIG = "language: en\ntimezone: Asia/Tokyo\nitems:\n  text: Name\n  quoted: false\n"


def open_with_config(directory, config):
    return open_dataset(write_files(directory, items_csv="", dataset_yaml=config))


@pytest.mark.parametrize(
    "config",
    [
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        CONFIG.encode("utf-16"),
        "---\n# A comment\n" + CONFIG + "split:\nusers: ~\nsegments: [22, 10, 16]\n",
        "Language: EN\nTimezone: 'asia/tokyo'\nItems: {Text: [Name], quoted: No}",
        "items: {text: Name}\nlanguage: en\ntimezone: Asia/Tokyo\nitems: {quoted: false}",
        CONFIG + "  encoding: UTF8\n  may_lose: 50%\n  date_order:\n",
        CONFIG + "encoding:\nposts: []\nsynthetic: no\n",
    ],
)
def test_open_dataset_accepts_equivalent_configs(tmp_path, config):
    assert open_with_config(tmp_path, config) == open_with_config(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("langauge: en", "did you mean 'language'"),
        ("language: english", "choose from ja, en"),
        ("language:en", "a space after each colon"),
        ("language: en\nlanguage: ja", "language is set twice"),
        ("items: {text: a}\nitems: {text: b}", "items.text is set twice"),
        ("encoding: cp932", r"belongs to a table.*posts: \{encoding: cp932"),
        ("timezone: Asia/Tokio", "such as Asia/Tokyo"),
        ("timezone: [a]", "a single value"),
        ("items: {txt: a}", "did you mean 'items.text'"),
        ("items: {price: sale, attributes: [price]}", "can't list a column named price"),
        ("posts: {text: []}", "must name one column"),
        ("items: {encoding: hex}", "items.encoding is 'hex', which is not a text encoding"),
        ("items: {may_lose: 0.9}", "from 0% to 100%"),
        ("items: {file: goods.csv}", "no file or directory goods.csv"),
        ("items:\n\ttext: a", "line 2.*indent with spaces"),
        ("items: {text: 商品名}".encode("cp932"), "not UTF-8"),
        ("users: {attributes: [age]}", "no file or directory users"),
        ("users: {timezone: UTC}", "unknown key 'users.timezone'"),
        ("items: {quoted: maybe, txt: }", "unknown key 'items.txt'"),
        ("items: {quoted: on}", "items.quoted is 'on'; choose from true, yes, false, no"),
        ("items: {only: [a]}", "items.only must map columns to values"),
        ("items: {only: {a: {b: c}}}", "items.only.a must be a name or a list"),
        ("items: {available_from: [a, b, c]}", "or a date column and a time column, not 3"),
        ("items: goods.csv", "items must hold `key: value` lines"),
        ("segments: [10, 24]", "segments must"),
        ("split: {test_from: 01/02/2024}", "split.test_from: can't read"),
        ("split: [a", "dataset.yaml: line"),
        ("[" * 900, "nested too deeply"),
        ("#" * 200_000, "exceeds the limit"),
        (
            "segments: [&a0 [x]"
            + "".join(f", &a{n + 1} [{f'*a{n},' * 9}]" for n in range(30))
            + "]",
            "segments must be a name or a list",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_open_dataset_rejects_invalid_config_with_cause(tmp_path, config, message):
    with pytest.raises(ConfigError, match=message):
        open_with_config(tmp_path, config)


@pytest.mark.parametrize("name", ["dataset.yaml_txt", "users_xlsx"])
def test_open_dataset_rejects_misnamed_config_and_unsupported_table(tmp_path, name):
    with pytest.raises(InputError, match=name.replace("_", ".")):
        open_dataset(write_files(tmp_path, **{name: ""}))


def test_open_dataset_lists_nested_files_except_system_files(tmp_path):
    write_files(
        tmp_path / "tweets" / "2017" / "09", **{"17_jsonl": "", "Thumbs_db": "", "~$a_csv": ""}
    )
    write_files(tmp_path / "tweets", a_csv="", _SUCCESS_="")
    write_files(tmp_path / "stream")
    dataset = open_dataset(write_files(tmp_path, **{"posts (1)_csv": ""}))
    assert [file.name for file in dataset.get_table("posts").files] == ["17.jsonl", "a.csv"]
    assert [file.name for file in dataset.list_unused_paths()] == ["posts (1).csv", "stream"]


def test_open_file_applies_config_of_its_directory(tmp_path):
    config = "interactions: {file: orders-*.csv, user_id: Buyer}\nitems: {file: a.csv}"
    write_files(tmp_path, dataset_yaml=config, **{"orders-2_csv": "", "orders-1_csv": ""})
    (table,) = open_file(tmp_path / "orders-2.csv").tables.values()
    assert table.name == "interactions"
    assert table.columns["user_id"] == ("Buyer",)
    assert len(table.files) == 1


def test_open_dataset_finds_files_of_documented_example(tmp_path):
    example = re.search("```yaml\n(.*?)```", (ROOT / "docs" / "data.md").read_text(), re.DOTALL)[1]
    write_files(tmp_path / "dumps" / "2013", a_jsonl="")
    files = dict.fromkeys(["orders-1_csv", "orders-2_csv", "items_csv"], "")
    dataset = open_dataset(write_files(tmp_path / "shop", dataset_yaml=example, **files))
    assert [len(table.files) for table in dataset.tables.values()] == [1, 2, 1]
    assert (dataset.get_table("posts").timezone, dataset.list_unused_paths()) == ("UTC", [])


def test_open_generated_dataset_equals_open_dataset_without_pydantic(tiny_dataset, monkeypatch):
    expected = open_dataset(tiny_dataset)
    monkeypatch.setitem(sys.modules, "recsys.io.dataset_config", None)

    assert open_generated_dataset(tiny_dataset) == expected


@pytest.mark.parametrize(("config", "expected"), [("", False), ("synthetic: yes", True)])
def test_is_synthetic_reads_flag(tmp_path, config, expected):
    write_files(tmp_path, dataset_yaml=config)

    assert is_synthetic(StoragePath.from_location(tmp_path)) is expected


def test_is_synthetic_rejects_other_keys(tmp_path):
    write_files(tmp_path, dataset_yaml="language: en")

    with pytest.raises(ConfigError, match=r"dataset\.yaml: unknown key 'language'"):
        is_synthetic(StoragePath.from_location(tmp_path))
