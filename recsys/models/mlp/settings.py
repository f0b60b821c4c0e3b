"""The settings of `mlp`, separate from the network so that validating them doesn't import torch."""

from dataclasses import dataclass
from typing import Annotated

from recsys.models.settings import NetworkSettings
from recsys.settings import Between

SUMMARY = "a small network over the signals' features, beside a product of user and text factors"


@dataclass(frozen=True)
class MlpSettings(NetworkSettings):
    """The sizes of the network.

    Attributes:
        factors: The size of the user's and the item's embeddings.
        width: The size of the feature tower's first layer. The second has half.
    """

    name = "mlp"
    factors: Annotated[int, Between(1, 1024)] = 16
    width: Annotated[int, Between(2, 4096)] = 128
