"""A fractional network, as every relaxation returns it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from jaxtyping import Float, Int


@dataclass(frozen=True, eq=False)
class FractionalSets:
    """The fractional parent sets of some targets.

    Attributes:
        links: the edges with nonzero weight, as (source, target, label).
        entry_counts: each target's expected count of each entry of the coefficient table.
        objectives: the relaxed objective of each target.
        bounds: an upper bound on the net score of each target's integral sets. It may be infinite.
    """

    targets: Int[np.ndarray, " targets"]
    links: Int[np.ndarray, "edges 3"]
    weights: Float[np.ndarray, " edges"]
    entry_counts: Float[np.ndarray, "targets entries"]
    objectives: Float[np.ndarray, " targets"]
    bounds: Float[np.ndarray, " targets"]

    @classmethod
    def concatenate(cls, parts: Sequence[FractionalSets], entry_count: int) -> Self:
        indices, values = np.zeros(0, np.intp), np.zeros(0)
        parts = [*parts, cls(indices, indices.reshape(0, 3), values, values.reshape(0, entry_count), values, values)]
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def extract_edges(
    targets: Int[np.ndarray, " targets"], weights: Float[np.ndarray, "labels block sources"], min_weight: float
) -> tuple[Int[np.ndarray, "edges 3"], Float[np.ndarray, " edges"]]:
    """Return the links whose weight exceeds `min_weight`, and their weights."""
    labels, indices, sources = np.nonzero(weights[:, : len(targets)] > min_weight)
    return np.c_[sources, targets[indices], labels], weights[labels, indices, sources].astype(float)
