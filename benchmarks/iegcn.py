"""Times all IEGCN snapshots of the period, against `GCNConv` on edge lists.

Both implementations receive the precomputed graphs of the `paper` space.
"""

from dataclasses import dataclass

import numpy as np
import torch

from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    Measurement,
    measure_time,
    run_in_subprocess,
)
from benchmarks.synthetic_data import InMemoryDataset, MatrixStream, compute_signal_snapshots
from recsys.signals.graph import GcnSettings, GraphSettings, WordPairs
from recsys.signals.iegcn import Iegcn
from recsys.signals.word_graph import compute_link_loss
from tests.support import reference

GRAPH = GraphSettings(min_count=1)


@dataclass(frozen=True)
class _PrecomputedGraphStream(MatrixStream):
    by_hour: dict[int, WordPairs]

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        return self.by_hour[end]


def run(options: BenchmarkOptions) -> BenchmarkResult:
    graphs = run_in_subprocess(_build_graphs, options.size)
    backdrop = run_in_subprocess(_time_snapshots, Iegcn, graphs)
    edges = np.mean(
        [len(pairs.filter_by_threshold(GRAPH.phi).mi) for pairs in graphs.by_hour.values()]
    )
    metadata = {"snapshots": len(graphs.edges), "words": len(graphs.vectors), "edges": round(edges)}
    return BenchmarkResult(
        backdrop, options.run_baseline(_time_snapshots, reference.EdgeListIegcn, graphs), metadata
    )


def _build_graphs(size: float) -> _PrecomputedGraphStream:
    stream = InMemoryDataset.generate_shop(size).stream
    pairs = {
        hour: stream.compute_word_pairs(hour - GRAPH.window, hour, GRAPH.min_count)
        for hour in stream.edges.tolist()
    }
    return _PrecomputedGraphStream(
        stream.hours[:0], stream.matrix[:0], stream.vectors, stream.edges, pairs
    )


def _time_snapshots(signal_class: type[Iegcn], graphs: _PrecomputedGraphStream) -> Measurement:
    signal = signal_class(GRAPH, GcnSettings())
    hours = graphs.edges.tolist()
    compute_signal_snapshots(signal, graphs, hours[-1:])  # imports and compiles
    with measure_time() as measurement:
        embeddings = torch.from_numpy(compute_signal_snapshots(signal, graphs, hours)[-1])
    edges = graphs.by_hour[hours[-1]].filter_by_threshold(GRAPH.phi)
    positive_edges = np.stack([edges.first, edges.second])
    negative_edges = np.random.default_rng(0).integers(len(embeddings), size=positive_edges.shape)
    measurement.metrics["link_loss"] = float(
        compute_link_loss(embeddings, torch.tensor(positive_edges), torch.tensor(negative_edges))
    )
    return measurement
