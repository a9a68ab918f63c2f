"""The interface between solvers and a model that is bound to a survey."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.search.top_k import RankedSets


@dataclass(frozen=True, eq=False)
class SearchResult[State]:
    """The best sets that a search found, and what it proved about the others.

    Attributes:
        state: the warm start for the next search.
        open_bounds: an upper bound on the net score of every set that the search neither ranked nor ruled out. It is −∞
            where the search is complete, and +∞ where nothing is known.
        node_counts: the number of branch-and-bound nodes.
    """

    ranked: RankedSets
    state: State | None
    open_bounds: Float[np.ndarray, " species"]
    node_counts: Int[np.ndarray, " species"]

    @property
    def is_complete(self) -> bool:
        return bool((self.open_bounds == -np.inf).all())


class Scorer[Theta, State](Protocol):
    """Scores parent sets. The model defines the types of its parameters θ and of its warm-start state.

    No result depends on an earlier call, except through `state`, which is never modified. None is a cold start.

    Attributes:
        species: the names, sorted.
        exhaustive: whether `find_best_sets` covers every set, unless it is cancelled.
    """

    species: tuple[str, ...]
    labels: tuple[str, ...]
    transitions: Transitions
    max_parents: int
    exhaustive: bool
    runtime: Runtime

    @property
    def approximation(self) -> str | None:
        """Why `compute_edge_marginals` is not exact, or None if it is."""

    def parse_parameters(self, parameters: Mapping[str, float | None]) -> Theta:
        """Validate a user's parameters, given by name."""

    def find_best_sets(
        self, theta: Theta, costs: EdgeCosts, state: State | None, top_k: float = 1, max_regret: float = np.inf
    ) -> SearchResult[State]:
        """Return each species' `top_k` feasible sets among those within `max_regret` of its best."""

    def compute_edge_marginals(self, theta: Theta, costs: EdgeCosts, state: State | None) -> EdgeMarginals:
        """Return each edge's probability, when a set's probability is proportional to exp(score − costs)."""

    def score_sets(self, theta: Theta, sets: ParentSets, state: State | None) -> Float[np.ndarray, " sets"]:
        """Return the log-likelihood of each set's target, before costs."""

    def fit_parameters(self, theta: Theta, sets: ParentSets, state: State | None) -> Theta:
        """Return the best θ for the network `sets`, starting from `theta`."""

    def compute_coefficients(self, theta: Theta) -> Float[np.ndarray, " coefficients"]:
        """Return the vector whose dot product with a set's features, as in a `CandidatePool`, is its score."""

    def fit_expected_features(self, theta: Theta, features: Float[np.ndarray, " coefficients"]) -> Theta:
        """Return the best θ for features summed over species and averaged over sets: the M step of EM."""

    def explain_infeasibility(self, theta: Theta) -> str:
        """Return a sentence on why `theta` itself may make every network infeasible, or ""."""
