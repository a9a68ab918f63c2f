"""One sweep of mean-field coordinate ascent, for a block of targets.

A target has `max_parents` independent *slots*. Each is a categorical distribution over (label, source) and "empty". In
a transition, a slot has one of these *outcomes*: empty, or a parent of each label that is absent or present. The
outcomes drive a finite automaton, whose final state determines the cell. So the expected log-likelihood is a
forward-backward recursion over the slots, and a slot's best distribution is the softmax of one matrix product.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from pdbn_jax.models.count.entry_index import EntryIndex
from pdbn_jax.models.count.milp.cells import compute_minimal_bins
from pdbn_jax.models.count.relax.blocks import sum_leading_axis

NO_REQUIRED_EDGE = -1


@dataclass(frozen=True, eq=False)
class Automaton:
    """A state is, by label, the number of present parents and the number of parents, up to the start of its last bin.

    State 0 has no parent. The outcomes are: empty, then absent by label, then present by label.

    Attributes:
        cells: for each state, a cell of the entry index with its probabilities.
        successors: the next state of the *open* states, which come first and have fewer than `max_parents` parents.
        predecessors: the (outcome, open state) pairs that lead to each state, padded with a probability of 0.
    """

    cells: Int[np.ndarray, " states"]
    successors: Int[np.ndarray, "outcomes open_states"]
    predecessors: tuple[Int[np.ndarray, "width states"], Int[np.ndarray, "width states"]]

    @classmethod
    def from_entries(cls, entries: EntryIndex) -> Self:
        label_count, (active, parents) = entries.labels, entries.cells.swapaxes(0, 1)
        caps = [starts[-1] for starts in compute_minimal_bins(entries)]
        by_size = np.argsort(parents.sum(1), kind="stable")
        keys = np.c_[active, parents.clip(max=caps)][by_size]
        _, first_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        cells, state_of_cell = by_size[np.sort(first_indices)], np.empty(len(by_size), np.intp)
        state_of_cell[by_size] = np.argsort(np.argsort(first_indices))[inverse.ravel()]

        open_cells = cells[parents[cells].sum(1) < parents.sum(1).max()]
        zeros, units = np.zeros((1 + label_count, label_count), int), np.eye(label_count, dtype=int)
        active_steps, parent_steps = np.r_[zeros, units][:, None], np.r_[zeros[:1], units, units][:, None]
        successors = state_of_cell[
            entries.cell_of(active[open_cells] + active_steps, parents[open_cells] + parent_steps)
        ]
        predecessors = np.zeros((2, np.bincount(successors.ravel()).max(), len(cells)), np.intp)
        predecessors[0] = len(successors)
        for state in range(len(cells)):
            pairs = np.argwhere(successors == state).T
            predecessors[:, : pairs.shape[1], state] = pairs
        return cls(cells, successors, (predecessors[0], predecessors[1]))


class Slots(NamedTuple):
    """Each slot's probability of each edge, and of holding a present parent with each label."""

    weights: Float[Array, "slots labels block sources"]
    active: Float[Array, "slots labels block rows"]


def run_sweep(
    slots: Slots,
    presence: Float[Array, "sources rows"],
    group_values: Float[Array, "states groups+1"],
    groups: Int[Array, "block rows"],
    costs: Float[Array, "labels block sources"],
    required: Int[Array, "slots block"],
    successors: Int[Array, "outcomes open_states"],
    predecessors: tuple[Array, Array],
) -> tuple[Slots, Float[Array, "block states groups"], Float[Array, "labels block sources"], Float[Array, " block"]]:
    """Update each slot in turn. Return the slots, the expected counts, the edge probabilities and their change.

    `group_values` must be finite. `required` fixes a slot at the edge `label · sources + source`.
    """
    label_count, _, source_count = costs.shape
    state_count, open_count = len(group_values), successors.shape[1]
    edge_indices = jnp.arange(label_count * source_count, dtype=required.dtype).reshape(label_count, 1, source_count)

    def propagate_backward(values: Array, slot: Slots) -> tuple[Array, Array]:
        outcomes = _compute_outcome_probabilities(slot)
        expected = sum_leading_axis(outcomes[:, None] * values[successors])
        return jnp.pad(expected, ((0, state_count - open_count), (0, 0), (0, 0))), values

    def update_slot(carry: tuple[Array, Array], inputs: tuple[Array, Array, Array]) -> tuple[tuple, Slots]:
        (distribution, edge_weights), (old_weights, values, required_edges) = carry, inputs
        expected = sum_leading_axis(distribution[:open_count, None] * values[successors.T])
        if_absent, if_present = expected[1 : 1 + label_count], expected[1 + label_count :]
        logits = jnp.matmul(if_present - if_absent, presence.T) + (if_absent - expected[0]).sum(-1, keepdims=True)

        other_weights = edge_weights - old_weights
        availability = (1 - sum_leading_axis(other_weights)).clip(0, 1)  # a source fills at most one slot
        logits += jnp.where(availability > 0.5, jnp.log(availability), -jnp.inf) - costs
        max_logits = logits.max((0, 2)).clip(0)[:, None]
        odds = jnp.exp(logits - max_logits)
        weights = odds / (odds.sum((0, 2))[:, None] + jnp.exp(-max_logits))
        weights *= (availability / sum_leading_axis(weights).clip(1e-20)).clip(max=1)
        weights = jnp.where(
            required_edges[:, None] == NO_REQUIRED_EDGE, weights, required_edges[:, None] == edge_indices
        )

        slot = Slots(weights, jnp.matmul(weights, presence))
        outcomes = jnp.pad(_compute_outcome_probabilities(slot), ((0, 1), (0, 0), (0, 0)))
        distribution = sum_leading_axis(outcomes[predecessors[0]] * distribution[predecessors[1]])
        return (distribution, other_weights + weights), slot

    _, values_after = lax.scan(propagate_backward, group_values[:, groups], slots, reverse=True)
    no_parents = jnp.zeros((state_count, *groups.shape), costs.dtype).at[0].set(1)
    initial = no_parents, slots.weights.sum(0)
    (distribution, edge_weights), slots = lax.scan(update_slot, initial, (slots.weights, values_after, required))

    group_masks = jax.nn.one_hot(groups, group_values.shape[1] - 1, dtype=costs.dtype)
    counts = jnp.einsum("sbt,btg->bsg", distribution, group_masks, precision="highest")
    return slots, counts, edge_weights, abs(edge_weights - initial[1]).sum((0, 2))


def _compute_outcome_probabilities(slot: Slots) -> Float[Array, "outcomes block rows"]:
    label_totals = slot.weights.sum(-1, keepdims=True)
    empty = jnp.broadcast_to(1 - label_totals.sum(0), slot.active.shape[1:])
    return jnp.concatenate([empty[None], label_totals - slot.active, slot.active]).clip(0)
