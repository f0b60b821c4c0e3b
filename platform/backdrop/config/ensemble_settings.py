"""The settings of the `ensemble` variant. They change no trial."""

from dataclasses import dataclass
from typing import Annotated

from backdrop.config.resumable import Resumable
from recsys.settings import Between, Section


@dataclass(frozen=True)
class EnsembleSettings(Section):
    """The limits on an ensemble's cost.

    Attributes:
        members: The maximum number of models.
        latency_ms: The maximum CPU time for scoring one request. One model may exceed it.
    """

    name = "ensemble"
    members: Annotated[int, Between(2, 50), Resumable(is_budget=True)] = 3
    latency_ms: Annotated[float, Between(0.01, 60_000), Resumable(is_budget=True)] = 15.0
