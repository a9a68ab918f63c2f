"""Exhaustive scoring of the parent sets of a block of targets: in NumPy if they are few, and otherwise by the kernel.

The kernel gives an upper bound for each run of sets. Runs are then rescored exactly, in descending order of their
bounds, until no remaining bound reaches the top-k threshold. Quantization error therefore costs time, and never the
optimum.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.models.count.entry_index import STATE_COUNT
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.block import Block
from pdbn_jax.models.count.scan.budget import can_unroll
from pdbn_jax.models.count.scan.kernel import (
    TILE_SIZE,
    Layout,
    Operands,
    Reducer,
    get_excluded_score,
    reduce_max,
    scan_tiles,
)
from pdbn_jax.models.count.scan.list_kernel import list_combinations, scan_list
from pdbn_jax.models.count.scan.quantization import QuantizedBlock, quantize_block
from pdbn_jax.models.count.scan.readout import DeviceResults, RunBounds
from pdbn_jax.models.count.scan.tiling import (
    BatchSizes,
    expand_runs,
    generate_tile_starts,
    get_batch_sizes,
    round_up_candidate_count,
)
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.combinatorics import enumerate_tuples
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.scores import TIE_TOLERANCE
from pdbn_jax.search.top_k import RankedSets, TopKAccumulator

MAX_EVENT_PENALTY = 64.0  # the scan's penalty for an impossible event; a larger one would coarsen the quantization
MAX_DIRECT_WORDS = 3e6  # up to this much work, NumPy is faster than launching the kernel
MIN_STEPS_FOR_HALVING = 128  # kernel steps per block, from which a second loop over half of the words is compiled
LIST_LANE_COUNT = 8  # targets whose listed sets fit in the CPU cache together
DIRECT_BATCH_SIZE = 1 << 14  # unlabelled sets that NumPy scores at a time


@dataclass(frozen=True, eq=False)
class SearchRequest:
    """The picklable arguments of a search for each target's best sets."""

    table: Float[np.ndarray, " entries"]
    costs: EdgeCosts
    max_parents: int
    top_k: float = 1
    max_regret: float = np.inf


def uses_kernel(packed: PackedTransitions, set_size: int, candidate_count: int) -> bool:
    """Return whether the kernel, and not NumPy, scores the sets of `set_size` parents."""
    set_count = math.comb(candidate_count, set_size)
    word_count = packed.species_count * set_count * packed.count_words_per_set(set_size)
    is_large = word_count > MAX_DIRECT_WORDS and set_count > 4 * candidate_count
    return set_size >= 2 and is_large and can_unroll(set_size, packed.entries.labels, packed.group_count)


def build_full_block(packed: PackedTransitions, targets: Int[np.ndarray, " targets"]) -> Block:
    """Return the block in which every other species is a candidate of each target."""
    indices = np.arange(packed.species_count - 1)
    return Block(packed, targets, indices + (indices >= targets[:, None]))


def enumerate_block(
    request: SearchRequest,
    packed: PackedTransitions,
    targets: Int[np.ndarray, " targets"],
    runtime: Runtime,
    device: Device,
) -> tuple[RankedSets, bool]:
    """Return the best sets of `targets`, and whether the enumeration finished before any cancellation."""
    ranked = Enumerator(request, build_full_block(packed, targets), runtime, device).find_best_sets()
    return ranked, runtime.cancellation.reason is None


class Enumerator:
    """One pass over a block's parent sets, in ascending order of size.

    Internally, a set is given by its target's row in the block, and its parents' indices among that row's candidates.
    """

    def __init__(self, request: SearchRequest, block: Block, runtime: Runtime, device: Device) -> None:
        self.request, self.block, self.runtime, self.device = request, block, runtime, device
        self.accumulator = TopKAccumulator(block.packed.species_count, request.top_k, request.max_regret)
        self.candidate_costs = request.costs.get_candidate_costs(block.targets, block.candidates)
        self.candidate_count = block.candidates.shape[1]

    def find_best_sets(self, set_sizes: Iterable[int] | None = None) -> RankedSets:
        """Rank the sets of `set_sizes`, by default all, on the events that depend on the parents."""
        for set_size in set_sizes or range(min(self.request.max_parents, self.candidate_count) + 1):
            if uses_kernel(self.block.packed, set_size, self.candidate_count):
                self._score_with_kernel(set_size)
            else:
                self._score_directly(set_size)
        return self.accumulator.ranked

    def _get_batch_sizes(self, set_size: int) -> BatchSizes:
        return get_batch_sizes(self.device, self.candidate_count, set_size, len(self.block.packed.present))

    def _choose_dtype(self) -> Any:
        """By default, use 32 bits while the quantization error stays within a few units of log-likelihood."""
        row_count, precision = self.block.packed.context_row_counts.sum(), self.runtime.precision
        is_too_coarse = row_count**2 * MAX_EVENT_PENALTY > -4 * get_excluded_score(np.int32)
        return np.int64 if precision == "double" or (precision is None and is_too_coarse) else np.int32

    def _score_directly(self, set_size: int) -> None:
        target_count, set_count = len(self.block.targets), math.comb(self.candidate_count, set_size)
        batch_size = max(1, (DIRECT_BATCH_SIZE >> max(0, set_size - 4)) // target_count)
        if set_count <= batch_size:
            batches: Any = [list_combinations(self.candidate_count, set_size)]
        else:
            sets = itertools.combinations(range(self.candidate_count), set_size)
            batches = (np.array(list(itertools.islice(sets, batch_size))) for _ in range(0, set_count, batch_size))
        for batch in batches:
            if (set_size > 1 or set_count > 256) and self.runtime.cancellation.should_stop():
                return
            self._add_sets(np.repeat(np.arange(target_count), len(batch)), np.tile(batch, (target_count, 1)))

    def _compute_net_scores(
        self, rows: Int[np.ndarray, " sets"], candidate_indices: Int[np.ndarray, "sets set_size"]
    ) -> tuple[np.ndarray, ...]:
        """Return the sets' targets, parents, labellings and exact net scores: the arguments of `accumulator.add`."""
        costs, labels = self.request.costs, np.arange(self.request.costs.label_count)[:, None]
        target, parents = self.block.targets[rows], self.block.candidates[rows[:, None], candidate_indices]
        labellings = enumerate_tuples(len(labels), candidate_indices.shape[1])
        scores = self.block.packed.score_sets(self.request.table, target, parents)
        for column, label in enumerate(labellings.T):
            scores -= self.candidate_costs[rows, labels, candidate_indices[:, column]][label]
        if len(costs.required):
            required_counts = sum(
                costs.is_required(parent, target, labels)[label] for parent, label in zip(parents.T, labellings.T)
            )
            scores = np.where(required_counts == costs.required_counts[target], scores, -np.inf)
        return target, parents, labellings, scores

    def _add_sets(self, rows: Int[np.ndarray, " sets"], candidate_indices: Int[np.ndarray, "sets set_size"]) -> None:
        self.accumulator.add(*self._compute_net_scores(rows, candidate_indices))

    def _compute_pruning_thresholds(self, set_size: int) -> Float[np.ndarray, " targets"]:
        """Return the score below which a set of a new size cannot change the result. A smaller set wins a tie."""
        if self.request.top_k == 1:
            return self.accumulator.best_scores[self.block.targets] + TIE_TOLERANCE
        return self.accumulator.thresholds[self.block.targets]

    def _quantize_block(self, set_size: int, dtype: Any, max_event_penalty: float) -> QuantizedBlock:
        table, costs, target_count = self.request.table, self.request.costs, self._get_batch_sizes(set_size).targets
        return quantize_block(self.block, table, costs, set_size, dtype, max_event_penalty, target_count)

    def _score_with_kernel(self, set_size: int) -> None:
        if self.runtime.cancellation.should_stop():
            return
        quantized = self._quantize_block(set_size, self._choose_dtype(), MAX_EVENT_PENALTY)
        # Integer scores are at most 0, so the offset is an upper bound on every set.
        rows = np.flatnonzero(quantized.offset >= self._compute_pruning_thresholds(set_size))
        if not len(rows):
            return
        generate_bounds = self._scan_list if self.candidate_count <= TILE_SIZE else self._scan_tiles
        operands = self.runtime.copy_to_device(quantized.operands, self.device)
        for bounds in generate_bounds(operands, quantized.layout, rows):
            self._process_bounds(quantized, bounds)

    def _scan_tiles(self, operands: Operands, layout: Layout, rows: Int[np.ndarray, " rows"]) -> Iterator[RunBounds]:
        sizes, fits_half = self._get_batch_sizes(layout.set_size), self.block.fits_layout(layout.halve_words())[rows]
        rows = np.r_[rows[fits_half], rows[~fits_half]]
        tiles_per_launch = sizes.step_count * sizes.tiles_per_step // len(rows)
        for tile_starts in generate_tile_starts(self.candidate_count, layout.set_size, tiles_per_launch):
            if self.runtime.cancellation.should_stop():
                return
            work_items = np.empty((len(rows), len(tile_starts), 1 + layout.set_size), np.int32)
            work_items[..., 0], work_items[..., 1:] = rows[:, None], tile_starts
            flat_items = work_items.reshape(-1, 1 + layout.set_size)
            halved_item_count = fits_half.sum() * len(tile_starts) if self._should_halve_words(layout) else None
            results = self._launch_tile_kernel(operands, layout, flat_items, reduce_max, halved_item_count)
            yield RunBounds(rows, tile_starts, results)

    def _scan_list(self, operands: Operands, layout: Layout, rows: Int[np.ndarray, " rows"]) -> Iterator[RunBounds]:
        """Yield the list's scores as the bounds of one tile, in which each run has one set."""
        sizes, padded_count = self._get_batch_sizes(layout.set_size), round_up_candidate_count(self.candidate_count)
        lane_count = LIST_LANE_COUNT if sizes.fits_cache else sizes.targets
        padded_rows = np.resize(rows, (sizes.targets // lane_count, lane_count))
        arrays = operands, padded_rows, np.int32(-(-len(rows) // lane_count))
        scores = self.runtime.launch_kernel(
            "scan", scan_list, *arrays, device=self.device, candidate_count=padded_count, layout=layout
        )
        yield RunBounds(rows, np.zeros((1, layout.set_size), np.int32), DeviceResults(scores, len(rows), self.runtime))

    def _should_halve_words(self, layout: Layout) -> bool:
        """Return whether a second loop, over half of the words, would apply to enough work to amortize its compilation.

        On a GPU, two loops are slower than one.
        """
        sizes = self._get_batch_sizes(layout.set_size)
        set_count = sizes.targets * math.comb(self.candidate_count, layout.set_size)
        step_count = set_count / (sizes.tiles_per_step * TILE_SIZE**layout.tile_rank)
        has_few_states = len(self.block.packed.responsive_states) <= STATE_COUNT // 2
        return sizes.fits_cache and has_few_states and step_count >= MIN_STEPS_FOR_HALVING

    def _launch_tile_kernel(
        self,
        operands: Operands,
        layout: Layout,
        work_items: Int[np.ndarray, "items 1+set_size"],
        reducer: Reducer,
        halved_item_count: int | None = None,
    ) -> DeviceResults:
        """The first `halved_item_count` work items need only half of the layout's words."""
        _, tiles_per_step, step_count, fits_cache = self._get_batch_sizes(layout.set_size)
        layout = layout._replace(broadcast_first=not fits_cache)
        padded = np.zeros((step_count, tiles_per_step, work_items.shape[1]), np.int32)
        padded.reshape(-1, work_items.shape[1])[: len(work_items)] = work_items
        layouts, end_steps = [layout], [-(-len(work_items) // tiles_per_step)]
        if halved_item_count is not None:
            layouts, end_steps = [layout.halve_words(), *layouts], [halved_item_count // tiles_per_step, *end_steps]
        arrays = operands, padded, np.array(end_steps)
        results = self.runtime.launch_kernel(
            "scan", scan_tiles, *arrays, device=self.device, layouts=tuple(layouts), reducer=reducer
        )
        return DeviceResults(results, len(work_items), self.runtime)

    def _process_bounds(self, quantized: QuantizedBlock, bounds: RunBounds) -> None:
        """Rescore each target's top k runs, which raises its threshold, and then the runs that still reach it."""

        def quantize_thresholds() -> np.ndarray:
            return quantized.quantize_scores(self.accumulator.thresholds[self.block.targets])[bounds.rows]

        def rescore_runs(lower: np.ndarray, upper: np.ndarray) -> None:
            row_indices, tile_starts, run_indices, run_bounds = bounds.select_runs(lower, upper)
            order, batch_size = np.argsort(bounds.row_maxima[row_indices] - run_bounds), DIRECT_BATCH_SIZE // TILE_SIZE
            for start in range(0, len(order), batch_size):
                if start and self.runtime.cancellation.should_stop():
                    return
                batch = order[start : start + batch_size]
                batch = batch[run_bounds[batch] >= quantize_thresholds()[row_indices[batch]]]
                set_runs, candidate_indices = expand_runs(tile_starts[batch], run_indices[batch], self.candidate_count)
                if len(set_runs):
                    rows = bounds.rows[row_indices[batch][set_runs]]
                    self.accumulator.add(*self._compute_net_scores(rows, candidate_indices))

        if (bounds.row_maxima >= quantize_thresholds()).any():
            cutoff = bounds.find_kth_largest(self.request.top_k)
            # The two intervals are disjoint, since the accumulator would keep a set that is added twice.
            rescore_runs(np.maximum(quantize_thresholds(), cutoff), bounds.row_maxima)
            rescore_runs(quantize_thresholds(), cutoff - 1)
