"""The restricted master problem: one variable per parent set in a pool, and exactly one set per species."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target
from pdbn_jax.solvers.backends.program import Program
from pdbn_jax.solvers.coupling import Cycle, LinearConstraint
from pdbn_jax.solvers.problem import Problem

SLACK_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class DualPrices:
    """A Lagrangian relaxation of the coupling constraints A x <= b, with multipliers λ >= 0.

    The sum of the species' best scores net of `costs`, plus `dual_offset`, is an upper bound on the optimum.

    Attributes:
        costs: the problem's edge costs plus λ A.
        dual_offset: λ b.
    """

    costs: EdgeCosts
    dual_offset: float


@dataclass(frozen=True, eq=False)
class MasterProblem:
    problem: Problem
    pool: RankedSets

    @cached_property
    def _incidence(self) -> tuple[Int[np.ndarray, "edges 3"], Any]:
        """The unique edges in the pool, and the sparse (edges, sets) incidence matrix."""
        from scipy.sparse import csr_array

        links, edge_indices = np.unique(self.pool.sets.links, axis=0, return_inverse=True)
        set_indices = np.repeat(np.arange(len(self.pool)), self.pool.sets.sizes)
        shape = len(links), len(self.pool)
        return links, csr_array((np.ones(len(set_indices)), (edge_indices.ravel(), set_indices)), shape)

    def find_violated_cycles(self, set_weights: Float[np.ndarray, " sets"]) -> set[Cycle]:
        """Return cycles whose constraints the possibly fractional solution `set_weights` violates."""
        if not self.problem.coupling.acyclic:
            return set()
        links, incidence = self._incidence
        return self.problem.coupling.find_violated_cycles(links, incidence @ set_weights)

    def _build_constraints(self, cycles: Iterable[Cycle]) -> tuple[list[LinearConstraint], Any]:
        """Return the coupling constraints, and their sparse (constraints, sets) coefficient matrix."""
        from scipy.sparse import csr_array

        links, incidence = self._incidence
        constraints = self.problem.coupling.build_constraints(links, sorted(cycles))
        link_indices = {link: index for index, link in enumerate(map(tuple, links.tolist()))}
        entries = [
            (coefficient, row, link_indices[link])
            for row, constraint in enumerate(constraints)
            for link, coefficient in constraint.coefficients.items()
            if link in link_indices
        ]
        entries += [
            (constraint.uniform_coefficient, row, column)
            for row, constraint in enumerate(constraints)
            if constraint.uniform_coefficient
            for column in range(len(links))
        ]
        coefficients, *indices = np.array(entries).reshape(-1, 3).T
        edge_matrix = csr_array((coefficients, np.array(indices, np.intp)), (len(constraints), len(links)))
        return constraints, edge_matrix @ incidence

    def add_to_program(self, program: Program, cycles: Iterable[Cycle]) -> list[Any]:
        """Add the variables and constraints to `program`, with a cut for each of `cycles`. Return the variables."""
        scores = self.pool.scores.tolist()
        variables = [program.add_variable(f"set{column}", score) for column, score in enumerate(scores)]
        for columns in np.split(np.arange(len(variables)), np.flatnonzero(np.diff(self.pool.sets.target)) + 1):
            program.add_constraint(program.sum_terms(variables[column] for column in columns) == 1)
        constraints, matrix = self._build_constraints(cycles)
        for constraint, start, end in zip(constraints, matrix.indptr, matrix.indptr[1:]):
            if start < end:
                terms = zip(matrix.data[start:end].tolist(), matrix.indices[start:end].tolist())
                expression = program.sum_terms(coefficient * variables[column] for coefficient, column in terms)
                program.add_constraint(expression <= constraint.upper_bound)
        return variables

    def solve_relaxation(
        self, cycles: Iterable[Cycle], slack_penalty: float
    ) -> tuple[Float[np.ndarray, " sets"], bool, DualPrices]:
        """Solve the LP relaxation, in which each coupling constraint has a slack that costs `slack_penalty` per unit.

        Return the weight of each set, whether any slack is positive, and the dual prices.
        """
        from scipy import optimize, sparse

        constraints, matrix = self._build_constraints(cycles)
        costs, set_count, slack_count = self.problem.costs, len(self.pool), len(constraints)
        upper_bounds = np.array([constraint.upper_bound for constraint in constraints], float)
        convexity_matrix = sparse.csr_array(
            (np.ones(set_count), (self.pool.sets.target, range(set_count))),
            (costs.species_count, set_count + slack_count),
        )
        with self.problem.runtime.timer.measure("solve"):
            result = optimize.linprog(
                np.r_[-self.pool.scores, np.full(slack_count, slack_penalty)],
                A_ub=sparse.hstack([matrix, -sparse.eye_array(slack_count)]) if constraints else None,
                b_ub=upper_bounds if constraints else None,
                A_eq=convexity_matrix,
                b_eq=np.ones(costs.species_count),
            )
        if not result.success:  # any multipliers >= 0 give a valid bound, so fall back to zeros
            return np.zeros(set_count), False, DualPrices(costs, 0.0)
        duals = (-result.ineqlin.marginals).clip(0)
        prices = DualPrices(_add_dual_costs(costs, constraints, duals), float(duals @ upper_bounds))
        return result.x[:set_count], bool((result.x[set_count:] > SLACK_TOLERANCE).any()), prices

    def compute_lagrangian(self, prices: DualPrices) -> float:
        """Return the value of the Lagrangian relaxation at `prices`, restricted to the pool."""
        sets = self.pool.sets
        scores = self.pool.scores + self.problem.costs.compute_set_costs(sets) - prices.costs.compute_set_costs(sets)
        return float(compute_max_per_target(sets.target, scores).sum() + prices.dual_offset)


def _add_dual_costs(
    costs: EdgeCosts, constraints: list[LinearConstraint], duals: Float[np.ndarray, " constraints"]
) -> EdgeCosts:
    """Return `costs` plus each constraint's coefficients times its dual value."""
    entries = [
        (*link, dual * coefficient)
        for constraint, dual in zip(constraints, duals)
        if dual
        for link, coefficient in constraint.coefficients.items()
    ]
    table = np.array(entries).reshape(-1, 4)
    penalty = costs.penalty + duals @ [constraint.uniform_coefficient for constraint in constraints]
    return replace(costs, penalty=penalty).add_edge_costs(table[:, :3].astype(np.intp), table[:, 3])
