"""A training step as one CUDA graph. Launch overhead otherwise dominates its many small kernels."""

import numpy as np
import torch
from torch import Tensor

from recsys.arrays import Array
from recsys.models.architecture import ItemBatch, UserBatch
from recsys.models.network_scorer import NetworkScorer
from recsys.models.settings import TrainSettings
from recsys.tensors import to_tensor
from recsys.training.batches import TrainingBatch, TrainingSet
from recsys.training.losses import LossFunction

WARMUP_STEPS = 3


def supports_cuda_graph(scorer: NetworkScorer) -> bool:
    """Return whether a step's inputs are all on the device. Signal features come from the CPU."""
    network = scorer.network
    needs_cpu = scorer.shapes.has_signal_features or network.history_length > 0
    return network.supports_cuda_graph and not needs_cpu


class CudaGraphStep:
    """A callable that sets the gradients for a batch, for a scorer that `supports_cuda_graph`.

    A graph has fixed shapes and addresses, so each batch is copied into buffers of the maximum
    size. Padding purchases have zero loss weight, and padding keys have zero attention weight.
    On other devices, the same padded step runs eagerly.
    """

    def __init__(
        self,
        scorer: NetworkScorer,
        training_set: TrainingSet,
        settings: TrainSettings,
        loss_function: LossFunction,
    ) -> None:
        self._scorer = scorer
        self._loss_function = loss_function
        self._user_vectors = to_tensor(training_set.user_vectors, scorer.device)
        self._graph: torch.cuda.CUDAGraph | None = None

        max_purchases, max_items = training_set.get_max_batch_shape(
            settings.negatives, settings.batch
        )
        candidates_shape = max_purchases, 1 + settings.negatives
        with scorer.device:
            self._purchase_indices = torch.zeros(max_purchases, dtype=torch.int64)
            self._users = torch.zeros(max_purchases, dtype=torch.int64)
            self._items = torch.zeros(max_items, dtype=torch.int64)
            self._candidate_indices = torch.zeros(candidates_shape, dtype=torch.int64)
            self._weights = torch.zeros(candidates_shape)
            self._attention_keys = {}
            for name, by_segment in scorer.attention_keys.items():
                rows, log_repeats = max(by_segment.values(), key=lambda keys: len(keys[0]))
                self._attention_keys[name] = torch.zeros(rows.shape), torch.zeros(log_repeats.shape)

    def __call__(self, batch: TrainingBatch) -> None:
        self._load_batch(batch)
        if self._scorer.device.type != "cuda":
            self._compute_gradients()
            return
        if self._graph is None:
            self._graph = self._capture_graph()
        self._graph.replay()

    def _load_batch(self, batch: TrainingBatch) -> None:
        items, candidate_indices = np.unique(batch.candidates, return_inverse=True)
        _copy_padded(self._purchase_indices, batch.purchase_indices)
        _copy_padded(self._users, batch.users)
        _copy_padded(self._items, items)
        _copy_padded(self._candidate_indices, candidate_indices)
        _copy_padded(self._weights, batch.weights)
        for name, (rows_buffer, log_repeats_buffer) in self._attention_keys.items():
            rows, log_repeats = self._scorer.attention_keys[name][batch.segment]
            rows_buffer[: len(rows)] = rows
            log_repeats_buffer.fill_(-torch.inf)
            log_repeats_buffer[: len(log_repeats)] = log_repeats

    def _compute_gradients(self) -> None:
        scorer = self._scorer
        scorer.network.zero_grad()
        item_vectors = scorer.item_vectors[self._items]
        items = ItemBatch(
            codes=scorer.item_codes[self._items],
            vectors=item_vectors,
            signal_features=item_vectors[:, :0],
            snapshots=self._attention_keys,
            trending_words={},
        )
        user_vectors = self._user_vectors[self._purchase_indices]
        no_history = self._candidate_indices[:, :0]
        users = UserBatch(
            codes=scorer.user_codes[self._users],
            vectors=user_vectors,
            signal_features=user_vectors[:, :0],
            pair_features=self._weights[:, :, None][:, :, :0],
            history_codes=no_history,
            history_vectors=scorer.item_vectors[no_history],
            history_mask=no_history.bool(),
        )
        logits = scorer.score_pairs(users, scorer.encode_items(items), self._candidate_indices)
        self._loss_function(logits, self._weights).backward()

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        """Capture one step. Warm up first, since lazy library initialization cannot be captured."""
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARMUP_STEPS):
                self._compute_gradients()
        with torch.cuda.graph(graph, stream=stream):
            self._compute_gradients()
        return graph


def _copy_padded(buffer: Tensor, values: Array) -> None:
    padded = np.zeros(buffer.shape, values.dtype)
    padded[: len(values)] = values
    buffer.copy_(to_tensor(padded, buffer.device))
