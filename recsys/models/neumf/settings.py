"""NeuMF's settings, separate from the network so that validating them does not import torch."""

from dataclasses import dataclass
from typing import Annotated

from recsys.models.settings import NetworkSettings
from recsys.settings import Between

SUMMARY = "NeuMF over users and the items' text"


@dataclass(frozen=True)
class NeumfSettings(NetworkSettings):
    """The sizes of NeuMF. The defaults are the paper's.

    Attributes:
        factors: The size of a user's or an item's embedding, in the GMF and in the tower.
        width: The size of the tower's first layer. Each further layer has half the size.
        depth: The number of the tower's layers.
        hidden: The size of the layer that joins the GMF, the tower and the stream.
        dropout: The probability of dropping an activation of the tower or the hidden layer.
    """

    name = "neumf"
    factors: Annotated[int, Between(1, 1024)] = 50
    width: Annotated[int, Between(1, 4096)] = 200
    depth: Annotated[int, Between(1, 8)] = 3
    hidden: Annotated[int, Between(1, 4096)] = 100
    dropout: Annotated[float, Between(0, 0.9)] = 0.0

    @property
    def tower_sizes(self) -> list[int]:
        return [max(1, self.width >> layer_index) for layer_index in range(self.depth)]
