"""The `ilp-original` and `ilp-compact` solvers: one integer program per species, and no enumeration."""

from typing import Any

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.milp.bounds import compute_closed_form_bounds
from pdbn_jax.models.count.milp.compact import COMPACT
from pdbn_jax.models.count.milp.formulation import Formulation, solve_subproblems
from pdbn_jax.models.count.milp.incumbent import Incumbent
from pdbn_jax.models.count.milp.original import ORIGINAL
from pdbn_jax.solvers.problem import Problem, Solution, SpeciesScores

FORMULATIONS: dict[str, Formulation] = {"ilp-compact": COMPACT, "ilp-original": ORIGINAL}


def solve_compact(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    return _solve_formulation("ilp-compact", problem, theta, current)


def solve_original(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    return _solve_formulation("ilp-original", problem, theta, current)


def _solve_formulation(solver: str, problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    subproblems = FORMULATIONS[solver].build_subproblems(problem, theta, solver)
    results = solve_subproblems(problem, FORMULATIONS[solver], subproblems, "optimal")
    incumbent = Incumbent(problem, theta, current)
    incumbent.update_from_integer_solutions(results)
    is_optimal = np.array([result.is_optimal for result in results])
    incumbent.run_greedy_fallback(np.flatnonzero(~is_optimal))
    # The scores are exact, whereas the backend's bound is accurate only to its tolerances.
    scores = incumbent.scores
    bounds = compute_closed_form_bounds(problem, subproblems[0].table)
    bounds = np.where(is_optimal, scores, np.minimum(bounds, [result.bound for result in results]))
    node_counts = np.array([result.node_count for result in results])
    return Solution.from_species_scores(incumbent.sets, SpeciesScores(scores, bounds, node_counts), 0.0)
