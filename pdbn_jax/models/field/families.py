"""The distribution of a species' next state, given its linear predictor."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class LikelihoodTerms(NamedTuple):
    """Each row's log-likelihood, and its first and negated second derivative with respect to the linear predictor."""

    log_likelihood: Float[Array, " rows"]
    residual: Float[Array, " rows"]
    weight: Float[Array, " rows"]


class Family(Hashable, Protocol):
    """A likelihood that is concave in the linear predictor. It is part of a compilation cache key, so holds no data."""

    def compute_likelihood_terms(self, outcome: Array, linear_predictor: Array) -> LikelihoodTerms: ...

    def compute_mean(self, linear_predictor: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
        """Return the expected outcome, where the linear predictor has a Gaussian error of the given `variance`."""

    def sample_outcome(self, linear_predictor: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...


@dataclass(frozen=True)
class Bernoulli:
    """Presence or absence, with a logit link."""

    def compute_likelihood_terms(self, outcome: Array, linear_predictor: Array) -> LikelihoodTerms:
        minor_odds = jnp.exp(-abs(linear_predictor))  # of the less probable outcome, so that nothing overflows
        log_likelihood = outcome * linear_predictor - jnp.maximum(linear_predictor, 0) - jnp.log1p(minor_odds)
        probability = jnp.where(linear_predictor > 0, 1, minor_odds) / (1 + minor_odds)
        return LikelihoodTerms(log_likelihood, outcome - probability, minor_odds / (1 + minor_odds) ** 2)

    def compute_mean(self, linear_predictor: np.ndarray, variance: np.ndarray | float = 0.0) -> np.ndarray:
        """Use the probit approximation to the logistic-normal integral."""
        logit = linear_predictor / np.sqrt(1 + np.pi / 8 * variance)
        return 1 / (1 + np.exp(-logit.clip(-700)))

    def sample_outcome(self, linear_predictor: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.logistic(size=linear_predictor.shape) < linear_predictor


BERNOULLI = Bernoulli()
