"""The prior over networks and its fit, against enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import Reference, simulated
from scipy.special import logsumexp

import pdbn_jax as pdbn
from pdbn_jax.api.arguments import build_problem
from pdbn_jax.api.learning import LearningJob
from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.solvers.constraints import get_level_groups

SURVEY = pdbn.Survey.from_arrays(simulated(sites=3)[0].presence, species=list("abcdef"))
LEVELS = {"a": 1, "b": 1, "c": 2, "d": 2.5, "e": 3, "f": 3}
CONSTRAINTS = {
    "required": [("a", "c", "-"), ("e", "c", "-"), ("f", "a", "-")],
    "forbidden": [("b", "d", "+")],
    "basal": "b",
}
KNOWLEDGE = {
    "none": pdbn.Knowledge(),
    "constraints": pdbn.Knowledge(**CONSTRAINTS),
    "levels": pdbn.Knowledge(levels=LEVELS),
    "some levels": pdbn.Knowledge(levels={"a": 1, "c": 2, "e": 3}),
    "levels and constraints": pdbn.Knowledge(levels=LEVELS, **CONSTRAINTS),
}


def build_prior(knowledge, max_parents):
    problem = build_problem(SURVEY, resolve_model("foodweb"), SearchOptions(max_parents), Runtime(), 0, knowledge)
    scorer, costs = problem.scorer, problem.costs
    return EdgePrior.from_costs(costs, scorer.labels, scorer.max_parents, *get_level_groups(knowledge, scorer.species))


def compute_log_odds(edge, knowledge, values):
    source, target, label = edge
    if edge in knowledge.required:
        return 0.0
    if edge in knowledge.forbidden or (label == "+" and target in knowledge.basal):
        return -np.inf
    if not {source, target} <= set(knowledge.levels):
        return np.log(values["odds"])
    delta = knowledge.levels[source] - knowledge.levels[target]
    if label == "+":
        return values["alpha"] * delta if delta < 0 else -np.inf
    beta = values["beta_1" if delta > 0 else "beta_2"]
    return np.log(beta / (1 - beta))


def compute_log_weights(target, knowledge, values, max_parents):
    """Return the log prior weight of each of a target's sets, in the order of `Reference.scores`."""
    candidates = [name for name in SURVEY.species if name != target]
    required = {edge for edge in knowledge.required if edge[1] == target}
    sets = (
        {(source, target, label) for source, label in zip(sources, labels)}
        for size in range(max_parents + 1)
        for sources in itertools.combinations(candidates, size)
        for labels in itertools.product("+-", repeat=size)
    )
    return np.array(
        [sum(compute_log_odds(e, knowledge, values) for e in s) if required <= s else -np.inf for s in sets]
    )


@pytest.mark.parametrize("max_parents", [2, 3, 5])
@pytest.mark.parametrize("knowledge", KNOWLEDGE.values(), ids=KNOWLEDGE)
def test_the_normalizer_is_the_total_weight_of_allowed_networks(knowledge, max_parents):
    prior = build_prior(knowledge, max_parents)
    for phi in prior.mean + np.random.default_rng(0).normal(0, 3, (4, len(prior.names))):
        expected = sum(
            logsumexp(compute_log_weights(target, knowledge, prior.unpack_parameters(phi), max_parents))
            for target in SURVEY.species
        )
        assert prior.compute_log_normalizer(phi) == pytest.approx(expected, abs=1e-6)


def test_the_normalizer_has_the_same_value_and_gradient_in_jax():
    prior = build_prior(KNOWLEDGE["levels and constraints"], 3)
    phi, steps = prior.mean, 1e-5 * np.eye(len(prior.mean))
    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(lambda phi, density: density.compute_log_normalizer(phi, jnp)))(
            phi, prior.density
        )
    assert float(value) == pytest.approx(prior.compute_log_normalizer(phi))
    differences = (prior.compute_log_normalizer(phi + steps) - prior.compute_log_normalizer(phi - steps)) / 2e-5
    assert np.asarray(gradient) == pytest.approx(differences, abs=1e-6)


@pytest.mark.parametrize(
    ("levels", "names"),
    [
        ({}, {"odds"}),
        ({"a": 1}, {"odds"}),
        ({"a": 1, "b": 1}, {"odds", "beta_2"}),
        (dict.fromkeys(LEVELS, 1), {"beta_2"}),
        (LEVELS, {"alpha", "beta_1", "beta_2"}),
        ({name: LEVELS[name] for name in "abcde"}, {"odds", "alpha", "beta_1", "beta_2"}),
    ],
)
def test_only_parameters_that_some_edge_uses_are_learnt(levels, names):
    assert set(pdbn.learn(SURVEY, model="foodweb", knowledge=pdbn.Knowledge(levels=levels), restarts=1).prior) == names


@pytest.mark.parametrize("knowledge", KNOWLEDGE.values(), ids=KNOWLEDGE)
def test_the_learnt_prior_is_the_best_on_a_grid(knowledge):
    """At the θ of the EM estimate, where the edge probabilities are exact too."""
    options = {"model": "foodweb", "knowledge": knowledge, "restarts": 3}
    fit = pdbn.learn(SURVEY, **options)
    estimate = LearningJob.from_options(SURVEY, **options).run_training().em.estimate
    prior, phi = build_prior(knowledge, 2), estimate.phi
    theta = resolve_model("foodweb").unpack_parameters(estimate.theta)
    scores = [Reference(SURVEY).scores(theta, target, 2) for target in range(6)]
    likelihoods = np.array([[*target_scores.values()] for target_scores in scores])

    def compute_log_prior(phi):
        weights = np.array(
            [compute_log_weights(target, knowledge, prior.unpack_parameters(phi), 2) for target in SURVEY.species]
        )
        return weights - logsumexp(weights, 1, keepdims=True)

    def compute_objective(phi):
        return logsumexp(likelihoods + compute_log_prior(phi), 1).sum() + prior.compute_log_density(phi)

    assert fit.prior == pytest.approx(prior.unpack_parameters(phi))
    assert estimate.log_posterior == pytest.approx(compute_objective(phi))
    for direction in np.eye(len(phi)):
        assert (
            max(compute_objective(phi + step * direction) for step in np.linspace(-3, 3, 31))
            < compute_objective(phi) + 2e-3
        )
    for target, (target_scores, joint) in enumerate(zip(scores, likelihoods + compute_log_prior(phi))):
        for source, label in itertools.product(range(6), "+-"):
            expected = np.exp(joint - logsumexp(joint)) @ [(source, label) in parents for parents in target_scores]
            assert fit.edge_probability[label][source, target] == pytest.approx(expected, abs=1e-8)


def test_with_no_parents_the_odds_stay_at_their_prior():
    fit = pdbn.learn(SURVEY, model="foodweb", max_parents=0)
    assert fit.prior == pytest.approx({"odds": 1 / 6})
    assert not fit.edge_probability["+"].any()
    assert not len(fit.network_at(0.5))
