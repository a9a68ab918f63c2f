"""The field model in the form that the posterior sampler takes."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.models.field.beta import MIN_BETA, compute_beta_coefficients, compute_beta_log_prior
from pdbn_jax.search.candidate_pool import CandidatePool

MIN_START_EXCESS = 0.15  # of β over MIN_BETA: an estimate on that bound would give z = −∞


@dataclass(frozen=True)
class FieldParameterization:
    """z is log(β − MIN_BETA). The model's variance parameters stay at their estimates."""

    def compute_coefficients(
        self, z: Float[Array, " 1"], indices: Int[Array, " features"]
    ) -> Float[Array, " features"]:
        return compute_beta_coefficients(MIN_BETA + jnp.exp(z[0]), jnp)[indices]

    def compute_log_prior(self, z: Float[Array, " 1"]) -> Float[Array, ""]:
        """The prior on β − MIN_BETA is half-normal, and z is the log Jacobian."""
        return z[0] + compute_beta_log_prior(MIN_BETA + jnp.exp(z[0]))

    def unpack_parameters(self, z: Float[np.ndarray, "*draws 1"]) -> dict[str, Float[np.ndarray, "*draws"]]:
        return {"beta": MIN_BETA + np.exp(z[..., 0])}


def build_integrand(pool: CandidatePool, beta: float) -> Integrand:
    """Return the integrand around the estimate `beta`.

    It counts as complete, because the field model's edge probabilities are always defined over its pool.
    """
    mode = np.log([max(MIN_START_EXCESS, beta - MIN_BETA)])
    return Integrand(pool, FieldParameterization(), pool.feature_indices, mode, is_complete=True)
