"""β, the typical size of an edge's effect, and its prior."""

from typing import Any

import numpy as np

MIN_BETA = 1.0  # so that the prior of an effect has little mass near 0, where weak confounding lies
BETA_PRECISION = 1.0  # of the half-normal prior on β − MIN_BETA


def compute_beta_coefficients(beta: Any, xp: Any = np) -> Any:
    """Return (1, β, −β²/2), the coefficients of a parent set's three features. `xp` is NumPy or `jax.numpy`."""
    return xp.stack([xp.ones_like(beta), beta, -0.5 * beta**2])


def compute_sign_correction(signed_mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return the change in log-evidence from constraining an effect to its edge's sign. `signed_mean` is sign · mean.

    Without it, the tail of the Gaussian prior lets an edge with the wrong sign replace a forbidden one.
    """
    return -0.5 * np.minimum(signed_mean, 0) ** 2 / np.maximum(variance, 1e-12)


def compute_beta_log_prior(beta: Any) -> Any:
    return -0.5 * BETA_PRECISION * (beta - MIN_BETA) ** 2
