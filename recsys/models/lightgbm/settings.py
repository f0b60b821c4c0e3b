"""The settings of the `lightgbm` model."""

from dataclasses import dataclass
from typing import Annotated

from recsys.errors import make_unknown_name_error
from recsys.models.lightgbm.forest import MAX_LEAVES
from recsys.settings import Between, Section

LOSS_NAMES = ("softmax", "lambdarank", "rank_xendcg")


@dataclass(frozen=True)
class LightGbmSettings(Section):
    """The training table, the boosting schedule and the regularization.

    Attributes:
        loss: One of `LOSS_NAMES`. The last two are LightGBM's own objectives.
        negatives: Number of negatives per purchase.
        rows: Maximum number of training rows. The latest purchases are kept.
        rounds: Number of trees that an epoch adds.
        leaves: Maximum number of leaves of a tree.
        min_leaf_rows: Minimum number of rows in a leaf.
        l2: The L2 penalty on the leaves' values.
        feature_fraction: The fraction of the features that each tree may split on.
    """

    name = "lightgbm"
    loss: str = "softmax"
    negatives: Annotated[int, Between(1, 200)] = 10
    rows: Annotated[int, Between(1000, 100_000_000)] = 1_000_000
    rounds: Annotated[int, Between(1, 1000)] = 20
    lr: Annotated[float, Between(0.001, 1)] = 0.1
    leaves: Annotated[int, Between(2, MAX_LEAVES)] = 31
    min_leaf_rows: Annotated[int, Between(1, 100_000)] = 50
    l2: Annotated[float, Between(0.01, 100_000)] = 10.0
    feature_fraction: Annotated[float, Between(0.01, 1)] = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss not in LOSS_NAMES:
            raise make_unknown_name_error(f"{self.name}.loss", self.loss, LOSS_NAMES)
