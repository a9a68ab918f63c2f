"""The structure step of one target species, and the variables and constraints that all formulations share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.models.count.milp.cells import BinnedCells, BinStarts, compute_minimal_bins
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.scores import score_counts
from pdbn_jax.solvers.backends.program import Program
from pdbn_jax.solvers.problem import Problem

type EdgeVariables = list[dict[int, Any]]
"""The variables g[label][source]. A forbidden edge has none."""


class Transition(NamedTuple):
    """An observed transition whose probability depends on the target's parents.

    Attributes:
        is_present: for each species, its state x before the transition.
        entry_indices: for each cell, the index into the coefficient table.
        log_likelihoods: for each cell, `multiplicity` times the log-probability. −∞ marks an infeasible cell.
        multiplicity: the number of identical transitions that this one represents.
    """

    name: str
    is_present: list[bool]
    entry_indices: list[int]
    log_likelihoods: list[float]
    multiplicity: int

    def sum_active_edges(self, program: Program, edges: dict[int, Any]) -> Any:
        """Return the expression N = Σ_j g_j · x_j, for the `edges` of one label."""
        return program.sum_terms(g for source, g in edges.items() if self.is_present[source])


class CellVariable(NamedTuple):
    """The indicator of a transition's cell. It adds `multiplicity` times its value to the count of a table entry."""

    variable: Any
    entry_index: int
    multiplicity: int


@dataclass(frozen=True, eq=False)
class Subproblem:
    """A target species, with the rows of `scorer.transitions` in which its probability depends on its parents."""

    scorer: CountScorer
    costs: EdgeCosts
    cells: BinnedCells
    table: Float[np.ndarray, " entries"]
    target: int
    rows: Int[np.ndarray, " rows"]
    multiplicities: Int[np.ndarray, " rows"]

    def merge_duplicate_rows(self) -> Self:
        """Return an equivalent subproblem that lists identical transitions once, with their multiplicities."""
        transitions, rows = self.scorer.transitions, self.rows
        packed_states = np.packbits(transitions.before[rows], axis=1)
        keys = np.c_[packed_states, transitions.after[rows, self.target], self.contexts]
        _, first_indices, multiplicities = np.unique(keys, axis=0, return_index=True, return_counts=True)
        return replace(self, rows=rows[first_indices], multiplicities=multiplicities)

    def iterate_transitions(self) -> Iterator[Transition]:
        """Yield one transition per row. Cancellation ends the iteration early, and leaves the program incomplete."""
        multiplicities = self.multiplicities.tolist()
        for row, state, context, multiplicity in zip(self.rows, self.states, self.contexts, multiplicities):
            if self.scorer.runtime.cancellation.should_stop():
                return
            entry_indices = self.cells.entry_indices[:, state, context]
            yield Transition(
                name=f"{self.target}_{row}",
                is_present=self.scorer.transitions.before[row].tolist(),
                entry_indices=entry_indices.tolist(),
                log_likelihoods=(multiplicity * self.table[entry_indices]).tolist(),
                multiplicity=multiplicity,
            )

    @property
    def states(self) -> Int[np.ndarray, " rows"]:
        return _encode_states(self.scorer, self.target)[self.rows]

    @property
    def contexts(self) -> Int[np.ndarray, " rows"]:
        return self.scorer.context[self.rows]

    @cached_property
    def edge_costs(self) -> Float[np.ndarray, "labels sources"]:
        """The cost of each edge into the target. It is infinite for a forbidden edge or a self edge."""
        sources = np.arange(self.costs.species_count)
        candidate_costs = self.costs.get_candidate_costs(np.array([self.target]), sources[None])[0]
        return np.where(sources == self.target, np.inf, candidate_costs)

    @cached_property
    def constant_term(self) -> float:
        """The log-likelihood of the transitions that do not depend on the parents."""
        return float(score_counts(self.scorer.packed.fixed_counts[self.target], self.table))

    def add_edge_variables(self, program: Program) -> EdgeVariables:
        """Add the edge variables g, with their costs and constraints, and the objective's constant term. Return g."""
        i = self.target
        # The constant is a fixed variable, because LP and MPS readers disagree on the syntax of an objective offset.
        program.add_constraint(program.add_variable(f"constant_{i}", self.constant_term) == 1)
        g = [
            {j: program.add_variable(f"g_{j}_{i}_{label}", -cost) for j, cost in enumerate(costs) if cost < np.inf}
            for label, costs in enumerate(self.edge_costs.tolist())
        ]
        for j in np.flatnonzero(np.isfinite(self.edge_costs).sum(0) > 1).tolist():
            program.add_constraint(program.sum_terms(edges[j] for edges in g if j in edges) <= 1)
        for j, _, label in self.costs.required[self.costs.required[:, 1] == i].tolist():
            program.add_constraint(g[label][j] == 1)
        parent_count = program.sum_terms(edge for edges in g for edge in edges.values())
        program.add_constraint(parent_count <= self.scorer.max_parents)  # (22)
        return g


def iterate_subproblems(
    problem: Problem[CountScorer], theta: Any, targets: Iterable[int], bin_starts: BinStarts | None = None
) -> Iterator[Subproblem]:
    """Yield the subproblem of each target. By default its cells have the fewest bins that the model allows."""
    scorer, table = problem.scorer, problem.scorer.compute_coefficients(theta)
    cells = BinnedCells.from_entries(scorer.entries, bin_starts or compute_minimal_bins(scorer.entries))
    for target in targets:
        depends_on_parents = np.isin(_encode_states(scorer, target), scorer.entries.responsive)
        rows = np.flatnonzero(depends_on_parents & scorer.transitions.observed[:, target])
        yield Subproblem(scorer, problem.costs, cells, table, target, rows, np.ones_like(rows))


def _encode_states(scorer: CountScorer, target: int) -> Int[np.ndarray, " rows"]:
    """Return 2 · presence before + presence after, for each transition of `target`."""
    return 2 * scorer.transitions.before[:, target] + scorer.transitions.after[:, target]
