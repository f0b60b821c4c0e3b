"""The subnetwork that maps item, user and pair features to a logit.

The attribute names of these modules are weight names in stored checkpoints. Do not rename them.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

from recsys.models.architecture import InputShapes, ItemBatch, UserBatch
from recsys.tensors import add_linear

DEFAULT_HIDDEN_SIZE = 64
FACTOR_COUNT = 16
INVERSE_TEMPERATURE = 10.0  # multiplies the cosine in the attention logits


class WordAttention(nn.Module):
    """Attention from each item to the trending words, with their word vectors as keys.

    The logit is initially the scaled cosine between the item's text and the word. Training adds a
    low-rank correction, which learns from purchases which other words matter.

    Attributes:
        none: The logit of a null key, which takes the weight when no word matches.
    """

    def __init__(self, vector_size: int) -> None:
        super().__init__()
        self.query = nn.Sequential(
            nn.Linear(vector_size, FACTOR_COUNT), nn.Linear(FACTOR_COUNT, vector_size, bias=False)
        )
        nn.init.zeros_(self.query[1].weight)  # type: ignore[arg-type]
        self.none = nn.Parameter(torch.tensor(INVERSE_TEMPERATURE / 2))

    def forward(self, item_vectors: Tensor, word_vectors: Tensor) -> Tensor:
        """Compute (items, words) weights from (items, size) and (words, size) vectors."""
        unit_vectors = normalize(item_vectors)
        logits = (INVERSE_TEMPERATURE * unit_vectors + self.query(unit_vectors)) @ word_vectors.T
        null_logits = self.none.expand(len(item_vectors), 1)
        return torch.cat([logits, null_logits], dim=1).softmax(dim=1)[:, :-1]


class FeatureTower(nn.Module):
    """An MLP, a factorization and linear terms over features. Its logit is added to a model's."""

    def __init__(self, shapes: InputShapes, hidden_size: int = DEFAULT_HIDDEN_SIZE) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        item_width = shapes.item_signal_width + sum(shapes.word_value_widths.values())
        self.item = nn.Linear(item_width, hidden_size + FACTOR_COUNT + 1)
        # Their inputs get a zero column, since a layer needs at least one input.
        self.user = nn.Linear(shapes.user_signal_width + 1, hidden_size + FACTOR_COUNT, bias=False)
        self.pair = nn.Linear(shapes.pair_width + 1, hidden_size + 1, bias=False)
        self.tower = nn.Sequential(
            nn.ReLU(inplace=True),
            nn.Linear(hidden_size, hidden_size // 2),
            nn.ReLU(inplace=True),
            nn.Linear(hidden_size // 2, 1, bias=False),
        )
        self.attention = nn.ModuleDict(
            {name: WordAttention(shapes.item_size) for name in shapes.word_value_widths}
        )

    def encode_items(self, items: ItemBatch) -> Tensor:
        """Compute the terms that depend only on the item, with one row per item."""
        blocks = [items.signal_features]
        for name, words in items.trending_words.items():
            weights = self.attention[name](items.vectors, words.vectors)
            if words.mask is not None:
                weights = weights * words.mask
            blocks.append(weights @ words.values)
        encodings: Tensor = self.item(torch.cat(blocks, dim=1))
        return encodings

    def forward(self, users: UserBatch, item_terms: Tensor) -> Tensor:
        """Compute (requests, candidates) logits from each candidate's `encode_items` output."""
        hidden_size = self.hidden_size
        item_hidden, item_factors, item_logit = item_terms.split(
            [hidden_size, FACTOR_COUNT, 1], dim=2
        )
        user_terms = self.user(pad(users.signal_features, (0, 1)))[:, None]
        user_hidden, user_factors = user_terms.split([hidden_size, FACTOR_COUNT], dim=2)
        pair_weights, pair_logit_weights = self.pair.weight[:, :-1].split(hidden_size)

        # One row per pair, so that the pairs' terms and the activations are computed in place.
        pairs = users.pair_features.flatten(end_dim=1)
        hidden = (item_hidden + user_hidden).flatten(end_dim=1)
        hidden = add_linear(hidden, pairs, pair_weights)
        pair_logit = add_linear(self.tower(hidden), pairs, pair_logit_weights)
        factor_logit = (item_factors * user_factors).sum(dim=2, keepdim=True) / FACTOR_COUNT**0.5
        logits: Tensor = pair_logit.view(item_logit.shape) + factor_logit + item_logit
        return logits.squeeze(2)
