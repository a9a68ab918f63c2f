"""The `ilp` solver: the scorer ranks parent sets, and an integer program selects among them under coupling constraints.

Under constraints that couple species, the optimum may need a set that scores far below its species' best. Column
generation, with the scorer as the pricing oracle, finds dual edge prices that give a tight Lagrangian bound. A set's
regret is its distance below its species' best score at those prices. The gap between the bound and a network's
objective is at least the sum of its sets' regrets, so a pool of all sets with regret <= gap contains the optimum.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InfeasibleError
from pdbn_jax.search.scorer import SearchResult
from pdbn_jax.search.top_k import RankedSets, compute_max_per_target, rank_within_target
from pdbn_jax.solvers.backends.factory import create_program
from pdbn_jax.solvers.backends.program import ProgramResult
from pdbn_jax.solvers.coupling import Cycle
from pdbn_jax.solvers.independent import select_independently, solve_independently
from pdbn_jax.solvers.master_problem import DualPrices, MasterProblem
from pdbn_jax.solvers.problem import Problem, Solution, SpeciesScores

GAP_TOLERANCE = 1e-6
PRICING_TOLERANCE = 1e-4  # pricing has converged when the new columns raise the Lagrangian by no more than this
COLUMNS_PER_ROUND = 8  # per species
MAX_COLUMNS = 400_000
SLACK_PENALTIES = (1e2, 1e4, 1e7, 1e10)  # per unit of constraint violation, tried in order until no slack is used
INFEASIBILITY_MARGIN = 1e9  # a bound this far below the uncoupled optimum means that no network is feasible
INITIAL_MAX_REGRET = 0.25
REGRET_GROWTH_FACTOR = 3
REGRET_GROWTH_LIMIT = 1e3  # from this max_regret on, the next pool covers the whole gap


def solve_with_columns(problem: Problem, theta: Any, current: ParentSets | None) -> Solution:
    """Return the best network. Without coupling constraints the problem separates by species, and needs no program."""
    if not problem.coupling:
        return solve_independently(problem, theta, current)
    return _ColumnGeneration(problem, theta, current).solve()


def _solve_integer_master(
    master: MasterProblem, cycles: set[Cycle]
) -> tuple[Bool[np.ndarray, " sets"] | None, ProgramResult]:
    """Return the mask of the selected sets, or None if the backend found no solution, and the backend's result."""
    runtime = master.problem.runtime
    with runtime.timer.measure("build"):
        program = create_program(runtime)
        variables = master.add_to_program(program, cycles)
    result = program.maximize()
    return None if result.get_values is None else result.get_values(variables) > 0.5, result


def _get_species_bounds(search: SearchResult) -> Float[np.ndarray, " species"]:
    best_scores = compute_max_per_target(search.ranked.sets.target, search.ranked.scores, len(search.open_bounds))
    return np.maximum(best_scores, search.open_bounds)


class _ColumnGeneration:
    """The state of one structure step under coupling constraints.

    Attributes:
        sets: the incumbent, which is the best feasible network so far if `objective` is finite.
        bound: the lowest upper bound so far.
        is_exact: whether every search so far was complete. If not, `bound` covers only the sets that were searched.
        safe_bound: the lowest Lagrangian bound that holds even then.
        prices: the dual prices that gave the lowest Lagrangian bound.
        cycles: the cycles that have a cutting plane in the master problem.
    """

    def __init__(self, problem: Problem, theta: Any, current: ParentSets | None) -> None:
        self.problem, self.theta, self.cancellation = problem, theta, problem.runtime.cancellation
        self.sets, self.objective = problem.required_sets, -np.inf
        self.bound, self.prices = np.inf, DualPrices(problem.costs, 0.0)
        self.cycles: set[Cycle] = set()
        self.node_count, self.search_node_counts = 0, np.zeros(problem.costs.species_count, int)
        self.is_exact, self.safe_bound = True, np.inf
        for sets in (current, problem.required_sets):
            if sets is not None:
                self._update_incumbent(sets)

    def solve(self) -> Solution:
        search = self._find_best_sets(self.prices, COLUMNS_PER_ROUND)
        pool, uncoupled = search.ranked, select_independently(self.problem, self.theta, None, search)
        self._update_incumbent(uncoupled.sets)
        if not self.cancellation.reason:
            self.bound = uncoupled.objective
            if self._should_continue():
                self._solve_pool(pool)  # first, so that a cancelled run has a feasible incumbent
                self._close_gap(self._generate_columns(pool, uncoupled.objective))
        if self.objective == -np.inf and not self.cancellation.reason:
            raise self._build_infeasible_error()
        bound = max(min(self.bound, self.safe_bound) if self.is_exact else self.safe_bound, self.objective)
        is_proven = -np.inf < bound <= self.objective + GAP_TOLERANCE
        scores = self._compute_net_scores(self.sets)
        uncoupled_bounds = np.maximum(scores, _get_species_bounds(search))
        species_scores = SpeciesScores(scores, uncoupled_bounds, self.search_node_counts)
        node_count = self.node_count + int(self.search_node_counts.sum())
        state = self.problem.state
        return Solution(
            self.sets, self.objective, bound, is_proven, node_count, state=state, species_scores=species_scores
        )

    def _find_best_sets(self, prices: DualPrices, top_k: float, max_regret: float = np.inf) -> SearchResult:
        search, self.problem = self.problem.find_best_sets(self.theta, top_k, max_regret, prices.costs)
        self.search_node_counts += search.node_counts
        self.safe_bound = min(self.safe_bound, float(_get_species_bounds(search).sum() + prices.dual_offset))
        if not self.cancellation.reason:  # a cancelled search does not change `bound`
            self.is_exact &= search.is_complete
        return search

    def _compute_net_scores(self, sets: ParentSets) -> Float[np.ndarray, " sets"]:
        return self.problem.compute_net_scores(self.theta, sets)

    def _should_continue(self) -> bool:
        return self.bound > self.objective + GAP_TOLERANCE and not self.cancellation.should_stop()

    def _update_incumbent(self, sets: ParentSets) -> None:
        objective = float(self._compute_net_scores(sets).sum())
        if objective > self.objective + GAP_TOLERANCE / 10 and self.problem.coupling.is_satisfied_by(sets.links):
            self.sets, self.objective = sets, objective

    def _solve_pricing_problem(
        self, prices: DualPrices, top_k: float, max_regret: float = np.inf
    ) -> tuple[RankedSets, Float[np.ndarray, " sets"], float]:
        """Return the best sets at `prices`, scored at the problem's costs; their regrets; and the Lagrangian bound."""
        priced = self._find_best_sets(prices, top_k, max_regret).ranked
        sets = priced.sets
        best_scores = compute_max_per_target(sets.target, priced.scores, prices.costs.species_count)
        scores = priced.scores + prices.costs.compute_set_costs(sets) - self.problem.costs.compute_set_costs(sets)
        bound = np.inf if self.cancellation.reason else best_scores.sum() + prices.dual_offset
        return RankedSets(sets, scores), best_scores[sets.target] - priced.scores, bound

    def _generate_columns(self, pool: RankedSets, uncoupled_objective: float) -> RankedSets:
        """Add columns to `pool`, and cycle cuts, until the LP relaxation of the master problem is optimal."""
        for slack_penalty in SLACK_PENALTIES:
            uses_slack = has_improving_column = True
            while has_improving_column and self._should_continue():
                master = MasterProblem(self.problem, pool)
                set_weights, uses_slack, prices = master.solve_relaxation(self.cycles, slack_penalty)
                if new_cycles := master.find_violated_cycles(set_weights) - self.cycles:
                    self.cycles |= new_cycles
                    continue
                columns, regrets, bound = self._solve_pricing_problem(prices, COLUMNS_PER_ROUND)
                if bound < self.bound:
                    self.bound = -np.inf if bound < uncoupled_objective - INFEASIBILITY_MARGIN else bound
                    self.prices = prices
                has_improving_column = bound > master.compute_lagrangian(prices) + PRICING_TOLERANCE
                pool = RankedSets.merge([pool, columns[regrets < slack_penalty]])
            if not uses_slack:
                break
        return pool

    def _close_gap(self, generated_pool: RankedSets) -> None:
        """Solve over all sets with regret <= max_regret, and raise max_regret until it covers the optimality gap."""
        if self._should_continue():
            self._solve_pool(generated_pool)
        top_k, max_regret = MAX_COLUMNS // self.problem.costs.species_count, INITIAL_MAX_REGRET
        while self._should_continue():
            pool, regrets, lagrangian_bound = self._solve_pricing_problem(self.prices, top_k, max_regret)
            # If top_k truncates a species' list, the pool is complete only up to the regret of that list's last set.
            covered_regret = regrets[rank_within_target(pool.sets.target) == top_k - 1].min(initial=max_regret)
            incumbent = RankedSets.from_scores(self.sets, self._compute_net_scores(self.sets))
            pool_bound = self._solve_pool(RankedSets.merge([pool, incumbent]))
            if lagrangian_bound < np.inf:
                self.bound = min(self.bound, max(pool_bound, lagrangian_bound - covered_regret))
            gap = lagrangian_bound - self.objective + GAP_TOLERANCE
            if covered_regret < max_regret or max_regret >= gap:
                return
            max_regret = min(REGRET_GROWTH_FACTOR * max_regret, gap) if max_regret < REGRET_GROWTH_LIMIT else gap

    def _solve_pool(self, pool: RankedSets) -> float:
        """Update the incumbent from `pool`, adding cycle cuts lazily. Return an upper bound for networks in `pool`."""
        master, bound = MasterProblem(self.problem, pool), np.inf
        while not self.cancellation.should_stop():
            is_selected, result = _solve_integer_master(master, self.cycles)
            bound = min(bound, result.bound)
            self.node_count += result.node_count
            if is_selected is None:
                break
            self._update_incumbent(pool.sets[is_selected])
            if bound <= self.objective + GAP_TOLERANCE:
                break
            new_cycles = master.find_violated_cycles(is_selected.astype(float)) - self.cycles
            if not new_cycles:
                break
            self.cycles |= new_cycles
        return bound

    def _build_infeasible_error(self) -> InfeasibleError:
        scorer = self.problem.scorer
        prefix = "There is no" if self.bound == -np.inf and self.is_exact else "The search found no"
        return InfeasibleError(
            f"{prefix} network with max_parents={scorer.max_parents} that gives the survey a probability > 0 and "
            f"satisfies {' and '.join(self.problem.coupling.names)}. Relax the knowledge, or increase max_parents."
        )
