"""Lists of parent sets: candidates for the species' parents, or the parents in one network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Int

from pdbn_jax.data.network import Network

PADDING_INDEX = -1


@dataclass(frozen=True, eq=False)
class ParentSets:
    """Each row is one target's incoming edges. Its parents ascend, followed by PADDING_INDEX with label 0."""

    target: Int[np.ndarray, " sets"]
    parents: Int[np.ndarray, "sets width"]
    labels: Int[np.ndarray, "sets width"]

    @classmethod
    def empty(cls, targets: Int[np.ndarray, " sets"]) -> Self:
        no_columns = np.zeros((len(targets), 0), np.intp)
        return cls(targets, no_columns, no_columns)

    @classmethod
    def from_links(cls, links: Int[np.ndarray, "edges 3"], species_count: int) -> Self:
        """Build one row per species from (source, target, label) rows."""
        source, target, label = links[np.lexsort((links[:, 0], links[:, 1]))].T
        column = np.arange(len(target)) - np.searchsorted(target, target)
        parents = np.full((species_count, column.max(initial=-1) + 1), PADDING_INDEX)
        labels = np.zeros_like(parents)
        parents[target, column], labels[target, column] = source, label
        return cls(np.arange(species_count), parents, labels)

    @classmethod
    def from_network(cls, network: Network) -> Self:
        return cls.from_links(network.links, len(network.species))

    @classmethod
    def concatenate(cls, parts: Sequence[ParentSets]) -> Self:
        target = np.concatenate([part.target for part in parts])
        parents = np.full((len(target), max(part.parents.shape[1] for part in parts)), PADDING_INDEX)
        labels, start = np.zeros_like(parents), 0
        for part in parts:
            region = np.s_[start : start + len(part), : part.parents.shape[1]]
            parents[region], labels[region] = part.parents, part.labels
            start += len(part)
        return cls(target, parents, labels)

    @property
    def mask(self) -> Bool[np.ndarray, "sets width"]:
        return self.parents != PADDING_INDEX

    @property
    def sizes(self) -> Int[np.ndarray, " sets"]:
        return self.mask.sum(1)

    @property
    def links(self) -> Int[np.ndarray, "edges 3"]:
        """(source, target, label) of every edge, set by set."""
        mask = self.mask
        return np.stack([self.parents[mask], np.repeat(self.target, mask.sum(1)), self.labels[mask]], axis=1)

    def to_network(self, species: tuple[str, ...], labels: tuple[str, ...]) -> Network:
        return Network(species, self.links, labels)

    def get_tie_break_keys(self) -> tuple[np.ndarray, ...]:
        """Return the `np.lexsort` keys that order tied sets: by size, then by parents, then by labels."""
        return (*self.labels.T[::-1], *self.parents.T[::-1], self.sizes)

    def find_unique_rows(self) -> Int[np.ndarray, " unique"]:
        """Return the first row of each distinct set, sorted by target and then by the tie-break keys."""
        order = np.lexsort((*self.get_tie_break_keys(), self.target))
        rows = np.c_[self.target, self.parents, self.labels][order]
        is_first = np.r_[True, (rows[1:] != rows[:-1]).any(1)]
        return order[is_first[: len(order)]]

    def find_rows(self, queries: ParentSets) -> Int[np.ndarray, " queries"]:
        """Return the index of a row that equals each set in `queries`, or −1 if there is none."""
        combined = self.concatenate([self, queries])
        rows = np.ascontiguousarray(np.c_[combined.target, combined.parents, combined.labels], np.int32)
        keys = rows.view(f"V{rows.strides[0]}").ravel().tolist()
        row_by_key = dict(zip(keys, range(len(self))))
        return np.array([row_by_key.get(key, -1) for key in keys[len(self) :]], np.intp)

    def where(self, condition: Bool[np.ndarray, " sets"], other: ParentSets) -> ParentSets:
        """Select each row from `self` where `condition` is true, and from `other` elsewhere."""
        return self.concatenate([self, other])[np.arange(len(self)) + len(self) * ~condition]

    def has_same_edges(self, other: ParentSets) -> bool:
        return np.array_equal(self.links, other.links)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.target[rows], self.parents[rows], self.labels[rows])

    def __len__(self) -> int:
        return len(self.target)
