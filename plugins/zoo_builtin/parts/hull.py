"""What no mix of classes explains."""

import numpy as np
from scipy.optimize import nnls

HEAVY = 10.0
"""The weight of the equation that makes the shares sum to 1."""


def beyond_hull(means: np.ndarray, point: np.ndarray) -> np.ndarray:
    """The way to a point from the nearest mix of the classes' means, which are about 1 long."""
    rows = np.vstack([means.T, np.full(len(means), HEAVY)])
    return point - nnls(rows, [*point, HEAVY], maxiter=30 * len(means))[0] @ means
