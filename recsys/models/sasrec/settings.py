"""SASRec's settings, separate from the network so that validating them does not import torch."""

from dataclasses import dataclass
from typing import Annotated

from recsys.models.settings import NetworkSettings
from recsys.settings import Between

SUMMARY = "self-attention over the user's latest purchases"


@dataclass(frozen=True)
class SasrecSettings(NetworkSettings):
    """The sizes of SASRec.

    Attributes:
        history: The number of latest purchases in a sequence.
        head_size: The width of an attention head. An embedding has `heads` times as many numbers.
        id_dropout: The probability of training on an item's text alone, as for a cold item.
    """

    name = "sasrec"
    history: Annotated[int, Between(1, 500)] = 20
    heads: Annotated[int, Between(1, 16)] = 2
    head_size: Annotated[int, Between(1, 256)] = 16
    depth: Annotated[int, Between(1, 8)] = 1
    dropout: Annotated[float, Between(0, 0.9)] = 0.2
    id_dropout: Annotated[float, Between(0, 1)] = 0.5
