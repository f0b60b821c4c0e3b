from pathlib import Path

import pytest

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.conversion import convert_setting
from backdrop.config.search_space import SweepSettings
from recsys.errors import ConfigError
from recsys.settings import Settings

SETTINGS = Settings([SweepSettings(), ClusterSettings()])


def convert_value(key, value):
    return convert_setting(SETTINGS.find_section(key), key, value, Path("/base"))


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("trials", "7", 7),
        ("gpus", 1, 1.0),
        ("gpus", "0.5", 0.5),
        ("gpus", None, None),
        ("placebo", 0, False),
        ("placebo", "yes", True),
        ("time_budget", 90, "90"),
        ("variants", ["base", 2], ["base", "2"]),
        ("variants", "base, boew", ["base", "boew"]),
        ("plugins", ["surge.py", "package.surge"], ["/base/surge.py", "package.surge"]),
        ("store", "s3://bucket/store", "s3://bucket/store"),
        ("store", "${oc.env:SCRATCH}/store", "/scratch/store"),
    ],
)
def test_convert_setting_returns_field_type(monkeypatch, key, value, expected):
    monkeypatch.setenv("SCRATCH", "/scratch")

    actual = convert_value(key, value)

    assert actual == expected
    assert type(actual) is type(expected)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("trials", True, "trials can't be True: the value must be a valid integer"),
        ("trials", 2.5, "trials can't be 2.5: the value must be a valid integer"),
        ("trials", None, "trials can't be None"),
        ("trials", [1], r"trials can't be \[1\]"),
        ("gpus", True, "gpus can't be True: the value must be a valid number"),
        ("placebo", "maybe", "placebo can't be 'maybe': the value must be a valid boolean"),
        ("store", "???", "store needs a value"),
        ("store", "${absent}", "store can't be .*'absent' not found"),
    ],
)
def test_convert_setting_rejects_invalid_value(key, value, message):
    with pytest.raises(ConfigError, match=message):
        convert_value(key, value)
