"""Incremental tf-idf (section 5.5), in which an hour of posts is one document."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np

from recsys.arrays import Array
from recsys.settings import Between, Section
from recsys.signals.base import State, StreamSignal
from recsys.signals.boew import SNAPSHOT_HOURS
from recsys.signals.history import Past


@dataclass(frozen=True)
class TfidfSettings(Section):
    """`window` is the number of hours over which document frequencies are counted."""

    name = "tfidf"
    costly = True
    window: Annotated[int, Between(SNAPSHOT_HOURS, 1440)] = 168


@dataclass(frozen=True)
class Tfidf(StreamSignal):
    """Snapshots are (D, 24) values of ln(1 + tf·idf), with the newest hour last.

    An empty hour is not a document, so a gap in the stream doesn't inflate every word's idf.
    """

    summary: ClassVar[str] = "each word's tf-idf in each of the last 24 hours"
    settings: TfidfSettings

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        counts = past.counts(self.settings.window)
        document_count = max(1, counts.any(axis=1).sum())
        idf = np.log(document_count / np.count_nonzero(counts, axis=0).clip(1))
        return state, np.log1p(counts[-SNAPSHOT_HOURS:] * idf).T.astype(np.float32)
