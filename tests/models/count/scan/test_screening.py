"""Screening, on a survey just over WORK_BUDGET. The tests share its shape, and so its executables."""

import networkx as nx
import numpy as np
import pytest
from reference import THETA, Reference, parent_sets, simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count import search_plan

SPECIES_COUNT, PENALTY = 130, 6.0
OPTIONS = {"model": "foodweb", "max_parents": 4, "edge_penalty": PENALTY, "prune": False}
DESIGN = {"species": SPECIES_COUNT, "times": 200, "sites": 3, "parents": 4}


@pytest.fixture(scope="module")
def survey_and_web():
    return simulated(**DESIGN)


@pytest.fixture(scope="module")
def survey(survey_and_web):
    return survey_and_web[0]


@pytest.fixture(scope="module")
def web(survey_and_web):
    return survey_and_web[1]


@pytest.fixture(scope="module")
def unconstrained_step(survey):
    return run_structure_step(survey)


def run_structure_step(survey, **options):
    return pdbn.structure_step(survey, THETA, **OPTIONS | options)


def get_edge_set(network):
    return set(network.edges().itertuples(index=False, name=None))


def assert_screened(result, survey):
    """The objective equals the reference's for the network, and the result has a finite gap, and no proof."""
    score = Reference(survey).log_likelihood(THETA, result.network) - PENALTY * len(result.network)
    assert score > -np.inf
    assert result.objective == pytest.approx(score)
    assert (result.status, result.proven_optimal) == ("converged", False)
    assert 0 < result.gap < np.inf


def compute_miss_rate(survey, learned_network, true_network):
    """Return the fraction of species whose learned set scores below their true set."""
    reference = Reference(survey)

    def compute_net_scores(network):
        sets = enumerate(parent_sets(network))
        return np.array([reference.score(THETA, target, parents) - PENALTY * len(parents) for target, parents in sets])

    return np.mean(compute_net_scores(learned_network) < compute_net_scores(true_network.over(survey.species)) - 1e-6)


def test_step_over_the_budget_is_screened_by_default(survey, web, unconstrained_step):
    assert_screened(unconstrained_step, survey)
    assert compute_miss_rate(survey, unconstrained_step.network, web) <= 0.01
    assert run_structure_step(survey, exhaustive=False, solver="search").network == unconstrained_step.network


def test_screened_fit_reports_screening(survey, web):
    fit = pdbn.learn(survey, **OPTIONS)
    assert (fit.status, fit.proven_optimal) == ("converged", False)
    assert 0 < fit.history["gap"].iloc[-1] < np.inf
    assert any("screened" in note for note in fit.notes)
    assert pdbn.compare(fit.network, web).f1 > 0.85
    assert fit.parameters == pytest.approx(THETA, abs=0.03)


def test_budget_applies_unless_exhaustive_is_set(monkeypatch):
    survey, _ = simulated(40)
    proven = run_structure_step(survey, max_parents=2)
    monkeypatch.setattr(search_plan, "WORK_BUDGET", 0)
    screened = run_structure_step(survey, max_parents=2)
    forced = run_structure_step(survey, max_parents=2, exhaustive=True)
    assert (proven.proven_optimal, screened.proven_optimal, forced.proven_optimal) == (True, False, True)
    assert screened.objective <= proven.objective + 1e-9
    assert forced.network == proven.network


def test_shortlist_of_all_species_proves_optimality():
    survey, _ = simulated()
    result = run_structure_step(survey, max_parents=2, exhaustive=False)
    assert result.proven_optimal
    assert result.objective == pytest.approx(Reference(survey).optimum(THETA, 2, PENALTY)[0])


def test_result_is_invariant_to_column_order(survey, unconstrained_step):
    order = np.random.default_rng(0).permutation(SPECIES_COUNT)
    names = np.array(survey.species)[order]
    shuffled = pdbn.Survey.from_arrays(survey.presence[..., order], protected=survey.protected, species=names)
    assert get_edge_set(run_structure_step(shuffled).network) == get_edge_set(unconstrained_step.network)


def test_unobserved_cells():
    survey, web = simulated(**DESIGN, missing=0.05)
    result = run_structure_step(survey)
    assert_screened(result, survey)
    assert compute_miss_rate(survey, result.network, web) <= 0.01


def append_species(survey, extra_presence):
    presence = np.concatenate([survey.presence, extra_presence], axis=2)
    names = [*survey.species, *(f"extra{index}" for index in range(extra_presence.shape[2]))]
    return pdbn.Survey.from_arrays(presence, protected=survey.protected, species=names)


def test_rare_and_constant_species_do_not_displace_true_parents(survey, web):
    extra_presence = np.zeros((*survey.presence.shape[:2], 60))
    extra_presence[..., :20] = 1
    extra_presence[0, 5 + 9 * np.arange(20), 20 + np.arange(20)] = 1
    extended_survey = append_species(survey, extra_presence)
    result = run_structure_step(extended_survey)
    assert_screened(result, extended_survey)
    assert compute_miss_rate(extended_survey, result.network, web) <= 0.01


def test_a_fit_gives_constant_species_no_children(survey):
    extra_presence = np.broadcast_to([0, 1], (*survey.presence.shape[:2], 2))
    fit = pdbn.learn(append_species(survey, extra_presence), restarts=1, **OPTIONS)
    assert fit.log_likelihood > -np.inf
    assert not {"extra0", "extra1"} & set(fit.network.edges()["source"])


def find_unconnected_pairs(web, count):
    """Return `count` pairs with no edge between them. Each species has a '+' parent, and at most 2 parents."""
    parent_counts = np.abs(web.signs).sum(0)
    eligible = np.flatnonzero((parent_counts <= 2) & (web.signs == 1).any(0))
    pairs = [(a, b) for a, b in zip(eligible[::2], eligible[1::2]) if not web.signs[a, b] and not web.signs[b, a]]
    assert len(pairs) >= count
    return [(web.species[a], web.species[b]) for a, b in pairs[:count]]


def test_required_and_forbidden_edges(survey, web, unconstrained_step):
    required = [(*pair, sign) for pair, sign in zip(find_unconnected_pairs(web, 6), "+-+-+-")]
    forbidden = [edge for edge in sorted(get_edge_set(unconstrained_step.network)) if edge[2] == "-"][::3]
    result = run_structure_step(survey, knowledge=pdbn.Knowledge(required=required, forbidden=forbidden))
    assert_screened(result, survey)
    assert set(required) <= get_edge_set(result.network)
    assert not set(forbidden) & get_edge_set(result.network)


def test_fit_finds_the_only_feasible_set_outside_the_first_shortlist(survey):
    """The predator survives with either prey. One is required, and the other is hardly correlated with its outcome."""
    rng, shape = np.random.default_rng(0), survey.presence.shape[:2]
    predator, common_prey = rng.random(shape) < 0.6, np.ones(shape, bool)
    survives = predator[0, :-1] & predator[0, 1:]
    common_prey[0, np.flatnonzero(survives)[:12]] = False
    rare_prey = ~common_prey
    rare_prey[0, np.flatnonzero(predator[0, :-1] & ~survives)[:8]] = True
    extended_survey = append_species(survey, np.stack([predator, common_prey, rare_prey], axis=2))
    forbidden = [(name, "extra0", "+") for name in survey.species]
    knowledge = pdbn.Knowledge(required=[("extra1", "extra0", "+")], forbidden=forbidden)
    fit = pdbn.learn(extended_survey, knowledge=knowledge, **OPTIONS)
    assert ("extra2", "extra0", "+") in get_edge_set(fit.network)


def test_levels_and_basal_species(survey, unconstrained_step):
    levels = {name: index % 3 for index, name in enumerate(survey.species)}
    basal = survey.species[2::9]

    def satisfies_constraints(network):
        return all(levels[a] < levels[b] and b not in basal for a, b, sign in get_edge_set(network) if sign == "+")

    result = run_structure_step(survey, knowledge=pdbn.Knowledge(levels=levels, basal=basal))
    assert_screened(result, survey)
    assert satisfies_constraints(result.network)
    assert not satisfies_constraints(unconstrained_step.network)


def test_max_edges(survey, unconstrained_step):
    max_edges = len(unconstrained_step.network) - 20
    result = run_structure_step(survey, knowledge=pdbn.Knowledge(max_edges=max_edges))
    assert_screened(result, survey)
    assert len(result.network) == max_edges


def test_acyclic_against_a_required_edge(survey, unconstrained_step):
    prey, predator, _ = min(edge for edge in get_edge_set(unconstrained_step.network) if edge[2] == "+")
    result = run_structure_step(survey, knowledge=pdbn.Knowledge(required=[(predator, prey, "+")], acyclic=True))
    assert_screened(result, survey)
    positive_graph = nx.DiGraph([edge[:2] for edge in get_edge_set(result.network) if edge[2] == "+"])
    assert positive_graph.has_edge(predator, prey)
    assert nx.is_directed_acyclic_graph(positive_graph)


def test_reciprocal_adds_an_edge_outside_the_shortlists(survey, web):
    required = [(*pair, "-") for pair in find_unconnected_pairs(web, 3)]
    result = run_structure_step(survey, knowledge=pdbn.Knowledge(required=required, reciprocal=True))
    assert_screened(result, survey)
    actual = get_edge_set(result.network)
    assert set(required) <= actual
    assert all((target, source, "+") in actual for source, target, sign in actual if sign == "-")
