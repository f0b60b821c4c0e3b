"""The syntax of variant names, `[MODEL:]SIGNALS[~GROUP]...`, which needs no registry."""

from collections.abc import Sequence
from typing import NamedTuple

DEFAULT_MODEL = "neumf"
NO_SIGNALS = "base"
ENSEMBLE = "ensemble"  # the blend of a run's other models, which has no signals of its own
PLACEBO_SUFFIX = ".placebo"
ABLATION_SUFFIX = ".ablation"  # of the checkpoints of an ablation that is not searched


class VariantName(NamedTuple):
    """The parts of a name, as written. A name of one word is in `signals`, even if it is a model's.

    Attributes:
        model: The prefix, or None if there is none.
        signals: The `+`-joined words, which may be `NO_SIGNALS`.
        groups: The labels of the removed feature groups.
    """

    model: str | None
    signals: tuple[str, ...]
    groups: tuple[str, ...] = ()

    @classmethod
    def parse(cls, name: str) -> "VariantName":
        head, *groups = map(str.strip, name.split("~"))
        model, separator, signals = map(str.strip, head.partition(":"))
        if not separator:
            signals = head
        signal_names = tuple(map(str.strip, signals.split("+")))
        return cls(model if separator else None, signal_names, tuple(groups))

    def __str__(self) -> str:
        prefix = "" if self.model in (None, DEFAULT_MODEL) else f"{self.model}:"
        return "~".join([f"{prefix}{'+'.join(self.signals) or NO_SIGNALS}", *self.groups])

    @property
    def components(self) -> set[str]:
        """The names of the model, if it is written, and of the signals."""
        return {*self.signals, *([self.model] if self.model else [])}

    def sort_parts(self) -> "VariantName":
        """Return a form that is equal for any order of the signals and of the groups."""
        signals, groups = (tuple(sorted(set(parts))) for parts in (self.signals, self.groups))
        return VariantName(self.model or DEFAULT_MODEL, signals, groups)


def find_variant_index(spelling: str, names: Sequence[str]) -> int | None:
    """Return the index of the name that `spelling` denotes. `MODEL` is short for `MODEL:base`."""
    sorted_names = [VariantName.parse(name).sort_parts() for name in names]
    for text in (spelling, f"{spelling}:{NO_SIGNALS}"):
        if (name := VariantName.parse(text).sort_parts()) in sorted_names:
            return sorted_names.index(name)
    return None


def shorten_variant_name(name: str) -> str:
    """Return `MODEL` for `MODEL:base`, and any other name unchanged."""
    return name.removesuffix(f":{NO_SIGNALS}")


def get_searched_variant(name: str) -> str:
    """Return the variant whose best trial the placebo, ablation or variant `name` retrains."""
    if name.endswith(ABLATION_SUFFIX):
        return str(VariantName.parse(name)._replace(groups=()))
    return name.removesuffix(PLACEBO_SUFFIX)
