"""A few columns in place of `Requests.context`, which may have tens of thousands."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from recsys.arrays import Floats
from recsys.models.requests import Requests

MAX_CONTEXT_COLUMNS = 16
MAX_FITTED_SEGMENTS = 128


@dataclass(frozen=True, eq=False)
class ContextProjection:
    """The affine map `(context - mean) @ weights`, with (width,) and (width, columns) arrays."""

    mean: Floats
    weights: Floats

    @classmethod
    def from_requests(cls, batches: Iterable[Requests]) -> "ContextProjection":
        """Fit to the contexts of up to `MAX_FITTED_SEGMENTS` evenly spaced segments."""
        by_segment = list({requests.time: requests for requests in batches}.values())
        stride = -(-len(by_segment) // MAX_FITTED_SEGMENTS)
        return cls.from_contexts(np.array([requests.context for requests in by_segment[::stride]]))

    @classmethod
    def from_contexts(cls, contexts: Floats) -> "ContextProjection":
        """Keep narrow (segments, width) `contexts`, and else their first principal components.

        Columns are standardized first, since each signal has its own scale.
        """
        width = contexts.shape[1]
        if width <= MAX_CONTEXT_COLUMNS:
            return cls(np.zeros(width), np.eye(width))
        mean = contexts.mean(axis=0, dtype=np.float64)
        deviations = contexts.std(axis=0, dtype=np.float64)
        scales = np.divide(1, deviations, out=np.zeros(width), where=np.ptp(contexts, axis=0) > 0)
        _, singular_values, axes = np.linalg.svd((contexts - mean) * scales, full_matrices=False)
        # An axis beyond the rank would give trees only rounding errors to split on.
        axes = axes[singular_values > 1e-6 * singular_values[0]][:MAX_CONTEXT_COLUMNS]
        return cls(mean, np.ascontiguousarray((axes * scales).T))

    def compute_features(self, requests: Requests) -> Floats:
        """Return `requests.features`, with the projection in place of the context."""
        return requests.stack_features(self.project_context(requests))

    def project_context(self, requests: Requests) -> Floats:
        projected: Floats = (requests.context - self.mean) @ self.weights
        return projected.astype(np.float32)
