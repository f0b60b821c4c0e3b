"""Losses over (purchases, candidates) logits and weights. Column 0 is the purchased item."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

LossFunction = Callable[[Tensor, Tensor], Tensor]  # (logits, weights) -> scalar loss


def compute_pointwise_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """Compute binary cross-entropy (Eq. 10)."""
    labels = torch.zeros_like(logits)
    labels[:, 0].fill_(1)
    return binary_cross_entropy_with_logits(logits, labels, weights, reduction="sum")


def compute_softmax_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """Compute the negative log-likelihood of column 0 among the candidates with nonzero weight."""
    masked_logits = logits.masked_fill(weights == 0, torch.finfo(logits.dtype).min)
    return -masked_logits.log_softmax(dim=1)[:, 0] @ weights.sum(dim=1)


def compute_pairwise_loss(logits: Tensor, weights: Tensor) -> Tensor:
    """Compute the Bayesian personalized ranking loss of the purchase against each negative."""
    return (softplus(logits[:, 1:] - logits[:, :1]) * weights[:, 1:]).sum()


LOSSES: dict[str, LossFunction] = {
    "bce": compute_pointwise_loss,
    "softmax": compute_softmax_loss,
    "bpr": compute_pairwise_loss,
}
