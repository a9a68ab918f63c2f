"""The follow-up model, on every solver."""

import numpy as np
import pytest

import pdbn_jax as pdbn

THETA = {
    "epsilon_appearance": 0.2,
    "rho_plus_appearance": 0.4,
    "rho_minus_appearance": 0.5,
    "epsilon_survival": 0.5,
    "rho_plus_survival": 0.6,
    "rho_minus_survival": 0.4,
    "mu": 0.8,
}
TRUE_NETWORK = pdbn.Network.from_signs([[0, 1, 1, 0], [-1, 0, 0, 1], [0, 0, 0, -1], [0, 0, 0, 0]])


def simulate_survey(times, sites):
    protected = np.arange(times) % 3 > 0
    return pdbn.simulate(TRUE_NETWORK, THETA, model="labelled", times=times, sites=sites, protected=protected)


@pytest.fixture(scope="module")
def short_survey():
    return simulate_survey(16, 1)


def test_likelihood_equals_the_formula(short_survey):
    before, after = short_survey.presence[0, :-1], short_survey.presence[0, 1:]
    epsilon, rho_plus, rho_minus = (
        np.where(before, THETA[f"{rate}_survival"], THETA[f"{rate}_appearance"])
        for rate in ("epsilon", "rho_plus", "rho_minus")
    )
    positive_term = 1 - (1 - epsilon) * (1 - rho_plus) ** (before @ (TRUE_NETWORK.signs > 0))
    multiplier = np.where(short_survey.protected[0, :-1, None], 1, THETA["mu"])
    probability = multiplier * positive_term * (1 - rho_minus) ** (before @ (TRUE_NETWORK.signs < 0))
    expected = np.log(np.where(after, probability, 1 - probability)).sum()
    assert pdbn.log_likelihood(short_survey, TRUE_NETWORK, THETA, model="labelled") == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["ilp", "ilp-compact", "ilp-original", "lp", "lp-original"])
def test_exact_solvers_reach_the_optimum_and_relaxations_bracket_it(short_survey, solver):
    step, optimum = (
        pdbn.structure_step(short_survey, THETA, model="labelled", solver=name, edge_penalty=0.5)
        for name in (solver, "search")
    )
    log_likelihood = pdbn.log_likelihood(short_survey, step.network, THETA, model="labelled")
    assert step.objective == pytest.approx(log_likelihood - 0.5 * len(step.network))
    assert step.objective - 1e-6 <= optimum.objective <= step.bound + 1e-6
    if solver.startswith("ilp"):
        assert step.proven_optimal
        assert step.objective == pytest.approx(optimum.objective)


def test_em_reports_the_likelihood_of_its_final_network(short_survey):
    fit = pdbn.learn(short_survey, model="labelled", solver="em", edge_penalty=0.5, max_iterations=5)
    expected = pdbn.log_likelihood(short_survey, fit.network, fit.parameters, model="labelled")
    assert fit.log_likelihood == pytest.approx(expected)


def test_the_network_and_parameters_are_recovered():
    fit = pdbn.learn(simulate_survey(40, 100), model="labelled", edge_penalty=6, restarts=3)
    assert fit.network == TRUE_NETWORK
    assert fit.parameters == pytest.approx(THETA, abs=0.06)
