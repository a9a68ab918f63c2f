"""The mean-field solver against exact probabilities and brute force."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from reference import THETA, Reference, simulated

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.relax import blocks, mean_field
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime

FOODWEB = resolve_model("foodweb")
OPTIONS = {"model": "foodweb", "solver": "mean-field"}


def compute_threshold_log_presence(theta, cell):
    active, parents = cell.active, cell.parents
    predictor = active["a"] - parents["a"] / 2 - active["b"] + (parents["c"] > 1) * (active["c"] - 1)
    return -jnp.logaddexp(0, 0.5 - cell.present - theta["b"] * predictor)


THREE_LABELS = pdbn.CountModel("three_labels", compute_threshold_log_presence, {"b": (0, 5)}, ("a", "b", "c"))


def test_one_slot_gives_the_exact_probabilities():
    survey, options = simulated(times=12, missing=0.1)[0], {"model": THREE_LABELS, "max_parents": 1, "edge_penalty": 1}
    weights = pdbn.structure_step(survey, {"b": 0.7}, solver="mean-field", **options).edge_weights
    for label, expected in pdbn.edge_probabilities(survey, {"b": 0.7}, **options).items():
        assert weights[label] == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(
    ("model", "parameters", "max_parents"),
    [(FOODWEB, THETA, 2), (THREE_LABELS, {"b": 0.4}, 3)],
    ids=["foodweb", "user"],
)
def test_expected_counts_equal_the_average_over_all_slot_assignments(model, parameters, max_parents):
    problem = build_problem(simulated(4, 12)[0], model, SearchOptions(max_parents, True), Runtime(), 1.0)
    solution = mean_field.solve_fractional_mean_field(problem, model.pack_parameters(parameters), None)
    slot_weights = np.asarray(solution.warm_start.slots[0].weights, float)
    expected = 0
    for target in range(4):
        edges = list(itertools.product(range(len(model.labels)), range(4)))
        weights = slot_weights[:, :, target, :4].reshape(max_parents, -1)
        weights = np.c_[weights, 1 - weights.sum(1)]
        choices = np.array(list(itertools.product(range(len(edges) + 1), repeat=max_parents)))
        labels, parents = np.array([*edges, (0, -1)])[np.sort(choices)].transpose(2, 0, 1)
        counts = problem.scorer.packed.count_entries(ParentSets(np.full(len(choices), target), parents, labels))
        expected += weights[range(max_parents), choices].prod(1) @ counts
    assert ((slot_weights > 0.05) & (slot_weights < 0.95)).any()
    assert solution.expected_counts == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("time_limit", [None, 0])
def test_optimum_lies_between_objective_and_bound(time_limit):
    survey = simulated()[0]
    step = pdbn.structure_step(survey, THETA, edge_penalty=1, time_limit=time_limit, **OPTIONS)
    reference = Reference(survey)
    assert step.status == ("converged" if time_limit is None else "time_limit")
    assert step.objective == pytest.approx(reference.log_likelihood(THETA, step.network) - len(step.network))
    assert -np.inf < step.objective <= reference.optimum(THETA, 2, 1)[0] + 1e-9 < step.bound < 0


def test_probabilities_satisfy_knowledge():
    survey = pdbn.Survey.from_arrays(simulated()[0].presence)
    knowledge = pdbn.Knowledge(required=[("s1", "s2", "-")], forbidden=[("s3", "s4", "+")], basal=["s5"])
    step = pdbn.structure_step(survey, THETA, knowledge=knowledge, **OPTIONS)
    plus, minus = step.edge_weights.values()
    assert (minus[0, 1], plus[2, 3], plus[:, 4].sum(), (plus + minus).trace()) == (1, 0, 0, 0)
    assert step.network.signs[0, 1] == -1
    assert (plus + minus).max() <= 1 + 1e-6
    assert (plus + minus).sum(0).max() <= 2 + 1e-6


@pytest.mark.parametrize("edge_penalty", [None, 4])
def test_fit_recovers_the_network_without_searching_sets(monkeypatch, edge_penalty):
    for name in ("find_best_sets", "find_pool_sets", "compute_edge_marginals"):
        monkeypatch.delattr(CountScorer, name)
    monkeypatch.setattr(mean_field, "PILOT_TARGET_COUNT", 5)
    monkeypatch.setattr(blocks, "MAX_CPU_BLOCK_SIZE", 8)
    survey, web = simulated(species=14, times=400)
    fit = pdbn.learn(survey, edge_penalty=edge_penalty, **OPTIONS)
    assert fit.status == "converged"
    assert pdbn.compare(fit.network, web).f1 > 0.95
    assert fit.parameters == pytest.approx(THETA, abs=0.04)
    assert np.array_equal(fit.edge_probability["+"], fit.edge_weights["+"])
    assert "mean-field" in fit.edge_probability.approximation


def test_slots_are_annealed_again_only_at_distant_parameters():
    problem, theta = build_problem(simulated()[0], FOODWEB, SearchOptions(2, True), Runtime(), 1.0), np.full(4, 0.7)
    first = mean_field.solve_mean_field(problem, theta, None)
    near, far = (mean_field.solve_mean_field(problem.resume_from(first), theta + step, None) for step in (0.005, 0.25))
    cold = mean_field.solve_mean_field(problem, theta + 0.25, None)
    assert near.warm_start.table is first.warm_start.table
    assert np.array_equal(far.edge_weights.values, cold.edge_weights.values)
