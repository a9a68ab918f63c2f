"""The scores of add and swap moves: every species as one more parent of a set, by a matrix product over transitions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device

MATMUL_BATCH_SIZE = 128


class MoveScorer:
    """Scores the moves of a block of targets, at a cost that is linear in the set size.

    Weights are rounded to multiples of 1 / `weight_scale`, so that their sums in `dtype` are exact on every device.
    """

    def __init__(
        self,
        packed: PackedTransitions,
        targets: Int[np.ndarray, " targets"],
        runtime: Runtime,
        device: Device,
        dtype: Any,
        weight_scale: int,
    ) -> None:
        self.packed, self.targets, self.runtime, self.device = packed, targets, runtime, device
        self.dtype, self.weight_scale = dtype, weight_scale
        self.groups = packed.compute_groups(targets)
        if device not in packed.presence_by_device:
            presence = packed.unpacked_presence.T[: self.groups.shape[1]]
            padding = [(0, round_up_size(length) - length) for length in presence.shape]
            padded = np.ascontiguousarray(np.pad(presence, padding), np.float32)
            packed.presence_by_device[device] = runtime.copy_to_device(padded, device)

    def sum_where_present(self, weights: Float[np.ndarray, "rows bits"]) -> Float[np.ndarray, "rows species"]:
        """Sum each row of `weights` over the transitions in which each species is present."""
        presence, (row_count, bit_count) = self.packed.presence_by_device[self.device], weights.shape
        batches = np.zeros((-(-row_count // MATMUL_BATCH_SIZE), MATMUL_BATCH_SIZE, len(presence)), self.dtype)
        np.rint(weights * self.weight_scale, out=batches.reshape(-1, len(presence))[:row_count, :bit_count])
        sums = [
            self.runtime.run_kernel("scan", _multiply_matrices, batch, presence, device=self.device)
            for batch in batches
        ]
        return np.concatenate(sums)[:row_count, : self.packed.species_count] / self.weight_scale

    def score_additions(
        self, table: Float[np.ndarray, " entries"], sets: ParentSets
    ) -> Float[np.ndarray, "sets labels species"]:
        """Return each set's score before costs, with each species added under each label. `table` must be finite."""
        entries, bit_count = self.packed.entries, self.groups.shape[1]
        unit_vectors = np.eye(entries.labels, dtype=int)[:, None]
        increments = np.empty((len(sets), entries.labels, bit_count), self.dtype)
        absent_scores = np.empty((len(sets), entries.labels, 1), self.dtype)
        for rows, label_totals, active in entries.group_by_label_totals(sets):
            cells = entries.cell_of(
                np.stack([active + 0 * unit_vectors, active + unit_vectors]), label_totals + unit_vectors
            )
            cell_table = np.pad(table[entries.group_entries[cells]].astype(self.dtype), [(0, 0)] * 3 + [(1, 0)])
            if_absent, if_present = cell_table.reshape(2, entries.labels, -1)
            index = self._compute_row_indices(sets[rows], label_totals)
            increments[rows] = (if_present - if_absent).take(index, axis=1).swapaxes(0, 1)
            absent_scores[rows, :, 0] = if_absent.take(index, axis=1).sum(-1).T
        return absent_scores + self.sum_where_present(increments.reshape(-1, bit_count)).reshape(
            *increments.shape[:2], -1
        )

    def _compute_row_indices(
        self, sets: ParentSets, label_totals: Int[np.ndarray, " labels"]
    ) -> Int[np.ndarray, "sets bits"]:
        """Return each transition's flat index into (present parents per label, 1 + group). Group −1 maps to 0."""
        shape = np.r_[label_totals + 1, 1 + self.packed.group_count]
        strides = (shape.prod() // shape.cumprod()).astype(np.int32)
        index = self.groups[np.searchsorted(self.targets, sets.target)] + np.int32(1)
        for column in range(label_totals.sum()):
            presence = self.packed.unpacked_presence[sets.parents[:, column], : index.shape[1]]
            index += strides[sets.labels[:, column], None] * presence
        return index


def build_base_sets(sets: ParentSets, max_parents: int) -> tuple[Int[np.ndarray, " base_sets"], ParentSets]:
    """Return the sets to which a move adds one parent, preceded by the index in `sets` that each derives from.

    They are each set without each of its parents, and the set itself if it has fewer than `max_parents`.
    """
    masks: list[Bool[np.ndarray, " sets"]] = [sets.sizes < max_parents, *sets.mask.T]
    reduced_sets = (
        ParentSets(sets.target, np.delete(sets.parents, column, 1), np.delete(sets.labels, column, 1))
        for column in range(sets.parents.shape[1])
    )
    rows = np.flatnonzero(np.concatenate(masks))
    return rows % len(sets), ParentSets.concatenate([sets, *reduced_sets])[rows]


def _multiply_matrices(weights: Array, presence: Array) -> Array:
    return jnp.matmul(weights, presence, precision=lax.Precision.HIGHEST)
