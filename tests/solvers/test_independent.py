"""The uncoupled solvers against brute force."""

import numpy as np
import pytest
from reference import THETA, Reference, parent_sets, parents_of, simulated

import pdbn_jax as pdbn
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model, resolve_solver
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.solvers.backends.scip import ScipProgram
from pdbn_jax.solvers.problem import Problem


@pytest.fixture(params=["ilp", "search"])
def run_step(request):
    def run_solver(survey, theta=THETA, **options):
        return pdbn.structure_step(survey, theta, model="foodweb", solver=request.param, **options)

    return run_solver


def simulate_unprotected_survey(**options):
    """Without protection the empty network is feasible, so the problem is feasible for every `max_parents`."""
    return pdbn.Survey.from_arrays(simulated(**options)[0].presence)


def assert_optimal(result, survey, max_parents, penalty, theta=THETA):
    objective, sets = Reference(survey).optimum(theta, max_parents, penalty)
    assert result.proven_optimal
    assert [result.objective, result.bound] == pytest.approx([objective] * 2, rel=1e-12)
    assert parent_sets(result.network) == sets


@pytest.mark.parametrize("max_parents", range(6))
@pytest.mark.parametrize("penalty", [0, 1.5])
def test_equals_brute_force(run_step, max_parents, penalty):
    survey = simulate_unprotected_survey(parents=4)
    assert_optimal(run_step(survey, max_parents=max_parents, edge_penalty=penalty), survey, max_parents, penalty)


@pytest.mark.parametrize("knowledge", [None, pdbn.Knowledge(required=[("s1", "s2", "-")], basal=["s3"])])
def test_ilp_creates_no_program_without_coupling(monkeypatch, knowledge):
    monkeypatch.setattr(ScipProgram, "__init__", lambda *_: pytest.fail("a SCIP program was created"))
    survey = simulate_unprotected_survey()
    result, expected = (
        pdbn.structure_step(survey, THETA, model="foodweb", solver=solver, knowledge=knowledge)
        for solver in ("ilp", "search")
    )
    assert (result.network, result.objective) == (expected.network, expected.objective)
    assert (result.proven_optimal, result.nodes) == (True, 0)


@pytest.mark.parametrize("missing", [0, 0.1])
def test_ragged_protected_sites(run_step, missing):
    survey, _ = simulated(missing=missing)
    survey.presence[0, 7] = survey.presence[1, 20:] = np.nan
    assert_optimal(run_step(survey, max_parents=3, edge_penalty=0.5), survey, 3, 0.5)


def test_ties_are_broken_by_edge_count_then_name(run_step):
    survey, _ = simulated(times=4, sites=1)
    assert_optimal(run_step(survey, max_parents=3, edge_penalty=0), survey, 3, 0)


@pytest.mark.parametrize("duplicate_names", ["ab", "ba"])
def test_tie_between_identical_species_selects_first_name(run_step, duplicate_names):
    presence = [[1, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 1]]
    survey = pdbn.Survey.from_arrays(presence, species=[*duplicate_names, "c"])
    assert parents_of(run_step(survey, max_parents=1, edge_penalty=0).network, 2) == (
        (duplicate_names.index("a"), "-"),
    )


@pytest.mark.parametrize("solver", ["ilp", "search"])
def test_tie_keeps_current_set(solver):
    survey, model = pdbn.Survey.from_arrays([[1, 1, 1], [1, 1, 0], [0, 0, 1], [0, 0, 1]]), resolve_model("foodweb")
    problem = Problem(model.build_scorer(survey, SearchOptions(1, True), Runtime()), EdgeCosts(3, 2))
    current = ParentSets.from_network(pdbn.Network.from_edges([("s2", "s3", "-")], survey.species))
    solution = resolve_solver(model, solver).solve(problem, model.pack_parameters(THETA), current)
    assert parents_of(solution.sets.to_network(survey.species, model.labels), 2) == ((1, "-"),)


@pytest.mark.parametrize("extreme", [1e-4, 0.9999])
def test_extreme_parameters(run_step, extreme):
    survey, theta = simulate_unprotected_survey(), dict.fromkeys(THETA, extreme)
    objective, _ = Reference(survey).optimum(theta, 2, 1)
    assert run_step(survey, theta, max_parents=2, edge_penalty=1).objective == pytest.approx(objective)


def test_max_parents_is_clamped_to_species_count(run_step):
    survey = simulate_unprotected_survey()
    assert (
        run_step(survey, max_parents=99, edge_penalty=0).network
        == run_step(survey, max_parents=5, edge_penalty=0).network
    )


def test_infeasible_error_names_species_and_remedy(run_step):
    survey = pdbn.Survey.from_arrays([[0, 1], [0, 1], [0, 0]], protected=[1, 1, 1], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match=r'explain "owl":.*max_parents'):
        run_step(survey)


def test_cancelled_step_is_not_proven_optimal(run_step):
    survey = simulate_unprotected_survey()
    result = run_step(survey, max_parents=3, edge_penalty=0, time_limit=0)
    assert (result.status, result.proven_optimal) == ("time_limit", False)
    assert result.objective == pytest.approx(Reference(survey).log_likelihood(THETA, result.network))
    assert result.bound >= run_step(survey, max_parents=3, edge_penalty=0).objective
