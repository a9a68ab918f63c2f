"""Convert a relaxation's fractional network to the `Solution` of a structure step."""

from dataclasses import replace
from typing import Any

import numpy as np

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.milp.compact import COMPACT
from pdbn_jax.models.count.milp.formulation import solve_subproblems
from pdbn_jax.models.count.milp.incumbent import Incumbent
from pdbn_jax.models.count.milp.subproblem import iterate_subproblems
from pdbn_jax.models.count.relax.blocks import DenseProblem
from pdbn_jax.models.count.relax.fractional import FractionalSets
from pdbn_jax.models.count.relax.rounding import round_fractional_sets
from pdbn_jax.solvers.independent import solve_independently
from pdbn_jax.solvers.problem import Solution, SpeciesScores

GAP_TOLERANCE = 1e-6


class Rounding:
    """A fractional network, with each species' best rounding of it. A species that it lacks was cancelled.

    Attributes:
        candidates: the sets that rounding scored.
    """

    def __init__(
        self, dense: DenseProblem, current: ParentSets | None, parts: list[FractionalSets], warm_start: Any
    ) -> None:
        self.problem, self.theta, self.warm_start = dense.problem, dense.theta, warm_start
        self.fractional = fractional = FractionalSets.concatenate(parts, len(dense.table))
        self.bounds = dense.bounds.copy()
        self.bounds[fractional.targets] = np.minimum(self.bounds[fractional.targets], fractional.bounds)
        self.node_counts = np.zeros(len(self.bounds), int)
        self.incumbent = Incumbent(self.problem, self.theta, current)
        self.candidates = round_fractional_sets(self.incumbent, fractional)
        self.unsolved_targets = np.setdiff1d(range(len(self.bounds)), fractional.targets)
        self.incumbent.run_greedy_fallback(np.union1d(self.unsolved_targets, self.incumbent.infeasible_targets))

    def repair_by_integer_programs(self) -> None:
        """Give each species a feasible set, or prove that it has none and raise an `InfeasibleError`."""
        subproblems = list(iterate_subproblems(self.problem, self.theta, self.incumbent.infeasible_targets.tolist()))
        results = solve_subproblems(self.problem, COMPACT, subproblems, "feasible")
        self.incumbent.update_from_integer_solutions(results)
        for result in results:
            self.node_counts[result.target] = result.node_count

    def repair_by_search(self) -> None:
        """Give each species a feasible set, or raise an `InfeasibleError` if the scorer's search finds none."""
        targets = self.incumbent.infeasible_targets
        if len(targets) and not self.problem.runtime.cancellation.should_stop():
            self.incumbent.update_sets(solve_independently(self.problem, self.theta, self.incumbent.sets).sets[targets])

    def build_integral_solution(self) -> Solution:
        """Return the rounded network, with the fractional edges. A cancelled species has weight 1 on its edges."""
        scorer, fractional, sets = self.problem.scorer, self.fractional, self.incumbent.sets
        fallback_links = sets[self.unsolved_targets].links
        links, weights = (
            np.r_[fractional.links, fallback_links],
            np.r_[fractional.weights, np.ones(len(fallback_links))],
        )
        return Solution.from_species_scores(
            sets,
            SpeciesScores(self.incumbent.scores, self.bounds, self.node_counts),
            GAP_TOLERANCE,
            edge_weights=EdgeValues.from_repeated_links(scorer.species, scorer.labels, links, weights),
            state=self.problem.state,
            warm_start=self.warm_start,
        )

    def build_fractional_solution(self) -> Solution:
        """Return the fractional objective and expected counts. A cancelled species contributes its rounded set's."""
        fractional, unsolved = self.fractional, self.unsolved_targets
        counts = self.problem.scorer.packed.count_entries(self.incumbent.sets[unsolved])
        return replace(
            self.build_integral_solution(),
            objective=float(fractional.objectives.sum() + self.incumbent.scores[unsolved].sum()),
            is_proven=False,
            expected_counts=fractional.entry_counts.sum(0) + counts.sum(0),
        )
