"""The linear map from embeddings to the narrower vectors that signals and models read."""

from collections.abc import Sequence

import numpy as np

from recsys.arrays import Floats

MAX_FITTED_ROWS = 50_000  # of each sample
MIN_RELATIVE_VARIANCE = 1e-8  # a direction with less is rounding noise
RANDOM_ROTATION_WEIGHT = 1e-3


def fit_projection(samples: Sequence[Floats], size: int, targets: Floats | None = None) -> Floats:
    """Return a (width, size) matrix that whitens the principal subspace of `samples`.

    Whitening keeps a few dominant directions from deciding every cosine. It is followed by a fixed
    random rotation, which makes the result independent of LAPACK's choice of eigenvectors.

    Args:
        samples: (rows, width) arrays. Each is centered separately, and they have equal weights.
        size: The maximum dimension of the subspace.
        targets: (rows, size) vectors for the rows of the first sample. If given, the rotation is
            the one that best matches them (orthogonal Procrustes).
    """
    width = samples[0].shape[1]
    covariance = np.zeros((width, width))
    for sample in filter(len, samples):
        centered = _center_subsample(sample)
        covariance += centered.T @ centered / len(centered)
    variances, axes = np.linalg.eigh(covariance)  # in ascending order
    kept = np.flatnonzero(variances > max(MIN_RELATIVE_VARIANCE * variances[-1], 0))[-size:]
    # With few rows the smallest variances are underestimates, which would amplify new rows.
    shrinkage = variances[kept].sum() / max(sum(map(len, samples)), 1)
    basis = axes[:, kept] / np.sqrt(variances[kept] + shrinkage)

    alignment = basis.T @ np.random.default_rng(0).standard_normal((width, size))
    if targets is not None and len(targets):
        cross_covariance = (_center_subsample(samples[0]) @ basis).T @ _center_subsample(targets)
        if scale := np.linalg.norm(cross_covariance):
            # The random term decides the directions that `targets` leave undetermined.
            alignment *= RANDOM_ROTATION_WEIGHT / np.linalg.norm(alignment)
            alignment += cross_covariance / scale
    left, _, right = np.linalg.svd(alignment, full_matrices=False)
    return np.asarray(basis @ left @ right, np.float32)


def _center_subsample(rows: Floats) -> Floats:
    subsample = rows[:: -(-len(rows) // MAX_FITTED_ROWS)].astype(np.float64)
    return np.asarray(subsample - subsample.mean(axis=0))
