"""Rounding: each species' best set among the subsets of its highest-weight edges."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.count.milp.incumbent import Incumbent
from pdbn_jax.models.count.relax.fractional import FractionalSets
from pdbn_jax.search.combinatorics import enumerate_tuples
from pdbn_jax.search.scores import TIE_TOLERANCE
from pdbn_jax.search.top_k import rank_within_target
from pdbn_jax.solvers.problem import Problem

EXTRA_ROUNDING_EDGES = 2  # rounding considers this many edges in addition to max_parents
MAX_ENUMERATED_EDGES = 8  # up to this, every subset is scored


def round_fractional_sets(incumbent: Incumbent, fractional: FractionalSets) -> ParentSets:
    """Update `incumbent` from the subsets of each species' top edges, and return the subsets that were scored.

    With more than MAX_ENUMERATED_EDGES edges, it scores each prefix in order of weight. It then adds or drops one
    edge at a time from the best prefix, while that raises the score.
    """
    edges = TopEdges.from_fractional_sets(incumbent.problem, fractional)
    species_count, width = edges.sources.shape
    targets, is_enumerated = fractional.targets, width <= MAX_ENUMERATED_EDGES
    masks = enumerate_tuples(2, width) > 0 if is_enumerated else np.tri(width + 1, width, -1, bool)
    masks = np.broadcast_to(masks, (len(targets), *masks.shape))
    best_scores, parts = np.full(species_count, -np.inf), []
    for _ in range(1 if is_enumerated else 1 + width):
        is_allowed = edges.find_allowed_subsets(targets, masks)
        parts.append(sets := edges.build_sets(targets[is_allowed.nonzero()[0]], masks[is_allowed]))
        scores = np.full(is_allowed.shape, -np.inf)
        scores[is_allowed] = incumbent.compute_net_scores(sets)
        incumbent.update_sets(sets, scores[is_allowed])
        is_improved = scores.max(1) > best_scores[targets] + TIE_TOLERANCE
        best_scores[targets] = scores.max(1)
        best_masks = masks[range(len(targets)), scores.argmax(1)]
        targets, masks = targets[is_improved], best_masks[is_improved, None] ^ np.eye(width, dtype=bool)
        if is_enumerated or not len(targets) or incumbent.problem.runtime.cancellation.should_stop():
            break
    return ParentSets.concatenate(parts)


@dataclass(frozen=True, eq=False)
class TopEdges:
    """Each species' edges in descending order of weight, with its required edges first, padded by PADDING_INDEX."""

    sources: Int[np.ndarray, "species width"]
    labels: Int[np.ndarray, "species width"]
    max_parents: int

    @classmethod
    def from_fractional_sets(cls, problem: Problem, fractional: FractionalSets) -> Self:
        priorities = fractional.weights + problem.costs.is_required(*fractional.links.T)
        links = fractional.links[np.lexsort((-priorities, fractional.links[:, 1]))]
        ranks, max_parents = rank_within_target(links[:, 1]), problem.scorer.max_parents
        is_top = ranks < max_parents + EXTRA_ROUNDING_EDGES
        (source, target, label), ranks = links[is_top].T, ranks[is_top]
        sources = np.full((problem.costs.species_count, ranks.max(initial=0) + 1), PADDING_INDEX)
        labels = np.zeros_like(sources)
        sources[target, ranks], labels[target, ranks] = source, label
        return cls(sources, labels, max_parents)

    def find_allowed_subsets(
        self, targets: Int[np.ndarray, " targets"], masks: Bool[np.ndarray, "targets subsets width"]
    ) -> Bool[np.ndarray, "targets subsets"]:
        """Return which subsets have at most `max_parents` edges, no padding, and no source twice."""
        sources = self.sources[targets]
        conflicts = np.triu(sources[..., None] == sources[:, None], 1)
        is_invalid = (masks @ conflicts) | (sources == PADDING_INDEX)[:, None]
        return (masks.sum(-1) <= self.max_parents) & ~(masks & is_invalid).any(-1)

    def build_sets(self, targets: Int[np.ndarray, " sets"], masks: Bool[np.ndarray, "sets width"]) -> ParentSets:
        sources, labels = np.where(masks, self.sources[targets], PADDING_INDEX), masks * self.labels[targets]
        order = np.lexsort((sources, ~masks))[:, : self.max_parents]
        return ParentSets(targets, np.take_along_axis(sources, order, 1), np.take_along_axis(labels, order, 1))
