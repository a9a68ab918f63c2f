"""Local search past five parents, against enumeration where that is possible, and on a hub where it is not."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn

OPTIONS = {"model": "foodweb", "max_parents": 6, "edge_penalty": 3.0}
EPIDEMIC_THETA = {"spontaneous": 0.1, "transmission": 0.25, "recovery": 0.7}


def compute_log_infection(theta, cell):
    log_escape = jnp.log1p(-theta["spontaneous"]) + cell.active["contact"] * jnp.log1p(-theta["transmission"])
    return jnp.where(cell.present, jnp.log1p(-theta["recovery"]), pdbn.log_complement(log_escape))


EPIDEMIC = pdbn.CountModel("epidemic", compute_log_infection, dict.fromkeys(EPIDEMIC_THETA, (0, 1)), ("contact",))


@pytest.fixture(scope="module")
def survey():
    return simulated(14, times=60, parents=6)[0]


@pytest.fixture(scope="module")
def hub():
    """A network in which node 0 has all 20 others as parents, and a survey from it."""
    network = pdbn.Network(tuple(f"n{i:02}" for i in range(21)), [(i, 0, 0) for i in range(1, 21)], EPIDEMIC.labels)
    return network, pdbn.simulate(network, EPIDEMIC_THETA, model=EPIDEMIC, times=100, sites=80)


def run_both_searches(survey, **options):
    return [pdbn.structure_step(survey, THETA, exhaustive=flag, **OPTIONS | options) for flag in (False, True)]


def test_reaches_the_optimum_and_claims_no_proof(survey):
    local, exact = run_both_searches(survey)
    assert (local.status, local.proven_optimal, exact.proven_optimal) == ("converged", False, True)
    assert local.objective == pytest.approx(exact.objective)
    expected = Reference(survey).log_likelihood(THETA, local.network) - OPTIONS["edge_penalty"] * len(local.network)
    assert local.objective == pytest.approx(expected)


def test_honours_knowledge_through_an_executor(survey):
    edges = list(pdbn.structure_step(survey, THETA, exhaustive=False, **OPTIONS).network.edges().itertuples(False))
    target = edges[0].target
    sources = sorted(set(survey.species) - {target, *(edge.source for edge in edges if edge.target == target)})
    knowledge = pdbn.Knowledge(required=[(sources[0], target, "-")], forbidden=[e for e in edges if e.sign == "-"][:3])
    with ThreadPoolExecutor(1) as executor:
        local, exact = run_both_searches(survey, knowledge=knowledge, executor=executor)
    assert local.objective == pytest.approx(exact.objective)
    assert (sources[0], target, "-") in local.network.edges().itertuples(False)


def test_edge_probabilities_are_close_to_the_exact_ones(survey):
    local, exact = (pdbn.edge_probabilities(survey, THETA, exhaustive=flag, **OPTIONS) for flag in (False, True))
    assert local.approximation and not exact.approximation
    assert np.count_nonzero(abs(exact["-"] - 0.5) < 0.4) >= 5
    for label in "+-":
        np.testing.assert_allclose(local[label], exact[label], atol=0.06)


def test_fit_recovers_a_hub_and_its_probabilities(hub):
    network, survey = hub
    fit = pdbn.learn(survey, model=EPIDEMIC, max_parents=20)
    assert fit.network == network
    assert fit.parameters == pytest.approx(EPIDEMIC_THETA, abs=0.02)
    assert fit.network_at(0.01) == network


def test_cancelled_search_keeps_the_required_edges(hub):
    network, survey = hub
    required = list(network.edges().itertuples(False))[:7]
    options = {"model": EPIDEMIC, "max_parents": 20, "knowledge": pdbn.Knowledge(required=required), "time_limit": 0}
    step = pdbn.structure_step(survey, EPIDEMIC_THETA, **options)
    assert (step.status, list(step.network.edges().itertuples(False))) == ("time_limit", required)
    assert np.isfinite(step.objective)
