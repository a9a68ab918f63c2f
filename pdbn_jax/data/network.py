"""Labelled edges between named species."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from pdbn_jax.data.names import get_indices, resolve_species_names
from pdbn_jax.errors import InputError, format_names

if TYPE_CHECKING:
    import networkx

SIGNS = ("+", "-")


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """A directed network with one label per edge and no self edges.

    Attributes:
        species: the nodes' names.
        links: one row per edge: the positions of its source and target in `species`, and of its label in `labels`.
        labels: the kinds of edge.
    """

    species: tuple[str, ...]
    links: Int[np.ndarray, "edges 3"]
    labels: tuple[str, ...] = SIGNS

    def __post_init__(self) -> None:
        links = np.unique(np.asarray(self.links, np.intp).reshape(-1, 3), axis=0)
        object.__setattr__(self, "links", links)
        for source, _, _ in links[links[:, 0] == links[:, 1]]:
            raise InputError(f'"{self.species[source]}" has an edge to itself. A species always depends on its past.')
        for source, target, _ in links[1:][(links[1:, :2] == links[:-1, :2]).all(1)]:
            raise InputError(
                f'The edge from "{self.species[source]}" to "{self.species[target]}" has two labels. Keep one.'
            )

    @classmethod
    def from_signs(cls, signs: ArrayLike, species: Iterable[object] | None = None) -> Self:
        """A network from `signs[source, target]`: +1 helps, −1 harms, 0 is no edge."""
        signs = np.asarray(signs)
        if signs.ndim != 2 or signs.shape[0] != signs.shape[1]:
            raise InputError(f"signs has shape {signs.shape}. Give a square array, [source, target].")
        source, target = np.nonzero(signs)
        values = signs[source, target]
        for edge in np.flatnonzero((values != 1) & (values != -1)):
            raise InputError(f"signs[{source[edge]}, {target[edge]}] is {values[edge]}. Use -1, 0 or +1.")
        return cls(resolve_species_names(species, len(signs)), np.c_[source, target, values == -1])

    @classmethod
    def from_edges(
        cls, edges: Iterable[Sequence[str]], species: Iterable[object] | None = None, labels: Sequence[str] = SIGNS
    ) -> Self:
        """A network from (source, target, label) names. `species` defaults to those named, sorted."""
        sources, targets, kinds = list(zip(*edges)) or ((), (), ())
        names = sorted({*sources, *targets}) if species is None else list(species)
        known = resolve_species_names(names, len(names))
        links = np.c_[get_indices(sources, known), get_indices(targets, known), get_indices(kinds, labels, "label")]
        return cls(known, links, tuple(labels))

    @cached_property
    def signs(self) -> Int[np.ndarray, "source target"]:
        """+1 where the source helps the target, −1 where it harms it, and 0 elsewhere."""
        if not set(self.labels) <= set(SIGNS):
            raise InputError(f"This network's labels are {format_names(self.labels)}, not signs. Use edges().")
        source, target, label = self.links.T
        signs = np.zeros((len(self.species),) * 2, np.int8)
        signs[source, target] = np.where(np.array(self.labels)[label] == "+", 1, -1)
        return signs

    def edges(self) -> pd.DataFrame:
        """One row per edge: `source`, `target` and `sign`, which holds the label."""
        source, target, label = self.links.T
        species, labels = np.array(self.species, object), np.array(self.labels, object)
        return pd.DataFrame({"source": species[source], "target": species[target], "sign": labels[label]})

    def over(self, species: Sequence[str], labels: Sequence[str] | None = None) -> Self:
        """The same edges, matched by name to other species and labels."""
        labels = self.labels if labels is None else tuple(labels)
        if tuple(species) == self.species and labels == self.labels:
            return self
        source, target, label = self.links.T.tolist()
        edges = ((self.species[s], self.species[t], self.labels[kind]) for s, t, kind in zip(source, target, label))
        return self.from_edges(edges, species, labels)

    def adjacency(self) -> pd.DataFrame:
        """`signs` with the species' names. Labels other than signs are numbered from 1, in the order of `labels`."""
        codes = [{"+": 1, "-": -1}.get(label, 0) for label in self.labels]
        source, target, label = self.links.T
        matrix = np.zeros((len(self.species),) * 2, np.int8)
        matrix[source, target] = np.take(codes, label) if all(codes) else label + 1
        return pd.DataFrame(matrix, list(self.species), list(self.species))

    def to_networkx(self, probability: Float[np.ndarray, " edges"] | None = None) -> "networkx.DiGraph":
        """A directed graph of every species. Each edge has its label as `sign` and, if given, its `probability`."""
        import networkx

        graph = networkx.DiGraph()
        graph.add_nodes_from(self.species)
        edges = self.edges() if probability is None else self.edges().assign(probability=probability)
        graph.add_edges_from((edge.pop("source"), edge.pop("target"), edge) for edge in edges.to_dict("records"))
        return graph

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Network)
            and (self.species, self.labels) == (other.species, other.labels)
            and np.array_equal(self.links, other.links)
        )

    def __len__(self) -> int:
        return len(self.links)

    def __repr__(self) -> str:
        counts = np.bincount(self.links[:, 2], minlength=len(self.labels))
        kinds = ", ".join(f"{count} {label}" for count, label in zip(counts, self.labels))
        return f"Network({len(self.species)} species, {len(self)} edges: {kinds})"
