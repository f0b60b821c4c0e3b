"""General attention over a snapshot's rows (Eq. 11–13)."""

from typing import Any

import numpy as np

# numba would import scipy.linalg on first use, when its BLAS threads would inherit flush-to-zero.
import scipy.linalg  # noqa: F401
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recsys.arrays import Array, Floats
from recsys.tensors import flush_denormals

# Size limit of one chunk's (queries, keys) matrix. On a CPU, malloc would mmap a larger block
# again at every step.
MAX_SCORE_ELEMENTS = {"cpu": 2**22, "cuda": 2**27}


class Attention(nn.Module):
    """The context c = Σⱼ softmax(hᵀWbⱼ)·bⱼ of each item h, over frozen keys b. `general` is W."""

    def __init__(self, query_size: int, key_size: int) -> None:
        super().__init__()
        self.general = nn.Linear(query_size, key_size, bias=False)

    def forward(self, items: Tensor, keys: Tensor, log_repeats: Tensor) -> Tensor:
        """Compute the (items, key_size) contexts.

        Args:
            items: (items, query_size) item embeddings.
            keys: (keys, key_size) distinct rows of the snapshot.
            log_repeats: (keys,) logarithm of each row's number of occurrences in the snapshot.
        """
        queries = self.general(items)
        key_count, key_size = keys.shape
        max_elements = MAX_SCORE_ELEMENTS["cpu" if queries.is_cpu else "cuda"]
        chunk_size = max(1, max_elements // key_count // 64) * 64
        if not queries.is_cpu:
            keys = keys.to(queries.dtype)
            contexts = [
                torch.addmm(log_repeats, chunk, keys.T).softmax(dim=1) @ keys
                for chunk in queries.split(chunk_size)
            ]
            return torch.cat(contexts)

        if keys.dtype == torch.uint8 and keys.max() <= 1:
            kernel_keys = np.packbits(keys.numpy(), axis=1)
            queries = pad(queries, (0, -key_size % 8))
        else:
            kernel_keys = keys.float().contiguous().numpy()
        contexts = [
            _AttentionFunction.apply(chunk, kernel_keys, log_repeats.numpy())
            for chunk in queries.split(chunk_size)
        ]
        return torch.cat(contexts)[:, :key_size]


class _AttentionFunction(torch.autograd.Function):
    """The autograd wrapper of the CPU kernels, which are imported late since numba loads slowly."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Array, log_repeats: Floats) -> Tensor:
        from recsys.kernels.attention import compute_attention

        tiles = _to_tiles(queries)
        # Only the backward pass needs the weights of every tile.
        saved_tile_count = len(tiles) if ctx.needs_input_grad[0] else 1
        weights = torch.empty(saved_tile_count, len(keys), tiles.shape[2])
        with flush_denormals(single_threaded=True):  # the weights of a peaked softmax underflow
            weighted_sums, normalizers = compute_attention(
                keys, log_repeats, tiles, weights.numpy()
            )
        ctx.keys = keys
        ctx.normalizers = normalizers
        ctx.contexts = weighted_sums / normalizers
        ctx.save_for_backward(weights)
        return _from_tiles(ctx.contexts, len(queries))

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor, None, None]:
        from recsys.kernels.attention import compute_query_gradients

        grad_tiles = _to_tiles(grad_outputs[0])
        weights = ctx.saved_tensors[0].numpy()
        context_dots = (grad_tiles * ctx.contexts).sum(axis=1, keepdims=True)
        with flush_denormals(single_threaded=True):
            unnormalized = compute_query_gradients(ctx.keys, weights, grad_tiles, context_dots)
            gradients = unnormalized / ctx.normalizers
        return _from_tiles(gradients, len(grad_outputs[0])), None, None


def _to_tiles(rows: Tensor) -> Floats:
    """Convert (rows, size) to (tiles, size, VECTOR_WIDTH), padding the last tile with zeros."""
    from recsys.kernels.simd import VECTOR_WIDTH

    padded = pad(rows.detach(), (0, 0, 0, -len(rows) % VECTOR_WIDTH))
    return np.ascontiguousarray(padded.unflatten(0, (-1, VECTOR_WIDTH)).mT.numpy())


def _from_tiles(tiles: Floats, row_count: int) -> Tensor:
    return torch.from_numpy(tiles).mT.flatten(end_dim=1)[:row_count]
