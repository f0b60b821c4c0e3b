"""Bag of words (section 5.5): how often each word was posted in the segment that just ended."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from recsys.arrays import Array
from recsys.settings import Between, Section
from recsys.signals.base import State, StreamSignal
from recsys.signals.history import Past


@dataclass(frozen=True)
class BowSettings(Section):
    name = "bow"
    segments: Annotated[int, Between(1, 30)] = 1


@dataclass(frozen=True)
class Bow(StreamSignal):
    """Snapshots are vectors of D values, ln(1 + count) / √D.

    Thousands of raw counts would dominate the hidden layer's 100 other inputs.
    """

    summary: ClassVar[str] = "how often each word was posted lately"
    settings: BowSettings

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        counts = past.counts(past.hours_in(self.settings.segments)).sum(axis=0)
        return state, (np.log1p(counts) / np.sqrt(len(counts))).astype(np.float32)
