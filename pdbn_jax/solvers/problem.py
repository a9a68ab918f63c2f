"""The input and the output of a structure step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InfeasibleError, format_names
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.scorer import Scorer, SearchResult
from pdbn_jax.solvers.coupling import Coupling


@dataclass(frozen=True, eq=False)
class Problem[ModelScorer: Scorer[Any, Any] = Any]:
    """Choose one parent set per species, to maximize the total score net of `costs`, subject to `coupling`.

    Attributes:
        state: the scorer's warm-start state.
        warm_start: the solver's, from its previous `Solution`. None is a cold start.
    """

    scorer: ModelScorer
    costs: EdgeCosts
    coupling: Coupling = field(default_factory=Coupling)
    state: Any = None
    warm_start: Any = None

    @property
    def runtime(self) -> Runtime:
        return self.scorer.runtime

    @property
    def required_sets(self) -> ParentSets:
        """The network that has only the required edges."""
        return ParentSets.from_links(self.costs.required, len(self.scorer.species))

    def find_best_sets(
        self, theta: Any, top_k: float = 1, max_regret: float = np.inf, costs: EdgeCosts | None = None
    ) -> tuple[SearchResult, Self]:
        """Return the scorer's best sets under `costs`, by default this problem's, and the problem in its new state."""
        result = self.scorer.find_best_sets(theta, costs or self.costs, self.state, top_k, max_regret)
        return result, replace(self, state=result.state)

    def resume_from(self, solution: Solution) -> Self:
        """Return this problem with the warm starts that `solution` left."""
        return replace(self, state=solution.state, warm_start=solution.warm_start)

    def compute_net_scores(self, theta: Any, sets: ParentSets) -> Float[np.ndarray, " sets"]:
        return self.scorer.score_sets(theta, sets, self.state) - self.costs.compute_set_costs(sets)

    def build_infeasible_error(self, targets: Iterable[int], is_proven: bool = False) -> InfeasibleError:
        """Return the error for species with no feasible set: certain if `is_proven` or the scorer is exhaustive."""
        scorer = self.scorer
        scope, remedy = (
            ("", "") if is_proven or scorer.exhaustive else (" that screening found", ", search exhaustively")
        )
        return InfeasibleError(
            f"No allowed set of at most {scorer.max_parents} parents{scope} can explain "
            f"{format_names(scorer.species[target] for target in targets)}: under each set, an observed transition has "
            f"probability 0. Allow more parents (max_parents){remedy}, loosen any knowledge, or use another model."
        )


class SpeciesScores(NamedTuple):
    """By species: its set's net score, an upper bound on that of its allowed sets, and its branch-and-bound nodes."""

    objective: Float[np.ndarray, " species"]
    bound: Float[np.ndarray, " species"]
    nodes: Int[np.ndarray, " species"]


@dataclass(frozen=True, eq=False)
class Solution:
    """A network, as one parent set per species.

    Attributes:
        bound: an upper bound on the objective of every allowed network. It is infinite if none is known.
        is_proven: whether `objective` reaches `bound`.
        nodes: the number of branch-and-bound nodes.
        edge_weights: a relaxation's fractional edges.
        expected_counts: the features of a fractional network. If they are given, `objective` is that network's, and
            the parameter step uses them instead of `sets`.
        state: the scorer's warm-start state for the next step.
        warm_start: the solver's.
        species_scores: the terms of the objective and the bound. Every `Solver` gives them.
    """

    sets: ParentSets
    objective: float
    bound: float
    is_proven: bool
    nodes: int = 0
    edge_weights: EdgeValues | None = None
    expected_counts: Float[np.ndarray, " coefficients"] | None = None
    state: Any = None
    species_scores: SpeciesScores | None = None
    warm_start: Any = None

    @classmethod
    def from_species_scores(cls, sets: ParentSets, scores: SpeciesScores, tolerance: float, **fields: Any) -> Self:
        """Return the solution of a problem that separates by species. Within `tolerance` of its bound it is proven."""
        scores = scores._replace(bound=np.maximum(scores.objective, scores.bound))
        objective, bound = float(scores.objective.sum()), float(scores.bound.sum())
        is_proven = -np.inf < bound <= objective + tolerance
        return cls(sets, objective, bound, is_proven, int(scores.nodes.sum()), species_scores=scores, **fields)


type SolveFunction = Callable[[Problem, Any, ParentSets | None], Solution]
"""Maps a problem, θ and the current network, if any, to a network that is at least as good."""


@dataclass(frozen=True)
class Solver:
    """A structure step and its capabilities.

    Attributes:
        searches_sets: whether it chooses among the scorer's best sets, so that restarts can run on a pool of them.
        supports_coupling: whether it honours constraints that couple species.
        rounding: for a solver whose networks stay fractional, the step that makes the last one integral.
        gives_probabilities: whether its `edge_weights` are probabilities. A fit then takes its edge probabilities and
            its pool from the solver, and `rounding` is a structure step in its own right.
    """

    name: str
    solve: SolveFunction
    searches_sets: bool = False
    supports_coupling: bool = False
    rounding: SolveFunction | None = None
    gives_probabilities: bool = False
