"""Edge probabilities at given parameters, against a softmax over every parent set."""

import numpy as np
import pytest
from reference import THETA, Reference, simulated
from scipy.special import softmax

import pdbn_jax as pdbn
from pdbn_jax.models.count.scan import enumeration, kernel

TARGETS = (0, 9, 18)  # brute force is slow, so large surveys are checked for these alone
REQUIRED = [(3, 0, "-"), (17, 9, "+")]
FORBIDDEN = [(1, 0, "+"), (1, 0, "-"), (2, 9, "-"), (16, 18, "+")]


@pytest.fixture
def sum_launches(monkeypatch):
    """Force the kernel, and return a list with one element for each launch with `reduce_sum_exp`."""
    launches, launch_tile_kernel = [], enumeration.Enumerator._launch_tile_kernel

    def record_launch(self, *arguments):
        launches.extend(argument for argument in arguments if argument is kernel.reduce_sum_exp)
        return launch_tile_kernel(self, *arguments)

    monkeypatch.setattr(enumeration, "MAX_DIRECT_WORDS", 0)
    monkeypatch.setattr(enumeration.Enumerator, "_launch_tile_kernel", record_launch)
    return launches


def compute_probabilities(survey, max_parents=2, penalty=1.0, theta=THETA, **options):
    return pdbn.edge_probabilities(
        survey, theta, model="foodweb", max_parents=max_parents, edge_penalty=penalty, **options
    )


def assert_exact(survey, max_parents, penalty, targets, tolerance, required=(), forbidden=(), theta=THETA):
    def to_named_edges(edges):
        return [(survey.species[source], survey.species[target], label) for source, target, label in edges]

    knowledge = pdbn.Knowledge(required=to_named_edges(required), forbidden=to_named_edges(forbidden))
    actual = compute_probabilities(survey, max_parents, penalty, theta, knowledge=knowledge)
    assert actual.approximation is None
    for target in targets:
        scores = Reference(survey).scores(
            theta, target, max_parents, lambda *edge: np.inf if edge in forbidden else penalty
        )
        required_parents = {(source, label) for source, edge_target, label in required if edge_target == target}
        scores = {parents: score for parents, score in scores.items() if required_parents <= set(parents)}
        expected = {label: np.zeros(len(survey.species)) for label in "+-"}
        for parents, weight in zip(scores, softmax([*scores.values()])):
            for source, label in parents:
                expected[label][source] += weight
        for label in "+-":
            assert actual[label][:, target] == pytest.approx(expected[label], abs=tolerance)


@pytest.mark.parametrize(
    ("max_parents", "penalty", "missing"), [(0, 1, 0), (1, 0, 0.1), (2, 2.5, 0), (3, 1, 0.1), (9, 0, 0)]
)
def test_direct_sum_equals_brute_force(max_parents, penalty, missing):
    survey, _ = simulated(species=5, missing=missing)
    if max_parents <= 1:
        survey = pdbn.Survey.from_arrays(survey.presence)
    assert_exact(survey, max_parents, penalty, range(5), 1e-8)


def test_direct_sum_with_required_and_forbidden_edges():
    survey = pdbn.Survey.from_arrays(simulated()[0].presence)
    assert_exact(survey, 3, 1.0, range(6), 1e-8, [(3, 0, "-"), (4, 0, "-")], [(1, 0, "+"), (2, 5, "-")])


@pytest.mark.parametrize(
    ("max_parents", "penalty", "sites", "missing"), [(2, 0, 1, 0), (3, 1, 1, 0), (2, 2, 30, 0), (2, 1, 2, 0.05)]
)
def test_kernel_sum_equals_brute_force(sum_launches, max_parents, penalty, sites, missing):
    survey, _ = simulated(species=19, sites=sites, missing=missing)
    assert_exact(survey, max_parents, penalty, TARGETS, 2e-5)
    assert sum_launches


def test_kernel_sum_with_required_and_forbidden_edges(sum_launches):
    survey, _ = simulated(species=19, sites=1, missing=0.1)
    assert_exact(survey, 3, 1.0, TARGETS, 2e-5, REQUIRED, FORBIDDEN)
    assert sum_launches


@pytest.mark.parametrize("constraints", [{}, {"required": REQUIRED, "forbidden": FORBIDDEN}])
def test_excluded_sets_have_zero_weight_if_no_event_is_impossible(sum_launches, constraints):
    """Every transition has an imputed state, so all scores lie within a few units of each other."""
    presence = simulated(species=19, sites=1, times=10)[0].presence.copy()
    presence[:, 1:, 5] = presence[:, 0, 6] = np.nan
    assert_exact(pdbn.Survey.from_arrays(presence), 2, 1.0, TARGETS, 2e-5, **constraints)
    assert sum_launches


def test_kernel_sum_with_parameters_near_their_bounds(sum_launches):
    theta = {"epsilon": 0.5, "rho_plus": 1 - 1e-7, "rho_minus": 1e-6, "mu": 0.9999}
    assert_exact(simulated(species=19, sites=1)[0], 2, 0.5, TARGETS, 2e-5, theta=theta)
    assert sum_launches


@pytest.mark.parametrize("max_direct_words", [0, np.inf])
def test_identical_species_share_their_probability(monkeypatch, max_direct_words):
    monkeypatch.setattr(enumeration, "MAX_DIRECT_WORDS", max_direct_words)
    survey, web = simulated(species=19, sites=30)
    source, target, _ = next(link for link in web.links if link[2] == 0)
    duplicated = pdbn.Survey.from_arrays(survey.presence[..., [*range(19), source]], protected=survey.protected)
    assert compute_probabilities(survey, penalty=8)["+"][source, target] == pytest.approx(1, abs=1e-3)
    assert compute_probabilities(duplicated, penalty=8)["+"][[source, 19], target] == pytest.approx(
        [0.5, 0.5], abs=1e-2
    )


def test_probabilities_are_invariant_to_species_order():
    survey, _ = simulated()
    reversed_survey = pdbn.Survey.from_arrays(
        survey.presence[..., ::-1], protected=survey.protected, species=survey.species[::-1]
    )
    for label, values in compute_probabilities(survey).items():
        assert compute_probabilities(reversed_survey)[label][::-1, ::-1] == pytest.approx(values)


def test_screened_probabilities_report_the_approximation():
    survey, _ = simulated(species=40, sites=10)
    exact = compute_probabilities(survey, penalty=4)
    screened = compute_probabilities(survey, penalty=4, exhaustive=False)
    assert exact.approximation is None
    assert "screening" in screened.approximation
    assert screened["+"] == pytest.approx(exact["+"], abs=0.05)


@pytest.mark.parametrize("constraint", [{"max_edges": 3}, {"acyclic": True}, {"reciprocal": True}])
def test_approximation_names_the_ignored_coupling_constraint(constraint):
    actual = compute_probabilities(simulated()[0], knowledge=pdbn.Knowledge(**constraint))
    assert "approximate" in actual.approximation
    assert next(iter(constraint)) in actual.approximation


def test_error_names_the_species_with_no_feasible_set():
    survey = pdbn.Survey.from_arrays([[1, 0], [0, 0], [1, 0]], protected=[1, 1, 1], species=["vole", "owl"])
    with pytest.raises(pdbn.InfeasibleError, match="vole"):
        compute_probabilities(survey, max_parents=0)
