"""Local search over parent sets by add, drop and swap moves. Its cost is polynomial in `max_parents`.

The subsets of a good set may score badly, or be infeasible: one '+' parent of several cannot explain every survival.
So there is one start per label, which is forced to take a parent with that label, and an impossible event has a finite
penalty at first. Each start is improved under each of several penalties, and a beam search continues from the results.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest
from pdbn_jax.models.count.scan.moves import MATMUL_BATCH_SIZE, MoveScorer, build_base_sets
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.scores import MIN_FEASIBLE_SCORE, TIE_TOLERANCE
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target, find_top_columns, rank_within_target

INITIAL_EVENT_PENALTIES = (1.0, 3.0)  # log-likelihood per impossible event
SOFT_EVENT_PENALTY = 8.0
HARD_EVENT_PENALTY = 4096.0
WEIGHT_SCALE = 1 << 20
START_BEAM_WIDTH = 3
BEAM_WIDTH = 12  # per target: the search ends when the neighbours of this many best sets have been scored
BEAM_MARGIN = 16.0  # a set further than this below its target's best is not expanded
POOL_BEAM_WIDTH = 64  # if top_k allows, this many sets within POOL_MARGIN are expanded too, as they weigh in a sum
POOL_MARGIN = 6.0
MAX_ADDITIONS = 32  # kept per base set
MAX_RANKED_SETS = 256  # per target
MAX_BATCH_ELEMENTS = 1 << 20  # base sets × the larger of the transition count and the species count


def search_locally(
    request: SearchRequest,
    packed: PackedTransitions,
    targets: Int[np.ndarray, " targets"],
    incumbents: ParentSets | None,
    runtime: Runtime,
    device: Device,
    restart: bool,
) -> RankedSets:
    """Return the best feasible sets found, scored on the events that depend on the parents.

    Args:
        incumbents: the best sets of an earlier search, if any.
        restart: whether to search from the forced starts too. A similar request needs only its `incumbents`.
    """
    scorer = MoveScorer(packed, targets, runtime, device, np.float64, WEIGHT_SCALE)
    required_sets = ParentSets.from_links(request.costs.required, packed.species_count)[targets]
    single_request = replace(request, top_k=1)
    soft_search = _BeamSearch(single_request, scorer, SOFT_EVENT_PENALTY)
    starts = [] if incumbents is None else [incumbents]
    if restart:
        starts += [soft_search.grow_sets(required_sets, label) for label in range(packed.entries.labels)]
        for event_penalty in INITIAL_EVENT_PENALTIES if np.isinf(request.table).any() else ():
            search = _BeamSearch(single_request, scorer, event_penalty)
            for label in range(packed.entries.labels):
                starts.append(search.improve_sets(search.grow_sets(required_sets, label), START_BEAM_WIDTH).best.sets)
    optima = [soft_search.improve_sets(sets, START_BEAM_WIDTH).sets for sets in starts]
    soft_ranked = soft_search.improve_sets(ParentSets.concatenate([required_sets, *optima]), BEAM_WIDTH)
    found = ParentSets.concatenate([required_sets, *starts, soft_ranked.sets])

    # A feasible optimum under the soft penalty is one under the hard penalty too, but its runners-up may be infeasible.
    open_targets = targets
    if request.top_k == 1:
        open_targets = np.setdiff1d(targets, _rank_sets(request, packed, soft_ranked.best.sets).sets.target)
    hard_search = _BeamSearch(request, scorer, HARD_EVENT_PENALTY)
    hard_ranked = hard_search.improve_sets(found[np.isin(found.target, open_targets)], BEAM_WIDTH)
    ranked = _rank_sets(request, packed, ParentSets.concatenate([found, hard_ranked.sets]))
    return ranked[_is_near_best(ranked, request.top_k, request.max_regret)]


class _BeamSearch:
    """A search in which an impossible event costs `event_penalty`. No base set is expanded twice."""

    def __init__(self, request: SearchRequest, scorer: MoveScorer, event_penalty: float) -> None:
        table = np.where(np.isinf(request.table), -event_penalty, request.table.clip(-HARD_EVENT_PENALTY))
        self.request = replace(request, table=np.rint(table * WEIGHT_SCALE) / WEIGHT_SCALE)
        self.scorer, self.cancellation = scorer, scorer.runtime.cancellation
        self.ranked_count = int(np.clip(request.top_k, BEAM_WIDTH, MAX_RANKED_SETS))
        self.expanded_sets = ParentSets.empty(scorer.targets[:0])

    def grow_sets(self, sets: ParentSets, label: int) -> ParentSets:
        """Add the best parent with `label`, even at a loss, and then more of them while each raises the score."""
        results = [current := self._find_additions(sets, 1, label)]
        while len(current):
            grown = self._find_additions(current.sets, 1, label)
            previous_scores = current.scores[np.searchsorted(current.sets.target, grown.sets.target)]
            results.append(current := grown[grown.scores > previous_scores])
        return RankedSets.merge(results, 1).sets

    def improve_sets(self, sets: ParentSets, beam_width: int) -> RankedSets:
        """Score the neighbours of each target's `beam_width` best sets, until those sets no longer change."""
        ranked, finished = _rank_sets(self.request, self.scorer.packed, sets), []
        while len(ranked) and not self.cancellation.should_stop():
            is_in_beam = _is_near_best(ranked, beam_width, BEAM_MARGIN)
            is_in_beam |= _is_near_best(ranked, min(self.request.top_k, POOL_BEAM_WIDTH), POOL_MARGIN)
            _, base_sets = build_base_sets(ranked.sets[is_in_beam], self.request.max_parents)
            base_sets = base_sets[base_sets.find_unique_rows()]
            base_sets = base_sets[self.expanded_sets.find_rows(base_sets) < 0]
            is_active = np.isin(ranked.sets.target, base_sets.target)
            finished.append(ranked[~is_active])
            self.expanded_sets = ParentSets.concatenate([self.expanded_sets, base_sets])
            scored_bases = _rank_sets(self.request, self.scorer.packed, base_sets)  # the drop moves
            additions = self._find_additions(scored_bases.sets, min(self.ranked_count, MAX_ADDITIONS))
            ranked = RankedSets.merge([ranked[is_active], scored_bases, additions], self.ranked_count)
        return RankedSets.merge([*finished, ranked], self.ranked_count)

    def _find_additions(self, sets: ParentSets, count: int, label: int | None = None) -> RankedSets:
        """Return the `count` best sets that add one parent, with `label` if given, in the order of `sets`."""
        packed, sets = self.scorer.packed, sets[sets.sizes < self.request.max_parents]
        row_size = MATMUL_BATCH_SIZE * max(64 * len(packed.present), packed.species_count)
        batch_size = MATMUL_BATCH_SIZE * max(1, MAX_BATCH_ELEMENTS // row_size)
        parts, part_scores = [sets[:0]], [np.zeros(0)]
        for start in range(0, len(sets), batch_size):
            if self.cancellation.should_stop():
                break
            batch = sets[start : start + batch_size]
            scores = self._compute_net_scores(batch)
            if label is not None:
                scores[:, np.arange(scores.shape[1]) != label] = -np.inf
            scores = scores.reshape(len(batch), -1)
            columns = find_top_columns(scores, min(count, scores.shape[1]))
            rows, ranks = np.nonzero(np.take_along_axis(scores, columns, 1) > -np.inf)
            labels, sources = np.divmod(columns[rows, ranks], packed.species_count)
            parts.append(_add_parents(batch[rows], sources, labels))
            part_scores.append(scores[rows, columns[rows, ranks]])
        return RankedSets(ParentSets.concatenate(parts), np.concatenate(part_scores))

    def _compute_net_scores(self, sets: ParentSets) -> Float[np.ndarray, "sets labels species"]:
        """Return each set's net score with one more parent, which is −∞ if that parent is not allowed."""
        costs, (targets, target_rows) = self.request.costs, np.unique(sets.target, return_inverse=True)
        scores = self.scorer.score_additions(self.request.table, sets)
        scores -= costs.get_candidate_costs(targets, np.arange(costs.species_count)[None])[target_rows]
        scores -= costs.compute_set_costs(sets)[:, None, None]
        excluded = np.c_[sets.target, np.where(sets.mask, sets.parents, sets.target[:, None])]
        scores[np.arange(len(sets))[:, None], :, excluded] = -np.inf
        return scores


def _rank_sets(request: SearchRequest, packed: PackedTransitions, sets: ParentSets) -> RankedSets:
    """Rank the distinct sets that are feasible and allowed, by their exact net scores."""
    sets = sets[sets.find_unique_rows()]
    scores = packed.score_labelled_sets(request.table, sets) - request.costs.compute_set_costs(sets)
    return RankedSets.from_scores(sets, np.where(scores > MIN_FEASIBLE_SCORE, scores, -np.inf))


def _is_near_best(ranked: RankedSets, top_k: float, max_regret: float) -> Bool[np.ndarray, " sets"]:
    target = ranked.sets.target
    regrets = compute_max_per_target(target, ranked.scores)[target] - ranked.scores
    return (rank_within_target(target) < top_k) & (regrets <= max_regret + TIE_TOLERANCE)


def _add_parents(sets: ParentSets, sources: Int[np.ndarray, " sets"], labels: Int[np.ndarray, " sets"]) -> ParentSets:
    parents, labels = np.c_[sets.parents, sources], np.c_[sets.labels, labels]
    order = np.lexsort((parents, parents == PADDING_INDEX))[:, : sets.sizes.max(initial=0) + 1]
    return ParentSets(sets.target, np.take_along_axis(parents, order, 1), np.take_along_axis(labels, order, 1))
