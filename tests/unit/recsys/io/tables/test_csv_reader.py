import pytest

from recsys.errors import DataError
from tests.support.factories import write_files
from tests.support.table_reader import read_table


def make_items_csv(name, values):
    """Return a file whose last column is `name`, with no line break at its end."""
    rows = [f"i{index},hat,{value}" for index, value in enumerate(values)]
    return "\n".join([f"item_id,text,{name}", *rows])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("price,available_until", ["1600,2025-05-01", "16"], id="missing field"),
        pytest.param("available_until", ["2025-05-15", "2025-05-1"], id="inside date"),
        pytest.param("available_until", ["2025-05-15 10:00", "2025-05-15"], id="before time"),
        pytest.param("available_until", ["2025-05-15"] * 10 + [""], id="after delimiter"),
        pytest.param("price", ["2500", "980"] * 5 + ["16"], id="inside number"),
        pytest.param("category", ["clothes", "toys"] * 5 + ["clo"], id="inside level"),
    ],
)
def test_iter_csv_rows_rejects_truncated_last_row(tmp_path, name, values):
    content = make_items_csv(name, values)

    with pytest.raises(DataError, match=f"truncated at line {len(values) + 1};"):
        read_table(write_files(tmp_path, items_csv=content), "items")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        pytest.param("price,available_until", ["1600,2025-05-01", "16\n"], id="line break"),
        pytest.param("price,,", ["1600", "16"], id="unnamed columns"),
        pytest.param("available_until", ["2025-05-15", ""], id="few rows"),
        pytest.param("available_until", ["", *["2025-05-15"] * 10, ""], id="earlier blank"),
        pytest.param("available_until", ["2025-05-15", "2025-05-15 10:00", "2025-06-11"], id="mix"),
        pytest.param("price", ["2500"] * 10 + ['"16"'], id="closed quote"),
        pytest.param("note", [f"big {letter}" for letter in "abcdefghij"] + ["big"], id="text"),
    ],
)
def test_iter_csv_rows_accepts_complete_last_row(tmp_path, name, values):
    write_files(tmp_path, items_csv=make_items_csv(name, values))

    assert len(read_table(tmp_path, "items")[0]["item_id"]) == len(values)


def test_iter_csv_rows_reports_truncated_post(tmp_path):
    content = "created_at,text,lang\n2025-03-01 10:00,rain,en\n2025-03-01 11:00,sn"

    columns, skipped = read_table(write_files(tmp_path, posts_csv=content), "posts")

    assert (columns["text"], skipped) == (["rain"], {("cut-off line", 3): 1})
