"""A number for each labelled edge, such as its probability."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pdbn_jax.data.names import get_indices
from pdbn_jax.data.network import Network
from pdbn_jax.errors import check_fraction


class EdgeArrays(dict[str, Float[np.ndarray, "source target"]]):
    """One array per label. `approximation` is None if the values are exact, and otherwise says how they are not."""

    approximation: str | None = None


@dataclass(frozen=True, eq=False)
class EdgeValues:
    """Edges that are not listed have the value 0. `links` is as in a `Network`, but a pair may have several labels."""

    species: tuple[str, ...]
    labels: tuple[str, ...]
    links: Int[np.ndarray, "edges 3"]
    values: Float[np.ndarray, " edges"]
    approximation: str | None = None

    @classmethod
    def from_repeated_links(
        cls, species: tuple[str, ...], labels: tuple[str, ...], links: np.ndarray, values: np.ndarray
    ) -> Self:
        """Add up the values of edges that are listed more than once."""
        shape = len(species), len(species), len(labels)
        keys, inverse = np.unique(np.ravel_multi_index(tuple(links.T), shape), return_inverse=True)
        return cls(
            species, labels, np.stack(np.unravel_index(keys, shape), axis=1), np.bincount(inverse, values, len(keys))
        )

    def over(self, species: Sequence[str]) -> Self:
        """The same values, with the species in another order."""
        ends = get_indices(self.species, species)[self.links[:, :2]]
        links = np.c_[ends, self.links[:, 2]]
        return replace(self, species=tuple(species), links=links)

    def to_dense(self) -> EdgeArrays:
        """One array per label. Past 3,000 species they are single precision, to halve their size."""
        count = len(self.species)
        arrays = np.zeros((len(self.labels), count, count), float if count <= 3000 else np.float32)
        source, target, label = self.links.T
        arrays[label, source, target] = self.values
        result = EdgeArrays(zip(self.labels, arrays))
        result.approximation = self.approximation
        return result

    @cached_property
    def ranking(self) -> Int[np.ndarray, " pairs"]:
        """The row of each pair's highest label, from the highest."""
        order = np.argsort(-self.values, kind="stable")
        return order[np.sort(np.unique(self.links[order, :2] @ [len(self.species), 1], return_index=True)[1])]

    def at_least(self, min_probability: float) -> Network:
        check_fraction("min_probability", min_probability)
        kept = self.values[self.ranking] >= min_probability
        return Network(self.species, self.links[self.ranking[kept]], self.labels)

    def at_false_discovery_rate(self, rate: float) -> Network:
        check_fraction("false_discovery_rate", rate)
        expected = np.cumsum(1 - self.values[self.ranking]) / np.arange(1, 1 + len(self.ranking))
        return Network(self.species, self.links[self.ranking[expected <= rate]], self.labels)

    def on(self, network: Network) -> Float[np.ndarray, " edges"]:
        """The values of a network's edges. It has the same species and labels."""
        shape = len(self.species), len(self.species), len(self.labels)
        stored_keys, requested_keys = (
            np.ravel_multi_index(tuple(links.T), shape) for links in (self.links, network.links)
        )
        return pd.Series(self.values, stored_keys, float).reindex(requested_keys, fill_value=0.0).to_numpy()
