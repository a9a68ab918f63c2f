"""Streaming top-k selection of each target's parent sets."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE, TIE_TOLERANCE


@dataclass(frozen=True, eq=False)
class RankedSets:
    """Feasible sets and their scores net of costs, sorted by target, descending score, and the tie-break keys."""

    sets: ParentSets
    scores: Float[np.ndarray, " sets"]

    @classmethod
    def from_scores(cls, sets: ParentSets, scores: Float[np.ndarray, " sets"], top_k: float = np.inf) -> Self:
        """Rank distinct sets, and keep the `top_k` best of each target."""
        sets, scores = sets[scores > -np.inf], scores[scores > -np.inf]
        best_scores = compute_max_per_target(sets.target, scores)[sets.target]
        sort_scores = np.where(scores >= best_scores - TIE_TOLERANCE, best_scores, scores)
        order = np.lexsort((*sets.get_tie_break_keys(), -sort_scores, sets.target))
        rank = rank_within_target(sets.target[order])
        return cls(sets, scores)[order[rank < top_k]]

    @classmethod
    def concatenate(cls, parts: list[RankedSets]) -> Self:
        """Join lists for ascending blocks of targets."""
        return cls(
            ParentSets.concatenate([part.sets for part in parts]), np.concatenate([part.scores for part in parts])
        )

    @classmethod
    def merge(cls, parts: list[RankedSets], top_k: float = np.inf) -> Self:
        """Rank the sets of several lists, which may overlap."""
        joined = cls.concatenate(parts)
        unique = joined[joined.sets.find_unique_rows()]
        return cls.from_scores(unique.sets, unique.scores, top_k)

    @property
    def best(self) -> Self:
        return self[rank_within_target(self.sets.target) == 0]

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.sets[rows], self.scores[rows])

    def __len__(self) -> int:
        return len(self.scores)


def rank_within_target(target: Int[np.ndarray, " sets"]) -> Int[np.ndarray, " sets"]:
    """Return each row's index among the rows of its target. `target` must be sorted."""
    return np.arange(len(target)) - np.searchsorted(target, target)


def compute_max_per_target(
    target: np.ndarray, scores: np.ndarray, species_count: int = 0
) -> Float[np.ndarray, " species"]:
    maxima = np.full(max(species_count, target.max(initial=-1) + 1), -np.inf)
    np.maximum.at(maxima, target, scores)
    return maxima


class TopKAccumulator:
    """Keeps each target's `top_k` best sets, of those no more than `max_regret` below its best.

    Attributes:
        best_scores: by species, the best score so far.
        thresholds: by species, the score below which a set is discarded.
    """

    def __init__(self, species_count: int, top_k: float = 1, max_regret: float = np.inf) -> None:
        self.top_k, self.max_regret = top_k, max_regret
        self.best_scores, self.thresholds = np.full((2, species_count), MIN_FEASIBLE_SCORE)
        self.ranked = RankedSets(ParentSets.empty(np.zeros(0, np.intp)), np.zeros(0))

    def add(
        self,
        target: Int[np.ndarray, " sets"],
        parents: Int[np.ndarray, "sets size"],
        labellings: Int[np.ndarray, "labellings size"],
        scores: Float[np.ndarray, "labellings sets"],
    ) -> None:
        """Add sets under every labelling. No set may be added twice."""
        np.maximum.at(self.best_scores, target, scores.max(0))
        max_regret = 0 if self.top_k == 1 else self.max_regret
        self.thresholds = np.maximum(self.thresholds, self.best_scores - max_regret - TIE_TOLERANCE)
        labelling, row = np.nonzero(scores >= self.thresholds[target])
        if not len(row):
            return
        sets = ParentSets.concatenate([self.ranked.sets, ParentSets(target[row], parents[row], labellings[labelling])])
        scores = np.concatenate([self.ranked.scores, scores[labelling, row]])
        self._raise_thresholds(sets.target, scores)
        scores = np.where(scores >= self.thresholds[sets.target], scores, -np.inf)
        self.ranked = RankedSets.from_scores(sets, scores, self.top_k)

    def _raise_thresholds(self, target: np.ndarray, scores: np.ndarray) -> None:
        if 1 < self.top_k < np.inf:
            order = np.argsort(-scores)
            order = order[np.argsort(target[order], kind="stable")]
            kth_rows = order[rank_within_target(target[order]) == self.top_k - 1]
            targets = target[kth_rows]
            self.thresholds[targets] = np.maximum(self.thresholds[targets], scores[kth_rows] - TIE_TOLERANCE)


def find_top_columns(values: Float[np.ndarray, "rows species"], count: int) -> Int[np.ndarray, "rows count"]:
    """Return the indices of each row's `count` largest values, in descending order. The lower index wins a tie."""
    top_columns = []
    for row, cutoff in zip(values, np.partition(values, -count)[:, -count]):
        columns = np.flatnonzero(row >= cutoff)
        top_columns.append(columns[np.argsort(-row[columns], kind="stable")[:count]])
    return np.array(top_columns)
