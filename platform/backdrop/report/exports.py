"""Renders a table as CSV, Markdown or LaTeX, with all text escaped."""

import csv
import io
import re
from collections.abc import Callable, Iterable

from backdrop.config.formatting import format_single_line
from backdrop.report.table import Cell, NumericCell, ReportTable

_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after \\ they would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def render_csv(table: ReportTable, synthetic: bool) -> str:
    """Render unrounded numbers, with interval bounds in separate columns.

    The output starts with a byte-order mark, without which Excel misreads Japanese.
    """

    def escape_text(cell: str) -> str:
        line = format_single_line(cell)
        return f"'{line}" if line.lstrip().startswith(tuple("=+-@＝＋－＠")) else line

    columns: list[list[object]] = []
    for name, *cells in zip(table.header, *table.rows, strict=True):
        values = [
            escape_text(cell) if isinstance(cell, str) else cell.estimate.value for cell in cells
        ]
        columns.append([escape_text(name), *values])
        estimates = [cell.estimate if isinstance(cell, NumericCell) else None for cell in cells]
        lows = [estimate.low if estimate else None for estimate in estimates]
        highs = [estimate.high if estimate else None for estimate in estimates]
        if any(low is not None for low in lows):
            columns.append([escape_text(f"{name} low"), *lows])
            columns.append([escape_text(f"{name} high"), *highs])
    if table.protocol:
        columns.append(["protocol", *[table.protocol] * len(table.rows)])
    columns.append(["synthetic", *[synthetic] * len(table.rows)])
    file = io.StringIO()
    csv.writer(file).writerows(zip(*columns, strict=True))
    return "\ufeff" + file.getvalue()


def render_markdown(table: ReportTable, synthetic: bool) -> str:
    def escape_text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", format_single_line(cell))

    def render_number(cell: NumericCell) -> str:
        value = f"**{cell.value}**" if cell.is_best else cell.value
        return f"{value} {cell.interval}".rstrip()

    separator = [
        "--:" if index in table.numeric_columns else "---" for index in range(len(table.header))
    ]
    rows = [
        _render_cells(row, escape_text, render_number)
        for row in (table.header, separator, *table.rows)
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    caption = escape_text(table.format_caption(synthetic))
    return f"**{caption}**\n\n{grid}\n\n{escape_text(table.note)}".rstrip() + "\n"


def render_latex(table: ReportTable, synthetic: bool) -> str:
    """Render a float environment for `\\input`, with each interval below its number."""

    def escape_text(cell: str) -> str:
        return format_single_line(cell).translate(_LATEX_ESCAPES)

    def escape_number(digits: str) -> str:
        return escape_text(digits).replace("-", "$-$")

    def render_number(cell: NumericCell) -> str:
        value = (
            rf"\textbf{{{escape_number(cell.value)}}}"
            if cell.is_best
            else escape_number(cell.value)
        )
        interval_line = rf"\\ \scriptsize {escape_number(cell.interval)}"
        return (
            rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}{interval_line}\end{{tabular}}"
            if cell.interval
            else value
        )

    alignment = "".join(
        "r" if index in table.numeric_columns else "l" for index in range(len(table.header))
    )
    caption = escape_text(f"{table.format_caption(synthetic)}. {table.note}".rstrip())
    header, *rows = (
        " & ".join(_render_cells(row, escape_text, render_number)) + r" \\"
        for row in (table.header, *table.rows)
    )
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}. For Japanese, use LuaLaTeX with luatexja.",
        r"\begin{table}\centering",
        rf"\caption{{{caption}}}",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.85\textheight}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


RENDERERS = {"csv": render_csv, "md": render_markdown, "tex": render_latex}


def _render_cells(
    row: Iterable[Cell],
    escape_text: Callable[[str], str],
    render_number: Callable[[NumericCell], str],
) -> list[str]:
    return [escape_text(cell) if isinstance(cell, str) else render_number(cell) for cell in row]
