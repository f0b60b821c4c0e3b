"""The selection and weighting of an ensemble's members from their validation scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize

from recsys.arrays import Bools, Floats
from recsys.evaluation.candidates import CandidateBatch

MIN_GAIN = 5e-4  # in log-likelihood per request
# The first member can't be dropped, since it decides whether the ensemble reads the stream.
MIN_FIRST_WEIGHT = 0.05


@dataclass(frozen=True)
class ValidationScores:
    """Several models' scores for the same requests.

    Attributes:
        margins: (models, requests, candidates) scores minus the purchased item's, over `scales`.
        valid_mask: (requests, candidates), False for padding.
        scales: (models,) root mean square of the margins, so that weights have one magnitude.
    """

    margins: Floats
    valid_mask: Bools
    scales: Floats

    @classmethod
    def from_batches(cls, batches: Sequence[CandidateBatch], scores: Sequence[Floats]) -> Self:
        """Take (models, requests, candidates) `scores` of each batch's `sorted_candidates`."""
        candidates = [batch.sorted_candidates for batch in batches]
        valid_mask = np.concatenate([batch.valid_mask for batch in candidates])
        columns = np.concatenate([batch.purchased_columns for batch in candidates])
        margins = np.concatenate(scores, axis=1)
        margins -= np.take_along_axis(margins, columns[None, :, None], axis=2)
        scales = np.sqrt(np.mean(margins**2, axis=(1, 2), where=valid_mask))
        scales[scales == 0] = 1
        return cls((margins / scales[:, None, None]).astype(np.float32), valid_mask, scales)

    def fit_weights(self, members: Sequence[int], start: Floats) -> tuple[Floats, float]:
        """Return the weights of `members` that minimize the softmax loss, and that loss."""
        margins = self.margins[list(members)]

        def compute_loss(weights: Floats) -> tuple[float, Floats]:
            logits = np.tensordot(weights.astype(np.float32), margins, 1)
            logits[~self.valid_mask] = -np.inf
            peaks = logits.max(axis=1, keepdims=True)
            odds = np.exp(logits - peaks)
            totals = odds.sum(axis=1, keepdims=True)
            gradient = np.tensordot(margins, odds / totals, 2).astype(np.float64) / len(totals)
            return float(np.mean(peaks + np.log(totals), dtype=np.float64)), gradient

        bounds = [(MIN_FIRST_WEIGHT, None)] + [(0, None)] * (len(members) - 1)
        result = minimize(compute_loss, start, jac=True, bounds=bounds, tol=1e-5)
        return result.x, float(result.fun)


def select_members(
    scores: ValidationScores, max_members: int, is_affordable: Callable[[Sequence[int]], bool]
) -> dict[int, float]:
    """Add to model 0, one at a time, the affordable model that lowers the softmax loss most.

    Args:
        scores: The scores of every candidate model.
        max_members: The maximum number of models to select.
        is_affordable: Returns whether an ensemble of the given models is within the budget.

    Returns:
        The positive weight of each member's raw scores, by index in the order of selection.
    """
    members = [0]
    weights, loss = scores.fit_weights(members, np.ones(1))
    remaining = list(range(1, len(scores.margins)))
    while remaining and len(members) < max_members:
        start = np.append(weights * len(members), weights.sum()) / (len(members) + 1)
        fits = {model: scores.fit_weights([*members, model], start) for model in remaining}
        # A gain shrinks and the cost grows with each member, so no model needs a second chance.
        remaining = [model for model in remaining if loss - fits[model][1] >= MIN_GAIN]
        remaining.sort(key=lambda model: fits[model][1])
        while remaining:
            model = remaining.pop(0)
            if is_affordable([*members, model]):
                members.append(model)
                weights, loss = fits[model]
                break
    return {
        model: float(weight / scores.scales[model])
        for model, weight in zip(members, weights, strict=True)
        if weight > 0
    }
