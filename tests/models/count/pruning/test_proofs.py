"""Pruning through the public functions, against enumeration."""

import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.models.count import scorer, search_plan

# The first site has more transitions than the kernel reduces at once.
SURVEY = simulated(15, times=1200, sites=2, parents=3)[0]
OPTIONS = {"model": "foodweb", "max_parents": 3, "edge_penalty": 2}


def override_plan(monkeypatch, **changes):
    """Make the plan prune at this small size, unless `prune=False`."""

    def plan_search(size, options, is_gpu):
        plan = search_plan.plan_search(size, options, is_gpu)
        return replace(plan, **{"prunes": True, "scan_nodes": 1e9} | changes) if options.prune else plan

    monkeypatch.setattr(scorer, "plan_search", plan_search)


@pytest.fixture(scope="module")
def enumerated():
    return pdbn.structure_step(SURVEY, THETA, prune=False, **OPTIONS)


def assert_same_optimum(step, enumerated):
    assert (step.proven_optimal, step.network) == (True, enumerated.network)
    np.testing.assert_allclose(step.species_scores["objective"], enumerated.species_scores["objective"])
    np.testing.assert_array_equal(step.species_scores["bound"], step.species_scores["objective"])


def assert_valid_bounds(step, enumerated):
    assert not step.proven_optimal
    assert step.bound == pytest.approx(step.species_scores["bound"].sum())
    assert enumerated.objective < step.bound < np.inf
    assert (step.species_scores["bound"] >= enumerated.species_scores["objective"] - 1e-9).all()


def test_pruning_equals_enumeration_and_counts_its_nodes(monkeypatch, enumerated):
    override_plan(monkeypatch)
    step = pdbn.structure_step(SURVEY, THETA, **OPTIONS)
    assert_same_optimum(step, enumerated)
    assert step.nodes == step.species_scores["nodes"].sum() > enumerated.nodes == 0


def test_species_scores_follow_the_order_of_the_survey(enumerated):
    reversed_survey = replace(SURVEY, presence=SURVEY.presence[..., ::-1], species=SURVEY.species[::-1])
    scores = pdbn.structure_step(reversed_survey, THETA, **OPTIONS).species_scores
    assert tuple(scores.index) == reversed_survey.species
    np.testing.assert_allclose(scores["objective"][::-1], enumerated.species_scores["objective"])


def test_the_scan_takes_over_at_the_node_limit(monkeypatch, enumerated):
    override_plan(monkeypatch, scan_nodes=4)
    monkeypatch.setattr(scorer.BranchAndBound, "dive_for_incumbents", lambda _: None)
    stages = set()
    step = pdbn.structure_step(SURVEY, THETA, progress=lambda stage, _: stages.add(stage), **OPTIONS)
    assert_same_optimum(step, enumerated)
    assert stages == {"Proving parent sets optimal", "Scoring every parent set"}


def test_an_executor_runs_the_blocks(monkeypatch, enumerated):
    override_plan(monkeypatch)
    with ThreadPoolExecutor(2) as executor:
        submitted, submit = [], executor.submit
        monkeypatch.setattr(executor, "submit", lambda *arguments: submitted.append(arguments) or submit(*arguments))
        assert_same_optimum(pdbn.structure_step(SURVEY, THETA, executor=executor, **OPTIONS), enumerated)
    assert submitted


def test_bounds_after_a_stop_are_valid_and_tighten(monkeypatch, enumerated):
    override_plan(monkeypatch)

    def interrupt_after_dive(_, fraction):
        if fraction == 1:
            signal.raise_signal(signal.SIGINT)

    at_once = pdbn.structure_step(SURVEY, THETA, time_limit=0, **OPTIONS)
    after_dive = pdbn.structure_step(SURVEY, THETA, progress=interrupt_after_dive, **OPTIONS)
    for step in (at_once, after_dive):
        assert_valid_bounds(step, enumerated)
    assert (at_once.status, after_dive.status) == ("time_limit", "interrupted")
    assert after_dive.bound < at_once.bound


def test_a_proof_over_its_budget_falls_back_on_screening(monkeypatch, enumerated):
    override_plan(monkeypatch, is_exhaustive=False, node_budget=1, shortlist_length=12)
    monkeypatch.setattr("pdbn_jax.models.count.pruning.schedule.SHORT_ROUND_NODES_PER_ROOT", 0)
    step = pdbn.structure_step(SURVEY, THETA, **OPTIONS)
    assert_valid_bounds(step, enumerated)
    assert (step.status, step.network) == ("converged", enumerated.network)


def test_screening_has_the_bounds_of_the_roots(monkeypatch, enumerated):
    bounds = []
    for bounds_roots in (False, True):
        override_plan(monkeypatch, is_exhaustive=False, prunes=False, bounds_roots=bounds_roots, shortlist_length=12)
        assert_valid_bounds(step := pdbn.structure_step(SURVEY, THETA, **OPTIONS), enumerated)
        bounds.append(step.bound - enumerated.objective)
    assert bounds[1] < bounds[0] / 5


def test_column_generation_prices_by_pruning(monkeypatch, enumerated):
    knowledge = pdbn.Knowledge(max_edges=len(enumerated.network) - 2)
    override_plan(monkeypatch)
    pruned, expected = (
        pdbn.structure_step(SURVEY, THETA, knowledge=knowledge, prune=prune, **OPTIONS) for prune in (True, False)
    )
    assert (pruned.proven_optimal, pruned.network) == (True, expected.network)
    assert pruned.species_scores["nodes"].all()


def test_pruned_probabilities_state_what_they_omit(monkeypatch):
    override_plan(monkeypatch)
    weak = dict.fromkeys(THETA, 0.3)
    pruned, exact = (pdbn.edge_probabilities(SURVEY, weak, prune=prune, **OPTIONS) for prune in (True, False))
    np.testing.assert_allclose([*pruned.values()], [*exact.values()], atol=1e-5)
    assert exact.approximation is None
    assert "omit pruned sets with at most" in pruned.approximation


def test_a_fit_is_proven_without_being_exhaustive(monkeypatch):
    override_plan(monkeypatch, is_exhaustive=False, node_budget=1e6, shortlist_length=12)
    pruned, expected = (
        pdbn.learn(SURVEY, model="foodweb", max_parents=3, restarts=2, prune=prune) for prune in (True, False)
    )
    assert (pruned.proven_optimal, pruned.network, pruned.notes) == (True, expected.network, ())
    assert pruned.nodes > expected.nodes == 0
