"""Candidate parent sets with sufficient statistics, which can be rescored at new parameters by one matrix product."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE, TIE_TOLERANCE, score_counts

MIN_LOG_WEIGHT = -200.0  # smaller weights lead to denormal numbers, which are slow


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """A set's log-likelihood is the dot product of its features with the model's coefficients at θ.

    Attributes:
        sets: sorted by target and then by the tie rule, with at least one set for every species.
        feature_indices: the index of each column of `features` among the coefficients.
    """

    sets: ParentSets
    features: Float[np.ndarray, "sets features"]
    feature_indices: Int[np.ndarray, " features"]

    @cached_property
    def offsets(self) -> Int[np.ndarray, " species"]:
        """The first row of each species."""
        return np.searchsorted(self.sets.target, np.arange(self.sets.target[-1] + 1))

    def compute_scores(self, coefficients: Float[np.ndarray, " coefficients"]) -> Float[np.ndarray, " sets"]:
        return score_counts(self.features, coefficients[self.feature_indices])

    def find_best_rows(self, scores: Float[np.ndarray, " sets"]) -> Int[np.ndarray, " species"]:
        """Return each species' highest-scoring row, or the first of those that tie."""
        thresholds = np.maximum.reduceat(scores, self.offsets) - TIE_TOLERANCE
        tied_rows = np.flatnonzero(scores >= thresholds[self.sets.target])
        return tied_rows[np.searchsorted(tied_rows, self.offsets)]

    def compute_softmax(self, scores: Float[np.ndarray, " sets"]) -> tuple[Float[np.ndarray, " sets"], float]:
        """Return the softmax of `scores` within each species, and the sum of the species' log normalizers."""
        # After a cancellation, a species may have no feasible set.
        max_scores = np.maximum.reduceat(scores, self.offsets).clip(MIN_FEASIBLE_SCORE)
        weights = np.exp((scores - max_scores[self.sets.target]).clip(MIN_LOG_WEIGHT))
        totals = np.add.reduceat(weights, self.offsets)
        return weights / totals[self.sets.target], float((max_scores + np.log(totals)).sum())
