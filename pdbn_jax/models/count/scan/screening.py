"""Search for parent sets within a shortlist of candidates, for problems too large to enumerate.

The first shortlist is ranked by lagged correlation, and every set within it is scored. Then each parent of the best set
is swapped with every species, and the best swaps enter the shortlist for another round. A greedy search would fail,
because the subsets of a true set are often infeasible. If a candidate outside the shortlist scores within
PAIR_SEARCH_MARGIN of the best set, all pairs of parents are scored too.

Past MAX_SCREENED_PARENTS, both entry points run `local_search` instead.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.block import Block
from pdbn_jax.models.count.scan.enumeration import Enumerator, SearchRequest
from pdbn_jax.models.count.scan.local_search import search_locally
from pdbn_jax.models.count.scan.moves import MoveScorer, build_base_sets
from pdbn_jax.models.count.scan.tiling import get_batch_sizes
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.runtime.parallel import split_indices
from pdbn_jax.search.top_k import RankedSets, find_top_columns

MAX_SCREENED_PARENTS = 5  # past this, a shortlist has too many subsets, and local search takes over
MAX_ROUNDS = 8
MIN_SWAP_LOG_PROBABILITY = -8.0  # replaces −∞ in a swap's score, so that nearly feasible sets can be ranked
SWAP_MARGIN = 2.0  # a swap that scores within this of the best set triggers another round
PAIR_SEARCH_MARGIN = 8.0  # a swap that scores within this of the best set triggers the pair search
MAX_PAIR_CANDIDATES = 1024
SIMILARITY_TOLERANCE = 0.1  # for the edge penalty, and for each log-probability
WEIGHT_SCALE = 256


@dataclass(frozen=True, eq=False)
class Shortlists:
    """The screening state of a block of targets.

    Attributes:
        candidates: each target's candidates in descending order of priority, or None before the first pass and
            in a local search.
        pair_searched_targets: the targets whose pairs of parents have already been searched.
        incumbents: the best sets of the last local search, if any.
    """

    targets: Int[np.ndarray, " targets"]
    length: int
    candidates: Int[np.ndarray, "targets length"] | None = None
    pair_searched_targets: frozenset[int] = frozenset()
    incumbents: ParentSets | None = None


def screen_block(
    request: SearchRequest,
    packed: PackedTransitions,
    shortlists: Shortlists,
    runtime: Runtime,
    device: Device,
    rough: bool = False,
) -> tuple[RankedSets, Shortlists]:
    """Return the best sets that screening finds, and the shortlists for the next pass.

    With `rough`, a shortlist is updated only if it contains no feasible set.
    """
    if request.max_parents > MAX_SCREENED_PARENTS:
        return _run_local_search(request, packed, shortlists, runtime, device, restart=True)
    targets, length = shortlists.targets, shortlists.length
    if runtime.cancellation.should_stop():
        empty_block = Block(packed, targets, np.zeros((len(targets), 0), np.intp))
        return Enumerator(request, empty_block, runtime, device).find_best_sets(), shortlists
    swap_scorer = _SwapScorer(request, packed, targets, runtime, device)
    if shortlists.candidates is None:
        candidates = find_top_columns(swap_scorer.correlations, length)
    else:
        candidates = shortlists.candidates.copy()
    rows, pair_searched = np.arange(len(targets)), set(shortlists.pair_searched_targets)
    visited, round_results = np.zeros((len(targets), packed.species_count), bool), []
    visited[rows, targets] = True
    for _ in range(MAX_ROUNDS):
        visited[rows[:, None], candidates[rows]] = True
        block = Block(packed, targets[rows], np.sort(candidates[rows]))
        ranked = Enumerator(request, block, runtime, device).find_best_sets()
        round_results.append(ranked)
        if runtime.cancellation.should_stop():
            break
        best = _find_incumbents(request, block, ranked, runtime, device)
        is_infeasible = ~np.isin(best.sets.target, ranked.sets.target)
        if rough:
            if not is_infeasible.any():
                break
            best, is_infeasible = best[is_infeasible], is_infeasible[is_infeasible]
        rows = np.searchsorted(targets, best.sets.target)
        gains = np.where(visited[rows], -np.inf, swap_scorer.score_swaps(best.sets) - best.scores[:, None])
        needs_pairs = (gains.max(1, initial=-np.inf) > -PAIR_SEARCH_MARGIN) | is_infeasible
        needs_pairs &= ~np.isin(best.sets.target, list(pair_searched)) & (request.max_parents > 1)
        pairs = swap_scorer.find_best_pairs(rows[needs_pairs])
        pair_searched.update(best.sets.target[needs_pairs].tolist())

        changed_rows = []
        for row, parents, gain, top_swaps in zip(rows, best.sets.parents, gains, find_top_columns(gains, length // 4)):
            pair_parents = pairs.parents[(pairs.target == targets[row])[:, None] & pairs.mask]
            if gain[top_swaps[0]] > -SWAP_MARGIN or not visited[row, pair_parents].all():
                close_swaps = top_swaps[gain[top_swaps] > -PAIR_SEARCH_MARGIN]
                by_priority = [*parents[parents >= 0], *pair_parents, *close_swaps, *candidates[row]]
                candidates[row] = list(dict.fromkeys(by_priority))[:length]
                changed_rows.append(row)
        if not changed_rows:
            break
        rows = np.array(changed_rows)
    updated = replace(shortlists, candidates=candidates, pair_searched_targets=frozenset(pair_searched))
    return RankedSets.merge(round_results, request.top_k), updated


def rescore_shortlists(
    request: SearchRequest, packed: PackedTransitions, shortlists: Shortlists, runtime: Runtime, device: Device
) -> tuple[RankedSets, Shortlists]:
    """Return the best sets within `shortlists`, which were screened for a similar request, and the next ones."""
    if request.max_parents > MAX_SCREENED_PARENTS:
        return _run_local_search(request, packed, shortlists, runtime, device, restart=False)
    assert shortlists.candidates is not None
    block = Block(packed, shortlists.targets, np.sort(shortlists.candidates))
    return Enumerator(request, block, runtime, device).find_best_sets(), shortlists


def is_similar_request(first: SearchRequest, second: SearchRequest) -> bool:
    """Return whether the swaps for `second` would only repeat those for `first`."""
    if first.costs.terms != second.costs.terms:
        return False
    penalty_change = abs(first.costs.penalty - second.costs.penalty)
    table_change = abs(first.table.clip(MIN_SWAP_LOG_PROBABILITY) - second.table.clip(MIN_SWAP_LOG_PROBABILITY)).max()
    return penalty_change < SIMILARITY_TOLERANCE and table_change < SIMILARITY_TOLERANCE


def _run_local_search(
    request: SearchRequest,
    packed: PackedTransitions,
    shortlists: Shortlists,
    runtime: Runtime,
    device: Device,
    restart: bool,
) -> tuple[RankedSets, Shortlists]:
    ranked = search_locally(request, packed, shortlists.targets, shortlists.incumbents, runtime, device, restart)
    return ranked, replace(shortlists, incumbents=ranked.best.sets)


def _find_incumbents(
    request: SearchRequest, block: Block, ranked: RankedSets, runtime: Runtime, device: Device
) -> RankedSets:
    """Return each target's best set. If it has no feasible set, the table is clipped at MIN_SWAP_LOG_PROBABILITY."""
    best = ranked.best
    is_infeasible = ~np.isin(block.targets, best.sets.target)
    if not is_infeasible.any():
        return best
    relaxed_request = replace(request, table=request.table.clip(MIN_SWAP_LOG_PROBABILITY), top_k=1)
    infeasible_block = Block(block.packed, block.targets[is_infeasible], block.candidates[is_infeasible])
    return RankedSets.merge([best, Enumerator(relaxed_request, infeasible_block, runtime, device).find_best_sets()])


class _SwapScorer:
    """Scores every species as an additional parent of a block's targets, by a matrix product over the transitions."""

    def __init__(
        self, request: SearchRequest, packed: PackedTransitions, targets: np.ndarray, runtime: Runtime, device: Device
    ) -> None:
        self.request, self.packed, self.targets, self.runtime, self.device = request, packed, targets, runtime, device
        self.moves = MoveScorer(packed, targets, runtime, device, np.float32, WEIGHT_SCALE)
        self.groups = self.moves.groups
        self.all_sources = np.broadcast_to(np.arange(packed.species_count), (len(targets), packed.species_count))

    @cached_property
    def correlations(self) -> Float[np.ndarray, "targets species"]:
        """The squared correlation of each species with each target's outcome, stratified by its state and context.

        Required parents rank first. Forbidden parents and the target itself rank last.
        """
        packed, costs, is_used = self.packed, self.request.costs, self.groups >= 0
        state = np.append(packed.entries.responsive, 0)[self.groups // packed.context_count]
        stratum = (np.arange(len(state))[:, None] * 2 + state // 2) * packed.context_count + packed.context_by_bit
        outcome = is_used * (state % 2)
        means = np.bincount(stratum.ravel(), outcome.ravel()) / np.bincount(stratum.ravel(), is_used.ravel()).clip(1)
        residuals = is_used * (outcome - means[stratum])
        covariances, present_counts = np.split(self.moves.sum_where_present(np.vstack([residuals, is_used])), 2)
        variances = present_counts * (1 - present_counts / is_used.sum(1, keepdims=True).clip(1))
        correlations = covariances**2 / variances.clip(0.5)
        correlations[np.isinf(costs.get_candidate_costs(self.targets, self.all_sources)).all(1)] = -1
        source, target, _ = costs.required[np.isin(costs.required[:, 1], self.targets)].T
        correlations[np.searchsorted(self.targets, target), source] = np.inf
        correlations[np.arange(len(correlations)), self.targets] = -np.inf
        return correlations

    def find_best_pairs(self, rows: Int[np.ndarray, " rows"]) -> ParentSets:
        """Return the 3 best pairs of parents for `targets[rows]`. A pair can score well when neither parent does."""
        request = replace(self.request, max_parents=2, top_k=3, max_regret=np.inf)
        candidate_count = min(MAX_PAIR_CANDIDATES, self.packed.species_count - 1)
        block_size, pairs = get_batch_sizes(self.device, candidate_count).targets, [ParentSets.empty(rows[:0])]
        for indices in split_indices(len(rows), block_size) if len(rows) else ():
            candidates = np.sort(find_top_columns(self.correlations[rows[indices]], candidate_count))
            block = Block(self.packed, self.targets[rows[indices]], candidates)
            pairs.append(Enumerator(request, block, self.runtime, self.device).find_best_sets(set_sizes=[2]).sets)
        return ParentSets.concatenate(pairs)

    def score_swaps(self, sets: ParentSets) -> Float[np.ndarray, "sets species"]:
        """For each set and species, return the best net score with that species added, or replacing one parent."""
        costs = self.request.costs
        best_scores = np.full((len(sets), costs.label_count, self.packed.species_count), -np.inf, np.float32)
        set_indices, base_sets = build_base_sets(sets, self.request.max_parents)
        base_costs = costs.compute_set_costs(base_sets)
        is_allowed = np.isfinite(base_costs)
        set_indices, base_sets, base_costs = set_indices[is_allowed], base_sets[is_allowed], base_costs[is_allowed]
        if len(base_sets):
            scores = self.moves.score_additions(self.request.table.clip(MIN_SWAP_LOG_PROBABILITY), base_sets)
            scores -= base_costs[:, None, None]
            for index, score in zip(set_indices, scores):
                np.maximum(best_scores[index], score, out=best_scores[index])
        return (best_scores - costs.get_candidate_costs(sets.target, self.all_sources[: len(sets)])).max(1)
