"""Conventions for scores, which are log-likelihoods and may be −∞."""

import numpy as np
from jaxtyping import Float

TIE_TOLERANCE = 1e-9  # scores this close are equal, and the tie rule decides
IMPOSSIBLE_SCORE = -1e200  # replaces −∞ in products with counts, since 0 · −∞ is NaN
MIN_FEASIBLE_SCORE = -1e150  # above any score with an impossible event, and below any other


def score_counts(counts: Float[np.ndarray, "*sets entries"], table: Float[np.ndarray, " entries"]) -> np.ndarray:
    """Return `counts @ table`, which is −∞ where an entry of −∞ has a positive count."""
    scores = counts @ table.clip(IMPOSSIBLE_SCORE)
    return np.where(scores > MIN_FEASIBLE_SCORE, scores, -np.inf)
