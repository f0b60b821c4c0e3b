"""SASRec (Kang and McAuley, 2018), with items embedded from their text as well as their id.

The attribute names of the modules are weight names in stored checkpoints. Do not rename them.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recsys.models.architecture import Architecture, InputShapes, ItemBatch, UserBatch
from recsys.models.feature_tower import FeatureTower
from recsys.models.sasrec.settings import SUMMARY, SasrecSettings

POSITION_INIT_STD = 0.02


class SasRec(Architecture):
    """A transformer over the history and a final user token, whose output scores the candidates.

    Each request is a sequence of its own, because its features and candidates depend on its time.
    Only the last output is used, so attention needs no causal mask. The user token also gives an
    empty history something to attend to.
    """

    summary = SUMMARY
    settings_type = SasrecSettings

    def __init__(self, shapes: InputShapes, settings: SasrecSettings) -> None:
        super().__init__()
        size = settings.heads * settings.head_size
        self.history_length = settings.history
        self.id_dropout = settings.id_dropout
        # Ids start at zero, so an item that is never trained is embedded from its text alone.
        self.ids = nn.Parameter(torch.zeros(shapes.item_count, size))
        self.text = nn.Linear(shapes.item_size, size)
        self.user = nn.Linear(shapes.user_size, size)
        self.positions = nn.Parameter(POSITION_INIT_STD * torch.randn(settings.history + 1, size))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                size, settings.heads, 2 * size, settings.dropout, batch_first=True, norm_first=True
            )
            for _ in range(settings.depth)
        )
        self.norm = nn.LayerNorm(size)
        self.item = nn.Sequential(
            nn.Linear(shapes.item_width, size), nn.ReLU(), nn.Linear(size, size)
        )
        self.feature_tower = FeatureTower(shapes) if shapes.has_signal_features else None

    def encode_items(self, items: ItemBatch) -> list[Tensor]:
        """Compute each item's embedding and, with such signals, its terms of the feature tower."""
        encodings = [self._embed_items(items.codes, items.vectors) + self.item(items.features)]
        if self.feature_tower:
            encodings.append(self.feature_tower.encode_items(items))
        return encodings

    def score_pairs(self, users: UserBatch, items: list[Tensor]) -> Tensor:
        history = self._embed_items(users.history_codes, users.history_vectors)
        tokens = torch.cat([history, self.user(users.vectors)[:, None]], dim=1) + self.positions
        is_padding = pad(~users.history_mask, (0, 1))
        for layer in self.layers:
            tokens = layer(tokens, src_key_padding_mask=is_padding)
        queries = self.norm(tokens[:, -1:])
        logits: Tensor = (queries * items[0]).sum(dim=2) / queries.shape[2] ** 0.5
        if self.feature_tower:
            logits = logits + self.feature_tower(users, items[1])
        return logits

    def _embed_items(self, codes: Tensor, vectors: Tensor) -> Tensor:
        id_embeddings = nn.functional.embedding(codes, self.ids, padding_idx=len(self.ids) - 1)
        if self.training:
            is_kept = torch.rand(codes.shape, device=codes.device) >= self.id_dropout
            id_embeddings = id_embeddings * is_kept[..., None]
        embeddings: Tensor = self.text(vectors) + id_embeddings
        return embeddings
