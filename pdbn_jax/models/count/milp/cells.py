"""The cells that an integer program must distinguish, derived from the coefficient table.

A model rarely depends on the exact number of parents with a label: the paper's depends only on whether there is any
`+` parent. So each label's parent counts are partitioned into bins, within which the table is constant.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Int

from pdbn_jax.models.count.entry_index import EntryIndex

type BinStarts = tuple[tuple[int, ...], ...]
"""For each label, the lowest parent count of each bin."""


def compute_minimal_bins(entries: EntryIndex) -> BinStarts:
    """Return the fewest bins: one starts at each parent count where removing an absent parent can change an entry."""
    active_counts, parent_counts = entries.cells.swapaxes(0, 1)
    bin_starts = []
    for label, unit_vector in enumerate(np.eye(entries.labels, dtype=int)):
        cells = np.flatnonzero(parent_counts[:, label] > active_counts[:, label])  # those with an absent parent
        reduced_cells = entries.cell_of(active_counts[cells], parent_counts[cells] - unit_vector)
        is_changed = (entries.index[cells] != entries.index[reduced_cells]).any((1, 2))
        bin_starts.append((0, *np.unique(parent_counts[cells[is_changed], label]).tolist()))
    return tuple(bin_starts)


@dataclass(frozen=True, eq=False)
class BinnedCells:
    """Every reachable combination, over the labels, of the number of present parents and the bin of the parent count.

    Attributes:
        entry_indices: each cell's indices into the coefficient table.
    """

    bin_starts: BinStarts
    active_counts: Int[np.ndarray, "cells labels"]
    bin_indices: Int[np.ndarray, "cells labels"]
    entry_indices: Int[np.ndarray, "cells STATES contexts"]

    @classmethod
    def from_entries(cls, entries: EntryIndex, bin_starts: BinStarts) -> Self:
        active_counts, parent_counts = entries.cells.swapaxes(0, 1)
        bin_indices = np.stack(
            [np.searchsorted(starts, counts, "right") - 1 for starts, counts in zip(bin_starts, parent_counts.T)],
            axis=1,
        )
        _, cells = np.unique(np.c_[bin_indices, active_counts], axis=0, return_index=True)
        return cls(bin_starts, active_counts[cells], bin_indices[cells], entries.index[cells])

    def __len__(self) -> int:
        return len(self.entry_indices)
