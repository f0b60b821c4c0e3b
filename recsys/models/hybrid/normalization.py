"""The poster's normalization functions f, n and g."""

import numpy as np
from scipy.special import expit

from recsys.arrays import Floats


def saturate(x: Floats) -> Floats:
    """Compute f(x) = 2 / (1 + e^-x) - 1, which increases from 0 to 1 for x ≥ 0."""
    return np.tanh(x / 2)


def decay(x: Floats) -> Floats:
    """Compute n(x) = 2 / (1 + e^x), which decreases from 1 to 0 for x ≥ 0."""
    decayed: Floats = 2 * expit(-x)
    return decayed


def saturate_scaled(x: Floats, sharpness: float) -> Floats:
    """Compute g(x, y) = f(xy) / f(y) with y = `sharpness`. A larger y saturates at a smaller x."""
    return saturate(x * sharpness) / saturate(np.asarray(sharpness))
