"""Edge probabilities are computed inside `learn`, and only where they are returned."""

import pickle
import signal

import numpy as np
import pytest
from reference import simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count.scorer import CountScorer

SURVEY = simulated(8)[0]
OPTIONS = {"model": "foodweb", "edge_penalty": 2, "restarts": 1}


def forbid_marginals(monkeypatch):
    monkeypatch.setattr(CountScorer, "compute_edge_marginals", lambda *_: pytest.fail("Marginals were computed."))


def interrupt_marginals(monkeypatch):
    compute_marginals = CountScorer.compute_edge_marginals

    def interrupt_first(*arguments):
        signal.raise_signal(signal.SIGINT)
        return compute_marginals(*arguments)

    monkeypatch.setattr(CountScorer, "compute_edge_marginals", interrupt_first)


def test_fit_holds_the_probabilities_at_its_final_parameters(monkeypatch):
    fit = pdbn.learn(SURVEY, **OPTIONS)
    expected = pdbn.edge_probabilities(SURVEY, fit.parameters, model="foodweb", edge_penalty=2)
    forbid_marginals(monkeypatch)
    actual = pickle.loads(pickle.dumps(fit)).edge_probability
    np.testing.assert_allclose([actual["+"], actual["-"]], [expected["+"], expected["-"]])


def test_interrupt_during_the_probabilities_keeps_the_network(monkeypatch):
    expected = pdbn.learn(SURVEY, **OPTIONS)
    interrupt_marginals(monkeypatch)
    fit = pdbn.learn(SURVEY, **OPTIONS)
    assert (fit.status, fit.network, fit.proven_optimal) == ("interrupted", expected.network, True)
    assert fit.edges()["probability"].isna().all()


def test_interrupt_during_the_exact_sum_falls_back_on_the_pool(monkeypatch):
    monkeypatch.setattr("pdbn_jax.models.count.estimator.MAX_COMPLETE_POOL_SETS", 0)
    exact = pdbn.learn(SURVEY, model="foodweb", restarts=1).edge_probability
    interrupt_marginals(monkeypatch)
    pooled = pdbn.learn(SURVEY, model="foodweb", restarts=1).edge_probability
    assert exact.approximation is None
    assert "most probable parent sets only" in pooled.approximation
    np.testing.assert_allclose(pooled["+"], exact["+"], atol=0.05)


def test_replicates_compute_no_probabilities(monkeypatch):
    expected = pdbn.learn(SURVEY, **OPTIONS).network
    forbid_marginals(monkeypatch)
    assert pdbn.learn_replicates([SURVEY], **OPTIONS) == [expected]
