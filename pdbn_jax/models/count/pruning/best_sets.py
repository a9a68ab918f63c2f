"""Branch and bound for each target's best sets."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.count.pruning.frontier import NodeBatch
from pdbn_jax.models.count.pruning.roots import Roots
from pdbn_jax.models.count.pruning.tree_search import TreeSearch, TreeTask
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE, TIE_TOLERANCE, score_counts
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target, rank_within_target

SCORING_BATCH_SIZE = 4096


class SearchBlock(NamedTuple):
    """Open roots, the best sets known for their targets, and the nodes evaluated for each of those."""

    roots: Roots
    incumbents: RankedSets
    node_counts: Int[np.ndarray, " targets"]


def compute_net_scores(
    request: SearchRequest, packed: PackedTransitions, sets: ParentSets
) -> Float[np.ndarray, " sets"]:
    """Return the exact scores on the events that depend on the parents, net of costs."""
    batches = (sets[start : start + SCORING_BATCH_SIZE] for start in range(0, len(sets), SCORING_BATCH_SIZE))
    counts = (packed.count_entries(batch) - packed.fixed_counts[batch.target] for batch in batches)
    return np.concatenate([score_counts(batch, request.table) for batch in counts]) - request.costs.compute_set_costs(
        sets
    )


def compute_root_thresholds(
    request: SearchRequest, incumbents: RankedSets, target: np.ndarray, sizes: np.ndarray
) -> Float[np.ndarray, " roots"]:
    """Return the score below which a set of `sizes` parents for `target` cannot change the result."""
    count, ranks = request.costs.species_count, rank_within_target(incumbents.sets.target)
    best_scores = compute_max_per_target(incumbents.sets.target, incumbents.scores, count)
    if request.top_k == 1:
        best_sizes = np.zeros(count, int)
        best_sizes[incumbents.sets.target] = incumbents.sets.sizes
        thresholds = best_scores[target] + np.where(sizes > best_sizes[target], TIE_TOLERANCE, -TIE_TOLERANCE)
    else:
        last = incumbents[ranks == request.top_k - 1]
        last_scores = compute_max_per_target(last.sets.target, last.scores, count)
        thresholds = np.maximum(last_scores, best_scores - request.max_regret)[target] - TIE_TOLERANCE
    return np.maximum(thresholds, MIN_FEASIBLE_SCORE)


def search_block(
    task: TreeTask, packed: PackedTransitions, block: SearchBlock, runtime: Runtime, device: Device
) -> SearchBlock:
    """Continue the search of a block. A root that is finished gets the bound −∞."""
    if runtime.cancellation.should_stop():
        return block
    search = _BestSetSearch(task, packed, block, runtime, device)
    search.run_search()
    roots = block.roots._replace(bound=np.minimum(block.roots.bound, search.open_bounds))
    return SearchBlock(roots, search.incumbents, search.node_counts)


class _BestSetSearch(TreeSearch):
    def __init__(
        self, task: TreeTask, packed: PackedTransitions, block: SearchBlock, runtime: Runtime, device: Device
    ) -> None:
        super().__init__(task, packed, block.roots, runtime, device)
        self.packed = packed
        self._set_incumbents(block.incumbents)

    def _set_incumbents(self, incumbents: RankedSets) -> None:
        self.incumbents, sizes = incumbents, self.types.sizes[self.roots.node_type]
        self.thresholds = compute_root_thresholds(self.task.request, incumbents, self.roots.target, sizes)

    def get_thresholds(self, roots: Int[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        return self.thresholds[roots]

    def add_leaves(
        self,
        leaves: NodeBatch,
        label: Int[np.ndarray, " nodes"],
        scores: Float[np.ndarray, "nodes candidates"],
        errors: Float[np.ndarray, " nodes"],
    ) -> None:
        """Rescore exactly the sets that may be among the best."""
        top_k, errors = self.task.request.top_k, errors[:, None]
        is_kept = scores >= self.thresholds[leaves.root, None] - errors
        if top_k < scores.shape[1] and not self.types.is_clipped.any():
            is_kept &= scores >= np.partition(scores, -int(top_k))[:, [-int(top_k)]] - 2 * errors - TIE_TOLERANCE
            if top_k == 1:  # the kept sets of an accurate leaf tie, and the tie rule prefers the first candidate
                is_kept &= (is_kept.cumsum(1) == 1) | (errors > TIE_TOLERANCE / 10)
        rows, parent = np.nonzero(is_kept)
        if not len(rows):
            return
        parents, labels = np.c_[leaves.prefix[rows], parent], np.c_[leaves.prefix_labels[rows], label[rows]]
        order = np.argsort(parents)  # padding is the largest index, and has label 0
        parents, labels = (np.take_along_axis(array, order, 1) for array in (parents, labels))
        parents[parents >= self.species_count] = PADDING_INDEX
        sets = ParentSets(self.roots.target[leaves.root[rows]], parents, labels)
        found = RankedSets(sets, compute_net_scores(self.task.request, self.packed, sets))
        self._set_incumbents(RankedSets.merge([self.incumbents, found], top_k))
