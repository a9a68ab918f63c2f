"""A block of targets, with its candidates' presence packed by group for the kernel."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int, UInt32

from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.kernel import Layout
from pdbn_jax.runtime.compilation import round_up_size

MAX_UNROLLED_WORDS = 72


@dataclass(frozen=True, eq=False)
class Block:
    """Targets, each with its candidate parents in ascending order.

    Each target's groups are stored in *slots*, from its largest group to its smallest. A context of r rows has at most
    one group of r rows, two of r/2, and so on. The slots are sized by that bound and not by the data, so that every
    block, and every survey of a similar length, shares an executable.
    """

    packed: PackedTransitions
    targets: Int[np.ndarray, " targets"]
    candidates: Int[np.ndarray, "targets candidates"]

    @cached_property
    def _groups(self) -> Int[np.ndarray, "targets bits"]:
        return self.packed.compute_groups(self.targets)

    @cached_property
    def group_row_counts(self) -> Int[np.ndarray, "targets groups"]:
        return np.stack([(self._groups == group).sum(1) for group in range(self.packed.group_count)], axis=1)

    @cached_property
    def group_by_slot(self) -> Int[np.ndarray, "targets slots"]:
        return np.argsort(-self.group_row_counts, axis=1, kind="stable")

    @property
    def slot_row_counts(self) -> Int[np.ndarray, "targets slots"]:
        return np.take_along_axis(self.group_row_counts, self.group_by_slot, axis=1)

    @cached_property
    def _slot_word_counts(self) -> list[int]:
        fractions = 1 / np.arange(1, 1 + len(self.packed.responsive_states))
        max_row_counts = np.sort(np.outer(self.packed.context_row_counts, fractions).ravel())[::-1]
        return [round_up_size(np.ceil(row_count / 32)) for row_count in max_row_counts]

    @cached_property
    def _chunk_count(self) -> int:
        return -(-sum(self._slot_word_counts) // MAX_UNROLLED_WORDS)

    @cached_property
    def word_ranges(self) -> tuple[range, ...]:
        """Each slot's words within a chunk."""
        ends = itertools.accumulate((-(-count // self._chunk_count) for count in self._slot_word_counts), initial=0)
        return tuple(itertools.starmap(range, itertools.pairwise(ends)))

    def fits_layout(self, layout: Layout) -> Bool[np.ndarray, " targets"]:
        """Return whether the words of `layout` contain all of each target's rows."""
        capacities = np.array([32 * self._chunk_count * len(words) for words in layout.word_ranges])
        return np.asarray((self.slot_row_counts <= capacities).all(1))

    @cached_property
    def bits(self) -> UInt32[np.ndarray, "targets candidates chunks words"]:
        """Each candidate's presence in the target's rows. A slot fills its first word in every chunk, then the next."""
        chunk_count = self._chunk_count
        bit_indices = np.arange(chunk_count * self.word_ranges[-1].stop * 32).reshape(chunk_count, -1, 32)
        slots = [bit_indices[:, words].swapaxes(0, 1).ravel() for words in self.word_ranges]
        bits = np.empty((*self.candidates.shape, bit_indices.size // 8), np.uint8)
        for row, candidates in enumerate(self.candidates):
            source_indices = np.full(bit_indices.size, -1)
            for slot, group in zip(slots, self.group_by_slot[row]):
                group_indices = np.flatnonzero(self._groups[row] == group)
                source_indices[slot[: len(group_indices)]] = group_indices
            bits[row] = np.packbits(self.packed.unpacked_presence[candidates].take(source_indices, axis=1), axis=1)
        return bits.view(np.uint32).reshape(*self.candidates.shape, chunk_count, -1)
