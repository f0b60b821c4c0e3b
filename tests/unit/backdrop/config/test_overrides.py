import pytest

from backdrop.config.formatting import add_location_suffix
from backdrop.config.overrides import format_override, merge_overrides
from backdrop.config.sources import parse_overrides


@pytest.mark.parametrize(
    "value",
    [None, True, 1e-06, "90", "null", "a: b", "", [], ["m:shop~shop.x", "a@5"], ["/a, b/[c].py"]],
)
def test_format_override_round_trips(value):
    assert parse_overrides([format_override("key", value)]) == {"key": value}


def test_format_override_omits_unnecessary_quotes():
    assert format_override("variants", ["base", "shop+buzz"]) == "variants=[base,shop+buzz]"


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (["a.b=1", "seed=1"], ["a.b=2"], ["seed=1", "a.b=2"]),
        (["search.a.b={low: 1, high: 2}"], ["a.b=2"], ["a.b=2"]),
        (["search.a.b=[1,2]"], ["search.a.b.low=1"], ["search.a.b.low=1"]),
        (["a={b: 1, c: 2}"], ["a.b=3"], ["a.c=2", "a.b=3"]),
    ],
)
def test_merge_overrides_drops_earlier_values_of_later_keys(earlier, later, expected):
    assert merge_overrides(earlier, later) == expected


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("runs/a/", "runs/a-2"),
        ("s3://bucket/a/?region=x", "s3://bucket/a-2?region=x"),
        ("s3://bucket", "s3://bucket/run-2"),
    ],
)
def test_add_location_suffix_names_sibling(location, expected):
    assert add_location_suffix(location, 2) == expected


def test_add_location_suffix_resolves_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert add_location_suffix(".", 2) == f"{tmp_path}-2"
