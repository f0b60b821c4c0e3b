"""E-EMB (section 5.5): the mean vector of each hour's emerging words."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys.arrays import Array
from recsys.signals.base import State, StreamSignal
from recsys.signals.boew import BoewSettings, compute_hourly_emergence
from recsys.signals.history import Past


@dataclass(frozen=True)
class EmergingEmbedding(StreamSignal):
    """Snapshots are (vector size, 24), newest hour last. An hour with no emerging word is 0."""

    summary: ClassVar[str] = "the mean vector of the emerging words in each of the last 24 hours"
    periods: BoewSettings

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        emerging = compute_hourly_emergence(past, self.periods).astype(np.float32)
        return state, past.vectors.T @ (emerging / emerging.sum(axis=0).clip(1))
