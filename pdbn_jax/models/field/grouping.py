"""Sums over the rows of each site or time, at a cost that is linear in the number of rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of the rows into levels, none of which is empty.

    Attributes:
        keys: the distinct values, ascending.
        codes: each row's index into `keys`.
        order: the permutation that sorts the rows by level, or None if they are sorted.
        offsets: the first sorted row of each level.
    """

    keys: Int[np.ndarray, " levels"]
    codes: Int[np.ndarray, " rows"]
    order: Int[np.ndarray, " rows"] | None
    offsets: Int[np.ndarray, " levels"]

    @classmethod
    def from_values(cls, values: Int[np.ndarray, " rows"]) -> Self:
        keys, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        order = None if (np.diff(codes) >= 0).all() else np.argsort(codes, kind="stable")
        return cls(keys, codes, order, counts.cumsum() - counts)

    def sum_rows(self, values: Float[np.ndarray, "*series rows"]) -> Float[np.ndarray, "*series levels"]:
        return np.add.reduceat(values if self.order is None else values.take(self.order, -1), self.offsets, axis=-1)

    def expand_levels(self, values: Float[np.ndarray, "*series levels"]) -> Float[np.ndarray, "*series rows"]:
        return values.take(self.codes, -1)

    def __len__(self) -> int:
        return len(self.keys)
