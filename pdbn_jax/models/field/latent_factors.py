"""Latent local factors: unmeasured drivers that vary within a site over time, and act on many species.

An edge acts with a lag, but a driver acts on all its species at once. So drivers appear as correlation between the
species' innovations at one time. The factors' scores at t then serve as covariates of the transition from t.
"""

import numpy as np
from jaxtyping import Bool, Float

MIN_SPECIES = 10  # among fewer, a factor cannot be distinguished from the interactions themselves
SPECIES_PER_FACTOR = 5
DEGREES_OF_FREEDOM_PER_FACTOR = 25
MAX_FACTORS = 8
MIN_SUM_OF_SQUARES = 2.0  # of a species' residual state: with less, it changes too rarely to contribute
MIN_EFFECTIVE_SPECIES = 3.0  # a factor that loads on fewer is a coincidence, or a shared parent
SCORE_SD = 0.5  # that of a balanced binary covariate
TRACY_WIDOM_QUANTILE = 2.0  # the 99th percentile


def estimate_factor_weights(
    before: Float[np.ndarray, "species rows"],
    after: Float[np.ndarray, "species rows"],
    is_observed: Bool[np.ndarray, "species rows"],
    degrees_of_freedom: int,
) -> Float[np.ndarray, "species factors"] | None:
    """Return the matrix that maps residual states to scores with sd SCORE_SD, or None if unidentifiable.

    `before` and `after` are the residualized states at the two ends of each transition.
    """
    before_squares = np.square(before).sum(1, dtype=float)
    autoregression = (before * after).sum(1) / before_squares.clip(1e-9)
    innovations = (after - autoregression[:, None] * before) * is_observed
    innovation_squares = np.square(innovations).sum(1)
    is_varying = np.minimum(before_squares, innovation_squares) >= MIN_SUM_OF_SQUARES
    species_count = int(is_varying.sum())
    max_count = min(
        MAX_FACTORS, species_count // SPECIES_PER_FACTOR, degrees_of_freedom // DEGREES_OF_FREEDOM_PER_FACTOR
    )
    if species_count < MIN_SPECIES or max_count < 1:
        return None

    standardized = innovations[is_varying] / np.sqrt(innovation_squares[is_varying, None])
    eigenvalues, loadings = _compute_principal_components(standardized, max_count)
    is_factor = eigenvalues > _compute_noise_threshold(species_count, degrees_of_freedom)
    is_factor &= 1 / (loadings**4).sum(0) >= MIN_EFFECTIVE_SPECIES
    weights = np.zeros((len(before), is_factor.sum()))
    weights[is_varying] = loadings[:, is_factor] / np.sqrt(before_squares[is_varying, None])
    return SCORE_SD * weights / (weights.T @ before).std(1)


def _compute_principal_components(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` leading eigenvalues and eigenvectors of `matrix @ matrix.T`, from the smaller Gram matrix."""
    is_wide = matrix.shape[0] <= matrix.shape[1]
    eigenvalues, vectors = np.linalg.eigh(matrix @ matrix.T if is_wide else matrix.T @ matrix)
    eigenvalues, vectors = eigenvalues[::-1][:count], vectors[:, ::-1][:, :count]
    return eigenvalues, vectors if is_wide else matrix @ vectors / np.sqrt(eigenvalues.clip(1e-9))


def _compute_noise_threshold(species_count: int, sample_size: int) -> float:
    """Return an upper quantile of the largest eigenvalue of independent species' correlations (Johnstone, 2001)."""
    roots = np.sqrt([species_count, sample_size])
    return float(roots.sum() ** 2 + TRACY_WIDOM_QUANTILE * roots.sum() * (1 / roots).sum() ** (1 / 3)) / sample_size
