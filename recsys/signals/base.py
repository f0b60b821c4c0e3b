"""The signal interface: a step function over time that can read only earlier data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys.arrays import Array
from recsys.features.catalog import ShopData
from recsys.signals.features import CandidateFeatures
from recsys.signals.history import Past, SignalSource, Stream

State = dict[str, Array]


@dataclass(frozen=True)
class Signal:
    """Base class of signals. A subclass is a frozen dataclass whose fields are settings sections.

    Attributes:
        summary: The description shown in the report.
        version: Increment it whenever the same inputs would give different snapshots.
        stateful: If false, the signal ignores its state and seed, so its snapshots can be built
            in parallel and in any order.
        reads: The data source. A signal that reads posts is excluded from its variant's control
            and receives stale posts in the placebo.
        feature_groups: The snapshot's columns by group name, for `ablate`.
    """

    summary: ClassVar[str] = "a signal of your own"
    version: ClassVar[int] = 1
    stateful: ClassVar[bool] = False
    reads: ClassVar[SignalSource] = "posts"
    feature_groups: ClassVar[Mapping[str, Sequence[int]]] = {}

    def start(self, past: Past, seed: int) -> State:
        """Return the state before the first step."""
        return {}

    def step(self, state: State, past: Past) -> tuple[State, Array | CandidateFeatures]:
        """Return the next state and a snapshot, without modifying `state`.

        The model attends to the rows of a matrix, concatenates a vector, and looks up each
        candidate in `CandidateFeatures`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class StreamSignal(Signal):
    """A signal with no access to the shop, so its cached snapshots stay valid when items change."""


def create_step_rng(state: State, past: Past) -> np.random.Generator:
    """Return a generator seeded by the state's seed and the hour, so a run resumes exactly."""
    return np.random.default_rng([int(state["seed"]), past.hour % 2**32])


def run_signal(
    signal: Signal,
    state: State,
    stream: Stream,
    hours: Iterable[int],
    shop_data: ShopData | None = None,
) -> Iterator[tuple[State, Array | CandidateFeatures]]:
    """Step `signal` at each of `hours`, and yield each step's state and snapshot."""
    if isinstance(signal, StreamSignal):
        shop_data = None
    for hour in hours:
        state, snapshot = signal.step(state, Past(stream, hour, shop_data, signal.reads))
        yield state, snapshot
