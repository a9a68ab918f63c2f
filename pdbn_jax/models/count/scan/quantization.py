"""Quantization of coefficients and edge costs to integers, such that the kernel's scores are upper bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.models.count.scan.block import Block
from pdbn_jax.models.count.scan.kernel import Layout, Operands, get_excluded_score
from pdbn_jax.models.count.scan.tiling import pad_to_tiles
from pdbn_jax.search.edge_costs import EdgeCosts


@dataclass(frozen=True, eq=False)
class QuantizedBlock:
    """The kernel's operands for sets of one size. `integer_score / scale + offset` is at least a set's exact score."""

    layout: Layout
    operands: Operands
    scale: Float[np.ndarray, " targets"]
    offset: Float[np.ndarray, " targets"]

    def quantize_scores(self, scores: Float[np.ndarray, " targets"]) -> Int[np.ndarray, " targets"]:
        """Return the minimum integer score of a set whose exact score is `scores`."""
        dtype = self.operands.costs.dtype
        excluded_score = get_excluded_score(dtype)
        return np.floor((scores - self.offset) * self.scale).clip(0.999 * excluded_score, -excluded_score).astype(dtype)


def quantize_block(
    block: Block,
    table: Float[np.ndarray, " entries"],
    costs: EdgeCosts,
    set_size: int,
    dtype: Any,
    max_event_penalty: float,
    padded_target_count: int,
) -> QuantizedBlock:
    """Round coefficients up and costs down, so that the kernel never underestimates a score.

    Each log-probability, even −∞, is clipped to at most `max_event_penalty` below the maximum of its group.
    """
    row_counts, excluded_score = block.group_row_counts, get_excluded_score(dtype)
    log_probabilities = table[block.packed.entries.get_pattern_entries(set_size)]
    group_maxima = np.nan_to_num(log_probabilities.max((0, 1)), neginf=0)
    centered = np.maximum(log_probabilities - group_maxima, -max_event_penalty)
    score_range = max_event_penalty - row_counts @ centered.min((0, 1))

    # A required edge gets a bonus that exceeds any difference in likelihood, and the offset subtracts it again.
    edge_costs = costs.get_candidate_costs(block.targets, block.candidates)
    required_bonus = score_range * costs.required_counts[block.targets]
    if required_bonus.any():
        edges = block.candidates[:, None], block.targets[:, None, None], np.arange(costs.label_count)[:, None]
        edge_costs = edge_costs - score_range[:, None, None] * costs.is_required(*edges)
    min_cost = np.nan_to_num(edge_costs.min((1, 2)), posinf=0)
    is_allowed, max_excess = np.isfinite(edge_costs), 4 * score_range[:, None, None]
    excess_costs = np.where(is_allowed, np.minimum(edge_costs - min_cost[:, None, None], max_excess), 0)
    scale = -0.99 * excluded_score / (score_range + set_size * excess_costs.max((1, 2)))
    offset = row_counts @ group_maxima - set_size * min_cost - required_bonus

    # The Möbius transform: differences along each parent's axis turn coefficients of patterns into those of subsets.
    by_slot = np.moveaxis(centered[..., block.group_by_slot], 2, 0)
    coefficients = np.ceil(scale[:, None, None, None] * by_slot).astype(np.int64, "C")
    for parent in range(set_size):
        halves = coefficients.reshape(*coefficients.shape[:2], 1 << parent, 2, -1)
        halves[:, :, :, 1] -= halves[:, :, :, 0]
    coefficients[:, :, 0] *= block.slot_row_counts[:, None]

    integer_costs = np.where(is_allowed, (scale[:, None, None] * excess_costs).astype(dtype), -excluded_score)
    arrays: Any = (
        pad_to_tiles(block.bits, padded_target_count, 0),
        pad_to_tiles(integer_costs.swapaxes(1, 2), padded_target_count, -excluded_score),
        np.resize(coefficients.astype(dtype), (padded_target_count, *coefficients.shape[1:])),
    )
    return QuantizedBlock(Layout(set_size, costs.label_count, block.word_ranges), Operands(*arrays), scale, offset)
