"""Bag of emerging words (section 4.1): which words were emerging in each of the last 24 hours."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from recsys.arrays import Array, Bools, Ints
from recsys.settings import Between, Section
from recsys.signals.base import State, StreamSignal
from recsys.signals.history import Past

SNAPSHOT_HOURS = 24


@dataclass(frozen=True)
class BoewSettings(Section):
    """The foreground period `fp` and the background period `bp`, in hours.

    The minimum is 2: over one hour the last count equals the mean, so no word could exceed it.
    """

    name = "boew"
    fp: Annotated[int, Between(2, 720)] = 6
    bp: Annotated[int, Between(2, 720)] = 24


def detect_emerging_words(counts: Ints, fp: int, bp: int) -> Bools:
    """Evaluate Eq. 5. Means are compared as cross-multiplied integer sums, which is exact.

    Args:
        counts: (n, words) post counts for hours `[0, n)`.
        fp: Foreground period in hours.
        bp: Background period in hours.

    Returns:
        (n - fp - bp + 1, words) flags at the start of each hour in `[fp + bp, n]`.
    """
    counts = counts.astype(np.int64)
    prefix_sums = np.zeros((len(counts) + 1, counts.shape[1]), np.int64)
    for row, row_counts in enumerate(counts):  # `cumsum` works column by column, and is slower
        np.add(prefix_sums[row], row_counts, out=prefix_sums[row + 1])
    hours = np.arange(fp + bp, len(counts) + 1)
    foreground = prefix_sums[hours] - prefix_sums[hours - fp]
    background = prefix_sums[hours - fp] - prefix_sums[hours - fp - bp]
    is_surging = counts[hours - 1] * fp > foreground
    was_surging = counts[hours - fp - 1] * bp > background
    is_emerging: Bools = is_surging | (was_surging & (foreground * bp > background * fp))
    return is_emerging


def compute_hourly_emergence(past: Past, periods: BoewSettings) -> Bools:
    """Return (D, 24) flags: whether each word was emerging in each of the last 24 hours."""
    counts = past.counts(SNAPSHOT_HOURS - 1 + periods.fp + periods.bp)
    return detect_emerging_words(counts, periods.fp, periods.bp).T


@dataclass(frozen=True)
class Boew(StreamSignal):
    """Snapshots are (D, 24) bits, with the newest hour last."""

    summary: ClassVar[str] = "which words were emerging in each of the last 24 hours"
    periods: BoewSettings

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        return state, compute_hourly_emergence(past, self.periods).astype(np.uint8)
