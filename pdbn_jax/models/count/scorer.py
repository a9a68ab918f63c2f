"""A count model bound to a survey."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.errors import InputError
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.entry_index import build_entry_index
from pdbn_jax.models.count.likelihood import get_numeric_covariates
from pdbn_jax.models.count.pruning.schedule import BranchAndBound
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.enumeration import SearchRequest, enumerate_block, uses_kernel
from pdbn_jax.models.count.scan.screening import Shortlists, is_similar_request, rescore_shortlists, screen_block
from pdbn_jax.models.count.scan.summation import sum_block
from pdbn_jax.models.count.scan.tiling import BLOCK_SIZE, WIDE_BLOCK_SIZE, get_batch_sizes
from pdbn_jax.models.count.search_plan import ProblemSize, plan_search
from pdbn_jax.models.protocol import Parameters, SearchOptions
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.parallel import BlockMapper, get_thread_count, split_indices
from pdbn_jax.search.combinatorics import check_species_count, count_sets
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.edge_marginals import EdgeMarginals
from pdbn_jax.search.scorer import SearchResult
from pdbn_jax.search.scores import score_counts
from pdbn_jax.search.top_k import RankedSets

MAX_CONTEXTS = 64
MAX_SINGLE_BLOCK_SETS = 1e6
SCREENED_SUM_SETS = 128  # per species, in the sum that approximates the edge probabilities after screening
SCREENED_SUM_REGRET = 20.0
SUM_WORK_FACTOR = 8  # the scan's work for a sum, over that for the best set


@dataclass(frozen=True, eq=False)
class CountState:
    """The warm start of a search.

    Attributes:
        shortlists: each block's candidates after the latest screening, if any.
        screened_request: the request for which those were searched in full, if any.
        best_sets: the best sets of the latest search, which are the first incumbents of branch and bound.
        is_proof_abandoned: whether a proof has exceeded its budget, so that later searches do not attempt one.
        has_enumerated: whether the scan has covered all species. It is then compiled, and small enough to repeat.
    """

    shortlists: list[Shortlists] | None = None
    screened_request: SearchRequest | None = None
    best_sets: ParentSets | None = None
    is_proof_abandoned: bool = False
    has_enumerated: bool = False


class CountScorer:
    """The `Scorer` of every count model. θ is an array in the model's order, and the features are entry counts.

    Attributes:
        context: each transition's index among the combinations of covariate values and imputation.
    """

    def __init__(
        self, model: CountDefinition, transitions: Transitions, options: SearchOptions, runtime: Runtime
    ) -> None:
        self.model, self.transitions, self.runtime = model, transitions, runtime
        self.species, self.labels = transitions.species, model.labels
        species_count, label_count = len(self.species), len(self.labels)
        self.max_parents = min(options.max_parents, species_count - 1)
        check_species_count(species_count)
        contexts, self.context = _find_contexts(model, transitions)
        with runtime.timer.measure("coefficients"):
            self.entries, self.event_table = build_entry_index(model, self.max_parents, contexts, runtime.device)
        self.sets_per_species = count_sets(species_count - 1, label_count, self.max_parents)
        group_count = len(self.entries.responsive) * len(contexts)
        size = ProblemSize(species_count, label_count, self.max_parents, len(transitions.before), group_count)
        self.plan = plan_search(size, options, runtime.devices[0].platform == "gpu")
        self.exhaustive = self.plan.is_exhaustive
        self.packed = PackedTransitions.from_transitions(transitions, self.context, self.entries, len(self.event_table))
        self.mapper = BlockMapper(self.packed, runtime)

    def split_targets(self, targets: Int[np.ndarray, " targets"]) -> list[Int[np.ndarray, " targets"]]:
        """Split `targets` into the blocks of an enumeration."""
        if not len(targets):
            return []
        candidate_count, sizes = len(self.species) - 1, range(self.max_parents + 1)
        is_small = len(targets) * self.sets_per_species < MAX_SINGLE_BLOCK_SETS
        if is_small and not any(uses_kernel(self.packed, size, candidate_count) for size in sizes):
            return [targets]
        block_size = get_batch_sizes(self.runtime.devices[0], candidate_count).targets
        if self.runtime.executor:  # a cluster has an unknown number of workers to keep busy
            block_size = WIDE_BLOCK_SIZE
        return [targets[block] for block in split_indices(len(targets), block_size, get_thread_count(self.runtime))]

    @property
    def approximation(self) -> str | None:
        return None if self.exhaustive else "they sum over only the parent sets that screening kept"

    def parse_parameters(self, parameters: Parameters) -> np.ndarray:
        return self.model.pack_parameters(parameters)

    def compute_coefficients(self, theta: np.ndarray) -> Float[np.ndarray, " entries"]:
        return self.event_table.compute_log_probabilities(theta, self.runtime)

    def find_best_sets(
        self,
        theta: np.ndarray,
        costs: EdgeCosts,
        state: CountState | None,
        top_k: float = 1,
        max_regret: float = np.inf,
    ) -> SearchResult[CountState]:
        request = SearchRequest(self.compute_coefficients(theta), costs, self.max_parents, top_k, max_regret)
        plan, state = self.plan, state or CountState()
        # Column generation requests several sets many times over, which a proof that was not requested cannot afford.
        prunes = plan.prunes and (top_k < np.inf if plan.is_exhaustive else top_k == 1 and not state.is_proof_abandoned)
        if plan.shortlist_length is None and (state.has_enumerated or not prunes):
            return self._enumerate_sets(request, state)

        search = BranchAndBound(request, self.mapper, [] if state.best_sets is None else [state.best_sets])
        if prunes:
            if state.best_sets is None:
                search.dive_for_incumbents()
            search.prove_sets(plan.scan_nodes, plan.node_budget)
        scan_work = len(search.open_targets) * plan.scan_nodes
        enumerates = plan.is_exhaustive or (prunes and search.node_counts.sum() + scan_work <= plan.node_budget)
        # Screening also precedes a long enumeration, so that a good network is available if that is cancelled.
        if not prunes or not enumerates:
            parts, state = self._screen_sets(
                request, replace(state, is_proof_abandoned=state.is_proof_abandoned or prunes)
            )
            search.add_incumbents(parts)
        if enumerates:
            targets = search.open_targets if prunes else np.arange(len(self.species))
            parts, finished_targets = self._enumerate_targets(request, targets)
            search.add_incumbents(parts)
            search.close_targets(finished_targets)
        elif plan.bounds_roots and not prunes and top_k == 1:
            search.bound_roots()
        return self._build_result(request, search.incumbents, state, search.open_bounds, search.node_counts)

    def find_pool_sets(
        self,
        theta: np.ndarray,
        costs: EdgeCosts,
        state: CountState | None,
        top_k: float,
        max_regret: float,
        rough: bool,
    ) -> SearchResult[CountState]:
        """Like `find_best_sets`, for a pool, which needs no proof. `rough` is for a θ that is only a starting value."""
        request = SearchRequest(self.compute_coefficients(theta), costs, self.max_parents, top_k, max_regret)
        if self.plan.shortlist_length is None:
            return self._enumerate_sets(request, state or CountState())
        parts, state = self._screen_sets(request, state or CountState(), rough)
        return self._build_result(request, RankedSets.concatenate(parts), state, np.full(len(self.species), np.inf))

    def _enumerate_sets(self, request: SearchRequest, state: CountState) -> SearchResult[CountState]:
        parts, finished_targets = self._enumerate_targets(request, np.arange(len(self.species)))
        ranked, open_bounds = RankedSets.concatenate(parts), np.full(len(self.species), -np.inf)
        if len(finished_targets) < len(self.species):
            search = BranchAndBound(request, self.mapper, [ranked.sets])
            search.close_targets(finished_targets)
            ranked, open_bounds = search.incumbents, search.open_bounds
        return self._build_result(request, ranked, replace(state, has_enumerated=True), open_bounds)

    def _enumerate_targets(
        self, request: SearchRequest, targets: Int[np.ndarray, " targets"]
    ) -> tuple[list[RankedSets], Int[np.ndarray, " finished"]]:
        """Return each block's best sets, and the targets of the blocks that no cancellation cut short."""
        blocks = self.split_targets(targets)
        results = self.mapper.map(partial(enumerate_block, request), blocks, "Scoring every parent set")
        finished_blocks = [block for block, (_, is_finished) in zip(blocks, results) if is_finished]
        return [ranked for ranked, _ in results], np.concatenate([targets[:0], *finished_blocks])

    def _screen_sets(
        self, request: SearchRequest, state: CountState, rough: bool = False
    ) -> tuple[list[RankedSets], CountState]:
        assert self.plan.shortlist_length is not None
        blocks = split_indices(len(self.species), BLOCK_SIZE)
        shortlists = state.shortlists or [Shortlists(block, self.plan.shortlist_length) for block in blocks]
        if state.screened_request is not None and is_similar_request(state.screened_request, request):
            task, screened_request = partial(rescore_shortlists, request), state.screened_request
        else:
            task, screened_request = partial(screen_block, request, rough=rough), request
        results = self.mapper.map(task, shortlists, "Screening parent sets")
        is_complete = not rough and not self.runtime.cancellation.reason
        shortlists = [updated for _, updated in results]
        state = replace(state, shortlists=shortlists, screened_request=screened_request if is_complete else None)
        return [ranked for ranked, _ in results], state

    def _build_result(
        self,
        request: SearchRequest,
        ranked: RankedSets,
        state: CountState,
        open_bounds: Float[np.ndarray, " species"],
        node_counts: Int[np.ndarray, " species"] | None = None,
    ) -> SearchResult[CountState]:
        # The events that no parent affects score the same for every set, so they are added once, after the search.
        constants = score_counts(self.packed.fixed_counts, request.table)
        scores = ranked.scores + constants[ranked.sets.target]
        ranked = RankedSets(ranked.sets, scores)[scores > -np.inf]
        open_bounds = np.add(open_bounds, constants, out=constants.copy(), where=constants > -np.inf)
        node_counts = np.zeros(len(self.species), int) if node_counts is None else node_counts
        return SearchResult(ranked, replace(state, best_sets=ranked.best.sets), open_bounds, node_counts)

    def compute_edge_marginals(self, theta: np.ndarray, costs: EdgeCosts, state: CountState | None) -> EdgeMarginals:
        if not self.exhaustive:  # without `state`, since shortlists for the best set omit too many of the next best
            result = self.find_pool_sets(theta, costs, None, SCREENED_SUM_SETS, SCREENED_SUM_REGRET, rough=False)
            return EdgeMarginals.from_ranked_sets(result.ranked, len(self.species))
        request = SearchRequest(self.compute_coefficients(theta), costs, self.max_parents)
        always_infeasible = np.flatnonzero(np.isinf(score_counts(self.packed.fixed_counts, request.table)))
        parts, targets = (
            [EdgeMarginals(np.zeros((0, 3), np.intp), np.zeros(0), always_infeasible)],
            np.arange(len(self.species)),
        )
        if self.plan.prunes:
            search = BranchAndBound(request, self.mapper, [state.best_sets] if state and state.best_sets else [])
            search.dive_for_incumbents()
            marginals, targets = search.sum_sets(SUM_WORK_FACTOR * self.plan.scan_nodes)
            parts.append(marginals)
        parts += self.mapper.map(partial(sum_block, request), self.split_targets(targets), "Summing over parent sets")
        return EdgeMarginals.concatenate(parts)

    def score_sets(self, theta: np.ndarray, sets: ParentSets, state: CountState | None) -> Float[np.ndarray, " sets"]:
        return score_counts(self.packed.count_entries(sets), self.compute_coefficients(theta))

    def fit_parameters(self, theta: np.ndarray, sets: ParentSets, state: CountState | None) -> np.ndarray:
        return self.fit_expected_features(theta, self.packed.count_entries(sets).sum(0))

    def fit_expected_features(self, theta: np.ndarray, features: Float[np.ndarray, " entries"]) -> np.ndarray:
        return self.event_table.fit_parameters(features, self.runtime, theta)

    def explain_infeasibility(self, theta: np.ndarray) -> str:
        is_on_bound = np.isinf(self.model.to_unconstrained(theta)).any()
        return "A parameter on its bound may be the cause." if is_on_bound else ""


def _find_contexts(
    model: CountDefinition, transitions: Transitions
) -> tuple[tuple[tuple[float, ...], ...], Int[np.ndarray, " rows"]]:
    """Return the distinct combinations of imputation and covariate values, and each transition's index among them."""
    covariates = get_numeric_covariates(model, transitions.covariates)
    columns = np.stack([transitions.guessed.any(1), *covariates.values()], axis=1)
    contexts, context = np.unique(columns.astype(float), axis=0, return_inverse=True)
    if len(contexts) > MAX_CONTEXTS:
        raise InputError(
            f"The covariates of the {model.name} model take {len(contexts)} combinations of values, and the limit is "
            f"{MAX_CONTEXTS}. Group them into a few classes."
        )
    return tuple(map(tuple, contexts.tolist())), context.ravel()
