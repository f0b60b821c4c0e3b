"""A search space: settings and searched dimensions, from YAML files and `key=value` overrides."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from backdrop.config import units
from backdrop.config.conversion import convert_setting
from backdrop.config.resumable import Resumable
from backdrop.config.sources import FlatConfig, parse_overrides, read_config_file
from recsys.errors import ConfigError, make_unknown_name_error
from recsys.settings import Between, Section, Settings, SettingValue

BUILTIN_SPACES = {path.stem: path for path in Path(str(files("search_spaces"))).glob("*.yaml")}
# Each task's base space, which its other spaces override.
QUICK_SPACE = "quick"
HYBRID_SPACE = "hybrid"
MAX_TRIALS = 10_000
PRUNERS = ("halving", "median", "none")
_PACKAGES = ("backdrop", "recsys")  # they define every built-in section


@dataclass(frozen=True)
class SweepSettings(Section):
    """The variants of a sweep, and its budget.

    Attributes:
        plugins: Plug-in modules. A run identifies each by a hash of its source, not by its path.
        trials: The number of trials per variant.
        pruner: The rule that stops unpromising trials: one of `PRUNERS`.
        warm_start: The directory or URL of a finished run whose best trials go first.
        seeds: The number of retrainings of each variant's best trial, and of its placebo.
        parallel: The maximum number of concurrent trials of one variant.
        objective: The validation metric that the search maximizes, or None for the task's default.
        metrics: The metrics to report besides the task's standard ones.
        protocol: The candidates on which `objective` is measured: `sampled` or `full`.
        ablate: The feature groups to remove from the best variant, one at a time, or `all`.
        tracking: The experiment trackers that receive the sweep.
    """

    paths = ("store", "warm_start")
    variants: list[str] = field(default_factory=list)
    baselines: list[str] = field(default_factory=list)
    plugins: Annotated[list[str], Resumable()] = field(default_factory=list)
    trials: Annotated[int, Between(1, MAX_TRIALS), Resumable(is_budget=True)] = 4
    pruner: Annotated[str, Resumable()] = "median"
    warm_start: str | None = None
    seeds: Annotated[int, Between(1, 100), Resumable(is_budget=True)] = 3
    placebo: Annotated[bool, Resumable(is_budget=True)] = True
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0
    parallel: Annotated[int | None, Between(1, 10_000), Resumable()] = None
    time_budget: Annotated[str | None, Resumable(is_budget=True)] = None
    store: Annotated[str | None, Resumable()] = None
    objective: str | None = None
    metrics: Annotated[list[str], Resumable(is_budget=True)] = field(default_factory=list)
    protocol: str = "sampled"
    ablate: Annotated[list[str], Resumable(is_budget=True)] = field(default_factory=list)
    tracking: Annotated[list[str], Resumable()] = field(default_factory=list)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.search_seconds  # validates `time_budget`
        if self.pruner not in PRUNERS:
            raise make_unknown_name_error("pruner", self.pruner, PRUNERS)

    @property
    def search_seconds(self) -> float:
        """`time_budget` in seconds, or infinity if it is unset."""
        if self.time_budget is None:
            return math.inf
        return units.parse_duration(self.time_budget, "time_budget", allow_unitless=True)


@dataclass(frozen=True)
class Range:
    """An inclusive range, of integers if the setting is one. run.json stores the field names."""

    low: float
    high: float
    log: bool = False


Dimension = Range | tuple[SettingValue, ...]


@dataclass(frozen=True)
class SearchSpace:
    """Every setting's value, and the range or choices of each searched key.

    Attributes:
        assigned_keys: The settings to which a file or an override gives a value.
    """

    name: str
    settings: Settings
    search: Mapping[str, Dimension]
    assigned_keys: Set[str] = frozenset()

    def list_unset_plugin_keys(self) -> list[str]:
        """Return the settings that plug-ins define, and that are left at their defaults."""
        return [
            key
            for key in self.settings.to_flat_dict().keys() - self.assigned_keys
            if type(self.settings.find_section(key)).__module__.partition(".")[0] not in _PACKAGES
        ]

    def validate_searchable_keys(self, searchable: Iterable[str]) -> None:
        if unsearchable_keys := self.search.keys() - searchable:
            raise _make_unsearchable_error(min(unsearchable_keys))

    def get_bounds(self, key: str) -> tuple[float, float]:
        """Return the minimum and maximum of the numeric setting `key` over all possible trials."""
        dimension = self.search.get(key, (self.settings.to_flat_dict()[key],))
        if isinstance(dimension, Range):
            return dimension.low, dimension.high
        return min(map(float, dimension)), max(map(float, dimension))


def load_search_space(
    name: str, overrides: Sequence[str], defaults: Settings, base: str = QUICK_SPACE
) -> SearchSpace:
    """Apply three layers to `defaults`: the space `base`, the space `name`, and `overrides`.

    A layer that sets a searched key pins it, unless that layer also lists the key under `search`.

    Args:
        name: The name of a built-in space, or the path of a YAML file.
        overrides: `key=value` pairs.
        defaults: The task's sections, which define the valid keys.
        base: The task's base space.

    Raises:
        ConfigError: If a file can't be read, or a key or value is invalid.
    """
    settings = defaults
    search: dict[str, Dimension] = {}
    assigned_keys: set[str] = set()
    headings = {"search", *(key.partition(".")[0] for key in defaults.to_flat_dict() if "." in key)}
    for layer, base_directory in _read_layers(base, name, overrides):
        search_values = {}
        values = {}
        for key, value in layer.items():
            if key.startswith("search."):
                search_values[key] = value
            # YAML reads a heading whose lines are all commented out as null.
            elif value is not None or key not in headings:
                values[key] = value
        settings = apply_overrides(settings, values, base_directory)
        assigned_keys.update(values)
        search = {key: dimension for key, dimension in search.items() if key not in values}
        for key, definition in _group_range_keys(search_values).items():
            search[key] = _parse_dimension(settings, key, definition)
    return SearchSpace(Path(name).stem, settings, search, assigned_keys)


def read_list_setting(key: str, name: str, overrides: Sequence[str]) -> list[str]:
    """Read only `plugins` or `variants`, which determine the space's other valid keys."""
    settings = Settings([SweepSettings()])
    for layer, base_directory in _read_layers(QUICK_SPACE, name, overrides):
        if key in layer:
            settings = apply_overrides(settings, {key: layer[key]}, base_directory)
    return list(settings.to_flat_dict()[key])


def apply_overrides(
    settings: Settings, values: Mapping[str, Any], base_directory: Path = Path()
) -> Settings:
    """Return `settings` with parsed YAML `values`, converted to the types of their fields.

    Relative paths are resolved against `base_directory`.

    Raises:
        ConfigError: If a key is unknown, or a value has the wrong type or is out of bounds.
    """
    known_keys = settings.to_flat_dict().keys()
    converted = {}
    for key, value in values.items():
        if key not in known_keys:
            raise make_unknown_name_error("key", key, known_keys)
        converted[key] = convert_setting(settings.find_section(key), key, value, base_directory)
    return settings.replace_values(converted)


def _read_layers(base: str, name: str, overrides: Sequence[str]) -> list[tuple[FlatConfig, Path]]:
    """Return each layer's values and the base directory of its relative paths."""
    paths = [_resolve_space_path(space_name) for space_name in dict.fromkeys([base, name])]
    file_layers = [(read_config_file(path), path.parent) for path in paths]
    return [*file_layers, (parse_overrides(overrides), Path())]


def _resolve_space_path(name: str) -> Path:
    path = BUILTIN_SPACES.get(name, Path(name))
    if not path.is_file():
        hint = f"; for a dataset, write --data {path}" if path.is_dir() else ""
        raise ConfigError(
            f"{path} is neither a file nor a shipped space ({', '.join(BUILTIN_SPACES)}){hint}"
        )
    return path


def _group_range_keys(search_values: Mapping[str, Any]) -> dict[str, Any]:
    """Strip `search.` from each key, and group `KEY.low`, `KEY.high` and `KEY.log` under `KEY`."""
    definitions: dict[str, Any] = {}
    for search_key, value in search_values.items():
        key = search_key.removeprefix("search.")
        if key.count(".") > 1:
            key, _, range_field = key.rpartition(".")
            if f"search.{key}" in search_values:
                raise ConfigError(f"search.{key} is set both as choices and as a range")
            definitions.setdefault(key, {})[range_field] = value
        else:
            definitions[key] = value
    return definitions


def _parse_dimension(settings: Settings, key: str, definition: Any) -> Dimension:
    current_values = settings.to_flat_dict()
    if key not in current_values:
        raise make_unknown_name_error("key under search", key, current_values)
    if isinstance(current_values[key], list):
        raise _make_unsearchable_error(key)
    section = settings.find_section(key)

    def validate_value(value: Any) -> Any:
        return apply_overrides(Settings([section]), {key: value}).to_flat_dict()[key]

    if isinstance(definition, list) and definition:
        return tuple(dict.fromkeys(map(validate_value, definition)))
    if not isinstance(definition, dict) or definition.keys() - {"log"} != {"low", "high"}:
        raise ConfigError(
            f"search.{key} must be a list of choices, or have low, high and optionally log"
        )
    low = validate_value(definition["low"])
    high = validate_value(definition["high"])
    log = definition.get("log", False)
    if not isinstance(low, int | float) or not low < high:
        raise ConfigError(f"search.{key} needs a low below its high, not {low} and {high}")
    if not isinstance(log, bool) or (log and low <= 0):
        raise ConfigError(f"search.{key}.log must be true or false, and true needs a low above 0")
    if isinstance(low, float) and section.costly:
        raise ConfigError(
            f"search.{key} must be a list of choices, so that trials can share cached snapshots"
        )
    return Range(low, high, log)


def _make_unsearchable_error(key: str) -> ConfigError:
    return ConfigError(f"{key} can't be searched: it is the same for every trial of a sweep")
