"""The base class of the per-species MILP formulations, and the parallel solution of their programs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.errors import InputError
from pdbn_jax.models.count.milp.bounds import compute_closed_form_bounds
from pdbn_jax.models.count.milp.cells import BinStarts
from pdbn_jax.models.count.milp.subproblem import CellVariable, EdgeVariables, Subproblem, iterate_subproblems
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.runtime.parallel import map_threads
from pdbn_jax.solvers.backends.factory import create_program
from pdbn_jax.solvers.backends.program import EMPTY_RESULT, Program, ProgramResult
from pdbn_jax.solvers.problem import Problem

MAX_PROGRAM_COEFFICIENTS = 2_000_000
MAX_TOTAL_COEFFICIENTS = 100_000_000  # over all species in one structure step
MAX_CACHED_COEFFICIENTS = 5_000_000  # over all species
ZERO_TOLERANCE = 1e-7  # a smaller value of a variable is numerical noise

type SolveMode = Literal["optimal", "relaxed", "feasible"]
"""Find an optimal integer solution, an optimal solution of the LP relaxation, or the first integer solution."""


class Formulation(ABC):
    @abstractmethod
    def compute_bins(self, scorer: CountScorer, solver: str) -> BinStarts:
        """Return the parent-count bins. Raise an `InputError` that names `solver` if the model needs finer ones."""

    @abstractmethod
    def estimate_size(self, subproblem: Subproblem) -> float:
        """Return the approximate number of nonzero coefficients in the program."""

    @abstractmethod
    def add_likelihood(self, program: Program, subproblem: Subproblem, g: EdgeVariables) -> list[CellVariable]:
        """Add the log-likelihood of the target's transitions to `program`, as a function of the edge variables `g`."""

    def build_subproblems(self, problem: Problem[CountScorer], theta: Any, solver: str) -> list[Subproblem]:
        """Return one subproblem per species. `solver` is the name that error messages show.

        Raises:
            InputError: the problem is too large, or the formulation cannot represent the model.
            InfeasibleError: a species has an event with probability 0 under every parent set.
        """
        scorer = problem.scorer
        bin_starts, subproblems, total_size = self.compute_bins(scorer, solver), [], 0.0
        with problem.runtime.timer.measure("build"):
            for subproblem in iterate_subproblems(problem, theta, range(len(scorer.species)), bin_starts):
                subproblems.append(subproblem)
                size = self.estimate_size(subproblem)
                total_size += size
                check_program_size(size, MAX_PROGRAM_COEFFICIENTS, solver, f'for "{scorer.species[subproblem.target]}"')
                check_program_size(total_size, MAX_TOTAL_COEFFICIENTS, solver, "over all species")
            compute_closed_form_bounds(problem, subproblems[0].table)  # raises if an event is always impossible
        return subproblems


def check_program_size(coefficient_count: float, max_count: int, solver: str, scope: str) -> None:
    if coefficient_count > max_count:
        raise InputError(
            f'The problem is too large for solver "{solver}": it exceeds the limit of {max_count:,} coefficients '
            f'{scope}. Use solver "ilp", solver "lp" with backend "jax", or fewer species, transitions or parents.'
        )


@dataclass(frozen=True, eq=False)
class SubproblemResult:
    """The outcome of one species' program.

    Attributes:
        links: the edges with nonzero weight in the best solution.
        entry_counts: the count of each table entry under that solution. It is None if no solution was found.
    """

    target: int
    bound: float
    is_optimal: bool
    node_count: int
    links: Int[np.ndarray, "edges 3"]
    weights: Float[np.ndarray, " edges"]
    entry_counts: Float[np.ndarray, " entries"] | None


@dataclass(frozen=True, eq=False)
class BuiltProgram:
    """The program of `subproblem`, and its variables."""

    subproblem: Subproblem
    program: Program
    g: EdgeVariables
    cell_variables: list[CellVariable]

    def can_solve(self, subproblem: Subproblem) -> bool:
        """Return whether `subproblem` differs only in the objective coefficients of the cell variables."""
        own = self.subproblem
        return subproblem.costs is own.costs and np.array_equal(np.isinf(subproblem.table), np.isinf(own.table))

    def set_coefficients(self, table: Float[np.ndarray, " entries"]) -> None:
        values = np.where(np.isinf(table), 0, table).tolist()  # the variable of an impossible cell is fixed at 0
        coefficients = [cell.multiplicity * values[cell.entry_index] for cell in self.cell_variables]
        self.program.set_objective_coefficients([cell.variable for cell in self.cell_variables], coefficients)


class ProgramCache(dict[int, BuiltProgram]):
    """By target, the programs that were solved to optimality in the previous structure step of a fit."""


def solve_subproblems(
    problem: Problem[CountScorer],
    formulation: Formulation,
    subproblems: Sequence[Subproblem],
    mode: SolveMode,
    cache: ProgramCache | None = None,
) -> list[SubproblemResult]:
    """Solve the program of each subproblem, and update `cache`. Raise an `InfeasibleError` if any is infeasible."""
    runtime = problem.runtime
    if sum(map(formulation.estimate_size, subproblems)) > MAX_CACHED_COEFFICIENTS:
        cache = None

    def prepare_program(subproblem: Subproblem) -> BuiltProgram:
        if cache and (built := cache.pop(subproblem.target, None)) and built.can_solve(subproblem):
            built.set_coefficients(subproblem.table)
            return built
        program = create_program(runtime, relaxed=mode == "relaxed")
        g = subproblem.add_edge_variables(program)
        if mode == "feasible":
            program.set_solution_limit(1)
        return BuiltProgram(subproblem, program, g, formulation.add_likelihood(program, subproblem, g))

    def solve_subproblem(subproblem: Subproblem, *_: object) -> SubproblemResult:
        if runtime.cancellation.should_stop():
            return _decode_result(subproblem, EMPTY_RESULT, None)
        with runtime.timer.measure("build"):
            built = prepare_program(subproblem)
        result = EMPTY_RESULT if runtime.cancellation.should_stop() else built.program.maximize()
        if cache is not None and result.is_optimal:
            cache[subproblem.target] = built
        return _decode_result(subproblem, result, built)

    results = map_threads(solve_subproblem, subproblems, runtime, "Solving programs")  # the backends release the GIL
    if infeasible := [result.target for result in results if result.bound == -np.inf]:
        raise problem.build_infeasible_error(infeasible)
    return results


def _decode_result(subproblem: Subproblem, result: ProgramResult, built: BuiltProgram | None) -> SubproblemResult:
    target = subproblem.target
    # A reused program still has the constant term of the θ for which it was built.
    offset = 0.0 if built is None else subproblem.constant_term - built.subproblem.constant_term
    summary = target, result.bound + offset, result.is_optimal, result.node_count
    if built is None or result.get_values is None:
        return SubproblemResult(*summary, np.zeros((0, 3), np.intp), np.zeros(0), None)
    g, cell_variables = built.g, built.cell_variables
    links = np.array([(source, target, label) for label, edges in enumerate(g) for source in edges], np.intp)
    weights = result.get_values([edge for edges in g for edge in edges.values()])
    is_nonzero = weights > ZERO_TOLERANCE
    cell_weights = result.get_values([cell.variable for cell in cell_variables])
    entry_counts = subproblem.scorer.packed.fixed_counts[target].copy()
    for index in np.flatnonzero(cell_weights > ZERO_TOLERANCE):
        cell = cell_variables[index]
        entry_counts[cell.entry_index] += cell.multiplicity * cell_weights[index]
    return SubproblemResult(*summary, links.reshape(-1, 3)[is_nonzero], weights[is_nonzero].clip(max=1), entry_counts)
