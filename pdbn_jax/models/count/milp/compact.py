"""The compact formulation: one-hot variables r assign each transition to exactly one of its feasible cells.

Equalities link r to the edge variables g: one per label for the number of present parents, and one per bin of the
parent count, whose indicator is h. In the paper's model these are N+, N− and whether the species is basal. The LP
relaxation is much tighter than that of the original formulation.
"""

from typing import Any

import numpy as np

from pdbn_jax.models.count.milp.cells import BinStarts, compute_minimal_bins
from pdbn_jax.models.count.milp.formulation import Formulation
from pdbn_jax.models.count.milp.subproblem import CellVariable, EdgeVariables, Subproblem
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.solvers.backends.program import Program


class CompactFormulation(Formulation):
    def compute_bins(self, scorer: CountScorer, solver: str) -> BinStarts:
        return compute_minimal_bins(scorer.entries)

    def estimate_size(self, subproblem: Subproblem) -> float:
        species_count, label_count = subproblem.costs.species_count, subproblem.costs.label_count
        max_unique_rows = subproblem.cells.entry_indices[0].size << (species_count - 1)
        edge_term_count = label_count * species_count / 2  # assumes that half of the species are present
        cell_term_count = (1 + label_count) * len(subproblem.cells)
        return min(len(subproblem.rows), max_unique_rows) * (edge_term_count + cell_term_count)

    def add_likelihood(self, program: Program, subproblem: Subproblem, g: EdgeVariables) -> list[CellVariable]:
        cells, sum_terms, add_constraint = subproblem.cells, program.sum_terms, program.add_constraint
        h = [
            _add_bin_indicators(program, edges, starts, subproblem.scorer.max_parents, f"{subproblem.target}_{label}")
            for label, (edges, starts) in enumerate(zip(g, cells.bin_starts))
        ]
        active_counts, bin_indices = cells.active_counts.T.tolist(), cells.bin_indices.T.tolist()
        cell_variables = []
        for transition in subproblem.merge_duplicate_rows().iterate_transitions():
            r = {
                cell: program.add_variable(f"r_{transition.name}_{cell}", log_likelihood)
                for cell, log_likelihood in enumerate(transition.log_likelihoods)
                if log_likelihood > -np.inf
            }
            add_constraint(sum_terms(r.values()) == 1)
            for edges, counts, bins, indicators in zip(g, active_counts, bin_indices, h):
                N = transition.sum_active_edges(program, edges)
                add_constraint(sum_terms(counts[cell] * r[cell] for cell in r if counts[cell]) == N)
                for bin_index in range(1, len(indicators)):
                    add_constraint(sum_terms(r[cell] for cell in r if bins[cell] == bin_index) == indicators[bin_index])
            cell_variables += [
                CellVariable(r[cell], transition.entry_indices[cell], transition.multiplicity) for cell in r
            ]
        return cell_variables


def _add_bin_indicators(
    program: Program, edges: dict[int, Any], starts: tuple[int, ...], max_parents: int, name: str
) -> list[Any]:
    """Add and return one-hot variables h for the bin that contains the sum of `edges`. A single bin needs none."""
    if len(starts) == 1:
        return []
    h = [program.add_variable(f"h_{name}_{start}") for start in starts]
    parent_count, ends = program.sum_terms(edges.values()), [start - 1 for start in starts[1:]] + [max_parents]
    program.add_constraint(program.sum_terms(h) == 1)
    program.add_constraint(parent_count >= program.sum_terms(start * indicator for start, indicator in zip(starts, h)))
    program.add_constraint(parent_count <= program.sum_terms(end * indicator for end, indicator in zip(ends, h)))
    if ends[0] == 0:  # redundant for integer solutions, but it tightens the LP relaxation
        for edge in edges.values():
            program.add_constraint(edge + h[0] <= 1)
    return h


COMPACT = CompactFormulation()
