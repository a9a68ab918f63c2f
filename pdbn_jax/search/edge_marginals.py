"""Marginal probabilities of edges under a distribution over each species' parent sets."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target

MIN_EDGE_PROBABILITY = 1e-9  # smaller probabilities are reported as 0


@dataclass(frozen=True, eq=False)
class EdgeMarginals:
    """The probability of an edge is the sum of `values` over its rows of `links`, which may repeat.

    Attributes:
        infeasible_targets: the species that have no feasible parent set.
        neglected_probability: an upper bound on the probability of the sets that pruning left out, for any species.
    """

    links: Int[np.ndarray, "edges 3"]
    values: Float[np.ndarray, " edges"]
    infeasible_targets: Int[np.ndarray, " targets"] = field(default_factory=lambda: np.zeros(0, np.intp))
    neglected_probability: float = 0.0

    @classmethod
    def from_weighted_sets(cls, sets: ParentSets, probabilities: Float[np.ndarray, " sets"]) -> Self:
        is_kept = probabilities > MIN_EDGE_PROBABILITY**2
        sets = sets[is_kept]
        return cls(sets.links, np.repeat(probabilities[is_kept], sets.sizes))

    @classmethod
    def from_ranked_sets(cls, ranked: RankedSets, species_count: int) -> Self:
        """Return the marginals under a softmax of each species' scores, with all other sets excluded."""
        target = ranked.sets.target
        weights = np.exp(ranked.scores - compute_max_per_target(target, ranked.scores)[target])
        marginals = cls.from_weighted_sets(ranked.sets, weights / np.bincount(target, weights)[target])
        return replace(marginals, infeasible_targets=np.setdiff1d(range(species_count), target))

    @classmethod
    def concatenate(cls, parts: list[EdgeMarginals]) -> Self:
        parts = [cls(np.zeros((0, 3), np.intp), np.zeros(0)), *parts]
        return cls(
            np.concatenate([part.links for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.infeasible_targets for part in parts]),
            max(part.neglected_probability for part in parts),
        )
