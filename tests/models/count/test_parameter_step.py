"""The parameter step against closed forms and an independent optimizer."""

import math

import numpy as np
import pytest
from reference import THETA, Reference, simulated
from scipy.optimize import minimize

import pdbn_jax as pdbn

SINGLE_SPECIES_NETWORK = pdbn.Network.from_signs([[0]])


def fit_single_species(protected, *, absences, appearances, extinctions=0, survivals=0):
    """Run the parameter step for one species, with one site for each transition."""
    transitions = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [absences, appearances, extinctions, survivals], axis=0)
    survey = pdbn.Survey.from_arrays(transitions[..., None], protected=[protected] * 2)
    return pdbn.parameter_step(survey, SINGLE_SPECIES_NETWORK, model="foodweb")


@pytest.mark.parametrize("seed", range(3))
def test_reaches_the_optimum(seed):
    survey, web = simulated(seed=seed, missing=0.02 * seed)
    step, reference = pdbn.parameter_step(survey, web, model="foodweb"), Reference(survey)

    def compute_loss(values):
        return -reference.log_likelihood(dict(zip(THETA, values)), web)

    optimum = minimize(compute_loss, [*THETA.values()], bounds=[(1e-6, 1 - 1e-6)] * 4, tol=1e-12)
    assert step.log_likelihood == pytest.approx(-optimum.fun, abs=1e-4)
    assert step.log_likelihood == pytest.approx(pdbn.log_likelihood(survey, web, step.parameters, model="foodweb"))


def test_estimates_and_errors_are_those_of_two_binomials():
    """Unprotected, survival estimates mu, and appearance mu · epsilon: the delta method gives the ratio's error."""
    step = fit_single_species(0, absences=70, appearances=30, extinctions=10, survivals=40)
    assert [step.parameters["mu"], step.parameters["epsilon"]] == pytest.approx([0.8, 0.3 / 0.8], abs=1e-5)
    assert step.standard_errors["mu"] == pytest.approx(math.sqrt(0.8 * 0.2 / 50), rel=1e-4)
    assert step.standard_errors["epsilon"] == pytest.approx(0.375 * math.sqrt(0.7 / 30 + 0.2 / 40), rel=1e-4)


@pytest.mark.parametrize("bound", [0, 1])
def test_an_optimum_on_the_boundary(bound):
    step = fit_single_species(1, absences=50 * (1 - bound), appearances=50 * bound)
    assert [step.parameters["epsilon"], step.log_likelihood] == pytest.approx([bound, 0], abs=1e-6)
    assert math.isnan(step.standard_errors["epsilon"])


def test_one_parameter_on_the_boundary_and_one_inside():
    step = fit_single_species(0, absences=10, appearances=40, extinctions=25, survivals=25)
    assert [step.parameters["epsilon"], step.parameters["mu"]] == pytest.approx([1, 0.65], abs=1e-5)
    assert step.standard_errors["mu"] == pytest.approx(math.sqrt(0.65 * 0.35 / 100), rel=1e-4)


def test_parameters_without_events_are_unidentified():
    step = fit_single_species(1, absences=7, appearances=3, survivals=5)
    assert step.unidentified == ("rho_plus", "rho_minus", "mu")
    assert all(math.isnan(step.parameters[name]) for name in step.unidentified)
    assert step.parameters["epsilon"] == pytest.approx(0.3, abs=1e-5)


def test_confounded_parameters_have_infinite_errors():
    step = fit_single_species(0, absences=7, appearances=3)
    assert step.parameters["epsilon"] * step.parameters["mu"] == pytest.approx(0.3, abs=1e-5)
    assert step.standard_errors["epsilon"] == step.standard_errors["mu"] == math.inf


def test_error_for_an_infeasible_network_names_the_species():
    survey = pdbn.Survey.from_arrays([[0, 1], [0, 1]], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match='a transition of "owl" is impossible'):
        pdbn.parameter_step(survey, pdbn.Network.from_edges([("vole", "owl", "+")]), model="foodweb")
