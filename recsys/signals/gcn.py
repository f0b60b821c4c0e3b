"""Incremental GCN (section 5.5): IEGCN without the LSTM that carries weights between snapshots."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from recsys.arrays import Array
from recsys.signals.base import State, StreamSignal, create_step_rng
from recsys.signals.graph import GcnSettings, GraphSettings
from recsys.signals.history import Past


@dataclass(frozen=True)
class Gcn(StreamSignal):
    """Snapshots are (D, gcn.size) node embeddings. The state holds only the seed."""

    summary: ClassVar[str] = "word embeddings from a GCN trained afresh on each word graph"
    version: ClassVar[int] = 2
    stateful: ClassVar[bool] = True
    graph: GraphSettings
    gcn: GcnSettings

    def start(self, past: Past, seed: int) -> State:
        return {"seed": np.array(seed)}

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        from recsys.signals.word_graph import WordGraph, create_initial_weights  # loads torch

        pairs = past.pairs(self.graph.window, self.graph.min_count)
        graph = WordGraph(pairs.filter_by_threshold(self.graph.phi), past.vectors)
        initial_rng = np.random.default_rng(int(state["seed"]))
        weights = create_initial_weights(past.vectors, self.gcn, initial_rng)
        return state, graph.fit(weights, self.gcn, create_step_rng(state, past))
