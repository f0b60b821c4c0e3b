"""Incremental EvolveGCN (Algorithm 1): word embeddings that are updated with each word graph."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from recsys.arrays import Array, Floats
from recsys.signals.base import State, StreamSignal, create_step_rng
from recsys.signals.graph import GcnSettings, GraphSettings, WordPairs
from recsys.signals.history import Past

if TYPE_CHECKING:
    from recsys.signals.word_graph import WordGraph


@dataclass(frozen=True)
class Iegcn(StreamSignal):
    """Snapshots are (D, gcn.size) node embeddings.

    torch is imported on first use, because validating settings and other signals don't need it.
    """

    summary: ClassVar[str] = (
        "word embeddings from a GCN that goes on learning from each new word graph"
    )
    version: ClassVar[int] = 3
    stateful: ClassVar[bool] = True
    graph: GraphSettings
    gcn: GcnSettings

    def start(self, past: Past, seed: int) -> State:
        from recsys.signals.evolve_gcn import create_initial_state
        from recsys.signals.word_graph import create_initial_weights

        rng = np.random.default_rng(seed)
        weights = create_initial_weights(past.vectors, self.gcn, rng)
        return create_initial_state(weights, rng) | {"seed": np.array(seed)}

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        from recsys.signals.evolve_gcn import EvolveGcn

        pairs = past.pairs(self.graph.window, self.graph.min_count)
        edges = pairs.filter_by_threshold(self.graph.phi)
        graph = self.create_word_graph(edges, past.vectors)
        network = EvolveGcn(state, self.gcn.depth)
        rng = create_step_rng(state, past)
        if len(edges.mi):
            for _ in range(self.gcn.epochs):
                network.train_step(graph, self.gcn.lr, rng)
        updates, embeddings = network.advance_state(graph)
        return state | updates, embeddings

    def create_word_graph(self, edges: WordPairs, vectors: Floats) -> "WordGraph":
        """Build the graph of one step. The reference implementation overrides this."""
        from recsys.signals.word_graph import WordGraph

        return WordGraph(edges, vectors)
