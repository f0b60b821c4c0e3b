"""A graph convolutional network whose weights are an LSTM's output (Eq. 6–8).

The state has these arrays for each layer, under `LAYER.NAME`: the layer's `weights`, the LSTM's
`cell`, the LSTM's parameters `gates` and `bias`, and Adam's moments for those parameters.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from recsys.arrays import Floats
from recsys.signals.base import State
from recsys.signals.word_graph import WordGraph
from recsys.tensors import select_device

TRAINABLE_NAMES = ("gates", "bias")


def create_initial_state(layer_weights: Sequence[Floats], rng: np.random.Generator) -> State:
    """Return the state of an LSTM whose first output approximates `layer_weights`.

    Every weight has its own bias. With one bias for all columns, as in a standard LSTM, the
    columns converge to one fixed point within days and the embeddings collapse to rank one.
    """
    state: State = {}
    for layer, weights in enumerate(layer_weights):
        row_count, column_count = weights.shape
        bias = np.zeros((4, row_count, column_count))
        bias[2] = 2 * weights  # the gates start at 0.5, which halves the candidate
        arrays = {
            "weights": weights,
            "cell": 2 * weights,
            "gates": rng.uniform(-0.1, 0.1, (4, row_count, row_count)) / np.sqrt(row_count),
            "bias": bias,
        }
        for name in TRAINABLE_NAMES:
            arrays[f"{name}.mean"] = arrays[f"{name}.square"] = np.zeros_like(arrays[name])
            arrays[f"{name}.steps"] = np.zeros(())
        state |= {f"{layer}.{name}": array.astype(np.float32) for name, array in arrays.items()}
    return state


def apply_lstm_cell(
    weights: Tensor, cell: Tensor, gates: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the next weights and cell (Eq. 8). `weights` is both input and hidden state."""
    input_gate, forget_gate, candidate, output_gate = gates @ weights + bias
    cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


class EvolveGcn:
    """A mutable copy of the state as tensors, for training on one snapshot."""

    def __init__(self, state: State, depth: int) -> None:
        self.layers = range(depth)
        self.state = {
            name: torch.tensor(array, device="cpu" if name.endswith("steps") else select_device())
            for name, array in state.items()
        }
        self.trainable_names = [
            f"{layer}.{name}" for layer in self.layers for name in TRAINABLE_NAMES
        ]
        for name in self.trainable_names:
            self.state[name].requires_grad_()

    def evolve_weights(self) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's weights and cell. Every epoch starts from the previous snapshot's."""
        names = ("weights", "cell", *TRAINABLE_NAMES)
        return [
            apply_lstm_cell(*(self.state[f"{layer}.{name}"] for name in names))
            for layer in self.layers
        ]

    def train_step(self, graph: WordGraph, lr: float, rng: np.random.Generator) -> None:
        """Take one Adam step on link prediction, backpropagating through the evolved weights."""
        embeddings = graph.embed_nodes([weights for weights, _ in self.evolve_weights()])
        parameters, means, squares, steps = (
            [self.state[name + suffix] for name in self.trainable_names]
            for suffix in ("", ".mean", ".square", ".steps")
        )
        gradients = graph.compute_link_gradients(embeddings, parameters, rng)
        with torch.no_grad():
            adam(
                parameters, gradients, means, squares, [], steps, lr=lr,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
            )  # fmt: skip

    @torch.no_grad()
    def advance_state(self, graph: WordGraph) -> tuple[State, Floats]:
        """Advance the LSTM by one step, and return the new state and the node embeddings."""
        evolved = self.evolve_weights()
        for layer, (weights, cell) in enumerate(evolved):
            self.state |= {f"{layer}.weights": weights, f"{layer}.cell": cell}
        embeddings = graph.embed_nodes([weights for weights, _ in evolved])
        state = {name: value.detach().cpu().numpy() for name, value in self.state.items()}
        return state, embeddings.cpu().numpy()
