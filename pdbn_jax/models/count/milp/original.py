"""The integer program of Auclair, Peyrard and Sabbadin (section 4.2), with its misprints corrected.

Numbers in brackets are the paper's equations; (22) is in `Subproblem.add_edge_variables`. The corrections:
every g is the edge from j to the target, and N counts the presence of the parents, not of the target; the strict
inequalities (12) and (14) have 1 added on the right; (21) also involves h; (8) has R_b where the paper has 1 − R_b;
and (23) and (24) apply exactly where the cell has probability 0.
"""

# ruff: noqa: SIM300 - the operands are in the paper's order

from typing import Any

import numpy as np

from pdbn_jax.data.network import SIGNS
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.models.count.milp.cells import BinStarts, compute_minimal_bins
from pdbn_jax.models.count.milp.formulation import Formulation
from pdbn_jax.models.count.milp.subproblem import CellVariable, EdgeVariables, Subproblem
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.solvers.backends.program import Program

BIN_STARTS = {"+": (0, 1), "-": (0,)}  # distinguishes only basal from non-basal species


class OriginalFormulation(Formulation):
    def compute_bins(self, scorer: CountScorer, solver: str) -> BinStarts:
        if set(scorer.labels) != set(SIGNS):
            reason = f"has the labels {format_names(scorer.labels)}"
        elif any(
            set(starts) - set(BIN_STARTS[label])
            for label, starts in zip(scorer.labels, compute_minimal_bins(scorer.entries))
        ):
            reason = "depends on the total number of parents"
        else:
            return tuple(BIN_STARTS[label] for label in scorer.labels)
        raise InputError(
            f'Solver "{solver}" supports only models that depend on whether a species is basal and on the numbers of '
            f'present "+" and "-" parents. Model "{scorer.model.name}" {reason}. Use solver "ilp-compact" or "lp".'
        )

    def estimate_size(self, subproblem: Subproblem) -> float:
        indicator_count = 2 * (subproblem.scorer.max_parents + 1)
        indicator_size = 4 * subproblem.costs.species_count / 2 + 11  # assumes that half of the species are present
        return len(subproblem.rows) * (indicator_count * indicator_size + 10 * len(subproblem.cells))

    def add_likelihood(self, program: Program, subproblem: Subproblem, g: EdgeVariables) -> list[CellVariable]:
        k, cells, add_constraint = subproblem.scorer.max_parents, subproblem.cells, program.add_constraint
        plus, minus = map(subproblem.scorer.labels.index, SIGNS)

        h = program.add_variable(f"h_{subproblem.target}")  # 1 if the target is not basal
        add_constraint(h <= program.sum_terms(g[plus].values()))  # (9)
        for edge in g[plus].values():
            add_constraint(h >= edge)  # (10)

        cell_variables = []
        cell_keys = np.c_[cells.bin_indices[:, plus], cells.active_counts[:, [plus, minus]]].tolist()
        for transition in subproblem.iterate_transitions():
            Lambda = [
                _add_count_indicators(
                    program, transition.sum_active_edges(program, edges), k, f"{transition.name}_{label}"
                )
                for label, edges in enumerate(g)
            ]
            for (is_non_basal, d_plus, d_minus), log_likelihood, entry_index in zip(
                cell_keys, transition.log_likelihoods, transition.entry_indices
            ):
                name = f"R_{transition.name}_{'nb' if is_non_basal else 'b'}_{d_plus}_{d_minus}"
                V = h if is_non_basal else 1 - h
                if log_likelihood > -np.inf:
                    R = program.add_variable(name, log_likelihood)  # (8)
                else:
                    R = program.add_variable(name, upper_bound=0)  # (23), (24)
                add_constraint(R <= Lambda[plus][d_plus])  # (18)
                add_constraint(R <= Lambda[minus][d_minus])  # (18)
                add_constraint(R <= V)  # (19), (20)
                add_constraint(R >= Lambda[plus][d_plus] + Lambda[minus][d_minus] - 1 - (1 - V))  # (21)
                cell_variables.append(CellVariable(R, entry_index, transition.multiplicity))
        return cell_variables


def _add_count_indicators(program: Program, N: Any, k: int, name: str) -> list[Any]:
    """Add and return, for d = 0 to k, the indicator Λ of N = d: the conjunction of M (N ≥ d) and ν (N ≤ d)."""
    add_constraint, indicators = program.add_constraint, []
    for d in range(k + 1):
        M, nu, Lambda = (program.add_variable(f"{symbol}_{name}_{d}") for symbol in ("M", "nu", "Lambda"))
        add_constraint(M * (d + 1) - N <= 1)  # (11)
        add_constraint(M * (k + 1 - d) - N >= 1 - d)  # (12)
        add_constraint(nu * (k + 1 - d) + N <= k + 1)  # (13)
        add_constraint(nu * (d + 1) + N >= d + 1)  # (14)
        add_constraint(Lambda - M <= 0)  # (15)
        add_constraint(Lambda - nu <= 0)  # (16)
        add_constraint(Lambda - M - nu >= -1)  # (17)
        indicators.append(Lambda)
    return indicators


ORIGINAL = OriginalFormulation()
