"""The constraints that couple species, as linear inequalities over edge variables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.network import SIGNS
from pdbn_jax.errors import InputError

MIN_EDGE_WEIGHT = 1e-6  # a smaller weight is numerical noise
MIN_EDGE_LENGTH = 1e-7  # positive, so that among equally violated cycles the one with the fewest edges is found
MAX_VIOLATED_LENGTH = 0.99  # below 1, so that only a substantial violation adds a cut

type Link = tuple[int, int, int]
type Cycle = tuple[int, ...]


class LinearConstraint(NamedTuple):
    """Σ_e (coefficients[e] + uniform_coefficient) · x_e <= upper_bound, over all edges e."""

    coefficients: dict[Link, float]
    upper_bound: float
    uniform_coefficient: float = 0.0


@dataclass(frozen=True)
class Coupling:
    """The fields of `Knowledge` that constrain several species jointly. It is falsy if none is set."""

    max_edges: int | None = None
    acyclic: bool = False
    reciprocal: bool = False
    labels: tuple[str, ...] = SIGNS

    @property
    def names(self) -> list[str]:
        """The names of the constraints that are set."""
        flags = {"max_edges": self.max_edges is not None, "acyclic": self.acyclic, "reciprocal": self.reciprocal}
        return [name for name, is_set in flags.items() if is_set]

    def __bool__(self) -> bool:
        return bool(self.names)

    def check_uncoupled(self, solver: str) -> None:
        """Raise an `InputError` that names `solver` if any constraint is set."""
        if self:
            raise InputError(
                f'Solver "{solver}" solves each species independently, so it cannot enforce '
                f'{" or ".join(self.names)}. Use solver "ilp".'
            )

    def build_constraints(self, links: Int[np.ndarray, "edges 3"], cycles: Iterable[Cycle]) -> list[LinearConstraint]:
        """Return the constraints that can be active if only `links` may be selected, with a cut for each cycle."""
        constraints = [] if self.max_edges is None else [LinearConstraint({}, self.max_edges, 1.0)]
        if self.reciprocal:
            positive, negative = map(self.labels.index, SIGNS)
            for source, target in links[links[:, 2] == negative, :2].tolist():
                coefficients = {(source, target, negative): 1.0, (target, source, positive): -1.0}
                constraints.append(LinearConstraint(coefficients, 0.0))
        for cycle in cycles:
            edges = ((source, target, self.labels.index("+")) for source, target in zip(cycle, cycle[1:] + cycle[:1]))
            constraints.append(LinearConstraint(dict.fromkeys(edges, 1.0), len(cycle) - 1))
        return constraints

    def find_violated_cycles(
        self, links: Int[np.ndarray, "edges 3"], weights: Float[np.ndarray, " edges"]
    ) -> set[Cycle]:
        """Return cycles of "+" edges whose cuts `weights` violates, each rotated to start at its lowest index.

        With edge lengths 1 − weight, a cut is violated if its cycle is shorter than 1. Separation is therefore a
        shortest-path search from each edge's target back to its source.
        """
        if not self.acyclic:
            return set()
        from scipy.sparse import csgraph, csr_array

        in_support = (links[:, 2] == self.labels.index("+")) & (weights > MIN_EDGE_WEIGHT)
        if not in_support.any():
            return set()
        nodes, endpoints = np.unique(links[in_support, :2], return_inverse=True)
        sources, targets = endpoints.reshape(-1, 2).T.astype(np.int32)
        lengths = (1 - weights[in_support]).clip(0) + MIN_EDGE_LENGTH
        graph = csr_array((lengths, (sources, targets)), (len(nodes),) * 2)
        distances, predecessors = csgraph.dijkstra(graph, return_predecessors=True, limit=1)
        cycles = set()
        for edge in np.flatnonzero(distances[targets, sources] + lengths < MAX_VIOLATED_LENGTH):
            path = [sources[edge]]
            while path[-1] != targets[edge]:
                path.append(predecessors[targets[edge], path[-1]])
            cycle = nodes[path[::-1]]
            cycles.add(tuple(np.roll(cycle, -cycle.argmin()).tolist()))
        return cycles

    def is_satisfied_by(self, links: Int[np.ndarray, "edges 3"]) -> bool:
        if self.find_violated_cycles(links, np.ones(len(links))):
            return False
        edges = set(map(tuple, links.tolist()))
        return all(
            uniform_coefficient * len(edges) + sum(value for link, value in coefficients.items() if link in edges)
            <= upper_bound
            for coefficients, upper_bound, uniform_coefficient in self.build_constraints(links, ())
        )
