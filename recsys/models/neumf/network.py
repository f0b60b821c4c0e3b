"""NeuMF over user and item vectors (Eq. 1–3), fused with the stream (Eq. 9 and 14).

The attribute names of `NeuMF` are weight names in stored checkpoints. Do not rename them.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from recsys.models.architecture import Architecture, InputShapes, ItemBatch, UserBatch
from recsys.models.feature_tower import FeatureTower
from recsys.models.neumf.attention import Attention
from recsys.models.neumf.settings import SUMMARY, NeumfSettings


class NeuMF(Architecture):
    """Generalized matrix factorization (GMF) and an MLP tower, joined by a hidden layer.

    A linear layer over concatenated vectors is a sum of one layer per vector. Every term that
    depends only on the item, including attention, is therefore computed per item and not per pair.

    A matrix snapshot is reduced by attention, and a vector is used directly. The signals' item,
    user and pair features go to a `FeatureTower`, whose logit is added.
    """

    summary = SUMMARY
    settings_type = NeumfSettings
    supports_cuda_graph = True

    def __init__(self, shapes: InputShapes, settings: NeumfSettings) -> None:
        super().__init__()
        factor_count = settings.factors
        tower_sizes = settings.tower_sizes
        self.user = nn.Linear(shapes.user_size, 2 * factor_count)
        self.item = nn.Linear(shapes.item_size, 2 * factor_count)
        self.tower_user = nn.Linear(factor_count, tower_sizes[0])
        self.tower_item = nn.Linear(factor_count, tower_sizes[0], bias=False)
        # `score_pairs` applies the first ReLU.
        self.tower = nn.Sequential(nn.Dropout(settings.dropout))
        for sizes in pairwise(tower_sizes):
            self.tower.extend([nn.Linear(*sizes), _create_activation(settings.dropout)])
        self.hidden = nn.Linear(factor_count + tower_sizes[-1], settings.hidden)
        self.activation = _create_activation(settings.dropout)
        self.logit = nn.Linear(settings.hidden, 1)
        # Created last, so that for a fixed seed all variants have the same initial base weights.
        self.attention = nn.ModuleDict()
        for name, shape in shapes.snapshot_shapes.items():
            if len(shape) == 2:
                self.attention[name] = Attention(2 * factor_count, shape[1])
        self.hidden_context = nn.ModuleDict()
        for name, shape in shapes.snapshot_shapes.items():
            self.hidden_context[name] = nn.Linear(shape[-1], settings.hidden, bias=False)
        self.weighing = FeatureTower(shapes) if shapes.has_signal_features else None

    def encode_items(self, items: ItemBatch) -> list[Tensor]:
        """Compute the item's terms of the GMF, the tower, the hidden layer and the feature tower.

        The last two are present only if the variant has such signals.
        """
        embeddings = self.item(items.vectors)
        gmf_factors, mlp_factors = embeddings.chunk(2, dim=1)
        context_terms = []
        for name, (rows, log_repeats) in items.snapshots.items():
            if name in self.attention:
                context = self.attention[name](embeddings, rows, log_repeats)
            else:
                context = rows.float()
            context_terms.append(self.hidden_context[name](context))
        encodings = [gmf_factors, self.tower_item(mlp_factors)]
        if context_terms:
            encodings.append(sum(context_terms[1:], context_terms[0]).expand(len(embeddings), -1))
        if self.weighing:
            encodings.append(self.weighing.encode_items(items))
        return encodings

    def score_pairs(self, users: UserBatch, items: list[Tensor]) -> Tensor:
        item_gmf, item_tower, *context_terms = items[:-1] if self.weighing else items
        user_gmf, user_mlp = self.user(users.vectors).unsqueeze(1).chunk(2, dim=2)
        tower_input = (self.tower_user(user_mlp) + item_tower).relu_()
        # One row per pair from here: with more dimensions, an in-place ReLU causes a copy.
        gmf_output = (user_gmf * item_gmf).flatten(end_dim=1)
        tower_output = self.tower(tower_input.flatten(end_dim=1))
        hidden_output = self.hidden(torch.cat([gmf_output, tower_output], dim=1))
        for context_term in context_terms:
            hidden_output += context_term.flatten(end_dim=1)
        logits: Tensor = self.logit(self.activation(hidden_output)).view(item_gmf.shape[:2])
        if self.weighing:
            logits = logits + self.weighing(users, items[-1])
        return logits


def _create_activation(dropout: float) -> nn.Module:
    relu = nn.ReLU(inplace=True)
    return nn.Sequential(relu, nn.Dropout(dropout)) if dropout else relu
