"""Checks of the classes that a plug-in exports. Each returns a phrase about a fault, or None."""

import re
from collections.abc import Collection, Iterable
from dataclasses import MISSING, fields
from typing import Any

from recsys.evaluation.metrics import Metric, RankMetric
from recsys.models import Model
from recsys.settings import Section, get_section_types
from recsys.signals import Signal

_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_-]{0,39}")  # names appear in file names and keys


def find_name_error(name: object, used_names: Collection[str]) -> str | None:
    if not isinstance(name, str) or not _NAME_PATTERN.fullmatch(name):
        return "needs a name of at most 40 lowercase letters, digits, - and _"
    return "has a name that is already in use" if name in used_names else None


def find_signal_error(signal_class: Any, section_types: dict[str, type[Section]]) -> str | None:
    """Check a signal, and add its sections to `section_types` by name."""
    if not _overrides(signal_class, Signal, "step"):
        return "must be a subclass of recsys.signals.Signal with a `step`"
    if signal_class.reads not in ("posts", "sales"):
        return 'must have `reads = "posts"` or `reads = "sales"`'
    if not _are_valid_groups(signal_class.feature_groups):
        return 'must give lowercase names and columns, as in feature_groups = {"today": [0, 1]}'
    return _find_decorator_error(signal_class) or _find_settings_error(
        get_section_types(signal_class), section_types
    )


def find_model_error(model_class: Any, section_types: dict[str, type[Section]]) -> str | None:
    """Check a model or an architecture, and add its section to `section_types` by name."""
    if _overrides(model_class, Model, "score"):
        if _overrides(model_class, Model, "fit") and not _overrides(model_class, Model, "save"):
            return "has a `fit`, so it needs `save` and `load` to keep what it learns"
        if _overrides(model_class, Model, "save") and not _overrides(model_class, Model, "load"):
            return "has a `save`, so it needs a `load`"
    else:
        from recsys.models.architecture import Architecture  # late, since it loads torch

        if not _overrides(model_class, Architecture, "score_pairs"):
            return (
                "must be a subclass of recsys.models.Model with a `score`, or of "
                "recsys.models.architecture.Architecture with a `score_pairs`"
            )
    sections = [model_class.settings_type] if model_class.settings_type else []
    return _find_settings_error(sections, section_types)


def find_metric_error(metric_class: Any) -> str | None:
    is_rank_metric = isinstance(metric_class, type) and issubclass(metric_class, RankMetric)
    if is_rank_metric and not _overrides(metric_class, RankMetric, "compute_gains"):
        return "needs a `compute_gains`"
    if not _overrides(metric_class, Metric, "compute"):
        return "must be a subclass of recsys.evaluation.metrics.Metric with a `compute`"
    return None


def _overrides(candidate: Any, base: type, method_name: str) -> bool:
    """Return whether `candidate` is a subclass of `base` with its own version of a method."""
    if not isinstance(candidate, type) or not issubclass(candidate, base):
        return False
    return getattr(candidate, method_name) is not getattr(base, method_name)


def _are_valid_groups(groups: Any) -> bool:
    return isinstance(groups, dict) and all(
        not find_name_error(name, ())
        and isinstance(columns, list | tuple | range)
        and all(isinstance(column, int) for column in columns)
        for name, columns in groups.items()
    )


def _find_settings_error(
    sections: Iterable[Any], section_types: dict[str, type[Section]]
) -> str | None:
    for section in sections:
        if not isinstance(section, type) or not issubclass(section, Section):
            return "may only have settings that are subclasses of recsys.settings.Section"
        if not _NAME_PATTERN.fullmatch(section.name) or section.name == "search":
            return f"needs a `name` in {section.__name__}, as the prefix of its keys"
        if section_types.setdefault(section.name, section) is not section:
            return f"has settings named {section.name!r}, which is already in use"
        if any(
            field.default is MISSING and field.default_factory is MISSING
            for field in fields(section)
        ):
            return f"needs a default for every field of {section.__name__}"
        if error_message := _find_decorator_error(section):
            return error_message
    return None


def _find_decorator_error(cls: type) -> str | None:
    """Return an error message if `cls` lacks `@dataclass`, which would ignore its fields."""
    if cls.__annotations__ and "__dataclass_fields__" not in vars(cls):
        return f"needs @dataclass(frozen=True) above class {cls.__name__}"
    return None
