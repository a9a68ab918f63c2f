"""What a model must provide for its posterior to be sampled."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from jaxtyping import Array, Float

from pdbn_jax.search.candidate_pool import CandidatePool


class Parameterization(Hashable, Protocol):
    """A model as pure functions of its unconstrained parameters z.

    It is part of a compilation cache key. So instances for the same model must compare equal, and must hold no data.
    """

    def compute_coefficients(self, z: Float[Array, " parameters"], feature_data: Any) -> Float[Array, " features"]:
        """Return one coefficient for each row of `feature_data`."""

    def compute_log_prior(self, z: Float[Array, " parameters"]) -> Float[Array, ""]:
        """Return the log prior density of z, up to a constant."""

    def unpack_parameters(self, z: Float[np.ndarray, "*draws parameters"]) -> dict[str, Float[np.ndarray, "*draws"]]:
        """Return the model's constrained parameters, by name."""


@dataclass(frozen=True, eq=False)
class Integrand:
    """A model whose parent sets have the log-likelihoods `pool.features @ compute_coefficients(z, feature_data)`.

    Attributes:
        feature_data: a pytree of vectors, each with one entry for each column of `pool.features`.
        mode: a z at or near the posterior mode.
        is_complete: whether the pool holds every feasible parent set.
    """

    pool: CandidatePool
    parameterization: Parameterization
    feature_data: Any
    mode: Float[np.ndarray, " parameters"]
    is_complete: bool
