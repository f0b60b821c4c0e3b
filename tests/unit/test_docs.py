"""Every Markdown file's links, and the configuration reference against the real settings."""

import os
import re
from functools import cache
from pathlib import Path
from typing import get_type_hints
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from backdrop.config.search_space import Range
from backdrop.tasks.purchases.settings import load_task_space
from recsys.settings import Between
from tests.support.cli_runner import ROOT


def iter_pages():
    for directory, subdirectories, names in os.walk(ROOT):
        subdirectories[:] = [
            name for name in subdirectories if is_project_directory(Path(directory, name))
        ]
        yield from (Path(directory, name) for name in names if name.endswith(".md"))


def is_project_directory(directory):
    """Exclude hidden directories, virtual environments and runs."""
    is_generated = any((directory / marker).exists() for marker in ("pyvenv.cfg", "run.json"))
    return not is_generated and not directory.name.startswith(".")


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def list_links(page):
    inline = (child for token in parse_page(page) for child in token.children or ())
    return [
        target for token in inline if (target := token.attrs.get("href") or token.attrs.get("src"))
    ]


@cache
def list_anchors(page):
    """Return GitHub's heading anchors: a repeated heading gets -1, -2 and so on."""
    tokens = parse_page(page)
    anchors = set()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(child.content for child in tokens[index + 1].children)
            anchor = stem = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            repeats = 0
            while anchor in anchors:
                repeats += 1
                anchor = f"{stem}-{repeats}"
            anchors.add(anchor)
    return anchors


def iter_broken_links(page):
    for link in list_links(page):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (
            url.fragment and unquote(url.fragment) not in list_anchors(target)
        ):
            yield link


@pytest.mark.parametrize("page", sorted(iter_pages()), ids=lambda page: str(page.relative_to(ROOT)))
def test_page_links_and_anchors_resolve(page):
    assert list(iter_broken_links(page)) == []


def test_link_check_reports_missing_file_image_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# `POST` /v1/a (Eq. 5)\n```\n# code\n[a](skipped.md)\n```\n"
        "[a](#post-v1a-eq-5) [b](page.md#code) [c](gone.md) ![d](gone.png)\n"
    )
    assert list(iter_broken_links(page)) == ["page.md#code", "gone.md", "gone.png"]


def test_readme_links_every_page():
    assert {ROOT / link for link in list_links(ROOT / "README.md")} >= set(ROOT.glob("docs/*.md"))


def read_settings_reference():
    """Return each key's table row in configuration.md, by column name."""
    rows = {}
    header = []
    for line in (ROOT / "docs" / "configuration.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not cells or cells[0] == "Key":
            header = cells
        elif header and cells[0] != "---":
            rows[cells[0].strip("`")] = dict(zip(header, cells, strict=True))
    return rows


def parse_numbers(text):
    return [
        float(number.replace(",", "")) for number in re.findall(r"-?\d+(?:,\d{3})*(?:\.\d+)?", text)
    ]


def test_settings_reference_matches_defaults_bounds_and_search():
    space = load_task_space("quick", [])
    rows = read_settings_reference()
    defaults = space.settings.to_flat_dict()
    assert rows.keys() == defaults.keys()
    for key, default in defaults.items():
        row = rows[key]
        section = space.settings.find_section(key)
        if isinstance(default, bool | str):
            assert row["Default"].strip("`") == str(default).lower(), key
        else:
            expected = [default] if isinstance(default, int | float) else []
            assert parse_numbers(row["Default"]) == expected, key
        hint = get_type_hints(type(section), include_extras=True)[
            section.get_field_names_by_key()[key]
        ]
        intervals = [m for m in getattr(hint, "__metadata__", ()) if isinstance(m, Between)]
        bounds = [end for interval in intervals for end in (interval.low, interval.high)]
        assert parse_numbers(row["Bounds"]) == bounds, key
        searched = space.search.get(key, ())
        expected = [searched.low, searched.high] if isinstance(searched, Range) else list(searched)
        assert parse_numbers(row.get("Searched", "")) == expected, key
