"""The feature tower, with one dot product in place of NeuMF.

The attribute names of `Mlp` are weight names in stored checkpoints. Do not rename them.
"""

from torch import Tensor, nn

from recsys.models.architecture import Architecture, InputShapes, ItemBatch, UserBatch
from recsys.models.feature_tower import FeatureTower
from recsys.models.mlp.settings import SUMMARY, MlpSettings


class Mlp(Architecture):
    """Adds the product of linear embeddings of a user and an item to a `FeatureTower`'s logit."""

    summary = SUMMARY
    settings_type = MlpSettings

    def __init__(self, shapes: InputShapes, settings: MlpSettings) -> None:
        super().__init__()
        self.user = nn.Linear(shapes.user_size, settings.factors)
        self.item = nn.Linear(shapes.item_width, settings.factors)
        self.feature_tower = None
        if shapes.has_signal_features:
            self.feature_tower = FeatureTower(shapes, settings.width)

    def encode_items(self, items: ItemBatch) -> list[Tensor]:
        """Compute each item's embedding and, with such signals, its terms of the feature tower."""
        encodings = [self.item(items.features)]
        if self.feature_tower:
            encodings.append(self.feature_tower.encode_items(items))
        return encodings

    def score_pairs(self, users: UserBatch, items: list[Tensor]) -> Tensor:
        embeddings = self.user(users.vectors)[:, None]
        logits: Tensor = (embeddings * items[0]).sum(dim=2) / embeddings.shape[2] ** 0.5
        if self.feature_tower:
            logits = logits + self.feature_tower(users, items[1])
        return logits
