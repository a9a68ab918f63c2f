"""The steps of a count model's fit: its starting values and its pools of candidate sets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.inference.estimator import EmRound, Initialization, ParameterEstimate, PoolSearch, TrainingOptions
from pdbn_jax.inference.integrand import Integrand
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.integrand import build_integrand
from pdbn_jax.models.count.parameter_step import MAX_START_LOGIT
from pdbn_jax.models.count.relax.mean_field import estimate_pilot_parameters, round_mean_field
from pdbn_jax.models.count.scan.screening import MAX_SCREENED_PARENTS
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.search.candidate_pool import CandidatePool
from pdbn_jax.solvers.independent import select_independently
from pdbn_jax.solvers.problem import Problem, Solution

MAX_COMPLETE_POOL_SETS = 300_000  # over all species
INITIAL_POOL_TOP_K = 24  # per species and start
MAX_INITIAL_PASSES = 6
INITIAL_POOL_BUDGET = 1e8  # sets scored for the first pool, beyond its first pass
POOL_REGRET = 14.0  # sets further below their species' best add little to a sum
MIN_RETAINED_PROBABILITY = 1e-3  # for a set to stay in the next pool
COUNT_BATCH_SIZE = 8192
MAX_LOCAL_ROUNDS = 30  # a local search's pool holds only sets near its optima, so θ moves little in one round
ROUND_TOLERANCE = 0.5  # of the log-posterior


class CountEstimator:
    """The `Estimator` of every count model. EM searches at the starts, and then at the θ that those lead to."""

    has_sufficient_statistics = True
    sparsity_weight = 0.0
    max_pool_iterations = 300
    edge_margin = 0.0

    def __init__(self, scorer: CountScorer, options: TrainingOptions) -> None:
        self.scorer, self.options = scorer, options
        self.max_rounds = MAX_LOCAL_ROUNDS if scorer.max_parents > MAX_SCREENED_PARENTS else 2
        self.set_count = len(scorer.species) * scorer.sets_per_species
        self.uses_mean_field = options.solver.gives_probabilities
        is_small = scorer.exhaustive and self.set_count <= MAX_COMPLETE_POOL_SETS
        self.is_pool_complete = is_small and not self.uses_mean_field

    def init_parameters(self, problem: Problem) -> Initialization:
        model, options, start = self.scorer.model, self.options, self.options.start
        default_count = 1
        if options.solver.searches_sets and start is None:
            default_count = min(60, max(3, 2000 // len(self.scorer.species)))  # more species determine θ better
        others = draw_starts(model, (options.restarts or default_count) - 1, options.seed)
        if start is None and self.uses_mean_field:
            costs = problem.costs
            if options.edge_penalty is None:  # the edge prior starts at odds of 1 / species count
                costs = replace(costs, penalty=float(np.log(costs.species_count)))
            return Initialization(
                [estimate_pilot_parameters(replace(problem, costs=costs), model.central_theta), *others]
            )
        if not isinstance(start, ParentSets):
            return Initialization([model.central_theta if start is None else model.pack_parameters(start), *others])
        theta = self.scorer.fit_parameters(model.central_theta, start, None)
        is_feasible = np.isfinite(problem.compute_net_scores(theta, start)).all()
        is_allowed = is_feasible and problem.coupling.is_satisfied_by(start.links)
        return Initialization([theta, *others], start if is_allowed else None)

    def search_pool(self, problem: Problem, starts: Sequence[np.ndarray], previous: EmRound | None) -> PoolSearch:
        if self.uses_mean_field:
            problem = replace(problem, warm_start=previous and previous.search.warm_start)
            rounding = round_mean_field(problem, starts[0], None)
            sets = ParentSets.concatenate([rounding.incumbent.sets, rounding.candidates])
            return PoolSearch(self._build_pool(sets), starts, problem.state, rounding.warm_start)
        if previous is None:
            parts, problem = self._search_initial_sets(problem, starts)
        else:
            top_k = max(INITIAL_POOL_TOP_K, MAX_COMPLETE_POOL_SETS // 2 // len(self.scorer.species))
            result = self.scorer.find_pool_sets(
                starts[0], problem.costs, problem.state, top_k, POOL_REGRET, rough=False
            )
            problem = replace(problem, state=result.state)
            parts = [
                previous.search.pool.sets[previous.final.probabilities > MIN_RETAINED_PROBABILITY],
                result.ranked.sets,
            ]
        return PoolSearch(self._build_pool(ParentSets.concatenate(parts)), starts, problem.state)

    def _search_initial_sets(self, problem: Problem, starts: Sequence[np.ndarray]) -> tuple[list[ParentSets], Problem]:
        """Return every feasible set if they are few, and otherwise the best at as many starts as the budget allows."""
        if self.is_pool_complete:
            results = [problem.find_best_sets(starts[0], np.inf)[0]]
        else:
            results = []
            for theta in starts[: int(np.clip(INITIAL_POOL_BUDGET // self.set_count, 1, MAX_INITIAL_PASSES))]:
                result = self.scorer.find_pool_sets(
                    theta, problem.costs, problem.state, INITIAL_POOL_TOP_K, 2 * POOL_REGRET, rough=True
                )
                results.append(result)
                problem = replace(problem, state=result.state)
        # This raises if a species has no feasible set. After a cancellation, it gives that species a placeholder.
        network = select_independently(problem, starts[0], None, results[0]).sets
        return [network, *(result.ranked.sets for result in results)], problem

    def _build_pool(self, sets: ParentSets) -> CandidatePool:
        sets = sets[sets.find_unique_rows()]
        batches = (sets[start : start + COUNT_BATCH_SIZE] for start in range(0, len(sets), COUNT_BATCH_SIZE))
        counts = np.concatenate([self.scorer.packed.count_entries(batch).astype(np.float32) for batch in batches])
        used_entries = np.flatnonzero(counts.any(0))
        return CandidatePool(sets, counts[:, used_entries].astype(float), used_entries)

    def compute_log_prior(self, theta: np.ndarray) -> float:
        return 0.0

    def finish_round(self, current: EmRound, previous: EmRound | None) -> tuple[np.ndarray, bool]:
        is_stationary = current.final.log_posterior - current.initial.log_posterior < ROUND_TOLERANCE
        return current.final.theta, self.is_pool_complete or (previous is not None and is_stationary)

    def summarize_fit(
        self, problem: Problem, theta: np.ndarray, solution: Solution, em: EmRound | None
    ) -> ParameterEstimate:
        counts = self.scorer.packed.count_entries(solution.sets).sum(0)
        notes = (
            ()
            if self.scorer.exhaustive or solution.is_proven or not self.options.solver.searches_sets
            else ("Parent sets were screened, not all scored, so a better network may exist.",)
        )
        return ParameterEstimate(*self.scorer.event_table.summarize_fit(counts, theta, problem.runtime), notes=notes)

    def build_integrand(self, pool: CandidatePool, theta: np.ndarray) -> Integrand:
        return build_integrand(self.scorer.model, self.scorer.event_table.events, pool, theta, self.is_pool_complete)


def draw_starts(model: CountDefinition, count: int, seed: int) -> list[np.ndarray]:
    """Draw values of θ from a Latin hypercube that extends close to the bounds, where optima often lie."""
    rng, shape = np.random.default_rng(seed), (count, len(model.bounds))
    quantiles = (rng.random(shape).argsort(0) + rng.random(shape)) / max(1, count)
    return list(model.to_constrained(MAX_START_LOGIT * (2 * quantiles - 1), np))
