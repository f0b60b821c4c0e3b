"""The purchases task's settings, which are validated before any data is read."""

from collections.abc import Sequence, Set

from backdrop.config.backtest_settings import BacktestSettings, RefitSettings, SplitSettings
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.config.search_space import (
    SearchSpace,
    SweepSettings,
    load_search_space,
    read_list_setting,
)
from backdrop.tasks.purchases.evaluation import resolve_metrics
from backdrop.tasks.purchases.plugins import load_plugins
from backdrop.tasks.purchases.variants import EPOCH_KEYS, resolve_variants, validate_ablations
from recsys.errors import ConfigError
from recsys.evaluation.settings import FullRankingSettings
from recsys.registry import BUILTIN_REGISTRY, Registry
from recsys.settings import Settings
from recsys.text.encoders import TextSettings
from recsys.text.vectors import VectorSettings, VocabSettings

# Two keys whose product is an array's size, the array's description, and the maximum product.
# A trial holds one snapshot per segment, so 100 MB each means tens of gigabytes in total.
# A candidate takes about a kilobyte.
ARRAY_SIZE_LIMITS = (
    ("vocab.size", "gcn.size", "values in each snapshot", 25_000_000),
    ("vocab.size", "ibtm.topics", "values in each snapshot", 25_000_000),
    ("train.batch", "train.negatives", "candidates in a batch", 5_000_000),
)


def create_default_settings(plugins: Sequence[str] = ()) -> Settings:
    """Return the default of every setting, including those of the modules `plugins`."""
    builtin_settings = _create_settings(BUILTIN_REGISTRY)
    return (
        _create_settings(load_plugins(plugins, builtin_settings)) if plugins else builtin_settings
    )


def load_task_space(name: str, overrides: Sequence[str]) -> SearchSpace:
    """Load the search space `name` and its plug-ins, apply `overrides`, and validate the result."""
    defaults = create_default_settings(read_list_setting("plugins", name, overrides))
    space = load_search_space(name, overrides, defaults)
    space.validate_searchable_keys(list_component_keys(defaults).difference(EPOCH_KEYS))
    variants = resolve_variants(space.settings)
    _validate_array_sizes(space, {key for variant in variants for key in variant.setting_keys})
    validate_ablations(space.settings)
    resolve_metrics(space.settings)  # raises for an unknown name
    return space


def list_component_keys(settings: Settings) -> set[str]:
    """Return the keys of every registered signal, model and baseline."""
    sections = Registry.from_settings(settings).list_sections()
    return {key for section in sections for key in section.get_field_names_by_key()}


def _create_settings(registry: Registry) -> Settings:
    fixed_sections = (
        SweepSettings,
        ClusterSettings,
        EnsembleSettings,
        SplitSettings,
        BacktestSettings,
        RefitSettings,
        VocabSettings,
        VectorSettings,
        TextSettings,
        FullRankingSettings,
    )
    section_types = *fixed_sections, *registry.list_sections()
    return Settings((section_type() for section_type in section_types), registry)


def _validate_array_sizes(space: SearchSpace, used_keys: Set[str]) -> None:
    for first_key, second_key, description, max_size in ARRAY_SIZE_LIMITS:
        first_value = int(space.get_bounds(first_key)[1])
        second_value = int(space.get_bounds(second_key)[1])
        size = first_value * second_value
        if second_key in used_keys and size > max_size:
            raise ConfigError(
                f"{first_key}={first_value} with {second_key}={second_value} allows {size:,} "
                f"{description}, which would exhaust memory: keep their product within {max_size:,}"
            )
