import pytest

from recsys.variant_names import VariantName, find_variant_index, get_searched_variant


@pytest.mark.parametrize(
    ("text", "expected", "formatted"),
    [
        ("recent", (None, ("recent",), ()), "recent"),
        ("neumf:base", ("neumf", ("base",), ()), "base"),
        (" mine : a + b ~ a.x~b", ("mine", ("a", "b"), ("a.x", "b")), "mine:a+b~a.x~b"),
    ],
)
def test_variant_name_parses_and_formats(text, expected, formatted):
    name = VariantName.parse(text)

    assert (name, str(name)) == (expected, formatted)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [("neumf:b+a~b~a.x", 0), ("mine", 1), ("other", 3), ("neumf", 4), ("a+b", None)],
)
def test_find_variant_index_accepts_any_spelling(spelling, expected):
    names = ["a+b~a.x~b", "mine:base", "other:base", "other", "base"]

    assert find_variant_index(spelling, names) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("m:a+b.placebo", "m:a+b"), ("m:a+b~a.x.ablation", "m:a+b"), ("a~a.x", "a~a.x")],
)
def test_get_searched_variant_keeps_searched_ablation(name, expected):
    assert get_searched_variant(name) == expected
