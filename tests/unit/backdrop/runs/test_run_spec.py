from dataclasses import replace

import pytest

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.runs.run_spec import RunSpec

STORED = RunSpec("sweep", {"seed": 0, "trials": 4}, {"train.lr": [0.1]}, {"items": "a" * 32})


def add_setting(value, *, searched=False, read=False):
    return replace(
        STORED,
        settings={**STORED.settings, "new.key": value},
        search={**STORED.search, **({"new.key": [1, 2]} if searched else {})},
        default_settings={"new.key": 1},
        keys_by_variant={"base": ["new.key"] if read else []},
    )


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param(add_setting(1, read=True), [], id="added at its default"),
        pytest.param(add_setting(1, searched=True), [], id="searched for other variants"),
        pytest.param(add_setting(2), ["new.key was 1 and is now 2"], id="added and changed"),
        pytest.param(
            add_setting(1, searched=True, read=True),
            ["search.new.key was absent and is now [1, 2]"],
            id="searched for the run's variants",
        ),
        pytest.param(replace(STORED, settings={"seed": 0, "trials": 9}), [], id="larger budget"),
        pytest.param(replace(STORED, data={"items": "b" * 32}), ["data.items has changed"]),
    ],
)
def test_run_spec_list_differences(spec, expected):
    assert spec.list_differences(STORED.to_json()) == expected


@pytest.mark.parametrize(
    ("key", "is_budget"),
    [
        *((key, True) for key in ("trials", "time_budget", "seeds", "placebo")),
        *((key, False) for key in ("parallel", "store", "plugins")),
        *((key, False) for key in ClusterSettings.get_field_names_by_key()),
    ],
)
def test_run_spec_allows_resumable_setting_to_change(key, is_budget):
    spec = replace(STORED, settings={**STORED.settings, key: "changed"})

    assert spec.list_differences(STORED.to_json()) == []
    assert spec.has_same_budget(STORED.to_json()) is not is_budget


EXTENDED = RunSpec(
    "sweep",
    settings={"seed": 0, "variants": ["a"], "a.size": 1, "b.size": 1},
    search={},
    data={"items": "a" * 32, "plugin a": "a" * 32, "plugin b": "a" * 32},
    keys_by_variant={"a": ["a.size"], "b": ["b.size"]},
    component_keys={"a.size", "b.size"},
)


@pytest.mark.parametrize(
    ("field", "changes", "is_conflict"),
    [
        ("settings", {"variants": ["b", "a"]}, False),
        ("settings", {"variants": ["b"]}, True),
        ("settings", {"b.size": 2}, False),
        ("settings", {"a.size": 2}, True),
        ("settings", {"seed": 1}, True),
        ("search", {"b.size": [1, 2]}, False),
        ("search", {"a.size": [1, 2]}, True),
        ("data", {"plugin b": "b" * 32, "plugin c": "b" * 32}, False),
        ("data", {"plugin a": "b" * 32}, True),
        ("data", {"items": "b" * 32}, True),
    ],
)
def test_run_spec_list_differences_ignores_inputs_of_untrained_variants(
    field, changes, is_conflict
):
    spec = replace(EXTENDED, **{field: getattr(EXTENDED, field) | changes})

    assert spec.list_differences(EXTENDED.to_json())
    assert bool(spec.list_differences(EXTENDED.to_json(), ["a"])) is is_conflict


@pytest.mark.parametrize(("command", "expected"), [("sweep", True), ("sweep trials=10", False)])
def test_run_spec_has_same_budget_as_run_that_predates_halving(command, expected):
    spec = replace(STORED, command=command, settings={"seed": 0, "trials": 10, "pruner": "halving"})

    assert spec.list_differences(STORED.to_json()) == []
    assert spec.has_same_budget(STORED.to_json()) is expected
