"""Edge marginals by branch and bound, with an upper bound on the probability that pruning neglects.

The total weight of a node's sets is at most exp(constant) times, for each label, the elementary symmetric polynomial of
exp(gain). Its i-th factor is at most the sum of exp(gain) over the ranks from i on. So the search for the best set
becomes a search for the mass when each sorted gain is replaced by the log-sum-exp of its suffix.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.models.count.pruning.best_sets import SearchBlock
from pdbn_jax.models.count.pruning.frontier import NodeBatch
from pdbn_jax.models.count.pruning.tree_search import TreeSearch, TreeTask
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.edge_marginals import MIN_EDGE_PROBABILITY, EdgeMarginals
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE
from pdbn_jax.search.top_k import compute_max_per_target

MAX_PRUNED_PROBABILITY = 1e-8  # for each group of sets that is pruned
MAX_GAIN_RANGE = 600.0  # a suffix's weight is rounded up to exp(−this) of the whole, so that it does not underflow


class BlockSum(NamedTuple):
    """The marginals of the targets that were finished, and the targets that were not."""

    marginals: EdgeMarginals
    open_targets: Int[np.ndarray, " targets"]


def sum_tree(
    task: TreeTask, packed: PackedTransitions, block: SearchBlock, runtime: Runtime, device: Device
) -> BlockSum:
    """Sum over the sets of `block.roots`, and the set of required edges alone, whose scores are `task.base_scores`."""
    search = _MarginalSearch(task, packed, block, runtime, device)
    search.run_search()
    return search.summarize_weights()


class _MarginalSearch(TreeSearch):
    """An online log-sum-exp. Weights are exp(score − shift), and each target's shift is its best score so far."""

    def __init__(
        self, task: TreeTask, packed: PackedTransitions, block: SearchBlock, runtime: Runtime, device: Device
    ) -> None:
        super().__init__(task, packed, block.roots, runtime, device)
        best_scores = compute_max_per_target(
            block.incumbents.sets.target, block.incumbents.scores, packed.species_count
        )
        self.shifts = best_scores[self.targets].clip(MIN_FEASIBLE_SCORE)
        self.total_weights = np.exp(task.base_scores[self.targets] - self.shifts)
        self.pruned_weights = np.zeros(len(self.targets))
        self.edge_weights = np.zeros(self.evaluator.costs[: len(self.targets)].shape)
        source, target, label = task.request.costs.required[np.isin(task.request.costs.required[:, 1], self.targets)].T
        rows = np.searchsorted(self.targets, target)
        self.edge_weights[rows, label, source] = self.total_weights[rows]

    def get_thresholds(self, roots: Int[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        return (self.shifts + np.log(MAX_PRUNED_PROBABILITY * self.total_weights.clip(1)))[self.rows[roots]]

    def accumulate_gains(self, sorted_gains: np.ndarray) -> np.ndarray:
        top_gains = sorted_gains[..., :1].clip(MIN_FEASIBLE_SCORE)
        weights = np.exp((sorted_gains - top_gains).clip(-MAX_GAIN_RANGE))
        suffix_sums = np.log(weights[..., ::-1].cumsum(-1)[..., ::-1]) + top_gains
        return np.minimum(suffix_sums, sorted_gains + np.log(sorted_gains.shape[-1]))

    def widen_bounds(self, bounds: np.ndarray, remaining_counts: np.ndarray) -> np.ndarray:
        return bounds + remaining_counts * np.log(self.species_count)

    def record_pruned(self, roots: np.ndarray, bounds: np.ndarray) -> None:
        rows = self.rows[roots]
        self.pruned_weights += np.bincount(rows, np.exp(bounds - self.shifts[rows]), len(self.targets))

    def add_leaves(self, leaves: NodeBatch, label: np.ndarray, scores: np.ndarray, errors: np.ndarray) -> None:
        rows = self.rows[leaves.root]
        shifts = np.maximum(self.shifts, compute_max_per_target(rows, scores.max(1), len(self.targets)))
        factors, self.shifts = np.exp(self.shifts - shifts), shifts
        self.total_weights *= factors
        self.pruned_weights *= factors
        self.edge_weights *= factors[:, None, None]

        weights = np.exp(scores - shifts[rows, None])
        leaf_weights = weights.sum(1)
        self.total_weights += np.bincount(rows, leaf_weights, len(self.targets))
        np.add.at(self.edge_weights, (rows, label), weights)
        np.add.at(self.edge_weights, (rows[:, None], leaves.prefix_labels, leaves.prefix), leaf_weights[:, None])

    def summarize_weights(self) -> BlockSum:
        is_open = compute_max_per_target(self.rows, self.open_bounds, len(self.targets)) > -np.inf
        totals = np.where(is_open | (self.total_weights == 0), np.inf, self.total_weights)
        probabilities = self.edge_weights[..., : self.species_count] / totals[:, None, None]
        rows, labels, sources = np.nonzero(probabilities > MIN_EDGE_PROBABILITY)
        marginals = EdgeMarginals(
            np.stack([sources, self.targets[rows], labels], axis=1),
            probabilities[rows, labels, sources].clip(max=1),
            self.targets[~is_open & (self.total_weights == 0)],
            float((self.pruned_weights / totals).max()),
        )
        return BlockSum(marginals, self.targets[is_open])
