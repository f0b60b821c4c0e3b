import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from backdrop.report.exports import render_csv, render_latex, render_markdown
from backdrop.report.table import LIFT_FORMAT, NumericCell, PValueCell, ReportTable
from recsys.evaluation.intervals import Estimate

TEXTS = st.text(r"台風a1 \{}[]$&#%_^~*`<>|!()=+-@" + '",;', min_size=1).map(str.strip).filter(bool)


def create_table(text):
    loss = NumericCell(Estimate(-0.012345, -0.02, 0.001), LIFT_FORMAT, is_best=True)
    return ReportTable(
        "t", "Title", "Note.", ["word", "lift"], [[text, loss], ["plain", ""]], "1+99"
    )


def render_csv_rows(text):
    return list(
        csv.DictReader(
            io.StringIO(render_csv(create_table(text), True).encode().decode("utf-8-sig"))
        )
    )


def test_render_csv_writes_unrounded_numbers_intervals_and_labels():
    assert render_csv_rows('台風, "18号"')[0] == {
        "word": '台風, "18号"',
        "lift": "-0.012345",
        "lift low": "-0.02",
        "lift high": "0.001",
        "protocol": "1+99",
        "synthetic": "True",
    }


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r=1", "＝1"])
def test_render_csv_escapes_formulas(text):
    cell = render_csv_rows(text)[0]["word"]
    assert cell[0] in "'\\"
    assert cell.endswith(text.strip())


@given(TEXTS)
def test_render_markdown_escapes_text(text):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    cells = [
        token.children
        for token in parser.parse(render_markdown(create_table(text), False))
        if token.type == "inline"
    ]
    assert [(part.type, part.content) for part in cells[3]] == [("text", text)]
    assert "strong_open" in [part.type for part in cells[4]]


@given(TEXTS)
def test_render_latex_escapes_special_characters(text):
    (cell,) = re.findall(r"\\midrule\n(.*?) & \\begin", render_latex(create_table(text), False))
    inert, escapes = re.subn(
        r"\\[#$%&_{}]|\\text(backslash|ascii\w+|less|greater|bar)\{\}|\{[][*]\}", "", cell
    )
    assert not set(inert) & set(r"\{}[]$&#%_^~*<>|")
    assert len(inert) + escapes == len(text)


def test_captions_name_protocol_and_synthetic_data():
    for render in (render_markdown, render_latex):
        assert "Title (1+99 protocol, synthetic data)" in render(create_table("a"), True)
        assert "synthetic" not in render(create_table("a"), False)


def test_p_value_cell_shows_bound_and_exports_exact_value():
    table = ReportTable(
        "t", "Title", "", ["p"], [[PValueCell(Estimate(p))] for p in (0.0002, 0.0012)]
    )
    assert "| <0.001 |\n| 0.001 |" in render_markdown(table, False)
    assert r"\textless{}0.001" in render_latex(table, False)
    assert render_csv(table, False).splitlines()[1] == "0.0002,False"
