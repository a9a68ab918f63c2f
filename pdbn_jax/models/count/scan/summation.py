"""Sums over every parent set, which give exact edge marginals.

The scan for the best sets already bounds every tile. Only the tiles whose bounds allow a non-negligible probability
are scanned again, in 64 bits and with `reduce_sum_exp`.
"""

import math

import numpy as np
from jaxtyping import Int

from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.block import Block
from pdbn_jax.models.count.scan.enumeration import Enumerator, SearchRequest, build_full_block
from pdbn_jax.models.count.scan.kernel import TILE_SIZE, Operands, reduce_sum_exp
from pdbn_jax.models.count.scan.quantization import QuantizedBlock
from pdbn_jax.models.count.scan.readout import RunBounds
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.edge_marginals import MIN_EDGE_PROBABILITY, EdgeMarginals
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE

MAX_PRUNED_PROBABILITY = 1e-6  # for the total of the tiles that one scan omits
ZERO_WEIGHT_PENALTY = 1e7  # the sum's penalty for an impossible event, which makes its weight underflow to exactly 0


def sum_block(
    request: SearchRequest,
    packed: PackedTransitions,
    targets: Int[np.ndarray, " targets"],
    runtime: Runtime,
    device: Device,
) -> EdgeMarginals:
    return _SummingEnumerator(request, build_full_block(packed, targets), runtime, device).compute_marginals()


class _SummingEnumerator(Enumerator):
    """An online log-sum-exp: sums of exp(score − shift), in total and by edge. The shift is the best score so far."""

    def __init__(self, request: SearchRequest, block: Block, runtime: Runtime, device: Device) -> None:
        super().__init__(request, block, runtime, device)
        target_count = len(block.targets)
        self.shifts, self.total_weights = np.full(target_count, MIN_FEASIBLE_SCORE), np.zeros(target_count)
        self.edge_weights = np.zeros((target_count, request.costs.label_count, self.candidate_count + TILE_SIZE))
        self._int64_blocks: dict[int, tuple[QuantizedBlock, Operands]] = {}  # by set size, with the device's copy

    def compute_marginals(self) -> EdgeMarginals:
        self.find_best_sets()
        probabilities = self.edge_weights / self.total_weights.clip(1e-300)[:, None, None]
        rows, labels, candidate_indices = np.nonzero(probabilities > MIN_EDGE_PROBABILITY)
        links = np.stack([self.block.candidates[rows, candidate_indices], self.block.targets[rows], labels], axis=1)
        infeasible_targets = self.block.targets[self.total_weights == 0]
        return EdgeMarginals(links, probabilities[rows, labels, candidate_indices].clip(max=1), infeasible_targets)

    def _update_shifts(self) -> None:
        best_scores = self.accumulator.best_scores[self.block.targets]
        factors, self.shifts = np.exp(self.shifts - best_scores), best_scores
        self.total_weights *= factors
        self.edge_weights *= factors[:, None, None]

    def _add_sets(self, rows: np.ndarray, candidate_indices: np.ndarray) -> None:
        target, parents, labellings, scores = self._compute_net_scores(rows, candidate_indices)
        self.accumulator.add(target, parents, labellings, scores)
        self._update_shifts()
        weights = np.exp(scores - self.shifts[rows])
        self.total_weights += np.bincount(rows, weights.sum(0), len(self.total_weights))
        for candidate, labels in zip(candidate_indices.T, labellings.T):
            for label in range(self.edge_weights.shape[1]):
                np.add.at(self.edge_weights[:, label], (rows, candidate), weights[labels == label].sum(0))

    def _score_with_kernel(self, set_size: int) -> None:
        """Only the tile kernel can sum. With at most TILE_SIZE candidates, the sets are few enough for NumPy."""
        if self.candidate_count <= TILE_SIZE:
            self._score_directly(set_size)
        else:
            super()._score_with_kernel(set_size)

    def _compute_pruning_thresholds(self, set_size: int) -> np.ndarray:
        """Return the score below which a target's sets of `set_size` total at most MAX_PRUNED_PROBABILITY."""
        set_count = math.comb(self.candidate_count, set_size) * self.request.costs.label_count**set_size
        return self.accumulator.best_scores[self.block.targets] + np.log(MAX_PRUNED_PROBABILITY / set_count)

    def _process_bounds(self, quantized: QuantizedBlock, bounds: RunBounds) -> None:
        rows, set_size = bounds.rows, quantized.layout.set_size
        super()._process_bounds(quantized, bounds)
        self._update_shifts()
        thresholds = quantized.quantize_scores(self._compute_pruning_thresholds(set_size))[rows, None]
        is_feasible = self.shifts[rows, None] > MIN_FEASIBLE_SCORE
        row_indices, tile_indices = np.nonzero((bounds.tile_maxima >= thresholds) & is_feasible)
        if len(row_indices):
            self._sum_tiles(np.c_[rows[row_indices], bounds.tile_starts[tile_indices]], set_size)

    def _sum_tiles(self, work_items: Int[np.ndarray, "items 1+set_size"], set_size: int) -> None:
        if set_size not in self._int64_blocks:
            quantized = self._quantize_block(set_size, np.int64, ZERO_WEIGHT_PENALTY)
            self._int64_blocks[set_size] = quantized, self.runtime.copy_to_device(quantized.operands, self.device)
        quantized, operands = self._int64_blocks[set_size]
        padded_target_count = self._get_batch_sizes(set_size).targets
        operands = operands._replace(
            shift=np.resize(quantized.quantize_scores(self.shifts), padded_target_count),
            inverse_scale=np.resize(1 / quantized.scale, padded_target_count).astype(np.float32),
        )
        results = self._launch_tile_kernel(operands, quantized.layout, work_items, reduce_sum_exp)
        sums = results[np.arange(len(work_items))].astype(float)
        np.add.at(self.total_weights, work_items[:, 0], sums[:, 0].sum((1, 2)))
        labels = np.arange(sums.shape[2])[:, None]
        for parent in range(set_size):
            candidate_indices = work_items[:, 1 + parent, None, None] + np.arange(TILE_SIZE)
            np.add.at(self.edge_weights, (work_items[:, :1, None], labels, candidate_indices), sums[:, parent])
