"""After a time limit or SIGINT, every solver returns an allowed network, its exact score and the matching status."""

import itertools
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn

OPTIONS = {"model": "foodweb", "max_parents": 2, "edge_penalty": 1.0}
STEP_SOLVERS = ["ilp", "search", "ilp-compact", "ilp-original", "lp", "lp-original"]
SOLVERS = [*STEP_SOLVERS, "em"]
COUPLED_KNOWLEDGE = pdbn.Knowledge(required=[("s1", "s2", "+")], max_edges=4, acyclic=True, reciprocal=True)


@pytest.fixture
def survey():
    return pdbn.Survey.from_arrays(simulated(sites=1)[0].presence)


def make_interrupt_callback(*call_indices):
    """Return a progress callback that raises SIGINT once for each entry of `call_indices`, counted from 0."""
    call_counter = itertools.count()

    def interrupt_on_progress(*_):
        for _ in range(call_indices.count(next(call_counter))):
            signal.raise_signal(signal.SIGINT)

    return interrupt_on_progress


def parametrize_stop_reasons(solvers):
    """Parametrize over solvers and statuses. On a small survey, "ilp" and "search" report no progress within a step."""
    cases = [(solver, "time_limit") for solver in solvers]
    cases += [(solver, "interrupted") for solver in solvers if solver not in ("ilp", "search")]
    return pytest.mark.parametrize(("solver", "status"), cases)


def get_immediate_stop_options(status):
    return {"time_limit": 0} if status == "time_limit" else {"progress": make_interrupt_callback(0)}


def assert_consistent_fit(fit, survey, status):
    assert fit.status == status
    assert fit.log_likelihood == pytest.approx(
        pdbn.log_likelihood(survey, fit.network, fit.parameters, model="foodweb")
    )
    assert fit.objective == pytest.approx(fit.log_likelihood - len(fit.network))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@parametrize_stop_reasons(STEP_SOLVERS)
def test_a_stopped_step_brackets_the_optimum(survey, solver, status):
    reference = Reference(survey)
    result = pdbn.structure_step(survey, THETA, solver=solver, **OPTIONS, **get_immediate_stop_options(status))
    optimum, _ = reference.optimum(THETA, 2, 1.0)
    assert result.status == status
    assert result.objective == pytest.approx(reference.log_likelihood(THETA, result.network) - len(result.network))
    assert result.objective - 1e-6 <= optimum <= result.bound + 1e-6
    assert not result.proven_optimal or result.objective == pytest.approx(optimum)


@parametrize_stop_reasons(SOLVERS)
def test_a_stopped_fit_is_consistent(survey, solver, status):
    fit = pdbn.learn(survey, solver=solver, **OPTIONS, **get_immediate_stop_options(status))
    assert_consistent_fit(fit, survey, status)
    assert not fit.proven_optimal


@parametrize_stop_reasons(SOLVERS)
def test_a_stopped_fit_is_at_least_as_good_as_the_start_network(solver, status):
    survey, true_network = simulated(sites=1)
    fit = pdbn.learn(survey, solver=solver, start=true_network, **OPTIONS, **get_immediate_stop_options(status))
    assert_consistent_fit(fit, survey, status)
    start_log_likelihood = pdbn.parameter_step(survey, true_network, model="foodweb").log_likelihood
    assert fit.objective >= start_log_likelihood - len(true_network) - 1e-6


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_fit_stopped_before_a_feasible_network_can_be_saved(solver, tmp_path):
    survey, _ = simulated()
    pdbn.learn(survey, solver=solver, time_limit=0, **OPTIONS).save(tmp_path)
    assert_consistent_fit(pdbn.load(tmp_path), survey, "time_limit")


@pytest.mark.parametrize(("solver", "knowledge"), [("search", None), ("ilp", None), ("ilp", COUPLED_KNOWLEDGE)])
def test_an_interrupt_during_enumeration_returns_an_allowed_network(solver, knowledge):
    survey, reports = pdbn.Survey.from_arrays(simulated(species=34, sites=1)[0].presence), []
    single_step_options = {"max_parents": 3, "restarts": 1, "max_iterations": 1}
    knowledge = knowledge and replace(knowledge, required=[(*survey.species[:2], "+")])
    learn_network = partial(pdbn.learn, survey, solver=solver, knowledge=knowledge, **OPTIONS | single_step_options)
    learn_network(progress=lambda *report: reports.append(report))
    for call_index in {0, len(reports) // 2, len(reports) - 1}:
        fit = learn_network(progress=make_interrupt_callback(call_index))
        assert_consistent_fit(fit, survey, "interrupted")
        if knowledge:
            signs = fit.network.signs
            assert signs[0, 1] == 1
            assert len(fit.network) <= 4
            assert (signs.T[signs < 0] > 0).all()


def test_an_interrupt_during_restarts_returns_the_best_fit_so_far(survey):
    def interrupt_on_progress(stage, fraction):
        if stage == "Restarting" and fraction == 0.5:
            signal.raise_signal(signal.SIGINT)

    fit = pdbn.learn(survey, restarts=10, progress=interrupt_on_progress, **OPTIONS)
    assert_consistent_fit(fit, survey, "interrupted")
    assert fit.objective >= pdbn.learn(survey, restarts=1, **OPTIONS).objective - 1e-6


def test_an_interrupt_during_coupled_restarts_keeps_the_required_edge(survey):
    def interrupt_on_progress(stage, _):
        if stage == "Restarting":
            signal.raise_signal(signal.SIGINT)

    fit = pdbn.learn(survey, restarts=10, knowledge=COUPLED_KNOWLEDGE, progress=interrupt_on_progress, **OPTIONS)
    assert_consistent_fit(fit, survey, "interrupted")
    assert fit.network.signs[0, 1] == 1
    assert len(fit.network) <= 4


def test_a_second_interrupt_raises(survey):
    with pytest.raises(KeyboardInterrupt):
        pdbn.learn(survey, progress=make_interrupt_callback(0, 0), **OPTIONS)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_interrupt_stops_learn_replicates(survey):
    with pytest.raises(KeyboardInterrupt):
        pdbn.learn_replicates([survey] * 3, progress=make_interrupt_callback(0), **OPTIONS)


@pytest.mark.parametrize("time_limit", [3600, np.inf])
def test_an_unreached_time_limit_changes_nothing(survey, time_limit):
    fit = pdbn.learn(survey, time_limit=time_limit, **OPTIONS)
    assert (fit.status, fit.proven_optimal, fit.network) == ("converged", True, pdbn.learn(survey, **OPTIONS).network)


@pytest.mark.parametrize("time_limit", [-1, np.nan, "soon"])
def test_an_invalid_time_limit_is_rejected(survey, time_limit):
    with pytest.raises(pdbn.InputError, match="time_limit"):
        pdbn.learn(survey, time_limit=time_limit, **OPTIONS)
