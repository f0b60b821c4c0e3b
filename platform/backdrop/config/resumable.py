"""The settings that may change when a run is resumed."""

from dataclasses import dataclass

# The lists to which a later command adds. A run has the union of all of its commands' lists.
ADDITIVE_KEYS = ("variants", "baselines", "metrics", "ablate")


@dataclass(frozen=True)
class Resumable:
    """Marks a setting that changes no trial's result.

    Such a setting says how much to run or where, so it is no part of a run's identity.

    Attributes:
        is_budget: Whether the setting determines how much work a finished run contains.
    """

    is_budget: bool = False
