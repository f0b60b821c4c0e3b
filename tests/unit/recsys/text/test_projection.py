import numpy as np
import pytest

from recsys.text.projection import fit_projection


def make_sample(rank):
    """Return (2000, 12) points of a `rank`-dimensional subspace, and their coordinates in it."""
    rng = np.random.default_rng(1)
    coordinates = rng.standard_normal((2000, rank)) * np.geomspace(10, 1, rank)
    basis = np.linalg.qr(rng.standard_normal((12, rank))).Q
    return coordinates @ basis.T + 3, coordinates


def test_fit_projection_whitens_largest_components():
    sample, coordinates = make_sample(6)

    projected = sample @ fit_projection([sample], 2)

    np.testing.assert_allclose(np.cov(projected.T), np.eye(2), atol=0.01)
    correlations = np.corrcoef(projected.T, coordinates.T)[:2, 2:]
    np.testing.assert_allclose((correlations**2).sum(axis=0), [1, 1, 0, 0, 0, 0], atol=0.02)


def test_fit_projection_limits_gain_of_underestimated_direction():
    sample = np.array([[1, 0], [-1, 0], [0, 0.001]])

    assert np.linalg.norm(fit_projection([sample], 2), 2) < 3  # over 2,000 with no shrinkage


def test_fit_projection_rotates_onto_targets():
    sample, coordinates = make_sample(4)

    projected = sample @ fit_projection([sample], 4, coordinates)

    assert np.corrcoef(projected.T, coordinates.T).diagonal(4).min() > 0.99


def test_fit_projection_ignores_row_order_with_fewer_rows_than_size():
    sample = make_sample(6)[0][:3]

    np.testing.assert_allclose(
        fit_projection([sample], 8), fit_projection([sample[::-1]], 8), atol=1e-6
    )


@pytest.mark.parametrize("row_count", [0, 1])
def test_fit_projection_returns_zeros_without_variance(row_count):
    assert fit_projection([np.ones((row_count, 5))], 2).tolist() == [[0, 0]] * 5
