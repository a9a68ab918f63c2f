"""The prior over networks that a given edge penalty defines."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.edge_costs import EdgeCosts


@dataclass(frozen=True, eq=False)
class FixedPrior:
    """Edges have prior odds exp(−cost). It has the interface of `EdgePrior`, with an empty φ."""

    costs: EdgeCosts

    @property
    def mean(self) -> Float[np.ndarray, " 0"]:
        return np.zeros(0)

    def get_edge_classes(self, sets: ParentSets) -> Float[np.ndarray, " sets"]:
        """Return each set's cost, which is all that `compute_log_weights` needs."""
        return self.costs.compute_set_costs(sets)

    def compute_log_weights(self, phi: np.ndarray, set_costs: np.ndarray) -> Float[np.ndarray, " sets"]:
        return -set_costs

    def compute_log_density(self, phi: np.ndarray) -> float:
        return 0.0

    def compute_log_normalizer(self, phi: np.ndarray) -> float:
        """Return 0: the normalizer is a constant."""
        return 0.0

    def fit_parameters(self, phi: np.ndarray, set_costs: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return phi

    def to_edge_costs(self, phi: np.ndarray) -> EdgeCosts:
        return self.costs
