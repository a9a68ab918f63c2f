"""The LP relaxations that the paper proposes: `lp` rounds the solution, and `em` keeps it fractional."""

from importlib.util import find_spec
from itertools import accumulate
from typing import Any

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.milp.compact import COMPACT
from pdbn_jax.models.count.milp.formulation import Formulation, ProgramCache, SubproblemResult, solve_subproblems
from pdbn_jax.models.count.milp.original import ORIGINAL
from pdbn_jax.models.count.milp.subproblem import iterate_subproblems
from pdbn_jax.models.count.relax.blocks import DenseProblem
from pdbn_jax.models.count.relax.device_lp import solve_on_device
from pdbn_jax.models.count.relax.fractional import FractionalSets
from pdbn_jax.models.count.relax.solution import Rounding
from pdbn_jax.solvers.problem import Problem, Solution

MAX_DEFAULT_SCIP_COEFFICIENTS = 200_000  # over all species: SCIP then takes about as long as compiling the kernel


def solve_lp(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Solve the LP relaxation of the compact formulation, and round its solution."""
    return _round_compact_lp("lp", problem, theta, current).build_integral_solution()


def solve_fractional_lp(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Return the compact LP's solution as `expected_counts`, and its rounding as `sets`."""
    return _round_compact_lp("em", problem, theta, current).build_fractional_solution()


def solve_original_lp(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Solve the LP relaxation of the paper's formulation, whose bound is vacuous, and round its solution."""
    return _round_simplex_solution("lp-original", ORIGINAL, problem, theta, current).build_integral_solution()


def uses_device(problem: Problem, theta: Any) -> bool:
    """Return whether to solve the compact LP on the device: if asked to, or by default if SCIP is slow or missing."""
    if problem.runtime.backend is not None:
        return problem.runtime.backend == "jax"
    sizes = map(COMPACT.estimate_size, iterate_subproblems(problem, theta, range(problem.costs.species_count)))
    return any(total > MAX_DEFAULT_SCIP_COEFFICIENTS for total in accumulate(sizes)) or not find_spec("pyscipopt")


def _round_compact_lp(solver: str, problem: Problem, theta: Any, current: ParentSets | None) -> Rounding:
    if not uses_device(problem, theta):
        return _round_simplex_solution(solver, COMPACT, problem, theta, current)
    dense = DenseProblem.from_problem(problem, theta)
    rounding = Rounding(dense, current, *solve_on_device(dense, problem.warm_start or {}))
    rounding.repair_by_search()
    return rounding


def _round_simplex_solution(
    solver: str, formulation: Formulation, problem: Problem, theta: Any, current: ParentSets | None
) -> Rounding:
    subproblems, cache = formulation.build_subproblems(problem, theta, solver), problem.warm_start or ProgramCache()
    results = solve_subproblems(problem, formulation, subproblems, "relaxed", cache)
    parts = [_convert_result(result) for result in results if result.is_optimal]
    rounding = Rounding(DenseProblem.from_problem(problem, theta), current, parts, cache)
    rounding.repair_by_integer_programs()
    return rounding


def _convert_result(result: SubproblemResult) -> FractionalSets:
    targets, bounds, counts = (np.array([value]) for value in (result.target, result.bound, result.entry_counts))
    return FractionalSets(targets, result.links, result.weights, counts, bounds, bounds)
