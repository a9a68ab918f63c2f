"""The index from each combination of parent counts, state and context to an entry of the coefficient table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import jax
import numpy as np
from jaxtyping import Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InputError
from pdbn_jax.models.count.definition import Cell, CountDefinition
from pdbn_jax.models.count.likelihood import Events
from pdbn_jax.models.count.parameter_step import EventTable
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.combinatorics import enumerate_tuples

STATE_COUNT = 4  # a target's state is 2 · present before + present after
MAX_CELL_CONTEXTS = 500_000  # cells × contexts: building the index then takes about 1 GB


@dataclass(frozen=True, eq=False)
class EntryIndex:
    """The map from (cell, state, context) to the table's entries. Events with equal probability at every θ share one.

    Attributes:
        cells: each cell's number of present parents by label, then its number of parents by label.
    """

    cells: Int[np.ndarray, "cells 2 labels"]
    index: Int[np.ndarray, "cells STATE_COUNT contexts"]

    @property
    def labels(self) -> int:
        return self.cells.shape[-1]

    @cached_property
    def responsive(self) -> Int[np.ndarray, " states"]:
        """The target's states whose probability depends on its parents. The others add a constant to every score."""
        return np.flatnonzero((self.index != self.index[0]).any((0, 2)))

    def cell_of(self, active: np.ndarray, parents: np.ndarray) -> np.ndarray:
        """Return the index in `cells` of the counts `active` and `parents`, whose last axis runs over labels."""
        return np.searchsorted(self._cell_keys, active @ self._radix[0] + parents @ self._radix[1])

    @cached_property
    def _radix(self) -> Int[np.ndarray, "2 labels"]:
        return (self.cells.max() + 1) ** np.arange(2 * self.labels)[::-1].reshape(2, -1)

    @cached_property
    def _cell_keys(self) -> Int[np.ndarray, " cells"]:
        return (self.cells * self._radix).sum((1, 2))

    @cached_property
    def group_entries(self) -> Int[np.ndarray, "cells groups"]:
        """The entry by cell and (responsive state, context)."""
        return self.index[:, self.responsive].reshape(len(self.cells), -1)

    def group_by_label_totals(self, sets: ParentSets) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the rows with equal numbers of parents per label, those numbers, and every `active` that they allow."""
        totals = (sets.mask[..., None] & (sets.labels[..., None] == np.arange(self.labels))).sum(1)
        keys = totals @ self._radix[1]
        for key in np.unique(keys):
            rows = np.flatnonzero(keys == key)
            yield rows, totals[rows[0]], np.indices(totals[rows[0]] + 1).reshape(self.labels, -1).T

    @cached_property
    def _entries_by_set_size(self) -> dict[int, np.ndarray]:
        return {}

    def get_pattern_entries(self, set_size: int) -> Int[np.ndarray, "labellings patterns groups"]:
        """Return the entry by labelling of the parents, pattern of their presence, and (responsive state, context).

        Its size is exponential in `set_size`, so it serves enumeration only.
        """
        if set_size not in self._entries_by_set_size:
            one_hot_labels = np.eye(self.labels, dtype=int)[enumerate_tuples(self.labels, set_size)]
            cell = self.cell_of(enumerate_tuples(2, set_size) @ one_hot_labels, one_hot_labels.sum(1, keepdims=True))
            self._entries_by_set_size[set_size] = self.group_entries[cell]
        return self._entries_by_set_size[set_size]


@lru_cache(64)
def build_entry_index(
    model: CountDefinition, max_parents: int, contexts: tuple[tuple[float, ...], ...], device: str | None
) -> tuple[EntryIndex, EventTable]:
    """Return the index, and one event per entry. A context is whether any state is imputed, then the covariates."""
    _check_index_size(model, max_parents, len(contexts))
    counts = np.zeros((1, 0), np.intp)
    for _ in model.labels:
        counts = np.array([(*row, count) for row in counts for count in range(max_parents + 1 - row.sum())])
    cells = counts[np.argwhere((counts[:, None] <= counts).all(2))]
    shape = len(cells), STATE_COUNT, len(contexts)
    cell, state, context = np.indices(shape).reshape(3, -1)
    imputed, *covariates = np.array(contexts)[context].T
    active, parents = (dict(zip(model.labels, cells[cell, part].T.astype(np.int16))) for part in (0, 1))
    event_cells = Cell(state >= 2, active, parents, dict(zip(model.covariates, covariates)))
    events = Events(event_cells, state % 2 == 1, imputed > 0)

    runtime = Runtime(device)
    signature = EventTable.from_events(model, events, runtime).signature[:, : len(cell)]
    if not (signature <= 0).all():
        raise InputError(f'Model "{model.name}" gives NaN or a log-probability above 0 inside its bounds.')
    _, first_indices, index = np.unique(signature, axis=1, return_index=True, return_inverse=True)
    distinct_events = jax.tree.map(lambda leaf: leaf[first_indices], events)
    return EntryIndex(cells, index.reshape(shape)), EventTable.from_events(model, distinct_events, runtime)


def _check_index_size(model: CountDefinition, max_parents: int, context_count: int) -> None:
    label_count, limit = len(model.labels), max_parents
    while (
        math.comb(limit + 2 * label_count, limit) * context_count > MAX_CELL_CONTEXTS
        or (limit + 1) ** (2 * label_count) > np.iinfo(np.int64).max  # the keys of `cell_of`
    ):
        limit -= 1
    if limit < max_parents:
        raise InputError(
            f"max_parents is {max_parents}, and the limit is {limit} for the {model.name} model on this survey: its "
            "table of probabilities has an entry for every number of parents per label and every covariate value."
        )
