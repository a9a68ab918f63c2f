"""What a model supplies to the EM driver and to `train`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.search.candidate_pool import CandidatePool
from pdbn_jax.solvers.problem import Problem, Solution, Solver


@dataclass(frozen=True)
class TrainingOptions:
    """The validated options of `learn` that control the search."""

    solver: Solver
    edge_penalty: float | None
    restarts: int | None
    knowledge: Knowledge
    seed: int
    start: ParentSets | Mapping[str, float | None] | None
    max_iterations: int


@dataclass(frozen=True, eq=False)
class Initialization:
    """The starting values of θ, the allowed network that the first is fitted to, if any, and the scorer's state."""

    starts: Sequence[Any]
    current: ParentSets | None = None
    state: Any = None


@dataclass(frozen=True, eq=False)
class PoolSearch:
    """A pool of candidate sets, the values of θ to start EM on it from, and the scorer's and solver's warm starts."""

    pool: CandidatePool
    starts: Sequence[Any]
    state: Any
    warm_start: Any = None


@dataclass(frozen=True, eq=False)
class PoolEstimate:
    """θ, the edge prior's parameters φ, their log-posterior with the pool summed out, and each set's probability."""

    theta: Any
    phi: Float[np.ndarray, " prior_parameters"]
    log_posterior: float
    probabilities: Float[np.ndarray, " sets"]


@dataclass(frozen=True, eq=False)
class EmRound:
    """One search for a pool, with the estimates before and after EM on it."""

    index: int
    search: PoolSearch
    initial: PoolEstimate
    final: PoolEstimate


@dataclass(frozen=True, eq=False)
class ParameterEstimate:
    """The parameters for one network, by name, and what else the model keeps of a fit.

    Attributes:
        predictor_state: the arrays, besides the parameters, that forecasts need.
        notes: sentences on what was left out or assumed.
    """

    parameters: dict[str, float]
    standard_errors: dict[str, float]
    log_likelihood: float
    predictor_state: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Estimator(Protocol):
    """The model-specific steps of one fit.

    Attributes:
        has_sufficient_statistics: whether a set's features are valid at every θ. If not, they are an expansion around
            the θ of their search: EM then ends at that θ, and a single structure step replaces the alternation.
        is_pool_complete: whether the pool holds every feasible set.
        max_rounds: the maximum number of searches for a pool.
        max_pool_iterations: the maximum number of EM iterations on one pool.
        edge_margin: the log-odds, beyond the learnt prior's, that an edge needs to enter the network.
        sparsity_weight: the number of edgeless pseudo-species, per real one, in the estimate of the prior odds.
    """

    has_sufficient_statistics: bool
    is_pool_complete: bool
    max_rounds: int
    max_pool_iterations: int
    edge_margin: float
    sparsity_weight: float

    def init_parameters(self, problem: Problem) -> Initialization: ...

    def search_pool(self, problem: Problem, starts: Sequence[Any], previous: EmRound | None) -> PoolSearch:
        """Find the sets that carry the posterior's mass at `starts` and `problem.costs`."""

    def compute_log_prior(self, theta: Any) -> float:
        """Return the log-density, up to a constant, that `Scorer.fit_expected_features` adds to the log-likelihood."""

    def finish_round(self, current: EmRound, previous: EmRound | None) -> tuple[Any, bool]:
        """Return θ for the next search, and whether EM has converged."""

    def summarize_fit(self, problem: Problem, theta: Any, solution: Solution, em: EmRound | None) -> ParameterEstimate:
        """Describe the final parameters. `em` is the last round, if EM ran."""

    def build_integrand(self, pool: CandidatePool, theta: Any) -> Integrand: ...
