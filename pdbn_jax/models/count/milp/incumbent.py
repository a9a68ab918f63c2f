"""The best parent set of each species so far."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.milp.formulation import SubproblemResult
from pdbn_jax.models.count.milp.greedy import Edges, search_greedily
from pdbn_jax.models.count.milp.subproblem import iterate_subproblems
from pdbn_jax.runtime.blas import limit_blas_threads
from pdbn_jax.search.scores import TIE_TOLERANCE
from pdbn_jax.search.top_k import RankedSets
from pdbn_jax.solvers.problem import Problem

GREEDY_TIMEOUT_SECONDS = 0.4  # after a cancellation
SCORING_BATCH_SIZE = 8192


class Incumbent:
    """Each species' best set so far, initially its current one. Only a strictly higher net score replaces a set."""

    def __init__(self, problem: Problem, theta: Any, current: ParentSets | None) -> None:
        self.problem, self.theta = problem, theta
        self.sets = problem.required_sets if current is None else current
        self.scores: Float[np.ndarray, " species"] = self.compute_net_scores(self.sets)
        if current is not None:
            self.update_sets(problem.required_sets)

    @property
    def infeasible_targets(self) -> Int[np.ndarray, " targets"]:
        return np.flatnonzero(self.scores == -np.inf)

    def update_from_integer_solutions(self, results: Iterable[SubproblemResult]) -> None:
        candidates = [(result.target, result.links[result.weights > 0.5][:, ::2].tolist()) for result in results]
        self.update_sets(_build_parent_sets(candidates))

    @limit_blas_threads()
    def run_greedy_fallback(self, targets: Int[np.ndarray, " targets"]) -> None:
        """Hill-climb, first for the targets without a feasible set. It outlasts a cancellation by a short timeout."""
        cancellation, candidates = self.problem.runtime.cancellation, []
        deadline = time.perf_counter() + GREEDY_TIMEOUT_SECONDS
        targets = targets[np.argsort(self.scores[targets] > -np.inf, kind="stable")]
        for subproblem in iterate_subproblems(self.problem, self.theta, targets.tolist()):
            if not cancellation.should_stop():
                deadline = time.perf_counter() + GREEDY_TIMEOUT_SECONDS
            elif time.perf_counter() > deadline:
                break
            candidates += [(subproblem.target, edges) for edges in search_greedily(subproblem)]
        self.update_sets(_build_parent_sets(candidates))

    def compute_net_scores(self, sets: ParentSets) -> Float[np.ndarray, " sets"]:
        batches = (sets[start : start + SCORING_BATCH_SIZE] for start in range(0, len(sets), SCORING_BATCH_SIZE))
        return np.concatenate([np.zeros(0), *(self.problem.compute_net_scores(self.theta, batch) for batch in batches)])

    def update_sets(self, candidates: ParentSets, scores: Float[np.ndarray, " sets"] | None = None) -> None:
        """Take each species' best candidate if it is an improvement. Pass their net `scores` if they are known."""
        best = RankedSets.from_scores(
            candidates, self.compute_net_scores(candidates) if scores is None else scores
        ).best
        improved = best[best.scores > self.scores[best.sets.target] + TIE_TOLERANCE]
        rows = np.arange(len(self.sets))
        rows[improved.sets.target] = len(rows) + np.arange(len(improved))
        self.sets = ParentSets.concatenate([self.sets, improved.sets])[rows]
        self.scores[improved.sets.target] = improved.scores


def _build_parent_sets(candidates: Sequence[tuple[int, Edges]]) -> ParentSets:
    """Return one row per (target, edges) pair."""
    # `from_links` groups by target, and targets repeat here, so the row index substitutes for the target.
    row_links = [(source, row, label) for row, (_, edges) in enumerate(candidates) for source, label in edges]
    sets = ParentSets.from_links(np.array(row_links, np.intp).reshape(-1, 3), len(candidates))
    targets = np.array([target for target, _ in candidates], np.intp)
    return ParentSets(targets, sets.parents, sets.labels)
