"""Training settings, separate from the trainer so that validating them does not import torch."""

from dataclasses import dataclass
from typing import Annotated

from recsys.errors import make_unknown_name_error
from recsys.settings import Between, Section

LOSS_NAMES = ("auto", "bce", "softmax", "bpr")


@dataclass(frozen=True)
class TrainSettings(Section):
    """Optimization settings.

    Attributes:
        patience: Stop early after this many consecutive epochs without a better validation score.
        negatives: Number of negatives per purchase.
        batch: Maximum number of purchases per step.
    """

    name = "train"
    epochs: Annotated[int, Between(1, 1000)] = 50
    patience: Annotated[int, Between(1, 1000)] = 5
    negatives: Annotated[int, Between(1, 200)] = 4
    lr: Annotated[float, Between(1e-6, 1)] = 0.001
    batch: Annotated[int, Between(1, 100_000)] = 512


@dataclass(frozen=True)
class RankSettings(Section):
    """Extensions to the paper's training procedure.

    Attributes:
        softmax: Use the softmax loss instead of binary cross-entropy.
        average: Span of the exponential moving average of the weights, in steps.
    """

    name = "rank"
    softmax: bool = True
    average: Annotated[int, Between(1, 100_000)] = 100


@dataclass(frozen=True)
class NetworkSettings(Section):
    """The base class of an architecture's section, with the keys that the trainer reads.

    Attributes:
        loss: One of `LOSS_NAMES`. `auto` follows `rank.softmax` if the variant reads that key, and
            is otherwise `bce`.
        weight_decay: AdamW's decoupled weight decay.
    """

    loss: str = "auto"
    weight_decay: Annotated[float, Between(0, 100)] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss not in LOSS_NAMES:
            raise make_unknown_name_error(f"{self.name}.loss", self.loss, LOSS_NAMES)


@dataclass(frozen=True)
class TrainingProcedure:
    """The result of `rank` and an architecture's section. The defaults are the paper's.

    Attributes:
        loss: One of `LOSS_NAMES` other than `auto`.
        average_span: As `RankSettings.average`.
    """

    loss: str = "bce"
    weight_decay: float = 0.0
    average_span: int = 1
