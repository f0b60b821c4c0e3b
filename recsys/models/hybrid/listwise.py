"""A linear ranker trained with a listwise softmax loss over each user's impressions."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Bools, Floats, Ints
from recsys.settings import Between, Section


@dataclass(frozen=True)
class LearningSettings(Section):
    """Ranker settings. `penalty` is the L2 coefficient.

    Features are not rescaled, which would allow a very large weight on a rare feature. They are
    already logarithms or fractions.
    """

    name = "learn"
    penalty: Annotated[float, Between(1e-6, 10**9)] = 1.0


def fit_listwise_weights(
    features: Floats, accepted: Bools, list_offsets: Ints, settings: LearningSettings
) -> Floats:
    """Fit one weight per feature. Every list has equal weight in the loss, as it does in MAP.

    Args:
        features: (impressions, features).
        accepted: (impressions,) labels. Every list must have an accepted impression.
        list_offsets: The first row of each list.
        settings: The regularization strength.
    """
    from scipy.optimize import minimize  # slow to import, and serving does not need it

    list_sizes = np.diff(list_offsets, append=len(accepted))
    targets = accepted / np.add.reduceat(accepted.astype(float), list_offsets).repeat(list_sizes)
    centered_features = features - features.mean(axis=0)

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        log_probs = centered_features @ weights
        log_probs -= np.maximum.reduceat(log_probs, list_offsets).repeat(list_sizes)
        log_probs -= np.log(np.add.reduceat(np.exp(log_probs), list_offsets)).repeat(list_sizes)
        penalty_term = settings.penalty * weights
        gradient = (np.exp(log_probs) - targets) @ centered_features + 2 * penalty_term
        return float(penalty_term @ weights - targets @ log_probs), gradient

    initial_weights = np.zeros(features.shape[1])
    solution = minimize(compute_loss_and_gradient, initial_weights, jac=True, method="L-BFGS-B")
    weights: Floats = solution.x
    return weights
