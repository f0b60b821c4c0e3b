"""The variants that a sweep's settings name, with their controls and ablations."""

from collections.abc import Sequence
from dataclasses import replace

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.task import Comparison, Variant
from recsys.errors import ConfigError, make_unknown_name_error
from recsys.evaluation.slices import SLICE_NAMES
from recsys.models.settings import TrainSettings
from recsys.registry import Registry
from recsys.settings import Settings
from recsys.variant_names import ENSEMBLE
from recsys.variants import VariantSpec

ALL_GROUPS = "all"
EPOCH_KEYS = ("train.epochs", "train.patience")


def parse_variant(name: str, settings: Settings) -> VariantSpec:
    return VariantSpec.parse(name, Registry.from_settings(settings))


def resolve_variants(settings: Settings) -> list[Variant]:
    """Return any required controls that were not requested, then the variants to search."""
    return [_create_variant(spec, settings) for spec in _list_specs(settings)]


def list_required_signals(settings: Settings) -> list[str]:
    """Return the names of the signals that any variant reads, in registry order."""
    required_names = {name for spec in _list_specs(settings) for name in spec.signals}
    return [name for name in Registry.from_settings(settings).signals if name in required_names]


def validate_ablations(settings: Settings) -> None:
    """Raise `ConfigError` unless every entry of `ablate` applies to some variant."""
    known_labels = {label for spec in _list_specs(settings) for label in spec.list_groups()}
    for label in settings[SweepSettings].ablate:
        if not known_labels:
            raise ConfigError(
                f"ablate={label} needs a variant with a signal, as in variants=[shop]"
            )
        if label != ALL_GROUPS and label not in known_labels:
            raise make_unknown_name_error("feature group", label, [ALL_GROUPS, *known_labels])


def list_ablations(ranked_variants: Sequence[Variant], settings: Settings) -> list[Variant]:
    """Return a variant for each group in `ablate`, made from the best variant that has the group.

    `all` is every group of the best variant that has a signal. A signal with no named group is
    removed as a whole.
    """
    specs = [parse_variant(variant.name, settings) for variant in ranked_variants]
    specs = [spec for spec in specs if spec.list_groups() and not spec.removed_groups]
    labels = list(settings[SweepSettings].ablate)
    if ALL_GROUPS in labels and specs:
        signals = specs[0].signals
        for label, group in specs[0].list_groups().items():
            if group.name or not signals[group.signal].feature_groups:
                labels.append(label)
    ablations = []
    for label in dict.fromkeys(labels):
        if spec := next((spec for spec in specs if label in spec.list_groups()), None):
            variant = _create_variant(spec.remove_groups([label]), settings)
            ablations.append(replace(variant, comparison=None))
    return ablations


def _list_specs(settings: Settings) -> list[VariantSpec]:
    sweep = settings[SweepSettings]
    models = Registry.from_settings(settings).models
    baseline_names = [name for name, model in models.items() if model.is_baseline]
    for name in sweep.baselines:
        if name not in baseline_names:
            raise make_unknown_name_error("baseline", name, baseline_names)
    if not sweep.variants:
        raise ConfigError("variants is empty: name at least one, as in variants=[base,boew]")
    names = [name for name in (*sweep.variants, *sweep.baselines) if name != ENSEMBLE]
    requested = [parse_variant(name, settings) for name in names]
    if ENSEMBLE in sweep.variants and all(spec.model.is_baseline for spec in requested):
        raise ConfigError(
            f"{ENSEMBLE} needs a model to blend: name one, as in variants=[shop,{ENSEMBLE}]"
        )
    controls = [spec.control for spec in requested]
    missing_controls = [control for control in controls if control and control not in requested]
    return list(dict.fromkeys(missing_controls + requested))


def _create_variant(spec: VariantSpec, settings: Settings) -> Variant:
    model = spec.model
    keys = [key for section in spec.list_sections() for key in section.get_field_names_by_key()]
    if model.is_iterative:
        keys += EPOCH_KEYS
    ablation = None
    if spec.removed_groups:
        labels = " and ".join(group.label for group in spec.removed_groups)
        ablation = Comparison(replace(spec, removed_groups=()).name, spec.name, labels)
    return Variant(
        spec.name,
        role="baseline" if model.is_baseline else "model",
        setting_keys=tuple(dict.fromkeys(keys)),
        max_epochs=settings[TrainSettings].epochs if model.is_iterative else 1,
        patience=settings[TrainSettings].patience,
        # A stateful signal depends on the seed, whatever the model does.
        is_stochastic=model.is_stochastic
        or any(signal.stateful for signal in spec.signals.values()),
        comparison=Comparison(spec.name, spec.control.name, "the stream") if spec.control else None,
        ablation=ablation,
        cpu_only=not model.uses_gpu,
        required_slices=SLICE_NAMES,
        reads_sales=any(signal.reads == "sales" for signal in spec.signals.values()),
    )
