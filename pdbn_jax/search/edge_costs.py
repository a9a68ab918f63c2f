"""Edge costs, which represent penalties, priors, forbidden edges and the dual prices of constraints."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets

type CostTerm = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True, eq=False)
class EdgeCosts:
    """A cost for each source, target and label, as a sum of terms: a dense array is too large at 10,000 species.

    An infinite cost forbids the edge. A set that lacks a required edge costs infinity too.
    """

    species_count: int
    label_count: int
    penalty: float = 0.0
    terms: tuple[CostTerm, ...] = ()
    required: Int[np.ndarray, "edges 3"] = field(default_factory=lambda: np.zeros((0, 3), np.intp))

    def __call__(self, source: Any, target: Any, label: Any) -> np.ndarray:
        """Return the costs of edges, given as arrays that broadcast together."""
        shape = np.broadcast_shapes(np.shape(source), np.shape(target), np.shape(label))
        return np.broadcast_to(sum((term(source, target, label) for term in self.terms), self.penalty), shape)

    def get_candidate_costs(
        self, targets: Int[np.ndarray, " targets"], sources: Int[np.ndarray, "targets sources"]
    ) -> Float[np.ndarray, "targets labels sources"]:
        return self(sources[:, None], targets[:, None, None], np.arange(self.label_count)[:, None])

    def compute_set_costs(self, sets: ParentSets) -> Float[np.ndarray, " sets"]:
        edges = sets.parents, sets.target[:, None], sets.labels
        costs = np.where(sets.mask, self(*edges), 0.0).sum(1)
        if not len(self.required):
            return costs
        required_counts = (sets.mask & self.is_required(*edges)).sum(1)
        return np.where(required_counts == self.required_counts[sets.target], costs, np.inf)

    def is_required(self, source: Any, target: Any, label: Any) -> np.ndarray:
        keys = _encode_edges(self.species_count, source, target, label)
        return np.isin(keys, _encode_edges(self.species_count, *self.required.T))

    @property
    def required_counts(self) -> Int[np.ndarray, " species"]:
        return np.bincount(self.required[:, 1], minlength=self.species_count)

    def add_edge_costs(self, links: Int[np.ndarray, "edges 3"], costs: Any) -> Self:
        """Add to the costs of the listed (source, target, label) edges. The costs of a repeated edge are summed."""
        if not len(links):
            return self
        keys, inverse = np.unique(_encode_edges(self.species_count, *links.T), return_inverse=True)
        totals = np.bincount(inverse, np.broadcast_to(costs, len(links)))
        return replace(self, terms=(*self.terms, partial(_look_up_edge_costs, self.species_count, keys, totals)))

    def add_group_costs(
        self,
        source_groups: Int[np.ndarray, " species"],
        target_groups: Int[np.ndarray, " species"],
        table: Float[np.ndarray, "source_groups target_groups labels"],
    ) -> Self:
        """Add `table[source_groups[source], target_groups[target], label]` to each edge's cost."""
        return replace(self, terms=(*self.terms, partial(_look_up_group_costs, source_groups, target_groups, table)))


def _encode_edges(species_count: int, source: Any, target: Any, label: Any) -> np.ndarray:
    return (label * species_count + target) * species_count + source


def _look_up_edge_costs(species_count: int, keys: np.ndarray, costs: np.ndarray, *edges: Any) -> np.ndarray:
    query_keys = _encode_edges(species_count, *edges)
    indices = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
    return np.where(keys[indices] == query_keys, costs[indices], 0.0)


def _look_up_group_costs(
    source_groups: np.ndarray, target_groups: np.ndarray, table: np.ndarray, source: Any, target: Any, label: Any
) -> Any:
    return table[source_groups[source], target_groups[target], label]
