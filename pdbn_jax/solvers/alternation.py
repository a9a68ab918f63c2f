"""Coordinate ascent by alternating structure and parameter steps, with restarts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.candidate_pool import CandidatePool
from pdbn_jax.search.scores import IMPOSSIBLE_SCORE
from pdbn_jax.solvers.problem import Problem, Solution, SolveFunction

MIN_RESTART_GAIN = 1e-7  # a smaller increase of the objective is within the optimizer's tolerance
FRACTIONAL_TOLERANCE = 1e-2  # on the gain of a parameter step, per ten species


class Iteration(NamedTuple):
    """One structure step, and the parameter step before it."""

    objective: float
    bound: float
    seconds: float


@dataclass(frozen=True, eq=False)
class OptimizationResult:
    """The end of an alternation: `solution` is the result of the structure step at `theta`."""

    theta: Any
    solution: Solution
    history: tuple[Iteration, ...]
    is_converged: bool


def alternate_steps(
    problem: Problem, solve: SolveFunction, theta: Any, current: ParentSets | None, max_iterations: int
) -> OptimizationResult:
    """Alternate until a structure step changes nothing. It comes first, as an arbitrary network may be infeasible.

    If `current` is given, `theta` is already fitted to it.
    """
    history: list[Iteration] = []
    scorer, cancellation, start_time = problem.scorer, problem.runtime.cancellation, time.perf_counter()
    while True:
        solution = solve(problem, theta, current)
        if solution.expected_counts is None:
            is_converged = current is not None and solution.sets.has_same_edges(current)
        else:
            # A fractional network never stops changing, and a first-order solver's objective is noisy. So the test
            # is on the gain of the parameter step, which is exact.
            next_theta = scorer.fit_expected_features(theta, solution.expected_counts)
            gain = _compute_gain(problem, solution.expected_counts, theta, next_theta)
            is_converged = gain < FRACTIONAL_TOLERANCE * max(1, len(scorer.species) / 10)
        history.append(Iteration(solution.objective, solution.bound, time.perf_counter() - start_time))
        start_time = time.perf_counter()
        if is_converged or len(history) >= max_iterations or cancellation.should_stop():
            return OptimizationResult(theta, solution, tuple(history), is_converged and not cancellation.reason)
        problem, current = problem.resume_from(solution), solution.sets
        theta = (
            scorer.fit_parameters(theta, current, solution.state) if solution.expected_counts is None else next_theta
        )


def _compute_gain(problem: Problem, counts: np.ndarray, theta: Any, next_theta: Any) -> float:
    """Return the increase in the expected log-likelihood, without the events that are impossible at both θ."""
    before, after = map(problem.scorer.compute_coefficients, (theta, next_theta))
    is_changed = (counts > 0) & (before != after)
    return float(
        counts[is_changed] @ (after[is_changed].clip(IMPOSSIBLE_SCORE) - before[is_changed].clip(IMPOSSIBLE_SCORE))
    )


def refit_parameters(problem: Problem, result: OptimizationResult, solution: Solution) -> OptimizationResult:
    """End `result` with a parameter step on `solution`. The bound and the proof at the previous θ no longer hold."""
    theta = problem.scorer.fit_parameters(result.theta, solution.sets, solution.state)
    objective = float(problem.compute_net_scores(theta, solution.sets).sum())
    return replace(result, theta=theta, solution=replace(solution, objective=objective, bound=np.inf, is_proven=False))


def run_restarts(
    problem: Problem, solve: SolveFunction, starts: Sequence[Any], current: ParentSets | None, max_iterations: int
) -> OptimizationResult:
    """Alternate from each start, and return the first of the best results. `current` goes with starts[0]."""
    best = result = alternate_steps(problem, solve, starts[0], current, max_iterations)
    for index, theta in enumerate(starts[1:], 1):
        problem.runtime.report_progress("Restarting", index / len(starts))
        if problem.runtime.cancellation.should_stop():
            break
        result = alternate_steps(problem.resume_from(result.solution), solve, theta, None, max_iterations)
        if result.solution.objective > best.solution.objective + MIN_RESTART_GAIN:
            best = result
    return best


def run_pooled_restarts(
    problem: Problem, solve: SolveFunction, starts: Sequence[Any], pool: CandidatePool, max_iterations: int
) -> OptimizationResult:
    """Run the restarts on `pool`, which is cheap. Then continue the best one with `solve`, which covers all sets."""
    set_costs = problem.costs.compute_set_costs(pool.sets)

    def solve_on_pool(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
        scores = pool.compute_scores(problem.scorer.compute_coefficients(theta)) - set_costs
        rows = pool.find_best_rows(scores)  # deterministic on ties, so tied sets cannot alternate
        return Solution(pool.sets[rows], float(scores[rows].sum()), np.inf, False, state=problem.state)

    pooled = run_restarts(problem, solve_on_pool, starts, None, max_iterations)
    if problem.coupling:  # the pool ignores it, so the pool's θ is only one more start
        return run_restarts(problem, solve, [starts[0], pooled.theta], None, max_iterations)
    if problem.runtime.cancellation.should_stop():
        return replace(pooled, is_converged=False)
    history = pooled.history[:-1]  # the last step is repeated over all sets
    final = alternate_steps(problem, solve, pooled.theta, pooled.solution.sets, max_iterations - len(history))
    return replace(final, history=history + final.history, is_converged=final.is_converged and pooled.is_converged)
