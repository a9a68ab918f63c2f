"""Restarts, start values, replicates, site bootstraps and species subsets."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn

OPTIONS = {"model": "foodweb", "max_parents": 2, "edge_penalty": 3.0, "restarts": 1}
learn_foodweb = partial(pdbn.learn, **OPTIONS)


@pytest.fixture(scope="module")
def multimodal_fit():
    """The best fit, with no edge penalty, to a survey on which the default start converges to a lower optimum."""
    survey, _ = simulated(sites=1, seed=0)
    best_fit = learn_foodweb(survey, edge_penalty=0, restarts=20)
    assert best_fit.objective > learn_foodweb(survey, edge_penalty=0).objective + 0.1
    return best_fit


def test_restarts_never_lower_the_objective_and_sometimes_raise_it():
    learners = [partial(learn_foodweb, simulated(sites=1, seed=seed)[0], edge_penalty=0) for seed in range(6)]
    gains = [learner(restarts=20).objective - learner(restarts=1).objective for learner in learners]
    assert min(gains) > -1e-6
    assert max(gains) > 0.1


def test_the_first_structure_step_uses_the_start_parameters():
    survey, _ = simulated()
    expected = pdbn.structure_step(survey, THETA, model="foodweb", max_parents=2, edge_penalty=3).objective
    assert learn_foodweb(survey, start=THETA).history["objective"][0] == pytest.approx(expected)
    assert learn_foodweb(survey).history["objective"][0] != pytest.approx(expected)


def test_a_converged_network_is_a_fixed_point(multimodal_fit):
    fit = learn_foodweb(multimodal_fit.survey, edge_penalty=0, start=multimodal_fit.network)
    assert (fit.network, len(fit.history), fit.status) == (multimodal_fit.network, 1, "converged")


def test_start_parameters_may_include_unidentified_ones():
    survey = pdbn.Survey.from_arrays(simulated()[0].presence)
    empty_fit = learn_foodweb(survey, max_parents=0)
    assert np.isnan(empty_fit.parameters["rho_plus"])
    assert learn_foodweb(survey, start=empty_fit.parameters).objective >= empty_fit.objective - 1e-6
    restarted_fit = learn_foodweb(survey, max_parents=0, start=empty_fit.parameters)
    assert restarted_fit.history["objective"][0] == pytest.approx(empty_fit.objective)


@pytest.mark.parametrize("restarts", [1, 3])
def test_the_objective_is_at_least_that_of_the_start_network(multimodal_fit, restarts):
    fit = learn_foodweb(multimodal_fit.survey, edge_penalty=0, start=multimodal_fit.network, restarts=restarts)
    assert fit.objective >= multimodal_fit.objective - 1e-6


def test_an_infeasible_start_network_is_discarded():
    survey, _ = simulated()
    empty_network = pdbn.Network.from_edges([], survey.species)
    assert pdbn.log_likelihood(survey, empty_network, THETA, model="foodweb") == -np.inf
    assert np.isfinite(learn_foodweb(survey, start=empty_network).objective)


def test_knowledge_overrides_the_start_network():
    survey, true_network = simulated()
    survey, edges = pdbn.Survey.from_arrays(survey.presence), true_network.edges().to_numpy().tolist()
    learn_from_start = partial(learn_foodweb, survey, start=true_network, edge_penalty=0)
    fit = learn_from_start(knowledge=pdbn.Knowledge(forbidden=edges))
    assert not (fit.network.signs * true_network.signs > 0).any()
    assert len(learn_from_start(knowledge=pdbn.Knowledge(max_edges=2)).network) == 2
    fit = learn_from_start(knowledge=pdbn.Knowledge(required=[("s1", "s2", "-")]), edge_penalty=99)
    assert fit.network.signs[0, 1] == -1


def test_a_start_network_with_too_many_parents_is_rejected():
    start = pdbn.Network.from_edges([(source, "s4", "-") for source in ("s1", "s2", "s3")])
    with pytest.raises(pdbn.InputError, match="max_parents"):
        learn_foodweb(simulated()[0], start=start)


def test_replicates_equal_separate_fits():
    surveys = [simulated(seed=seed)[0] for seed in range(3)]
    replicates, fits = pdbn.learn_replicates(iter(surveys), **OPTIONS), list(map(learn_foodweb, surveys))
    assert replicates == [fit.network for fit in fits]
    assert replicates.parameters.to_dict("records") == [fit.parameters for fit in fits]
    assert replicates.fits[["objective", "gap"]].to_numpy().tolist() == [[fit.objective, 0] for fit in fits]
    assert (replicates.timings["parameters"] > 0).tolist() == [True] * 3


@pytest.mark.parametrize(
    "learn_networks",
    [
        lambda survey, **options: pdbn.learn_replicates(iter([survey, simulated(seed=1)[0]]), **options),
        partial(pdbn.learn_bootstraps, replicates=3),
        partial(pdbn.learn_subsets, size=4, rounds=1),
    ],
    ids=["replicates", "bootstraps", "subsets"],
)
def test_an_executor_runs_one_task_per_network_and_gives_the_same_networks(learn_networks):
    survey, _ = simulated()
    expected = learn_networks(survey, **OPTIONS)
    with ThreadPoolExecutor(2) as executor, patch.object(executor, "submit", wraps=executor.submit) as submit:
        assert learn_networks(survey, executor=executor, **OPTIONS) == expected
    assert submit.call_count == len(expected)


def test_bootstraps_resample_sites_with_replacement():
    presence, protected = simulated()[0].presence, np.arange(30) >= np.array([[15], [30]])
    possible_networks = [
        learn_foodweb(pdbn.Survey.from_arrays(presence[sites], protected=protected[sites])).network
        for sites in ([0, 0], [0, 1], [1, 1])
    ]
    run_bootstrap = partial(
        pdbn.learn_bootstraps, pdbn.Survey.from_arrays(presence, protected=protected), 12, **OPTIONS
    )
    networks = run_bootstrap()
    assert len(networks) == 12
    assert {possible_networks.index(network) for network in networks} == {0, 1, 2}
    assert run_bootstrap() == networks != run_bootstrap(seed=1)


@pytest.mark.parametrize("size", [2, 3, 4, 5, 99])
def test_subsets_cover_every_pair_within_the_size_limit(size):
    survey, _ = simulated()
    subsets = [network.species for network in pdbn.learn_subsets(survey, size, rounds=1, **OPTIONS)]
    covered_pairs = {pair for subset in subsets for pair in itertools.combinations(subset, 2)}
    assert max(map(len, subsets)) <= size
    assert covered_pairs == set(itertools.combinations(survey.species, 2))


@pytest.mark.parametrize("label", ["+", "-"])
def test_subsets_recover_more_parents_than_max_parents(label):
    true_network = pdbn.Network.from_edges([(source, "a", label) for source in "bcd"], "abcdef")
    survey = pdbn.simulate(
        true_network, {"beta": 1.5, "baseline_sd": 0.3, "persistence_sd": 0.3}, model="field", times=30, sites=80
    )
    assert pdbn.aggregate(pdbn.learn_subsets(survey, 4, rounds=8, max_parents=2), top=3) == true_network


def test_subsets_satisfy_the_knowledge_about_their_species():
    survey, _ = simulated()
    knowledge = pdbn.Knowledge(required=[("s1", "s2", "-")], basal=survey.species[2:], levels={"s1": 1, "s2": 1})
    edges = pdbn.edge_frequencies(pdbn.learn_subsets(survey, 4, rounds=1, knowledge=knowledge, **OPTIONS))
    assert ["s1", "s2", "-", 1.0] in edges.to_numpy().tolist()
    assert set(edges.query("sign == '+'")["target"]) <= {"s1", "s2"}


def test_each_subset_gets_the_start_edges_between_its_species():
    """Species s4 has three parents, which exceeds max_parents only in a subset that contains all of them."""
    start = pdbn.Network.from_edges([(source, "s4", "-") for source in ("s1", "s2", "s3")])
    learn_subsets = partial(pdbn.learn_subsets, simulated()[0], rounds=1, start=start, **OPTIONS)
    assert len(learn_subsets(size=2)) == 15
    with pytest.raises(pdbn.InputError, match="max_parents"):
        learn_subsets(size=6)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (pdbn.learn_bootstraps, {"survey": simulated(sites=1)[0]}, "at least two"),
        (pdbn.learn_bootstraps, {"replicates": 0}, "replicates"),
        (pdbn.learn_bootstraps, {"seed": -1}, "seed"),
        (pdbn.learn_bootstraps, {"survey": "survey.csv"}, "Expected Survey"),
        (pdbn.learn_subsets, {"size": 1}, "size"),
        (pdbn.learn_subsets, {"size": 4, "knowledge": pdbn.Knowledge(basal=["owl"])}, "owl"),
        (pdbn.learn_subsets, {"size": 4, "knowledge": "known.toml"}, "Expected Knowledge"),
    ],
)
def test_invalid_options_are_named(function, options, message):
    with pytest.raises(pdbn.InputError, match=message):
        function(**{"survey": simulated()[0]} | OPTIONS | options)
