"""Depth-first branch and bound over the parent sets of a block of targets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.pruning.branching import RankedGains
from pdbn_jax.models.count.pruning.evaluator import Evaluation, NodeEvaluator, TypeTables
from pdbn_jax.models.count.pruning.frontier import NodeBatch, NodeStack
from pdbn_jax.models.count.pruning.kernel import RELATIVE_ERROR, Nodes
from pdbn_jax.models.count.pruning.roots import Roots
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device

# A node splits off `width` children. The rest stays one node, which is bounded again without the best candidates.
INITIAL_WIDTH = 2
WIDTH_GROWTH = 4
MAX_WIDTH = 64
MAX_EXPANSION_ELEMENTS = 1 << 26  # children × labels × candidates from one batch
MIN_FILTERED_CHILDREN = 8  # with fewer children, or fewer transitions to cover, the covering filter does not pay
MIN_COVERED_TRANSITIONS = 8


@dataclass(frozen=True, eq=False)
class TreeTask:
    """What all blocks of a round share.

    Attributes:
        base_scores: by species, the net score of its required edges alone.
        node_limit: the number of nodes after which a target's search stops.
        max_children: if finite, each node's later children are left open.
    """

    request: SearchRequest
    types: TypeTables
    base_scores: Float[np.ndarray, " species"]
    node_limit: float = np.inf
    max_children: float = np.inf


class TreeSearch(ABC):
    """The traversal. A subclass defines the objective: what it keeps of a leaf, and what it may prune.

    Attributes:
        rows: each root's index in `targets`.
        open_bounds: by root, an upper bound on the sets that a limit or a cancellation left unsearched.
    """

    def __init__(
        self, task: TreeTask, packed: PackedTransitions, roots: Roots, runtime: Runtime, device: Device
    ) -> None:
        self.task, self.types, self.roots, self.runtime = task, task.types, roots, runtime
        self.targets, self.rows = np.unique(roots.target, return_inverse=True)
        self.species_count = packed.species_count
        self.evaluator = NodeEvaluator(packed, task.types, task.request.costs, self.targets, runtime, device)
        self.node_counts = np.zeros(len(self.targets), int)
        self.open_bounds = np.full(len(roots.target), -np.inf)
        self.stacks = {True: NodeStack(), False: NodeStack()}  # by whether the nodes are leaves

    @abstractmethod
    def get_thresholds(self, roots: Int[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        """Return the bound below which a node of each root is pruned."""

    @abstractmethod
    def add_leaves(self, leaves: NodeBatch, label: np.ndarray, scores: np.ndarray, errors: np.ndarray) -> None:
        """Take the net scores, within `errors`, of the sets that complete each leaf with one candidate of `label`."""

    def accumulate_gains(self, sorted_gains: np.ndarray) -> np.ndarray:
        """Return, at each rank, a bound on the contribution of a parent of that rank or a later one."""
        return sorted_gains

    def widen_bounds(self, bounds: np.ndarray, remaining_counts: np.ndarray) -> np.ndarray:
        """Convert bounds on the best set of each node into bounds on the objective."""
        return bounds

    def record_pruned(self, roots: np.ndarray, bounds: np.ndarray) -> None:  # noqa: B027 - optional
        """Take the bounds of groups of sets that were pruned."""

    def record_open(self, roots: np.ndarray, bounds: np.ndarray) -> None:
        np.maximum.at(self.open_bounds, roots, bounds)

    def run_search(self) -> None:
        self._push_nodes(self._build_root_nodes())
        leaves, interior, batch_size = self.stacks[True], self.stacks[False], self.evaluator.batch_size
        while leaves.node_count or interior.node_count:
            # Leaves raise the thresholds, so they wait only until they fill a part of a batch.
            is_leaf = leaves.node_count >= min(batch_size // 4, interior.node_count) and leaves.node_count > 0
            nodes = self._prune_nodes(self.stacks[is_leaf].pop(batch_size))
            rows = self.rows[nodes.root]
            is_stopped = self.node_counts[rows] >= self.task.node_limit
            if len(nodes) and self.runtime.cancellation.should_stop():
                is_stopped[:] = True
            if is_stopped.any():
                self.record_open(nodes.root[is_stopped], nodes.bound[is_stopped])
                nodes, rows = nodes[~is_stopped], rows[~is_stopped]
            if len(nodes):
                self.node_counts += np.bincount(rows, minlength=len(self.targets))
                thresholds = self._compute_kernel_thresholds(nodes)
                batch = Nodes._make(
                    [rows, nodes.node_type, nodes.prefix, nodes.prefix_labels, nodes.is_allowed, thresholds]
                )
                self._expand_nodes(nodes, self.evaluator.evaluate_nodes(batch, is_leaf), is_leaf)

    def _compute_kernel_thresholds(self, nodes: NodeBatch) -> Float[np.ndarray, " nodes"]:
        margins = self.widen_bounds(np.zeros(len(nodes)), self.types.remaining[nodes.node_type].sum(1))
        return (self.get_thresholds(nodes.root) + nodes.prefix_cost - margins).clip(-1e30, 1e30).astype(np.float32)

    def _build_root_nodes(self) -> NodeBatch:
        costs, count = self.task.request.costs, len(self.rows)
        required = ParentSets.from_links(costs.required, self.species_count)[self.roots.target]
        prefix = np.full((count, max(1, self.task.request.max_parents - 1)), self.evaluator.candidate_count - 1)
        prefix_labels, is_allowed = np.zeros_like(prefix), np.isfinite(self.evaluator.costs)[self.rows]
        root, slot = np.nonzero(required.mask)
        prefix[root, slot], prefix_labels[root, slot] = required.parents[root, slot], required.labels[root, slot]
        is_allowed[root, :, prefix[root, slot]] = False
        prefix_cost, width = costs.compute_set_costs(required), np.full(count, INITIAL_WIDTH)
        bounds = self.widen_bounds(self.roots.bound, self.types.remaining[self.roots.node_type].sum(1))
        arrays = (
            self.roots.node_type,
            prefix,
            prefix_labels,
            prefix_cost,
            is_allowed,
            bounds,
            width,
            np.zeros(count, bool),
        )
        # The last node is popped first, and small sets give thresholds soonest.
        return NodeBatch(np.arange(count), *arrays)[np.argsort(-self.types.sizes[self.roots.node_type], kind="stable")]

    def _push_nodes(self, nodes: NodeBatch) -> None:
        is_leaf = self.types.remaining[nodes.node_type].sum(1) == 1
        self.stacks[True].push(nodes[is_leaf])
        self.stacks[False].push(nodes[~is_leaf])

    def _prune_nodes(self, nodes: NodeBatch) -> NodeBatch:
        is_open = self._select_open(nodes.root, nodes.bound)
        return nodes if is_open.all() else nodes[is_open]

    def _select_open(self, roots: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        assert not np.isnan(bounds).any()
        is_open = bounds >= self.get_thresholds(roots)
        self.record_pruned(roots[~is_open], bounds[~is_open])
        return is_open

    def _expand_nodes(self, nodes: NodeBatch, evaluation: Evaluation, is_leaf: bool) -> None:
        remaining = self.types.remaining[nodes.node_type]
        # Any set that can reach the threshold has costs of the magnitude of these, which bounds their rounding error.
        cost_error = 8 * RELATIVE_ERROR * remaining.sum(1) * (abs(nodes.prefix_cost) + self.evaluator.max_cost)
        bounds = self.widen_bounds(evaluation.bound - nodes.prefix_cost + cost_error, remaining.sum(1))
        rows = np.flatnonzero(self._select_open(nodes.root, bounds))
        if not len(rows):
            return
        nodes, remaining = nodes[rows], remaining[rows]
        constant = evaluation.constant[rows] - nodes.prefix_cost
        gains, errors = evaluation.gains[rows].reshape(nodes.is_allowed.shape), (evaluation.error + cost_error)[rows]
        if is_leaf:
            label = remaining.argmax(1)
            self.add_leaves(nodes, label, constant[:, None] + gains[np.arange(len(rows)), label], errors)
        else:
            ranked = RankedGains(
                gains, constant + errors, remaining, self.get_thresholds(nodes.root), self.accumulate_gains
            )
            is_allowed, fixed_bounds = ranked.fix_candidates()
            self.record_pruned(nodes.root.repeat(remaining.shape[1]), fixed_bounds.ravel())
            label = ranked.choose_labels(evaluation.curvatures[rows])
            child_counts = ranked.child_counts[np.arange(len(rows)), label]
            nodes = self._filter_by_cover(
                replace(nodes, is_allowed=is_allowed), child_counts, evaluation.cover_masks[rows]
            )
            widths = np.where(child_counts <= 2 * nodes.width, child_counts, nodes.width) * ~nodes.is_filtered
            max_width = min(self.task.max_children, max(1, MAX_EXPANSION_ELEMENTS // nodes.is_allowed.size))
            self._branch_nodes(nodes, ranked, label, np.minimum(widths, max_width).astype(int))

    def _filter_by_cover(self, nodes: NodeBatch, child_counts: np.ndarray, cover_masks: np.ndarray) -> NodeBatch:
        """Apply the covering filter where it is likely to pay. Such a node is bounded again before it branches."""
        transition_counts = np.bitwise_count(cover_masks).sum(-1)
        is_filtered = (child_counts >= MIN_FILTERED_CHILDREN) & (transition_counts.max(1) >= MIN_COVERED_TRANSITIONS)
        is_filtered &= ~nodes.is_filtered & (self.task.max_children == np.inf)
        if len(rows := np.flatnonzero(is_filtered)):
            index = rows, transition_counts[rows].argmax(1)
            nodes.is_allowed[index] = self.evaluator.filter_by_cover(cover_masks[index], nodes.is_allowed[index])
        return replace(nodes, is_filtered=is_filtered)

    def _branch_nodes(self, nodes: NodeBatch, ranked: RankedGains, label: np.ndarray, widths: np.ndarray) -> None:
        """Push the first `widths` children of each node on `label`, with the best on top, and one node for the rest."""
        index = np.arange(len(nodes))
        order = np.argsort(-ranked.gains[index, label])
        ranks = np.empty(order.shape, np.int32)
        np.put_along_axis(ranks, order, np.arange(order.shape[1], dtype=np.int32), 1)

        def restrict_nodes(rows: np.ndarray, min_ranks: np.ndarray, bounds: np.ndarray) -> NodeBatch:
            restricted = nodes[rows]
            restricted.is_allowed[np.arange(len(rows)), label[rows]] &= ranks[rows] >= min_ranks[:, None]
            return replace(restricted, bound=np.minimum(bounds, restricted.bound))

        rest_bounds = np.minimum(ranked.suffix_bounds[index, label, widths], nodes.bound)
        rows = np.flatnonzero(self._select_open(nodes.root, rest_bounds))
        if self.task.max_children < np.inf:
            self.record_open(nodes.root[rows], rest_bounds[rows])
        else:
            rest = restrict_nodes(rows, widths[rows], rest_bounds[rows])
            self.stacks[False].push(replace(rest, width=np.minimum(WIDTH_GROWTH * rest.width, MAX_WIDTH)))

        rank, rows = (array[::-1] for array in np.nonzero(np.arange(widths.max())[:, None] < widths))
        children = restrict_nodes(rows, rank + 1, ranked.compute_child_bounds(widths.max())[rows, label[rows], rank])
        self._push_nodes(self._add_parents(children, order[rows, rank], label[rows]))

    def _add_parents(self, nodes: NodeBatch, parent: np.ndarray, label: np.ndarray) -> NodeBatch:
        """Append one parent to each prefix. The arrays of `nodes` are modified."""
        index = np.arange(len(nodes))
        slot = self.types.sizes[nodes.node_type] - self.types.remaining[nodes.node_type].sum(1)
        nodes.prefix[index, slot], nodes.prefix_labels[index, slot] = parent, label
        nodes.is_allowed[index, :, parent] = False
        return replace(
            nodes,
            node_type=self.types.children[nodes.node_type, label],
            prefix_cost=nodes.prefix_cost + self.evaluator.costs[self.rows[nodes.root], label, parent],
            width=np.full(len(nodes), INITIAL_WIDTH),
            is_filtered=np.zeros(len(nodes), bool),
        )
