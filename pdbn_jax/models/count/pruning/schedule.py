"""Rounds of branch and bound over all species, with growing node limits.

Most species need a few dozen nodes, and a few need thousands. So a first round dives for incumbents, a second closes
the easy species, and only the rest are searched at length. After a cancellation, every species then has a network and
a bound from the rounds that it completed. The limits count nodes, so machine load changes no result.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.pruning.best_sets import (
    SearchBlock,
    compute_net_scores,
    compute_root_thresholds,
    search_block,
)
from pdbn_jax.models.count.pruning.evaluator import BLOCK_SIZE, TypeTables
from pdbn_jax.models.count.pruning.roots import build_roots
from pdbn_jax.models.count.pruning.summation import sum_tree
from pdbn_jax.models.count.pruning.tree_search import TreeTask
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.runtime.parallel import BlockMapper, split_indices
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.search.scores import TIE_TOLERANCE
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target

SHORT_ROUND_NODES_PER_ROOT = 12
LONG_ROUND_BLOCK_SIZE = 4  # targets; small blocks balance the load where a few species take most of the nodes
MAX_OPEN_FRACTION = 0.5  # with more species open after the short round, pruning is ineffective on this problem
MIN_BLOCK_COUNT = 4


class BranchAndBound:
    """The state of one search between rounds. Scores omit the events that do not depend on the parents.

    Attributes:
        incumbents: the best sets so far.
        roots: those that may still contain a better set.
    """

    def __init__(self, request: SearchRequest, mapper: BlockMapper, known_sets: list[ParentSets]) -> None:
        self.request, self.mapper, self.packed = request, mapper, mapper.data
        self.types = TypeTables(self.packed.entries, request.table)
        required_sets = ParentSets.from_links(request.costs.required, self.packed.species_count)
        sets = ParentSets.concatenate([required_sets, *known_sets])
        scores = compute_net_scores(request, self.packed, sets)
        self.base_scores = scores[: len(required_sets)]
        self.all_roots = self.roots = build_roots(request, self.packed)
        self.node_counts = np.zeros(self.packed.species_count, int)
        self.incumbents = RankedSets(sets, scores)[:0]
        self.add_incumbents([RankedSets(sets, scores)])

    @property
    def open_targets(self) -> Int[np.ndarray, " targets"]:
        return np.unique(self.roots.target)

    @property
    def open_bounds(self) -> Float[np.ndarray, " species"]:
        return compute_max_per_target(self.roots.target, self.roots.bound, self.packed.species_count)

    def add_incumbents(self, parts: list[RankedSets]) -> None:
        """Merge `parts` into the incumbents, and close the roots that they rule out."""
        ranked = RankedSets.merge([self.incumbents, *parts], self.request.top_k)
        best_scores = compute_max_per_target(ranked.sets.target, ranked.scores)[ranked.sets.target]
        self.incumbents = ranked[ranked.scores >= best_scores - self.request.max_regret - TIE_TOLERANCE]
        sizes = self.types.sizes[self.roots.node_type]
        thresholds = compute_root_thresholds(self.request, self.incumbents, self.roots.target, sizes)
        self.roots = self.roots.select_rows(self.roots.bound >= thresholds)

    def close_targets(self, targets: Int[np.ndarray, " targets"]) -> None:
        self.roots = self.roots.select_rows(~np.isin(self.roots.target, targets))

    def bound_roots(self) -> None:
        self._run_round("Bounding parent sets", BLOCK_SIZE, max_children=0)

    def dive_for_incumbents(self) -> None:
        self._run_round("Finding good parent sets", BLOCK_SIZE, max_children=1)

    def prove_sets(self, scan_nodes: float, node_budget: float) -> None:
        """Close as many targets as is worthwhile.

        Args:
            scan_nodes: the number of nodes that cost as much as enumerating one target's sets.
            node_budget: the maximum number of nodes over all targets. It is infinite if a proof is required.
        """
        species_count, stage = self.packed.species_count, "Proving parent sets optimal"
        root_count = int(np.count_nonzero(~self.packed.entries.cells[:, 0].any(1))) - 1
        node_limit = min(SHORT_ROUND_NODES_PER_ROOT * root_count, scan_nodes / 4)
        self._run_round(stage, BLOCK_SIZE, node_limit=node_limit)
        has_alternative = node_budget < np.inf or scan_nodes < 16 * node_limit
        if has_alternative and len(self.open_targets) > MAX_OPEN_FRACTION * species_count:
            return
        while open_count := len(self.open_targets):
            previous_limit = node_limit
            node_limit = min(scan_nodes / 2, (node_budget - self.node_counts.sum()) / open_count)
            if node_limit < 2 * previous_limit or self.mapper.runtime.cancellation.should_stop():
                return
            self._run_round(stage, LONG_ROUND_BLOCK_SIZE, node_limit=node_limit)

    def sum_sets(self, scan_nodes: float) -> tuple[EdgeMarginals, Int[np.ndarray, " targets"]]:
        """Return the marginals of the targets that need under half of `scan_nodes`, and the other targets."""
        # An event below the kernel's range has weight 0, unless every set has one. The scan decides that case.
        types = self.types
        if has_clipped_entries := types.is_clipped.any():
            types = TypeTables(types.entries, np.where(types.is_clipped, -np.inf, types.table))
        self.roots = self.all_roots  # those that the search for the best set has closed can still hold probability
        task = partial(sum_tree, TreeTask(self.request, types, self.base_scores, scan_nodes / 2))
        results = self.mapper.map(task, self._split_blocks(BLOCK_SIZE // 2), "Summing over parent sets")
        marginals = EdgeMarginals.concatenate([result.marginals for result in results])
        rootless = np.setdiff1d(np.arange(self.packed.species_count), self.roots.target)
        open_targets = np.concatenate([rootless, *(result.open_targets for result in results)])
        if has_clipped_entries:
            open_targets = np.r_[open_targets, marginals.infeasible_targets]
            marginals = replace(marginals, infeasible_targets=open_targets[:0])
        return marginals, np.sort(open_targets)

    def _split_blocks(self, max_block_size: int) -> list[SearchBlock]:
        """The split does not depend on the number of threads, so neither does a result that a node limit truncates."""
        targets, blocks = self.open_targets, []
        for indices in split_indices(len(targets), max_block_size, MIN_BLOCK_COUNT) if len(targets) else ():
            limits = targets[indices[0]], targets[indices[-1]] + 1
            roots = self.roots.select_rows(np.arange(*np.searchsorted(self.roots.target, limits)))
            incumbents = self.incumbents[slice(*np.searchsorted(self.incumbents.sets.target, limits))]
            blocks.append(SearchBlock(roots, incumbents, np.zeros(len(indices), int)))
        return blocks

    def _run_round(self, stage: str, block_size: int, node_limit: float = np.inf, max_children: float = np.inf) -> None:
        if not len(self.roots.target) or self.mapper.runtime.cancellation.should_stop():
            return
        with self.mapper.runtime.timer.measure("coefficients"):
            self.types.by_kind  # noqa: B018 - computed once, before the threads start
        task = TreeTask(self.request, self.types, self.base_scores, node_limit, max_children)
        results = self.mapper.map(partial(search_block, task), self._split_blocks(block_size), stage)
        self.node_counts[self.open_targets] += np.concatenate([result.node_counts for result in results])
        self.roots = self.roots._replace(bound=np.concatenate([result.roots.bound for result in results]))
        self.add_incumbents([result.incumbents for result in results])
