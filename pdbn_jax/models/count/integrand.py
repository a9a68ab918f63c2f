"""A count model in the form that the posterior sampler takes."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jaxtyping import Array, Bool, Float

from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.likelihood import Events, compute_log_probability
from pdbn_jax.models.count.parameter_step import MAX_START_LOGIT
from pdbn_jax.search.candidate_pool import CandidatePool

UNBOUNDED_PRIOR_SCALE = 2.5  # the standard deviation of z's prior, for a parameter with an infinite bound


@dataclass(frozen=True)
class CountParameterization:
    """θ is `model.to_constrained(z)`. A feature counts one event, and its coefficient is the log-probability."""

    model: CountDefinition

    @property
    def is_bounded(self) -> Bool[np.ndarray, " parameters"]:
        return np.isfinite(list(self.model.bounds.values())).all(1)

    def compute_coefficients(self, z: Float[Array, " parameters"], events: Events) -> Float[Array, " features"]:
        theta = self.model.unpack_parameters(self.model.to_constrained(z))
        return compute_log_probability(self.model, theta, events)

    def compute_log_prior(self, z: Float[Array, " parameters"]) -> Float[Array, ""]:
        """The prior is uniform in θ between finite bounds, and otherwise Gaussian in z."""
        log_jacobian = nn.log_sigmoid(z) + nn.log_sigmoid(-z)
        return jnp.where(self.is_bounded, log_jacobian, -0.5 * (z / UNBOUNDED_PRIOR_SCALE) ** 2).sum()

    def unpack_parameters(self, z: Float[np.ndarray, "*draws parameters"]) -> dict[str, Float[np.ndarray, "*draws"]]:
        return self.model.unpack_parameters(np.moveaxis(self.model.to_constrained(z, np), -1, 0))


def build_integrand(
    model: CountDefinition,
    events: Events,
    pool: CandidatePool,
    theta: Float[np.ndarray, " parameters"],
    is_complete: bool,
) -> Integrand:
    """Return the integrand around the estimate `theta`. `pool.feature_indices` are indices into `events`."""
    parameterization, z = CountParameterization(model), model.to_unconstrained(theta)
    mode = np.where(parameterization.is_bounded, z.clip(-MAX_START_LOGIT, MAX_START_LOGIT), z)
    pool_events = jax.tree.map(lambda leaf: leaf[pool.feature_indices], events)
    return Integrand(pool, parameterization, pool_events, mode, is_complete)
