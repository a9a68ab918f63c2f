"""The LP relaxations: valid bounds, feasible networks, and expected counts that match the LP objective."""

import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.models.count.milp.incumbent import Incumbent
from pdbn_jax.models.count.relax.lp import solve_fractional_lp, solve_lp, solve_original_lp
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.scores import score_counts
from pdbn_jax.solvers.independent import solve_independently

FOODWEB = resolve_model("foodweb")
PACKED_THETA = FOODWEB.pack_parameters(THETA)
PENALTY = 0.5


def build_foodweb_problem(survey, knowledge=None, **runtime_options):
    return build_problem(survey, FOODWEB, SearchOptions(2, True), Runtime(**runtime_options), PENALTY, knowledge)


@pytest.mark.parametrize("solver", ["lp", "lp-original"])
@pytest.mark.parametrize(("seed", "missing"), [(0, 0), (1, 0.1)])
def test_optimum_lies_between_objective_and_bound(solver, seed, missing):
    survey = simulated(times=16, seed=seed, missing=missing)[0]
    result = pdbn.structure_step(survey, THETA, model="foodweb", solver=solver, edge_penalty=PENALTY)
    reference = Reference(survey)
    reference_objective = reference.log_likelihood(THETA, result.network) - PENALTY * len(result.network.links)
    assert result.objective == pytest.approx(reference_objective)
    assert -np.inf < reference_objective <= reference.optimum(THETA, 2, PENALTY)[0] + 1e-9 <= result.bound + 1e-6
    assert result.proven_optimal == (result.bound - result.objective < 1e-6)


def test_compact_bound_is_tighter_than_original():
    problem = build_foodweb_problem(simulated(times=16)[0])
    optimum, compact, original = (
        solver(problem, PACKED_THETA, None).bound for solver in (solve_independently, solve_lp, solve_original_lp)
    )
    assert 0 <= compact - optimum < (original - optimum) / 3


def test_optimal_current_network_is_kept():
    problem = build_foodweb_problem(simulated()[0])
    optimum = solve_independently(problem, PACKED_THETA, None).sets
    assert solve_lp(problem, PACKED_THETA, optimum).sets.has_same_edges(optimum)


@pytest.mark.parametrize("backend", ["scip", "jax"])
def test_fallback_finds_feasible_network_if_rounding_fails(monkeypatch, backend):
    monkeypatch.setattr("pdbn_jax.models.count.relax.solution.round_fractional_sets", lambda *_: None)
    monkeypatch.setattr(Incumbent, "run_greedy_fallback", lambda *_: None)
    problem = build_foodweb_problem(simulated()[0], backend=backend)
    assert problem.compute_net_scores(PACKED_THETA, problem.required_sets).min() == -np.inf
    assert np.isfinite(solve_lp(problem, PACKED_THETA, None).objective)


def test_edge_weights_satisfy_knowledge():
    survey = pdbn.Survey.from_arrays(simulated()[0].presence, species=list("abcdef"))
    solution = solve_lp(
        build_foodweb_problem(survey, pdbn.Knowledge(required=[("a", "b", "-")], basal=["c", "d"])), PACKED_THETA, None
    )
    plus, minus = solution.edge_weights.to_dense().values()
    assert minus[0, 1] == pytest.approx(1)
    assert [0, 1, 1] in solution.sets.links.tolist()
    assert not plus[:, 2:4].any()
    assert not (plus + minus).diagonal().any()
    assert (plus + minus).max() <= 1 + 1e-6
    assert (plus + minus).sum(0).max() <= 2 + 1e-6


@pytest.mark.parametrize("time_limit", [None, 0])
def test_counts_and_weights_give_the_fractional_objective(time_limit):
    problem = build_foodweb_problem(simulated(missing=0.05)[0], time_limit=time_limit)
    solution, scorer = solve_fractional_lp(problem, PACKED_THETA, None), problem.scorer
    assert solution.expected_counts.sum() == pytest.approx(scorer.transitions.observed.sum())
    expected = (
        score_counts(solution.expected_counts, scorer.compute_coefficients(PACKED_THETA))
        - PENALTY * solution.edge_weights.values.sum()
    )
    assert solution.objective == pytest.approx(expected)
    assert (
        solution.bound >= solve_lp(build_foodweb_problem(simulated(missing=0.05)[0]), PACKED_THETA, None).bound - 1e-6
    )


@pytest.mark.parametrize("solve", [solve_fractional_lp, solve_original_lp])
def test_reused_programs_equal_new_ones(solve):
    problem = build_foodweb_problem(pdbn.Survey.from_arrays(simulated(species=4, times=12)[0].presence))
    solution = solve(problem, FOODWEB.central_theta, None)
    # At rho_minus = 1, more cells are impossible, so the programs must be built again.
    for theta, is_reused in ((PACKED_THETA, True), (np.array([0.6, 0.7, 1.0, 0.85]), False)):
        previous_program = solution.warm_start[0].program
        solution = solve(problem.resume_from(solution), theta, None)
        assert (solution.warm_start[0].program is previous_program) == is_reused
        assert solution.bound == pytest.approx(solve(problem, theta, None).bound)


def test_relaxed_objective_is_nondecreasing():
    problem, theta, objectives = build_foodweb_problem(simulated()[0]), FOODWEB.central_theta, []
    for _ in range(4):
        solution = solve_fractional_lp(problem, theta, None)
        objectives.append(solution.objective)
        theta = problem.scorer.event_table.fit_parameters(solution.expected_counts, problem.runtime, theta)
    assert np.diff(objectives).min() > -1e-6
    assert objectives[-1] > objectives[0] + 1
