"""The roots of the search trees, with closed-form bounds that need no kernel."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.runtime.parallel import split_indices
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.scores import IMPOSSIBLE_SCORE, MIN_FEASIBLE_SCORE

COST_BLOCK_SIZE = 256  # targets whose candidate costs are in memory at once


class Roots(NamedTuple):
    """One root for each target and total number of parents per label, sorted by target.

    Attributes:
        node_type: an index in `entries.cells`. The prefix is the target's required edges.
        bound: an upper bound on the net score of the root's unsearched sets.
    """

    target: Int[np.ndarray, " roots"]
    node_type: Int[np.ndarray, " roots"]
    bound: Float[np.ndarray, " roots"]

    def select_rows(self, rows: np.ndarray) -> Roots:
        return Roots(*(array[rows] for array in self))


def build_roots(request: SearchRequest, packed: PackedTransitions) -> Roots:
    """Cover every set but that of the required edges alone.

    A root's bound puts each transition in its most probable cell, and gives each edge the lowest cost of its label.
    """
    entries, costs, species_count = packed.entries, request.costs, packed.species_count
    totals, totals_by_cell = np.unique(entries.cells[:, 1], axis=0, return_inverse=True)
    peaks = np.full((len(totals), packed.group_count), IMPOSSIBLE_SCORE)
    log_probabilities = request.table[entries.index[:, entries.responsive]].reshape(len(entries.cells), -1)
    np.maximum.at(peaks, totals_by_cell.ravel(), log_probabilities)
    group_sizes = packed.count_patterns(np.arange(species_count), np.zeros((species_count, 0), np.intp))

    used = np.zeros((species_count, costs.label_count), int)
    np.add.at(used, (costs.required[:, 1], costs.required[:, 2]), 1)
    remaining = totals - used[:, None]
    target, index = np.nonzero((remaining >= 0).all(-1) & remaining.any(-1))
    required_costs = costs.compute_set_costs(ParentSets.from_links(costs.required, species_count))
    min_costs = (remaining[target, index] * _find_min_costs(costs).clip(max=-IMPOSSIBLE_SCORE)[target]).sum(1)
    bounds = (peaks @ group_sizes)[index, target] - required_costs[target] - min_costs
    node_types = entries.cell_of(used[target], totals[index])
    return Roots(target, node_types, bounds).select_rows(bounds > MIN_FEASIBLE_SCORE)


def _find_min_costs(costs: EdgeCosts) -> Float[np.ndarray, "species labels"]:
    if not costs.terms:
        return np.full((costs.species_count, costs.label_count), costs.penalty)
    sources, blocks = np.arange(costs.species_count)[None], split_indices(costs.species_count, COST_BLOCK_SIZE)
    return np.concatenate([costs.get_candidate_costs(targets, sources).min(-1) for targets in blocks])
