"""The follows task's settings and variants, which are validated before any data is read."""

from collections.abc import Sequence

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.search_space import (
    BUILTIN_SPACES,
    HYBRID_SPACE,
    SearchSpace,
    SweepSettings,
    load_search_space,
)
from backdrop.protocols.task import Comparison, Variant
from recsys.errors import ConfigError, make_unknown_name_error
from recsys.evaluation.precision import MAP_METRIC
from recsys.io.follows.loading import SplitSettings
from recsys.models.hybrid.keyword_classes import MiningSettings
from recsys.models.hybrid.variants import (
    BASELINE_SPECS,
    MODEL_SPECS,
    SECTIONS,
    VARIANT_SPECS,
    canonicalize_variant,
)
from recsys.settings import Settings


def create_default_settings() -> Settings:
    fixed_sections = SweepSettings, ClusterSettings, SplitSettings, MiningSettings
    return Settings(section_type() for section_type in (*fixed_sections, *SECTIONS))


def load_task_space(name: str, overrides: Sequence[str]) -> SearchSpace:
    """Load the search space `name` over the `hybrid` space, apply `overrides`, and validate it."""
    if name in BUILTIN_SPACES and name != HYBRID_SPACE:
        raise ConfigError(
            f"the space {name} is for a shop dataset, but --data has KDD Cup 2012 files: "
            f"use the space {HYBRID_SPACE}"
        )
    space = load_search_space(name, overrides, create_default_settings(), HYBRID_SPACE)
    space.validate_searchable_keys(
        key for spec in VARIANT_SPECS.values() for key in spec.setting_keys
    )
    _reject_shop_settings(space.settings[SweepSettings])
    resolve_variants(space.settings)  # raises for an unknown name
    return space


def _reject_shop_settings(sweep: SweepSettings) -> None:
    if sweep.plugins:
        raise ConfigError("plugins must be empty: the hybrid recommender reads no stream signals")
    if sweep.ablate:
        raise ConfigError("ablate must be empty: the hybrid recommender's ablations are variants")
    metric_names = {name.lower() for name in (sweep.objective or MAP_METRIC, *sweep.metrics)}
    if metric_names != {MAP_METRIC} or sweep.protocol != SweepSettings().protocol:
        raise ConfigError(
            f"objective, metrics and protocol can't be set: the hybrid recommender is measured by "
            f"{MAP_METRIC} on the offers in its log"
        )


def resolve_variants(settings: Settings) -> list[Variant]:
    """Return the requested variants and baselines, by canonical name and without duplicates."""
    sweep = settings[SweepSettings]
    for category, names, known_names in (
        ("variant", sweep.variants, VARIANT_SPECS),
        ("baseline", sweep.baselines, BASELINE_SPECS),
    ):
        for name in names:
            if canonicalize_variant(name) not in known_names:
                raise make_unknown_name_error(category, name, known_names)
    if not sweep.variants:
        raise ConfigError("variants is empty: name a model or a baseline, as in variants=[hybrid]")
    requested_names = map(canonicalize_variant, [*sweep.variants, *sweep.baselines])
    return [_create_variant(name) for name in dict.fromkeys(requested_names)]


def _create_variant(name: str) -> Variant:
    spec = VARIANT_SPECS[name]
    ablation = None
    if spec.full_variant:
        ablation = Comparison(spec.full_variant, name, spec.ablation_label)
    return Variant(
        name,
        role="model" if name in MODEL_SPECS else "baseline",
        setting_keys=spec.setting_keys,
        max_epochs=1,
        patience=1,
        is_stochastic=spec.is_trainable,
        ablation=ablation,
        is_ablation=bool(spec.ablated_component) or not spec.uses_grading,
        cpu_only=True,
    )
