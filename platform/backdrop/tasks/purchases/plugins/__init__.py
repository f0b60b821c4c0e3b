"""Loading of the user's own signals, models, metrics and callbacks from the `plugins` modules.

Each module is executed, not imported. Its classes are therefore pickled by value, so workers don't
need the file, and a notebook always gets the file's current contents.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from backdrop.protocols.callbacks import SweepCallback
from backdrop.tasks.purchases.plugins import validation
from backdrop.tasks.purchases.plugins.execution import (
    attribute_errors_to,
    hash_packages,
    run_module,
)
from backdrop.tasks.purchases.plugins.wrappers import wrap_methods, wrap_signal
from recsys.errors import ConfigError
from recsys.models import Model
from recsys.registry import Registry
from recsys.settings import Settings
from recsys.training.definitions import define_model
from recsys.variant_names import ENSEMBLE, NO_SIGNALS

EXPORT_NAMES = ("SIGNALS", "MODELS", "METRICS", "CALLBACKS")
RESERVED_NAMES = (NO_SIGNALS, ENSEMBLE)
MODEL_METHODS = ("__init__", "fit", "score", "save", "load")
NETWORK_METHODS = ("__init__", "encode_items", "score_pairs")


def load_plugins(modules: Sequence[str], builtin_settings: Settings) -> Registry:
    """Return the built-in components, followed by those that each module exports.

    Raises:
        ConfigError: If a module can't be loaded or defines an invalid component.
    """
    builtins = Registry.from_settings(builtin_settings)
    signals = dict(builtins.signals)
    models = dict(builtins.models)
    metrics = dict(builtins.metrics)
    section_types = {
        key.partition(".")[0]: type(builtin_settings.find_section(key))
        for key in builtin_settings.to_flat_dict()
    }
    for module in dict.fromkeys(modules):
        file, exports = _read_exports(module)
        for name, signal_class in exports["SIGNALS"].items():
            fault = validation.find_name_error(name, [*RESERVED_NAMES, *signals, *models])
            fault = fault or validation.find_signal_error(signal_class, section_types)
            _raise_if_faulty(module, "signal", name, fault)
            signals[name] = wrap_signal(signal_class, file, hash_packages(signal_class, module))
        for name, model_class in exports["MODELS"].items():
            fault = validation.find_name_error(name, [*RESERVED_NAMES, *signals, *models])
            fault = fault or validation.find_model_error(model_class, section_types)
            _raise_if_faulty(module, "model", name, fault)
            method_names = MODEL_METHODS if issubclass(model_class, Model) else NETWORK_METHODS
            models[name] = define_model(wrap_methods(model_class, file, method_names))
        for name, metric_class in exports["METRICS"].items():
            fault = validation.find_name_error(name, metrics)
            fault = fault or validation.find_metric_error(metric_class)
            _raise_if_faulty(module, "metric", name, fault)
            metrics[name] = wrap_methods(metric_class, file, ["compute"])
    return Registry(signals, models, metrics)


def create_plugin_callbacks(modules: Sequence[str]) -> list[SweepCallback]:
    """Instantiate each module's `CALLBACKS`. They stay on the driver, outside the registry."""
    callbacks = []
    for module in dict.fromkeys(modules):
        file, exports = _read_exports(module)
        for name, callback_class in exports["CALLBACKS"].items():
            if not isinstance(callback_class, type) or not issubclass(
                callback_class, SweepCallback
            ):
                fault = "must be a subclass of backdrop.api.SweepCallback"
                _raise_if_faulty(module, "callback", name, fault)
            with attribute_errors_to(file, ConfigError):
                callbacks.append(callback_class())
    return callbacks


def _read_exports(module: str) -> tuple[str, dict[str, Mapping[Any, Any]]]:
    """Run `module`, and return its file and its classes by export and name."""
    namespace = run_module(module)
    exports = {name: namespace.get(name, {}) for name in EXPORT_NAMES}
    if not any(exports.values()) or not all(isinstance(value, dict) for value in exports.values()):
        raise ConfigError(
            f"{module} must list its classes by name in {', '.join(EXPORT_NAMES[:-1])} or "
            f'{EXPORT_NAMES[-1]}, as in MODELS = {{"mine": Mine}}'
        )
    return namespace["__file__"], exports


def _raise_if_faulty(module: str, category: str, name: object, fault: str | None) -> None:
    if fault:
        raise ConfigError(f"{module}: {category} {name!r} {fault}")
