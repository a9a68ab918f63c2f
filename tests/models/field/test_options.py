"""The field model under each option of `learn`, and in the other public functions."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import networkx
import numpy as np
import pytest
from models.field.surveys import (
    SITE_COUNT,
    SPECIES,
    TIME_COUNT,
    TRUE_EDGES,
    TRUE_NETWORK,
    build_survey,
    get_default_fit,
    get_edges,
    simulate_presence,
)

import pdbn_jax as pdbn
from pdbn_jax.report.findings import headline
from pdbn_jax.report.summary import summary

TRUE_EDGE, FALSE_EDGE = ("a", "b", "+"), ("h", "a", "-")


def learn_network(**options):
    return pdbn.learn(get_default_fit().survey, **options)


@pytest.mark.parametrize(
    "knowledge, expected",
    [
        ({"required": [FALSE_EDGE]}, TRUE_EDGES | {FALSE_EDGE}),
        ({"required": [("c", "d", "+")]}, TRUE_EDGES - {("c", "d", "-")} | {("c", "d", "+")}),
        ({"forbidden": [TRUE_EDGE]}, TRUE_EDGES - {TRUE_EDGE}),
        ({"basal": ["b"]}, TRUE_EDGES - {TRUE_EDGE}),
        ({"levels": dict(zip(SPECIES, [2, 1, 2, 1, 1, 2, 3, 1]))}, TRUE_EDGES - {TRUE_EDGE}),
        ({"required": [("b", "a", "+")], "acyclic": True}, TRUE_EDGES - {TRUE_EDGE} | {("b", "a", "+")}),
        ({"max_edges": 0}, set()),
    ],
    ids=["required", "required against the data", "forbidden", "basal", "levels", "acyclic", "no edges"],
)
def test_the_network_satisfies_the_knowledge(knowledge, expected):
    assert get_edges(learn_network(knowledge=pdbn.Knowledge(**knowledge))) == expected


def test_max_edges_keeps_true_edges():
    edges = get_edges(learn_network(knowledge=pdbn.Knowledge(max_edges=2)))
    assert len(edges) == 2 and edges < TRUE_EDGES


@pytest.mark.parametrize("max_edges", [0, 2])
def test_a_constrained_fit_reports_its_constraint_and_the_likelihood_of_its_network(max_edges):
    fit = learn_network(knowledge=pdbn.Knowledge(max_edges=max_edges))
    log_likelihood = pdbn.log_likelihood(fit.survey, fit.network, fit.parameters, model="field")
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=0.3)
    assert fit.objective == pytest.approx(fit.log_likelihood - fit.edge_penalty * max_edges)
    assert all(f"under constraints (max_edges={max_edges})" in text for text in (headline(fit), summary(fit)))


def test_required_edges_are_marked_with_their_evidence(tmp_path):
    learn_network(knowledge=pdbn.Knowledge(required=[FALSE_EDGE, ("e", "f", "+")])).save(tmp_path)
    fit = pdbn.load(tmp_path)
    evidence = fit.edges().query("imposed").set_index("source")["evidence"]
    assert len(evidence) == 2 and evidence["h"] < -2 and evidence["e"] > 10
    network = pdbn.Network.from_edges(sorted(get_edges(fit) - {("e", "f", "+")}), SPECIES)
    reduced_log_likelihood = pdbn.log_likelihood(fit.survey, network, fit.parameters, model="field")
    assert evidence["e"] == pytest.approx(fit.log_likelihood - reduced_log_likelihood, abs=0.3)
    assert headline(fit) == "3 edges found among 8 species, and 2 imposed"
    for text in (summary(fit), (tmp_path / "report.html").read_text()):
        assert "h harms a (imposed; the survey is against it" in text


def test_the_number_of_parents_follows_the_data():
    edges = {(source, "h", sign) for source, sign in zip("abcde", "++-+-")}
    survey = build_survey(simulate_presence(edges, beta=2.5))
    assert get_edges(pdbn.learn(survey)) == edges
    limited_fit = pdbn.learn(survey, max_parents=2)
    assert len(limited_fit.network) == 2 and any("max_parents=2, so more" in note for note in limited_fit.notes)


def test_max_edges_keeps_one_of_two_strong_edges():
    survey = build_survey(simulate_presence({("a", "b", "+"), ("c", "b", "+")}, beta=4))
    edges = get_edges(pdbn.learn(survey, knowledge=pdbn.Knowledge(max_edges=1)))
    assert edges in ({("a", "b", "+")}, {("c", "b", "+")})


@pytest.mark.parametrize("required", [[], [FALSE_EDGE]])
def test_reciprocal_pairs_each_negative_edge_with_a_positive_edge(required):
    edges = get_edges(learn_network(knowledge=pdbn.Knowledge(reciprocal=True, acyclic=True, required=required)))
    assert {TRUE_EDGE, *required} <= edges
    assert all((target, source, "+") in edges for source, target, sign in edges if sign == "-")
    assert networkx.is_directed_acyclic_graph(networkx.DiGraph([edge[:2] for edge in edges if edge[2] == "+"]))


@pytest.mark.parametrize("max_parents, expected_count", [(0, 0), (1, 3), (3, 4), (50, 4)])
def test_max_parents_limits_the_network(max_parents, expected_count):
    edges = get_edges(learn_network(max_parents=max_parents))
    assert len(edges) == expected_count and edges <= TRUE_EDGES


@pytest.mark.parametrize("penalty, expected", [(6, TRUE_EDGES), (1e4, set())])
def test_edge_penalty_is_applied(penalty, expected):
    fit = learn_network(edge_penalty=penalty)
    assert (get_edges(fit), fit.edge_penalty) == (expected, penalty)
    assert fit.objective == pytest.approx(fit.log_likelihood - penalty * len(expected))
    assert fit.edge_probability["+"].sum() == pytest.approx(len(expected) / 2, abs=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {"start": TRUE_NETWORK},
        {"start": pdbn.Network.from_signs(-TRUE_NETWORK.signs, SPECIES)},
        {"start": {"beta": 3}},
        {"solver": "search"},
    ],
    ids=["true start", "wrong start", "start parameters", "search solver"],
)
def test_start_and_solver_do_not_change_the_converged_network(options):
    assert get_edges(learn_network(**options)) == TRUE_EDGES


def test_the_search_begins_at_the_start_network():
    start = pdbn.Network.from_edges([FALSE_EDGE], SPECIES)
    assert learn_network(start=start, time_limit=0).network == start


def test_the_first_iteration_uses_the_start_parameters():
    assert learn_network(start={"beta": 3}, max_iterations=1).parameters["beta"] == pytest.approx(3)


def test_an_executor_runs_the_tasks_and_gives_the_same_fit():
    with ThreadPoolExecutor(2) as executor, patch.object(executor, "submit", wraps=executor.submit) as submit:
        fit = learn_network(executor=executor)
    submit.assert_called()
    assert fit.network == get_default_fit().network
    assert fit.parameters == pytest.approx(get_default_fit().parameters)


def test_a_stopped_fit_reports_its_status_and_satisfies_the_knowledge():
    fit = learn_network(time_limit=0, knowledge=pdbn.Knowledge(required=[FALSE_EDGE]))
    assert fit.status == "time_limit" and FALSE_EDGE in get_edges(fit)
    assert np.isfinite(fit.predict(fit.survey)).all()
    assert learn_network(max_iterations=1).status == "iteration_limit"


def test_forbidden_edges_are_removed_from_the_start_network():
    fit = learn_network(start=TRUE_NETWORK, time_limit=0, knowledge=pdbn.Knowledge(forbidden=[TRUE_EDGE]))
    assert get_edges(fit) == TRUE_EDGES - {TRUE_EDGE}


@pytest.mark.parametrize("solver", ["ilp-compact", "ilp-original", "lp", "lp-original", "em"])
def test_count_model_solvers_are_rejected(solver):
    with pytest.raises(pdbn.InputError, match="foodweb"):
        learn_network(solver=solver)
    with pytest.raises(pdbn.InputError, match="foodweb"):
        pdbn.structure_step(get_default_fit().survey, {}, model="field", solver=solver)


def test_the_step_functions_agree_with_learn():
    fit = get_default_fit()
    arguments = {"survey": fit.survey, "parameters": fit.parameters, "model": "field"}
    assert pdbn.log_likelihood(network=TRUE_NETWORK, **arguments) == pytest.approx(fit.log_likelihood, abs=0.3)
    step = pdbn.structure_step(edge_penalty=fit.edge_penalty, **arguments)
    assert step.network == TRUE_NETWORK and not step.proven_optimal
    assert step.objective == pytest.approx(fit.objective, abs=0.3)
    probabilities = pdbn.edge_probabilities(edge_penalty=-np.log(fit.prior["odds"]), **arguments)
    np.testing.assert_allclose(probabilities["+"], fit.edge_probability["+"], atol=0.02)
    assert pdbn.parameter_step(fit.survey, TRUE_NETWORK, model="field").parameters == pytest.approx(
        fit.parameters, abs=0.15
    )


def test_beta_is_unidentified_without_edges():
    step = pdbn.parameter_step(get_default_fit().survey, pdbn.Network.from_edges([], SPECIES), model="field")
    assert step.unidentified == ("beta", "beta_sd")


def test_simulated_parameters_are_recovered():
    true_parameters = {
        "beta": 2.0,
        "baseline": -0.5,
        "baseline_sd": 0.3,
        "persistence": 1.0,
        "persistence_sd": 0.3,
        "site_sd": 1,
    }
    survey = pdbn.simulate(TRUE_NETWORK, true_parameters, model="field", sites=SITE_COUNT, times=TIME_COUNT)
    fit = pdbn.learn(survey)
    assert get_edges(fit) == TRUE_EDGES
    assert {name: fit.parameters[name] for name in true_parameters} == pytest.approx(true_parameters, abs=0.4)


def test_the_posterior_agrees_with_the_fit():
    fit = get_default_fit()
    result = pdbn.posterior(fit.survey, draws=100, chains=2)
    assert result.intervals.loc["beta", "low"] < fit.parameters["beta"] < result.intervals.loc["beta", "high"]
    for sign in "+-":
        np.testing.assert_allclose(result.edge_probability[sign], fit.edge_probability[sign], atol=0.1)
    np.testing.assert_allclose(result.estimate_effects()["effect"], fit.estimate_effects()["effect"], atol=0.1)


def test_the_posterior_widens_the_effects_of_interchangeable_parents():
    presence = simulate_presence(TRUE_EDGES)
    presence[..., -1] = presence[..., 0]
    presence[0, :, -1] = 1 - presence[0, :, -1] * (np.arange(TIME_COUNT) % 4 > 0)
    presence[0, :, 1] = np.nan  # hides the only site that distinguishes a from h as the parent of b
    survey = build_survey(presence)
    tables = (
        fit.estimate_effects(["a", "h"], "b")
        for fit in (pdbn.learn(survey), pdbn.posterior(survey, draws=100, chains=2))
    )
    conditional_width, averaged_width = ((table["high"] - table["low"]).fillna(np.inf).min() for table in tables)
    assert averaged_width > 1.5 * conditional_width
