"""Copies of the runs and event logs in fixtures/format_1, and the replies that they must give."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1"
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text())


def copy_fixture(name, parent):
    return shutil.copytree(DIRECTORY / name, parent / name)


def get_served_bundle():
    results = json.loads((DIRECTORY / "purchase_run" / "results.json").read_text())
    return DIRECTORY / "purchase_run" / "models" / results["best"]


def copy_state(name, parent):
    """Copy a state directory, and restore its copy of the served bundle."""
    state = copy_fixture(name, parent)
    model_id = EXPECTED["logs"][name]["requests"][0]["reply"]["model_id"]
    shutil.copytree(get_served_bundle(), state / "models" / model_id)
    return state


def get_sweep_arguments(name):
    """Return the space, the dataset and the settings of a run's command."""
    command = json.loads((DIRECTORY / name / "run.json").read_text())["command"]
    _, _, _, space, _, dataset, *settings = shlex.split(command)
    return space, DIRECTORY / dataset, settings


def assert_same_reply(actual, expected):
    """The revision in `snapshot` may differ: migrating a row gives it a new number."""

    def get_scores(reply):
        return {item["item_id"]: item["score"] for item in reply["items"]}

    def get_effects(reply):
        return {
            (item["item_id"], reason["word"]): reason["effect"]
            for item in reply["items"]
            for reason in item.get("because", ())
        }

    assert get_scores(actual) == pytest.approx(get_scores(expected), abs=1e-4)
    assert get_effects(actual) == pytest.approx(get_effects(expected), abs=1e-4)
    for field in expected.keys() - {"items", "snapshot"}:
        assert actual[field] == expected[field]
