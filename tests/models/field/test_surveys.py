"""Edge recovery by the field model under confounding, missing data and shortlisting."""

from dataclasses import replace

import numpy as np
import pytest
from models.field.surveys import (
    SITE_COUNT,
    SPECIES,
    TIME_COUNT,
    TRUE_EDGES,
    build_survey,
    get_default_fit,
    get_edges,
    simulate_presence,
)

import pdbn_jax as pdbn

LINEAR_TREND = np.linspace(-2, 2, TIME_COUNT)
SITE_TRENDS = np.random.default_rng(1).normal(size=(SITE_COUNT, 1)) * LINEAR_TREND
NOISE = np.random.default_rng(2).normal(size=(SITE_COUNT, TIME_COUNT))
MONTHS = np.arange(241)

# The shortlist holds 16 of each target's 39 candidates. The true parents are at both ends of the species order, and
# a set of two parents is scored only if both are shortlisted.
MANY_SPECIES = tuple(f"s{index:02}" for index in range(40))
MANY_SPECIES_EDGES = {
    ("s37", "s02", "+"),
    ("s39", "s02", "-"),
    ("s00", "s35", "-"),
    ("s01", "s35", "-"),
    ("s19", "s10", "+"),
    ("s21", "s10", "+"),
    ("s30", "s20", "+"),
}


@pytest.fixture(scope="module")
def many_species_survey():
    return build_survey(simulate_presence(MANY_SPECIES_EDGES, species=MANY_SPECIES), MANY_SPECIES)


@pytest.mark.parametrize(
    "confounder", [0, LINEAR_TREND, SITE_TRENDS], ids=["site and time effects", "trend", "site trends"]
)
def test_unrelated_species_have_no_edges(confounder):
    assert len(pdbn.learn(build_survey(simulate_presence(confounder=confounder))).network) <= 1


@pytest.mark.parametrize("confounder", [MONTHS / 50 - 2.4, 2 * np.sin(MONTHS * np.pi / 6)], ids=["trend", "seasons"])
def test_unrelated_species_at_one_site_have_no_edges(confounder):
    survey = replace(
        build_survey(simulate_presence(site_count=1, time_count=len(MONTHS), confounder=confounder)),
        season=MONTHS % 12 / 12,
    )
    assert len(pdbn.learn(survey).network) <= 1


def test_the_true_edges_are_recovered():
    fit = get_default_fit()
    assert (get_edges(fit), fit.status, fit.proven_optimal) == (TRUE_EDGES, "converged", False)
    assert fit.edges()["probability"].min() > 0.95
    assert fit.parameters["beta"] == pytest.approx(2, abs=0.4)


def test_the_true_edges_are_recovered_at_one_site():
    survey = replace(build_survey(simulate_presence(TRUE_EDGES, 1, len(MONTHS))), season=MONTHS % 12 / 12)
    edges = get_edges(pdbn.learn(survey))
    assert edges >= TRUE_EDGES and len(edges - TRUE_EDGES) <= 1


def test_the_true_edges_are_recovered_with_more_species_than_the_shortlist(many_species_survey):
    assert get_edges(pdbn.learn(many_species_survey)) == MANY_SPECIES_EDGES


def test_a_required_parent_is_shortlisted_without_support_from_the_data(many_species_survey):
    required_edge = ("s38", "s20", "-")
    fit = pdbn.learn(many_species_survey, knowledge=pdbn.Knowledge(required=[required_edge]))
    assert get_edges(fit) == MANY_SPECIES_EDGES | {required_edge}


def test_an_exhaustive_search_adds_only_improbable_sets_to_the_shortlist(many_species_survey):
    options = {"parameters": {"beta": 1.0}, "model": "field", "edge_penalty": 3}
    screened, exhaustive = (
        pdbn.edge_probabilities(many_species_survey, exhaustive=value, **options) for value in (False, True)
    )
    for sign in "+-":
        np.testing.assert_allclose(screened[sign], exhaustive[sign], atol=0.02)
    # A source outside the shortlist is scored only together with the current parents, and never in their place.
    assert (screened["+"] != exhaustive["+"]).any()


def test_site_trends_are_reported_and_included_in_the_log_likelihood():
    fit = pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, confounder=SITE_TRENDS)))
    assert get_edges(fit) == TRUE_EDGES
    assert any("trends of their own" in note for note in fit.notes)
    log_likelihood = pdbn.log_likelihood(fit.survey, fit.network, fit.parameters, model="field")
    assert log_likelihood == pytest.approx(fit.log_likelihood, abs=0.3)


@pytest.mark.parametrize(
    "confounder, options, effect, sign",
    [
        (NOISE, {"covariates": {"heat": 500 + 100 * NOISE}}, "heat", 1),
        (-NOISE, {"covariates": {"depth_sd": 5 + NOISE}}, "depth_sd", -1),
        (2.0 * (NOISE > 0) - 1, {"covariates": {"soil": np.where(NOISE > 0, "wet", "dry")}}, "soil = wet", 1),
        (2.0 * (NOISE > 0) - 1, {"protected": NOISE > 0}, "protected", 1),
    ],
    ids=["numeric", "name ends in _sd", "categorical", "protection"],
)
def test_a_covariate_effect_is_estimated_and_adds_no_edges(confounder, options, effect, sign):
    fit = pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, confounder=confounder), **options))
    assert get_edges(fit) == TRUE_EDGES
    assert sign * fit.parameters[f"effect of {effect}"] > 0.5
    assert np.corrcoef(fit.predict(fit.survey).mean(2).ravel(), confounder[:, :-1].ravel())[0, 1] > 0.5


def test_effort_applies_to_the_second_visit_of_a_transition():
    fit = pdbn.learn(
        replace(build_survey(simulate_presence(TRUE_EDGES, confounder=np.roll(NOISE, -1, 1))), effort=np.exp(2 + NOISE))
    )
    assert get_edges(fit) == TRUE_EDGES
    assert fit.parameters["effect of effort"] > 1


def test_transitions_with_a_missing_covariate_are_excluded_and_counted():
    heat = NOISE.copy()
    heat[:7, 3] = np.nan
    fit = pdbn.learn(build_survey(simulate_presence(TRUE_EDGES), covariates={"heat": heat}))
    assert fit.n_transitions == fit.survey.n_transitions - 7
    assert any("missing covariate: 7" in note for note in fit.notes)


def test_missing_cells_and_visits_do_not_change_the_edges():
    presence = simulate_presence(TRUE_EDGES)
    presence[np.random.default_rng(0).random(presence.shape) < 0.1] = np.nan
    presence[:5, 10:] = presence[5:10, :4] = presence[10:15, 8] = np.nan
    fit = pdbn.learn(build_survey(presence))
    assert get_edges(fit) == TRUE_EDGES
    np.testing.assert_array_equal(np.isfinite(fit.predict(fit.survey)).all(2), fit.survey.visited[:, :-1])


@pytest.mark.parametrize("state", [0, 1, np.nan])
def test_a_constant_or_unobserved_species_is_a_node_with_no_edges(state):
    presence = simulate_presence(TRUE_EDGES)
    presence[..., -1] = state
    fit = pdbn.learn(build_survey(presence))
    assert (get_edges(fit), fit.network.species) == (TRUE_EDGES, SPECIES)
    assert not fit.edge_probability["+"][-1].any()
    probabilities = fit.predict(fit.survey)
    assert np.isfinite(probabilities).all()
    assert np.isnan(state) or probabilities[..., -1].mean() == pytest.approx(state, abs=0.1)


def test_identical_species_tie_in_any_order():
    presence = simulate_presence(TRUE_EDGES)
    presence[..., -1] = presence[..., 0]
    fit, reordered_survey = (
        pdbn.learn(build_survey(presence)),
        pdbn.Survey.from_arrays(presence[..., ::-1], species=SPECIES[::-1]),
    )
    assert get_edges(fit) == get_edges(pdbn.learn(reordered_survey)) == TRUE_EDGES
    np.testing.assert_allclose(fit.edge_probability["+"][[0, -1], 1], 0.5, atol=0.05)


def test_a_staggered_survey_has_few_time_effects_and_the_same_edges():
    presence = simulate_presence(TRUE_EDGES, 120, 5)
    staggered = np.full((120, 65, len(SPECIES)), np.nan)
    for site, visits in enumerate(presence):
        staggered[site, site // 2 : site // 2 + 5] = visits
    fit = pdbn.learn(build_survey(staggered))
    assert get_edges(fit) >= TRUE_EDGES and len(fit.network) <= len(TRUE_EDGES) + 1
    time_effects = fit.predictor_state["time"]
    assert len(np.unique(time_effects, axis=0)) == 32 < len(time_effects)


def test_two_visits_raise_an_error_and_three_add_a_note():
    with pytest.raises(pdbn.InputError, match=r"cannot separate edges from habitat.*foodweb"):
        pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, time_count=2)))
    assert any(
        "hardly separate" in note
        for note in pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, time_count=3))).notes
    )


def test_the_fit_is_invariant_to_species_and_site_order():
    fit, rng = get_default_fit(), np.random.default_rng(0)
    sites, species = rng.permutation(SITE_COUNT), rng.permutation(len(SPECIES))
    presence = fit.survey.presence[sites][..., species]
    reordered_fit = pdbn.learn(pdbn.Survey.from_arrays(presence, species=np.array(SPECIES)[species]))
    assert get_edges(reordered_fit) == get_edges(fit)
    assert reordered_fit.parameters == pytest.approx(fit.parameters, abs=1e-3)
    for sign in "+-":
        expected = fit.edge_probability[sign][np.ix_(species, species)]
        np.testing.assert_allclose(reordered_fit.edge_probability[sign], expected, atol=1e-3)
    np.testing.assert_allclose(
        reordered_fit.predict(reordered_fit.survey), fit.predict(fit.survey)[sites][..., species], atol=1e-3
    )
