"""Hill climbing for one target, as the fallback where a program gave no feasible parent set."""

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.models.count.milp.subproblem import Subproblem
from pdbn_jax.search.scores import TIE_TOLERANCE

MIN_LOG_PROBABILITY = -1e3  # finite, so that the search prefers fewer zero-probability events
MIN_GAIN = 1e3 * TIE_TOLERANCE

type Edges = list[tuple[int, int]]
"""The (source, label) of each parent."""


def search_greedily(subproblem: Subproblem) -> list[Edges]:
    """Return local optima under add, drop and swap moves.

    One parent of several may be infeasible alone, so besides the required edges there is one start per label, which
    adds that label's best parent even at a loss.
    """
    search = _HillClimber(subproblem)
    starts = [search.required]
    if len(search.required) < subproblem.scorer.max_parents:
        for label, scores in enumerate(search.score_additions([search.required])[0]):
            if scores.max() > -np.inf:
                starts.append([*search.required, (int(scores.argmax()), label)])
    return [search.climb_from(edges) for edges in starts[1:] or starts]


class _HillClimber:
    def __init__(self, subproblem: Subproblem) -> None:
        scorer, required = subproblem.scorer, subproblem.costs.required
        self.entries, self.max_parents, self.costs = scorer.entries, scorer.max_parents, subproblem.edge_costs
        self.required: Edges = [(j, label) for j, i, label in required.tolist() if i == subproblem.target]
        self.presence = scorer.transitions.before[subproblem.rows].astype(float)
        self.table = subproblem.table.clip(MIN_LOG_PROBABILITY)
        self.states, self.contexts = subproblem.states, subproblem.contexts

    def climb_from(self, edges: Edges) -> Edges:
        """Apply the best move until none gains MIN_GAIN."""
        while True:
            reduced = [edges[:index] + edges[index + 1 :] for index in range(len(self.required), len(edges))]
            candidates = [edges, *reduced]
            scores = self._score_cells(*self._count_parents(candidates)).sum(-1) - self._sum_costs(candidates)
            best, best_score = candidates[scores.argmax()], scores.max()
            if bases := [base for base in candidates if len(base) < self.max_parents]:
                additions = self.score_additions(bases)
                if additions.max() > best_score + MIN_GAIN:
                    index, label, source = map(int, np.unravel_index(additions.argmax(), additions.shape))
                    best, best_score = [*bases[index], (source, label)], additions.max()
            if best_score <= scores[0] + MIN_GAIN:
                return edges
            edges = best

    def score_additions(self, bases: list[Edges]) -> Float[np.ndarray, "bases labels sources"]:
        """Return the net score of each base with each edge added, which is −∞ if the edge is not allowed."""
        active, totals = (counts[:, None] for counts in self._count_parents(bases))
        units = np.eye(len(self.costs), dtype=int)[:, None]
        if_absent, if_present = (self._score_cells(active + step, totals + units) for step in (0, units))
        increments = (if_present - if_absent).reshape(len(bases) * len(units), len(self.presence))
        scores = (increments @ self.presence).reshape(len(bases), *self.costs.shape) - self.costs
        scores += if_absent.sum(-1, keepdims=True) - self._sum_costs(bases)[:, None, None]
        for index, base in enumerate(bases):
            scores[index, :, [source for source, _ in base]] = -np.inf
        return scores

    def _count_parents(
        self, sets: list[Edges]
    ) -> tuple[Int[np.ndarray, "sets rows labels"], Int[np.ndarray, "sets 1 labels"]]:
        active, totals = (np.zeros((len(sets), rows, len(self.costs))) for rows in (len(self.presence), 1))
        for index, edges in enumerate(sets):
            for source, label in edges:
                active[index, :, label] += self.presence[:, source]
                totals[index, :, label] += 1
        return active.astype(int), totals.astype(int)

    def _score_cells(self, active: np.ndarray, totals: np.ndarray) -> Float[np.ndarray, "*sets rows"]:
        return self.table[self.entries.index[self.entries.cell_of(active, totals), self.states, self.contexts]]

    def _sum_costs(self, sets: list[Edges]) -> Float[np.ndarray, " sets"]:
        return np.array([sum(self.costs[label, source] for source, label in edges) for edges in sets])
