"""Graph convolution over one snapshot's word graph (Eq. 7), trained by link prediction."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import softplus

from recsys.arrays import Floats
from recsys.kernels.link_prediction import accumulate_link_gradient
from recsys.signals.graph import GcnSettings, WordPairs
from recsys.tensors import select_device, to_tensor


def create_initial_weights(
    vectors: Floats, gcn: GcnSettings, rng: np.random.Generator
) -> list[Floats]:
    """Return Glorot-uniform weights for each layer."""
    layer_sizes = [vectors.shape[1]] + [gcn.size] * gcn.depth
    return [
        (rng.uniform(-1, 1, shape) * np.sqrt(6 / sum(shape))).astype(np.float32)
        for shape in pairwise(layer_sizes)
    ]


def compute_link_loss(embeddings: Tensor, positive_pairs: Tensor, negative_pairs: Tensor) -> Tensor:
    """Return the logistic loss of two (2, pairs) index tensors, with dot products as logits."""
    positive_logits, negative_logits = (
        (embeddings.index_select(0, first) * embeddings.index_select(0, second)).sum(dim=1)
        for first, second in (positive_pairs, negative_pairs)
    )
    return softplus(-positive_logits).mean() + softplus(negative_logits).mean()


class _Propagate(torch.autograd.Function):
    """The product ÂH. Â is symmetric, so the gradient skips the transpose and its sort."""

    @staticmethod
    def forward(ctx: Any, adjacency: Tensor, node_features: Tensor) -> Tensor:
        ctx.adjacency = adjacency
        return adjacency @ node_features

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[None, Tensor]:
        return None, ctx.adjacency @ output_gradients[0]


class WordGraph:
    """One snapshot's normalized adjacency matrix Â and its node inputs H⁰."""

    def __init__(self, edges: WordPairs, vectors: Floats) -> None:
        self.device = select_device()
        self.node_count = len(vectors)
        self.edges = np.stack([edges.first, edges.second], dtype=np.int64)
        shape = (self.node_count, self.node_count)
        upper = sparse.csr_array((np.ones(len(edges.mi)), self.edges), shape)
        adjacency = upper + upper.T + sparse.eye_array(self.node_count, format="csr")
        indptr = to_tensor(adjacency.indptr, self.device)
        indices = to_tensor(adjacency.indices, self.device)
        # This rounds as torch-geometric's `gcn_norm` does. Training amplifies any difference.
        scales = indptr.diff().float().pow(-0.5)
        rows = to_tensor(adjacency.tocoo().row, self.device)
        edge_weights = scales[rows] * scales[indices]
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            self.adjacency = torch.sparse_csr_tensor(indptr, indices, edge_weights, shape)
        self.first_hop = self.adjacency @ to_tensor(vectors, self.device)  # ÂH⁰ is constant

    def embed_nodes(self, weights: Sequence[Tensor]) -> Tensor:
        """Return (nodes, size) embeddings by Eq. 7, with ReLU on all but the last layer."""
        embeddings: Tensor = self.first_hop @ weights[0]
        for layer_weights in weights[1:]:
            embeddings = _Propagate.apply(self.adjacency, embeddings.relu()) @ layer_weights
        return embeddings

    def compute_link_gradients(
        self, embeddings: Tensor, parameters: Sequence[Tensor], rng: np.random.Generator
    ) -> list[Tensor]:
        """Return the gradients of `compute_link_loss` with respect to `parameters`.

        There is one negative for each edge: a uniformly random pair, which is rarely an edge.
        """
        negatives = rng.integers(self.node_count, size=self.edges.shape)
        if not embeddings.is_cpu:
            loss = compute_link_loss(
                embeddings, to_tensor(self.edges, self.device), to_tensor(negatives, self.device)
            )
            return list(torch.autograd.grad(loss, parameters))
        gradient = torch.zeros_like(embeddings)
        values = embeddings.detach().numpy()
        accumulate_link_gradient(gradient.numpy(), values, self.edges, True)
        accumulate_link_gradient(gradient.numpy(), values, negatives, False)
        return list(torch.autograd.grad(embeddings, parameters, gradient.div_(negatives.shape[1])))

    def fit(
        self, initial_weights: Sequence[Floats], gcn: GcnSettings, rng: np.random.Generator
    ) -> Floats:
        """Train the layer weights directly on this graph, and return the node embeddings."""
        weights = [
            torch.tensor(array, device=self.device, requires_grad=True) for array in initial_weights
        ]
        optimizer = torch.optim.Adam(weights, lr=gcn.lr)
        if self.edges.size:
            for _ in range(gcn.epochs):
                gradients = self.compute_link_gradients(self.embed_nodes(weights), weights, rng)
                for layer_weights, gradient in zip(weights, gradients, strict=True):
                    layer_weights.grad = gradient
                optimizer.step()
        with torch.no_grad():
            return self.embed_nodes(weights).cpu().numpy()
