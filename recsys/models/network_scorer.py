"""An `Architecture` together with the tensors that it reads."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from recsys.arrays import Array, Floats, Ints, Strings
from recsys.errors import ModelError
from recsys.models.architecture import (
    Architecture,
    InputShapes,
    ItemBatch,
    TrendingWords,
    UserBatch,
)
from recsys.models.inputs import ModelInputs
from recsys.models.scalers import AsinhScaler
from recsys.models.scorer import BoundScorer
from recsys.signals.attention_keys import AttentionKeys
from recsys.signals.features import ByWord
from recsys.tensors import flush_denormals, to_tensor

MAX_CHUNK_PAIRS = {"cpu": 2048, "cuda": 2**18}
_SCALER_PREFIX = "weighing.scales."  # part of the checkpoint format

NetworkFactory = Callable[[InputShapes], Architecture]


class RequestTensors(NamedTuple):
    """Requests in one segment. The signals' features in `users` are not yet standardized."""

    segment: int
    items: Ints  # the distinct candidates
    candidate_indices: Tensor  # (requests, candidates) indices into `items`
    users: UserBatch


class ItemEncoding(NamedTuple):
    """The result of `Architecture.encode_items`, and whether it was a single tensor."""

    tensors: list[Tensor]
    is_single: bool


class NetworkScorer(BoundScorer):
    """A trainable scorer. All requests in a segment share its snapshots, which are never copied.

    Args:
        seed: Seed for the initial weights. The global random state is preserved.
    """

    def __init__(
        self,
        create_network: NetworkFactory,
        inputs: ModelInputs,
        *,
        seed: int,
        device: torch.device,
    ) -> None:
        self.inputs = inputs
        self.device = device
        self.shapes = _get_input_shapes(inputs)
        self.item_vectors = to_tensor(inputs.features.items, device)
        self.item_codes, self.user_codes = (
            to_tensor(codes.by_index.clip(max=codes.fitted_count), device)
            for codes in (inputs.codes.items, inputs.codes.users)
        )
        self.attention_keys: dict[str, dict[int, tuple[Tensor, Tensor]]] = {}
        for name, by_segment in inputs.snapshots.items():
            for segment, snapshot in by_segment.items():
                if isinstance(snapshot, AttentionKeys):
                    keys = to_tensor(snapshot.rows, device), to_tensor(snapshot.log_repeats, device)
                    self.attention_keys.setdefault(name, {})[segment] = keys

        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            # A layer has no inputs if the variant's signals give no such features.
            warnings.filterwarnings("ignore", "Initializing zero-element tensors")
            torch.default_generator.manual_seed(seed)
            self.network = create_network(self.shapes)
        self.network.to(device).eval()
        self._scalers = [AsinhScaler(width).to(device) for width in inputs.feature_widths]

    def fit_scalers(self, samples: Iterable[tuple[int, Ints, Ints, Ints]]) -> None:
        """Fit the features' scalers to training requests, each given as arguments of `score`."""
        inputs = self.inputs
        sample_features = [
            (
                inputs.get_item_features(segment, candidates.ravel()),
                inputs.get_user_features(segment, users),
                inputs.get_pair_features(segment, users, candidates, times),
            )
            for segment, users, candidates, times in samples
        ]
        for scaler, arrays in zip(self._scalers, zip(*sample_features, strict=True), strict=True):
            tensors = [to_tensor(array, self.device).flatten(end_dim=-2) for array in arrays]
            scaler.fit(torch.cat(tensors))

    def build_requests(
        self,
        segment: int,
        users: Ints,
        candidates: Ints,
        times: Ints | None,
        user_vectors: Tensor | None = None,
    ) -> RequestTensors:
        """Build the tensors for (requests,) `users` and (requests, candidates) `candidates`."""
        items, candidate_indices = np.unique(candidates, return_inverse=True)
        user_batch = self._build_user_batch(segment, users, candidates, times, user_vectors)
        return RequestTensors(segment, items, to_tensor(candidate_indices, self.device), user_batch)

    @flush_denormals()
    def compute_logits(
        self, requests: RequestTensors, masked_words: Strings | None = None
    ) -> Tensor:
        """Compute (requests, candidates) logits.

        `masked_words` has, for each of `requests.items`, the word whose features are zeroed.
        """
        items = self._build_item_batch(requests.segment, requests.items, masked_words)
        return self.score_pairs(
            requests.users, self.encode_items(items), requests.candidate_indices
        )

    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        return self.bind_requests(segment, users, candidates, times)()

    def bind_requests(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Callable[[], Floats]:
        requests = self.build_requests(segment, users, candidates, times)
        return torch.no_grad()(lambda: self.compute_logits(requests).cpu().numpy())

    @torch.no_grad()
    def score_with_masked_words(
        self, segment: int, user: int, items: Ints, words: Strings, times: Ints | None = None
    ) -> Floats:
        users = self._build_user_batch(segment, np.array([user]), items[None], times)
        # An item may repeat with different words, so it must not be deduplicated.
        candidate_indices = torch.arange(len(items), device=self.device)[None]
        requests = RequestTensors(segment, items, candidate_indices, users)
        return self.compute_logits(requests, words)[0].cpu().numpy()

    def export_weights(self) -> dict[str, Array]:
        """Return a copy of the state of the network and the scalers, as NumPy arrays."""
        state = self.network.state_dict()
        if self.shapes.has_signal_features:
            state |= nn.ModuleList(self._scalers).state_dict(prefix=_SCALER_PREFIX)
        return {name: tensor.cpu().numpy().copy() for name, tensor in state.items()}

    def import_weights(self, weights: Mapping[str, Array]) -> None:
        """Load the result of `export_weights`."""
        state = {name: torch.tensor(array) for name, array in weights.items()}
        if self.shapes.has_signal_features:
            scalers = nn.ModuleList(self._scalers)
            scalers.load_state_dict(
                {name: state.pop(_SCALER_PREFIX + name) for name in scalers.state_dict()}
            )
        self.network.load_state_dict(state)

    def encode_items(self, items: ItemBatch) -> ItemEncoding:
        """Call the network's `encode_items`, and check its result."""
        output: Any = self.network.encode_items(items)
        tensors = list(output) if isinstance(output, list | tuple) else [output]
        item_count = len(items.codes)
        for tensor in tensors:
            if not isinstance(tensor, Tensor) or tensor.shape[:1] != (item_count,):
                raise ModelError(
                    f"encode_items must return tensors with a row for each of {item_count} items"
                )
        return ItemEncoding(tensors, isinstance(output, Tensor))

    def score_pairs(
        self, users: UserBatch, encoding: ItemEncoding, candidate_indices: Tensor
    ) -> Tensor:
        """Compute the logits. Without gradients, use chunks of requests that fit in the cache."""
        shape = candidate_indices.shape
        chunk_size = shape[0]
        if not torch.is_grad_enabled():
            chunk_size = max(1, MAX_CHUNK_PAIRS[self.device.type] // shape[1])
        if shape[0] > chunk_size:
            tensors = candidate_indices, *users
            chunks = zip(*(tensor.split(chunk_size) for tensor in tensors), strict=True)
            return torch.cat(
                [self.score_pairs(UserBatch(*rows), encoding, indices) for indices, *rows in chunks]
            )

        if self.shapes.has_signal_features:
            _, user_scaler, pair_scaler = self._scalers
            users = users._replace(
                signal_features=user_scaler(users.signal_features),
                pair_features=pair_scaler(users.pair_features),
            )
        flat_indices = candidate_indices.flatten()
        items = [
            tensor.index_select(0, flat_indices).unflatten(0, shape) for tensor in encoding.tensors
        ]
        logits = self.network.score_pairs(users, items[0] if encoding.is_single else items)
        if not isinstance(logits, Tensor) or logits.shape != shape:
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise ModelError(
                f"score_pairs must return a (requests, candidates) tensor, {tuple(shape)}, "
                f"not {actual}"
            )
        return logits

    def _build_user_batch(
        self,
        segment: int,
        users: Ints,
        candidates: Ints,
        times: Ints | None,
        vectors: Tensor | None = None,
    ) -> UserBatch:
        """Build the users' tensors. `vectors` defaults to their values at the segment's start."""
        inputs = self.inputs
        device = self.device
        start_time = inputs.shop.timeline.get_segment_start(segment)
        if vectors is None:
            blocks = inputs.features.attributes[users], inputs.get_history_means(segment, users)
            vectors = to_tensor(np.hstack(blocks, dtype=np.float32), device)

        history_codes, history_vectors, history_mask = self._build_history(users, start_time)
        pair_features = inputs.get_pair_features(segment, users, candidates, times)
        return UserBatch(
            codes=self.user_codes.index_select(0, to_tensor(users, device)),
            vectors=vectors,
            signal_features=to_tensor(inputs.get_user_features(segment, users), device),
            pair_features=to_tensor(pair_features, device),
            history_codes=history_codes,
            history_vectors=history_vectors,
            history_mask=history_mask,
        )

    def _build_history(self, users: Ints, time: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the codes, the vectors and the mask of each user's latest items before `time`."""
        length = self.network.history_length
        if not length:  # indexing is slow even when it selects nothing
            codes = self.item_codes.new_empty(len(users), 0)
            vectors = self.item_vectors.new_empty(len(users), 0, self.shapes.item_size)
            return codes, vectors, codes.bool()
        index = self.inputs.shop_data.interaction_index
        items = to_tensor(index.get_latest_items(users, time, length), self.device)
        mask = items >= 0
        return self.item_codes[items], self.item_vectors[items] * mask[:, :, None], mask

    def _build_item_batch(
        self, segment: int, items: Ints, masked_words: Strings | None = None
    ) -> ItemBatch:
        device = self.device
        word_features = self.inputs.select_snapshots(segment, ByWord)
        trending_words = {}
        for name in self.shapes.word_value_widths:
            features = word_features[name]
            rows, vectors = features.get_attention_keys()
            mask = None
            if masked_words is not None:
                masked_rows = features.find_word_rows(self.inputs.shop_data.catalog, masked_words)
                mask = to_tensor(masked_rows[:, None] != rows, device)
            values = to_tensor(features.values[rows], device).float()
            trending_words[name] = TrendingWords(to_tensor(vectors, device), values, mask)

        indices = to_tensor(items, device)
        item_features = self.inputs.get_item_features(segment, items, masked_words)
        item_scaler, _, _ = self._scalers
        return ItemBatch(
            codes=self.item_codes.index_select(0, indices),
            vectors=self.item_vectors.index_select(0, indices),
            signal_features=item_scaler(to_tensor(item_features, device)),
            snapshots={name: keys[segment] for name, keys in self.attention_keys.items()},
            trending_words=trending_words,
        )


def _get_input_shapes(inputs: ModelInputs) -> InputShapes:
    segment = inputs.first_segment
    item_signal_width, user_signal_width, pair_width = inputs.feature_widths
    return InputShapes(
        user_size=inputs.features.user_size,
        item_size=inputs.features.items.shape[1],
        user_count=inputs.codes.users.fitted_count + 1,
        item_count=inputs.codes.items.fitted_count + 1,
        item_signal_width=item_signal_width,
        user_signal_width=user_signal_width,
        pair_width=pair_width,
        snapshot_shapes={
            name: keys.rows.shape
            for name, keys in inputs.select_snapshots(segment, AttentionKeys).items()
        },
        word_value_widths={
            name: features.values.shape[1]
            for name, features in inputs.select_snapshots(segment, ByWord).items()
            if features.get_attention_keys()[1].shape[1]
        },
    )
