"""Affine majorants of the log-probability, derived from the coefficient table.

A node fixes a target's total number of parents per label, and a prefix of those parents. Its *type* is the pair
(totals, prefix counts). The target's transitions fall into *classes*, by the number of prefix parents present per label
and by group. Within a class, the log-probability is a function f(n) of the number n of remaining parents present per
label. For any slopes b, f(n) <= a + b·n with a = max over n of f(n) − b·n, and that majorant is additive over parents.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.models.count.entry_index import EntryIndex

MAX_SLOPE_RANGE = 64.0  # slopes ignore how far an event lies beyond this below the most probable of its class
INFEASIBLE_DROP = 8.0  # slopes treat an impossible event as this much less likely than any other of its class


class NodeTypes(NamedTuple):
    """Arrays by node type. Cells, points and facets are padded with repeats, except where stated.

    Attributes:
        remaining: the number of parents still to choose.
        cells: the number of prefix parents present. Padding is −1, which matches no transition.
        points: the possible values of n.
        values: f at each point, with −∞ for an impossible event.
        slopes, intercepts: candidate majorants, among which the kernel selects.
        needs_present, needs_absent: whether the class is impossible unless every remaining parent of a label is so.
        needs_cover: whether two parents of a label remain, and the class is impossible unless one of them is present.
        curvatures: how far the effect of one parent of a label depends on the other remaining parents.
    """

    remaining: Int[np.ndarray, "types labels"]
    cells: Int[np.ndarray, "types cells labels"]
    points: Int[np.ndarray, "types points labels"]
    values: Float[np.ndarray, "types classes points"]
    slopes: Float[np.ndarray, "types labels facets classes"]
    intercepts: Float[np.ndarray, "types facets classes"]
    needs_present: Bool[np.ndarray, "types labels classes"]
    needs_absent: Bool[np.ndarray, "types labels classes"]
    needs_cover: Bool[np.ndarray, "types labels classes"]
    curvatures: Float[np.ndarray, "types labels classes"]


def build_node_types(entries: EntryIndex, table: Float[np.ndarray, " entries"], type_cells: Sequence[int]) -> NodeTypes:
    """Build the types whose (prefix counts, totals) are `entries.cells[type_cells]`."""
    log_probabilities = table[entries.index[:, entries.responsive]].reshape(len(entries.cells), -1)
    types = [_build_type(entries, log_probabilities, *entries.cells[cell]) for cell in type_cells]
    return NodeTypes(*(_stack_padded(arrays, name) for name, arrays in zip(NodeTypes._fields, zip(*types))))


def _list_grid(maxima: Int[np.ndarray, " labels"]) -> Int[np.ndarray, "points labels"]:
    return np.indices(maxima + 1).reshape(len(maxima), -1).T


def _build_type(
    entries: EntryIndex, log_probabilities: Float[np.ndarray, "cells groups"], used: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, ...]:
    remaining = totals - used
    cells, points = _list_grid(used), _list_grid(remaining)
    values = log_probabilities[entries.cell_of(cells[:, None] + points, totals)].swapaxes(1, 2).reshape(-1, len(points))
    is_possible = values > -np.inf
    floor = np.where(is_possible, values, 0).min(1, keepdims=True) - INFEASIBLE_DROP
    finite_values = np.maximum(values, np.maximum(floor, values.max(1, keepdims=True) - MAX_SLOPE_RANGE))

    def compute_secants(low: np.ndarray, high: np.ndarray) -> Float[np.ndarray, "labels points classes"]:
        """At each point, the slope along each label's axis between the coordinates `low` and `high`."""
        strides, index = np.cumprod(np.r_[remaining[1:] + 1, 1][::-1])[::-1], np.arange(len(points))[:, None]
        rise = finite_values.T[index + (high - points) * strides] - finite_values.T[index + (low - points) * strides]
        return (rise / np.maximum(high - low, 1)[..., None]).swapaxes(0, 1)

    # A concave f has its facets on the simplices of the grid, and a convex one spans the grid with them.
    spans = [(0 * points, 0 * points + remaining)]
    for is_backward in itertools.product((0, 1), repeat=len(remaining)):
        low = (points - is_backward).clip(0, np.maximum(remaining - 1, 0))
        spans.append((low, np.minimum(low + 1, remaining)))
    secants = [compute_secants(*span) for span in spans]
    slopes = np.concatenate(secants, axis=1)
    keys = np.concatenate([np.c_[low, high, points * (np.count_nonzero(remaining) > 1)] for low, high in spans])
    slopes = slopes[:, np.unique(keys, axis=0, return_index=True)[1]]
    intercepts = (finite_values[None] - np.einsum("lfc,pl->fcp", slopes, points)).max(-1)

    needs_present = ~((points < remaining).T[:, None] & is_possible).any(-1) & (remaining > 0)[:, None]
    needs_absent = ~((points > 0).T[:, None] & is_possible).any(-1) & (remaining > 0)[:, None]
    needs_cover = ~((points == 0).T[:, None] & is_possible).any(-1) & (remaining == 2)[:, None]
    curvatures = secants[1].std(1)
    float32 = (array.astype(np.float32) for array in (slopes, intercepts))
    return remaining, cells, points, values, *float32, needs_present, needs_absent, needs_cover, curvatures


def _stack_padded(arrays: Sequence[np.ndarray], name: str) -> np.ndarray:
    shape = np.max([array.shape for array in arrays], axis=0)
    if name == "cells":
        return np.stack([np.pad(a, [(0, shape[0] - len(a)), (0, 0)], constant_values=-1) for a in arrays])
    return np.stack([array[np.ix_(*(np.arange(n) % m for n, m in zip(shape, array.shape)))] for array in arrays])
