"""Printing to standard output, with control characters escaped."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from backdrop.config.formatting import escape_control_characters, format_single_line
from backdrop.integrations.terminal import create_console

COLUMN_SPACING = 2  # of `print_table`: a divider and a space, or the two outer edges


@cache
def get_stdout_console() -> Console:
    return create_console(1)


def print_line(text: str) -> None:
    get_stdout_console().print(escape_control_characters(text), soft_wrap=True)


def print_heading(text: str, is_synthetic: bool) -> None:
    label = " [synthetic data]" if is_synthetic else ""
    get_stdout_console().print(
        escape_control_characters(text + label), style="bold", soft_wrap=True
    )


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], numeric_columns: Sequence[int]
) -> None:
    """Print a table. `numeric_columns` has the indices of the right-aligned columns."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(header):
        table.add_column(
            name, justify="right" if index in numeric_columns else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(format_single_line(cell) for cell in row))
    get_stdout_console().print(table)


def print_wide_table(
    row_heading: str, row_names: Sequence[str], columns: Mapping[str, Sequence[str]]
) -> None:
    """Print numeric `columns` by heading, in as many tables as the terminal's width requires."""
    terminal_width = get_stdout_console().width
    name_width = min(max(map(cell_len, [row_heading, *row_names])), terminal_width // 2)
    groups: list[list[str]] = []
    free_width = 0
    for heading, cells in columns.items():
        width = max(map(cell_len, [*heading.splitlines(), *cells])) + COLUMN_SPACING
        if width > free_width:
            groups.append([])
            free_width = terminal_width - name_width - COLUMN_SPACING
        groups[-1].append(heading)
        free_width -= width
    for headings in groups:
        rows = zip(row_names, *(columns[heading] for heading in headings), strict=True)
        print_table([row_heading, *headings], rows, numeric_columns=range(1, len(headings) + 1))


def print_json(value: object) -> None:
    sys.stdout.buffer.write(json.dumps(value, ensure_ascii=False).encode() + b"\n")
