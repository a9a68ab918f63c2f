"""The result of `learn` for a count model: optimality, invariances, status and notes."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import Reference, simulated

import pdbn_jax as pdbn

learn_foodweb = partial(pdbn.learn, model="foodweb", max_parents=2, edge_penalty=1.0, restarts=4)
deterministic_settings = settings(max_examples=12, derandomize=True, deadline=None)
seeds = st.integers(0, 999)


@pytest.mark.parametrize("restarts", [1, 4])
@pytest.mark.parametrize("solver", ["ilp", "search"])
def test_neither_step_can_improve_the_result(solver, restarts):
    survey, _ = simulated()
    fit, reference = learn_foodweb(survey, solver=solver, restarts=restarts), Reference(survey)
    assert (fit.status, fit.proven_optimal) == ("converged", True)
    assert fit.log_likelihood == pytest.approx(reference.log_likelihood(fit.parameters, fit.network))
    assert fit.objective == pytest.approx(fit.log_likelihood - len(fit.network))
    assert fit.objective == pytest.approx(reference.optimum(fit.parameters, 2, 1.0)[0])
    assert fit.log_likelihood == pytest.approx(pdbn.parameter_step(survey, fit.network, model="foodweb").log_likelihood)
    assert list(fit.history) == ["objective", "bound", "gap", "seconds"]


@pytest.mark.parametrize("missing_fraction", [0, 0.05])
def test_the_true_network_is_recovered_from_enough_data(missing_fraction):
    survey, true_network = simulated(sites=40, missing=missing_fraction)
    assert learn_foodweb(survey, edge_penalty=5).network == true_network


@deterministic_settings
@given(seeds, st.permutations(range(6)), st.permutations(range(2)), st.sampled_from([0, 0.05]))
def test_the_fit_is_invariant_to_species_and_site_order(seed, species, sites, missing_fraction):
    survey, _ = simulated(seed=seed, missing=missing_fraction)
    reordered_survey = pdbn.Survey.from_arrays(
        survey.presence[sites][..., species], protected=survey.protected, species=np.array(survey.species)[species]
    )
    fit, reordered_fit = learn_foodweb(survey, edge_penalty=0), learn_foodweb(reordered_survey, edge_penalty=0)
    assert reordered_fit.network.species == reordered_survey.species
    assert reordered_fit.network.over(survey.species) == fit.network
    assert reordered_fit.parameters == pytest.approx(fit.parameters, nan_ok=True)


@deterministic_settings
@given(seeds, st.sampled_from([4, 30]), st.sampled_from([0, 2]), st.sampled_from([1, 4]))
def test_the_objective_never_decreases(seed, time_count, penalty, restarts):
    fit = learn_foodweb(simulated(seed=seed, times=time_count)[0], edge_penalty=penalty, restarts=restarts)
    assert fit.status == "converged"
    assert (np.diff(fit.history["objective"]) >= -1e-9).all()
    assert fit.history["objective"].iloc[-1] == fit.objective


@pytest.mark.parametrize("restarts", [1, 4])
@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iterations": 1}, "iteration_limit"), ({"time_limit": 0}, "time_limit")]
)
def test_a_limit_sets_the_status(limit, status, restarts):
    survey = pdbn.Survey.from_arrays(simulated()[0].presence)
    fit = learn_foodweb(survey, restarts=restarts, **limit)
    assert (fit.status, len(fit.history)) == (status, 1)
    assert not fit.proven_optimal
    assert fit.log_likelihood == pytest.approx(
        pdbn.log_likelihood(survey, fit.network, fit.parameters, model="foodweb")
    )


def test_edge_parameters_are_unidentified_without_edges():
    fit = learn_foodweb(pdbn.Survey.from_arrays(simulated()[0].presence), max_parents=0)
    assert fit.edges().empty
    assert [name for name, value in fit.parameters.items() if np.isnan(value)] == ["rho_plus", "rho_minus"]


def test_a_constant_species_is_a_node_but_not_a_parent():
    presence = simulated()[0].presence
    presence[..., 0], presence[..., 1] = 1, 0
    fit = learn_foodweb(pdbn.Survey.from_arrays(presence))
    assert fit.network.signs.shape == (6, 6)
    assert not fit.network.signs[:2].any()


def test_imputed_states_are_counted():
    survey, _ = simulated()
    survey.presence[0, 3:10, 0] = np.nan
    assert any("7" in note for note in learn_foodweb(survey).notes)


def test_transitions_with_a_missing_covariate_are_counted():
    survey, _ = simulated()
    fit = learn_foodweb(
        pdbn.Survey.from_arrays(survey.presence, protected=np.r_[[np.nan] * 3, survey.protected[0, 3:]])
    )
    assert fit.n_transitions == survey.n_transitions - 6
    assert any("6" in note for note in fit.notes)


@pytest.mark.parametrize("restarts", [1, 4])
def test_infeasible_error_names_the_species(restarts):
    survey = pdbn.Survey.from_arrays([[0, 1], [0, 1], [0, 0]], protected=[1, 1, 1], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match="owl"):
        learn_foodweb(survey, restarts=restarts)


@pytest.mark.parametrize(("shape", "message"), [((1, 3), "two consecutive times"), ((5, 1), "at least two")])
def test_too_small_a_survey_is_rejected(shape, message):
    with pytest.raises(pdbn.InputError, match=message):
        learn_foodweb(pdbn.Survey.from_arrays(np.ones(shape)))
