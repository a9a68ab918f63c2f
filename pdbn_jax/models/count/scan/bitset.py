"""Transitions as bitsets, and exact counts and scores for any list of parent sets.

This is the kernel's arithmetic in NumPy, so it needs no compilation. It scores every set of a small problem, and
rescores the few sets that the kernel selects in a large one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.models.count.entry_index import STATE_COUNT, EntryIndex
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.scores import IMPOSSIBLE_SCORE

WORDS_PER_CHUNK = 1 << 17  # so that a chunk stays in the CPU cache


@dataclass(frozen=True, eq=False)
class PackedTransitions:
    """Transitions with one bit per row, sorted by context. Each context starts a new word.

    A *group* is a pair of a responsive state of the target and a context.

    Attributes:
        entry_count: the length of the coefficient table.
        present: each species' presence at the start of the row.
        states: the rows in which each species is observed in each state.
        context_starts: the index of each context's first word.
        context_row_counts: the number of rows in each context.
    """

    entries: EntryIndex
    entry_count: int
    present: UInt64[np.ndarray, "words species"]
    states: UInt64[np.ndarray, "STATE_COUNT words species"]
    context_starts: Int[np.ndarray, " contexts"]
    context_row_counts: Int[np.ndarray, " contexts"]

    @classmethod
    def from_transitions(
        cls, transitions: Transitions, context: Int[np.ndarray, " rows"], entries: EntryIndex, entry_count: int
    ) -> Self:
        row_counts = np.bincount(context)
        ends = np.cumsum(-(-row_counts // 64))
        starts, order = np.r_[0, ends[:-1]], np.argsort(context, kind="stable")
        bit_indices = np.arange(len(order)) + np.repeat(64 * starts - np.cumsum(row_counts) + row_counts, row_counts)

        def pack_bits(mask: Bool[np.ndarray, "rows species"]) -> UInt64[np.ndarray, "words species"]:
            padded = np.zeros((64 * ends[-1], mask.shape[1]), bool)
            padded[bit_indices] = mask[order]
            return np.packbits(padded.T.copy(), axis=1, bitorder="little").view(np.uint64).T.copy()

        before, after, observed = map(pack_bits, (transitions.before, transitions.after, transitions.observed))
        states = observed & np.stack([~before & ~after, ~before & after, before & ~after, before & after])
        return cls(entries, entry_count, before, states, starts, row_counts)

    @property
    def species_count(self) -> int:
        return self.present.shape[1]

    @property
    def context_count(self) -> int:
        return len(self.context_starts)

    @property
    def group_count(self) -> int:
        return len(self.entries.responsive) * self.context_count

    @cached_property
    def responsive_states(self) -> UInt64[np.ndarray, "states words species"]:
        return self.states[self.entries.responsive]

    @cached_property
    def presence_by_device(self) -> dict[Device, Any]:
        """The cache of `MoveScorer`'s device copies of `unpacked_presence`."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields only, so that no cached property is sent to a worker."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def unpacked_presence(self) -> Bool[np.ndarray, "species bits"]:
        """`present` as booleans, with one more word of zeros, so that the padding index −1 selects False."""
        return _unpack_bits(np.pad(self.present, ((0, 1), (0, 0))))

    @cached_property
    def context_by_bit(self) -> Int[np.ndarray, " bits"]:
        return np.searchsorted(64 * self.context_starts, np.arange(64 * len(self.present)), "right") - 1

    def compute_groups(self, targets: Int[np.ndarray, " targets"]) -> Int[np.ndarray, "targets bits"]:
        """Return each target's group in each row, or −1 where the event does not depend on the parents."""
        groups = np.full((len(targets), 64 * len(self.present)), -1, np.int16)
        for state, words in enumerate(self.responsive_states[..., targets]):
            group_by_bit = state * self.context_count + self.context_by_bit
            np.copyto(groups, group_by_bit, where=_unpack_bits(words), casting="unsafe")
        return groups

    @cached_property
    def fixed_counts(self) -> Float[np.ndarray, "species entries"]:
        """The counts of the events that do not depend on the parents."""
        counts = np.zeros((self.entry_count, self.species_count))
        for state in np.setdiff1d(range(STATE_COUNT), self.entries.responsive):
            np.add.at(counts, self.entries.index[0, state], self._count_by_context(self.states[state]))
        return counts.T.copy()

    def _count_by_context(
        self, words: UInt64[np.ndarray, "*axes words sets"]
    ) -> Int[np.ndarray, "*axes contexts sets"]:
        counts = np.bitwise_count(words)
        if self.context_count == len(self.present):
            return counts
        parts = np.split(counts, self.context_starts[1:], axis=-2)
        return np.stack([part.sum(-2, dtype=np.uint32) for part in parts], -2)

    def count_words_per_set(self, set_size: int) -> int:
        return max(1, self.responsive_states[..., 0].size) << set_size

    def count_patterns(
        self, target: Int[np.ndarray, " sets"], parents: Int[np.ndarray, "sets set_size"]
    ) -> Float[np.ndarray, "patterns*groups sets"]:
        """Count the rows with each pattern of the parents' presence, in each of the target's groups."""
        set_size = parents.shape[1]
        counts = np.empty((self.group_count << set_size, len(target)))
        chunk_size = max(64, WORDS_PER_CHUNK // self.count_words_per_set(set_size))
        for start in range(0, len(target), chunk_size):
            chunk = slice(start, start + chunk_size)
            masks = np.empty((1 << set_size, *self.responsive_states.shape[:2], len(target[chunk])), np.uint64)
            masks[0] = self.responsive_states.take(target[chunk], axis=2)
            for level, parent in enumerate(parents[chunk].T[::-1]):
                absent, present = masks[: 1 << level], masks[1 << level : 2 << level]
                np.bitwise_and(absent, self.present.take(parent, axis=1), out=present)
                absent ^= present
            counts[:, chunk] = self._count_by_context(masks).reshape(-1, masks.shape[-1])
        return counts

    def score_sets(
        self,
        table: Float[np.ndarray, " entries"],
        target: Int[np.ndarray, " sets"],
        parents: Int[np.ndarray, "sets set_size"],
    ) -> Float[np.ndarray, "labellings sets"]:
        """Return the log-likelihood of the events that depend on the parents, with IMPOSSIBLE_SCORE for −∞."""
        entries = self.entries.get_pattern_entries(parents.shape[1])
        return table.clip(IMPOSSIBLE_SCORE)[entries].reshape(len(entries), -1) @ self.count_patterns(target, parents)

    def score_labelled_sets(self, table: Float[np.ndarray, " entries"], sets: ParentSets) -> Float[np.ndarray, " sets"]:
        """Like `score_sets`, but for the one labelling that each set has, and for sets of any size."""
        scores, table = np.zeros(len(sets)), table.clip(IMPOSSIBLE_SCORE)
        for rows, entries, cell_counts in self._generate_cell_counts(sets):
            scores[rows] = table[entries] @ cell_counts
        return scores

    def count_entries(self, sets: ParentSets) -> Float[np.ndarray, "sets entries"]:
        """Count the events of each set's target in each entry of the coefficient table."""
        counts = self.fixed_counts[sets.target]
        for rows, entries, cell_counts in self._generate_cell_counts(sets):
            flat_indices = entries[:, None] + self.entry_count * np.arange(len(rows))
            flat_counts = np.bincount(flat_indices.ravel(), cell_counts.ravel(), len(rows) * self.entry_count)
            counts[rows] += flat_counts.reshape(len(rows), -1)
        return counts

    def _generate_cell_counts(self, sets: ParentSets) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield chunks of rows of `sets`, the entry of each (cell, group), and the counts as [(cell, group), row].

        Transitions are split by the number of present parents per label, so the work is polynomial in the set size.
        """
        order = np.where(sets.mask, sets.labels, self.entries.labels).argsort(1)
        parents = np.take_along_axis(sets.parents, order, axis=1)
        for rows, label_totals, active in self.entries.group_by_label_totals(sets):
            entries = self.entries.group_entries[self.entries.cell_of(active, label_totals)].ravel()
            chunk_size = max(16, WORDS_PER_CHUNK // (len(active) * self.count_words_per_set(0)))
            for chunk in np.split(rows, range(chunk_size, len(rows), chunk_size)):
                cell_counts = self._count_cells(sets.target[chunk], parents[chunk], label_totals)
                yield chunk, entries, cell_counts.reshape(-1, len(chunk))

    def _count_cells(
        self,
        target: Int[np.ndarray, " sets"],
        parents: Int[np.ndarray, "sets width"],
        label_totals: Int[np.ndarray, " labels"],
    ) -> Int[np.ndarray, "*active states contexts sets"]:
        """Count the rows with each number of present parents per label. `parents` is sorted by label."""
        masks = self.responsive_states.take(target, axis=2)
        for label_parents in np.split(parents.T, np.cumsum(label_totals))[:-1]:
            mask_by_count = np.zeros((len(label_parents) + 1, len(self.present), len(target)), np.uint64)
            mask_by_count[0] = ~mask_by_count[0]
            for count, parent in enumerate(label_parents, 1):
                incremented = mask_by_count[:count] & self.present.take(parent, axis=1)
                mask_by_count[:count] ^= incremented
                mask_by_count[1 : count + 1] |= incremented
            masks = masks[..., None, :, :, :] & mask_by_count[:, None]
        return self._count_by_context(masks)


def _unpack_bits(words: UInt64[np.ndarray, "words species"]) -> Bool[np.ndarray, "species bits"]:
    return np.unpackbits(words.T.copy().view(np.uint8), axis=1, bitorder="little").view(bool)
