"""Rounding and the greedy fallback against brute force."""

import itertools

import numpy as np
import pytest
from reference import THETA, Reference, simulated

from pdbn_jax.api.arguments import build_problem
from pdbn_jax.models.count.milp.incumbent import Incumbent
from pdbn_jax.models.count.relax import rounding
from pdbn_jax.models.count.relax.fractional import FractionalSets
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.models.registry import resolve_model
from pdbn_jax.runtime.context import Runtime

FOODWEB = resolve_model("foodweb")
SPECIES_COUNT, MAX_PARENTS, PENALTY = 6, 3, 0.5


@pytest.fixture
def instance():
    """An incumbent with no edges, and the brute-force net score of every set, by target."""
    survey = simulated(SPECIES_COUNT)[0]
    problem = build_problem(survey, FOODWEB, SearchOptions(MAX_PARENTS, True), Runtime(), PENALTY)
    reference = Reference(survey)
    scores = [reference.scores(THETA, target, MAX_PARENTS, lambda *_: PENALTY) for target in range(SPECIES_COUNT)]
    incumbent = Incumbent(problem, FOODWEB.pack_parameters(THETA), None)
    return incumbent, [{frozenset(edges): score for edges, score in by_set.items()} for by_set in scores]


def draw_fractional_sets():
    """Return random weights for all edges, and each target's top edges as (source, label name)."""
    species, labels = range(SPECIES_COUNT), range(2)
    links = np.array([link for link in itertools.product(species, species, labels) if link[0] != link[1]])
    weights, zeros = np.random.default_rng(0).random(len(links)), np.zeros(SPECIES_COUNT)
    ranked = links[np.argsort(-weights)].tolist()
    top = [[(j, "+-"[label]) for j, i, label in ranked if i == target][: MAX_PARENTS + 2] for target in species]
    return FractionalSets(np.array(species), links, weights, zeros[:, None], zeros, zeros), top


def get_edges(incumbent, target):
    return frozenset((source, "+-"[label]) for source, _, label in incumbent.sets[[target]].links.tolist())


def test_rounding_finds_the_best_subset_of_the_top_edges(instance):
    (incumbent, scores), (fractional, top_edges) = instance, draw_fractional_sets()
    rounding.round_fractional_sets(incumbent, fractional)
    expected = [max(s for edges, s in by_set.items() if edges <= set(top)) for by_set, top in zip(scores, top_edges)]
    assert incumbent.scores == pytest.approx(expected)


def test_rounding_many_edges_finds_a_local_optimum_without_enumerating(instance, monkeypatch):
    monkeypatch.setattr(rounding, "MAX_ENUMERATED_EDGES", 0)
    monkeypatch.delattr(rounding, "enumerate_tuples")
    (incumbent, scores), (fractional, top_edges) = instance, draw_fractional_sets()
    rounding.round_fractional_sets(incumbent, fractional)
    for target, (by_set, top) in enumerate(zip(scores, top_edges)):
        edges = get_edges(incumbent, target)
        alternatives = [edges ^ {edge} for edge in top] + [frozenset(top[:size]) for size in range(len(top))]
        assert by_set[edges] >= max(by_set.get(other, -np.inf) for other in alternatives) - 1e-9


def test_greedy_fallback_finds_a_feasible_local_optimum(instance):
    incumbent, scores = instance
    assert len(incumbent.infeasible_targets)
    incumbent.run_greedy_fallback(np.arange(SPECIES_COUNT))
    for target, by_set in enumerate(scores):
        edges = get_edges(incumbent, target)
        neighbors = (score for other, score in by_set.items() if len(other - edges) <= 1 and len(edges - other) <= 1)
        assert -np.inf < incumbent.scores[target] == pytest.approx(max(neighbors))
