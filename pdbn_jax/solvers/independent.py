"""The `search` solver: where no constraint couples the species, each takes its own best parent set."""

from typing import Any

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.scorer import SearchResult
from pdbn_jax.search.scores import TIE_TOLERANCE
from pdbn_jax.search.top_k import compute_max_per_target
from pdbn_jax.solvers.problem import Problem, Solution, SpeciesScores


def solve_independently(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    result, problem = problem.find_best_sets(theta)
    return select_independently(problem, theta, current, result)


def select_independently(problem: Problem, theta: Any, current: ParentSets | None, result: SearchResult) -> Solution:
    """Give each species its first ranked set, unless its `current` set ties: tied sets could alternate for ever."""
    best, species_count = result.ranked.best, len(problem.scorer.species)
    best_scores = compute_max_per_target(best.sets.target, best.scores, species_count)
    if current is None and len(best) == species_count:
        sets, scores = best.sets, best_scores
    else:
        sets = problem.required_sets if current is None else current
        scores = problem.compute_net_scores(theta, sets)
        is_improved = scores < best_scores - TIE_TOLERANCE
        rows = np.where(is_improved, np.cumsum(best_scores > -np.inf) - 1, len(best) + sets.target)
        sets, scores = ParentSets.concatenate([best.sets, sets])[rows], np.where(is_improved, best_scores, scores)

    if not problem.runtime.cancellation.reason and np.isinf(scores).any():
        raise problem.build_infeasible_error(np.flatnonzero(np.isinf(scores)), result.is_complete)
    species_scores = SpeciesScores(scores, result.open_bounds, result.node_counts)
    return Solution.from_species_scores(sets, species_scores, 0.0, state=problem.state)
