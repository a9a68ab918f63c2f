"""What the gains of open nodes imply for their candidates and their children.

A node's candidates of one label are sorted by gain. Its q-th child takes the q-th of them and may use only later ones,
so the children partition the node's sets.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int

type RankArray = Float[np.ndarray, "nodes labels ranks"]


class RankedGains:
    """The gains of a batch of nodes. A set scores at most `offset` plus the gains of its `remaining` parents.

    Attributes:
        leading: at each rank, a bound on the contribution of a parent of that rank or a later one.
        rest: by label, the bound from everything but that label's parents.
    """

    def __init__(
        self,
        gains: Float[np.ndarray, "nodes labels candidates"],
        offset: Float[np.ndarray, " nodes"],
        remaining: Int[np.ndarray, "nodes labels"],
        thresholds: Float[np.ndarray, " nodes"],
        accumulate_gains: Callable[[RankArray], RankArray],
    ) -> None:
        self.gains, self.remaining, self.thresholds = gains, remaining, thresholds[:, None, None]
        self.sorted_gains = np.full((*remaining.shape, gains.shape[-1] + remaining.max() + 1), -np.inf)
        self.sorted_gains[..., : gains.shape[-1]] = np.sort(gains)[..., ::-1]
        self.leading = accumulate_gains(self.sorted_gains)
        label_bounds = self._sum_leading(0, remaining, 1)  # finite, as the nodes are open
        self.rest = offset[:, None, None] + label_bounds.sum(1, keepdims=True) - label_bounds

    def _sum_leading(self, start: int, term_counts: Int[np.ndarray, "nodes labels"], rank_count: int) -> RankArray:
        """For each of the first ranks q, sum `term_counts` values of `leading` from rank q + `start` on."""
        total = np.zeros((*term_counts.shape, rank_count))
        for term in range(term_counts.max()):
            values = self.leading[..., start + term : start + term + rank_count]
            np.add(total, values, out=total, where=term < term_counts[..., None])
        return total

    @cached_property
    def _candidate_bounds(self) -> RankArray:
        """A bound on the sets that have a candidate of each rank or a later one."""
        bounds = self.rest + self._sum_leading(0, self.remaining - 1, 1) + self.leading
        bounds[self.remaining == 0] = -np.inf
        return bounds

    @cached_property
    def _kept_counts(self) -> Int[np.ndarray, "nodes labels 1"]:
        return np.count_nonzero(self._candidate_bounds >= self.thresholds, axis=-1, keepdims=True)

    def fix_candidates(self) -> tuple[Bool[np.ndarray, "nodes labels candidates"], Float[np.ndarray, "nodes labels"]]:
        """Reduced-cost fixing. Return the candidates that can reach the threshold, and a bound on the others' sets."""
        counts = self._kept_counts
        min_gains = np.where(counts > 0, np.take_along_axis(self.sorted_gains, counts - 1, -1), np.inf)
        return self.gains >= min_gains, np.take_along_axis(self._candidate_bounds, counts, -1)[..., 0]

    @cached_property
    def suffix_bounds(self) -> RankArray:
        """A bound on all children from each rank on, if the node branches on that label."""
        return self.rest + self._sum_leading(0, self.remaining, self._kept_counts.max() + 1)

    @cached_property
    def child_counts(self) -> Int[np.ndarray, "nodes labels"]:
        return np.count_nonzero(self.suffix_bounds >= self.thresholds, axis=-1)

    def compute_child_bounds(self, rank_count: int) -> RankArray:
        return self.rest + self.sorted_gains[..., :rank_count] + self._sum_leading(1, self.remaining - 1, rank_count)

    def choose_labels(self, curvatures: Float[np.ndarray, "nodes labels"]) -> Int[np.ndarray, " nodes"]:
        """Choose the label to branch on.

        Fixing a parent makes its terms exact, which tightens the bound most where the log-probability is most curved.
        That is weighed against the number of children. Either criterion alone takes many times the nodes on some data.
        """
        return np.where(self.remaining > 0, (curvatures + 1) / np.sqrt(self.child_counts + 0.1), -np.inf).argmax(1)
