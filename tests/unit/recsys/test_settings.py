from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import TypeAdapter

from recsys.errors import ConfigError
from recsys.settings import Between, Section, Settings


@dataclass(frozen=True)
class WindowSettings(Section):
    name = "window"
    hours: Annotated[int, Between(1, 48)] = 12


DEFAULTS = Settings([WindowSettings()])


def test_between_is_annotated_types_interval():
    schema = TypeAdapter(Annotated[int, Between(1, 48)]).json_schema()

    assert schema == {"type": "integer", "minimum": 1, "maximum": 48}


@pytest.mark.parametrize("method", [Settings.replace_values, Settings.restore_values])
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"window.hour": 3}, "unknown key 'window.hour'; did you mean 'window.hours'"),
        ({"window.hours": 49}, "window.hours must be between 1 and 48, not 49"),
    ],
)
def test_settings_rejects_invalid_key_or_value(method, values, message):
    with pytest.raises(ConfigError, match=message):
        method(DEFAULTS, values)


def test_restore_values_ignores_sections_that_are_not_loaded():
    settings = DEFAULTS.restore_values({"window.hours": 3, "plugin.size": 8})

    assert settings.to_flat_dict() == {"window.hours": 3}


def test_replace_values_rejects_unknown_section():
    with pytest.raises(ConfigError, match=r"did you mean 'window\.hours'"):
        DEFAULTS.replace_values({"windw.hours": 3})
