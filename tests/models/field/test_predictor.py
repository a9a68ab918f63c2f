"""Forecasts and what-if scenarios under the field model."""

from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from models.field.surveys import (
    SITE_COUNT,
    SPECIES,
    TIME_COUNT,
    TRUE_EDGES,
    build_survey,
    get_default_fit,
    simulate_presence,
)

import pdbn_jax as pdbn
from pdbn_jax.evaluation.forecasting import build_predictor
from pdbn_jax.models.protocol import Counterfactual


def compute_log_loss(probabilities, presence):
    return -np.log(np.where(presence == 1, probabilities, 1 - probabilities)).mean()


def test_a_loaded_fit_forecasts_new_sites_and_times_by_name(tmp_path):
    get_default_fit().save(tmp_path)
    survey = build_survey(simulate_presence(TRUE_EDGES, SITE_COUNT + 5, TIME_COUNT + 5, seed=1))
    order = [3, 0, 7, 1, 2, 6, 4, 5]
    reordered_survey = replace(
        survey, presence=survey.presence[..., order], species=tuple(SPECIES[index] for index in order)
    )
    expected = get_default_fit().predict(survey)
    assert ((expected > 0) & (expected < 1)).all()
    np.testing.assert_allclose(pdbn.load(tmp_path).predict(reordered_survey), expected[..., order], atol=1e-6)
    sites = np.arange(SITE_COUNT + 5)[::-1]
    np.testing.assert_allclose(get_default_fit().predict(survey.at_sites(sites)), expected[sites], atol=1e-6)


def test_forecasts_do_not_depend_on_later_times():
    presence = simulate_presence(TRUE_EDGES, SITE_COUNT + 5, TIME_COUNT + 5, seed=1)
    presence[-2:, :4] = np.nan
    for last_time in (2, TIME_COUNT + 1):
        modified_presence = np.concatenate([presence[:, : last_time + 1], 1 - presence[:, last_time + 1 :]], axis=1)
        expected, actual = (
            get_default_fit().predict(build_survey(values))[:, : last_time + 1]
            for values in (presence, modified_presence)
        )
        np.testing.assert_array_equal(expected, actual)


@pytest.mark.parametrize(
    "held_out", [np.s_[:SITE_COUNT, TIME_COUNT - 1 :], np.s_[SITE_COUNT:, : TIME_COUNT - 1]], ids=["times", "sites"]
)
def test_true_edges_improve_forecasts_of_new_data(held_out):
    presence = simulate_presence(TRUE_EDGES, 2 * SITE_COUNT, 2 * TIME_COUNT)
    fits = [
        pdbn.learn(build_survey(presence[:SITE_COUNT, :TIME_COUNT]), max_parents=max_parents) for max_parents in (2, 0)
    ]
    loss_with_edges, loss_without_edges = (
        compute_log_loss(fit.predict(build_survey(presence))[held_out], presence[:, 1:][held_out]) for fit in fits
    )
    assert loss_with_edges < loss_without_edges - 0.01


@pytest.mark.parametrize("sites", [None, ["1"]], ids=["all sites", "one site"])
def test_removing_a_parent_affects_only_its_target(sites):
    """With beta = 2 and a parent occupancy of 0.5, each target's logit changes by about 1."""
    difference = get_default_fit().what_if(remove=["a", "c"], sites=sites, draws=10).occupancy["difference"]
    assert difference["b"] < -0.08 and difference["d"] > 0.08
    assert abs(difference[["e", "f", "g", "h"]]).max() < 0.02


def test_the_regional_term_does_not_amplify_an_intervention():
    fit = get_default_fit()
    coefficients = fit.predictor_state["coefficients"].copy()
    coefficients[2] = 6  # with feedback, a regional coefficient above 4 makes the occupancy bistable
    state = fit.predictor_state | {"coefficients": coefficients, "regional_autocorrelation": np.zeros(len(SPECIES))}
    expected, actual = (
        result.what_if(remove="a", steps=12, sites=fit.survey.sites[:10], draws=4).occupancy.loc["b", "difference"]
        for result in (fit, replace(fit, predictor_state=state))
    )
    assert actual == pytest.approx(expected, abs=0.02)


def test_the_trajectory_runs_from_the_initial_state_to_the_final_occupancy():
    fit = get_default_fit()
    scenario = fit.what_if(remove="a", steps=3, draws=4)
    initial, final = (scenario.trajectory.xs(step, level="step") for step in (0, 3))
    np.testing.assert_allclose(initial["baseline"], fit.survey.presence[:, -1].mean(0), atol=1e-6)
    np.testing.assert_allclose(final, scenario.occupancy)
    figure = scenario.plot("b")
    pyplot.close(figure)
    for line, arm in zip(figure.axes[0].lines, ("baseline", "scenario"), strict=True):
        np.testing.assert_array_equal(line.get_ydata(), scenario.trajectory.loc["b", arm])


def test_protection_raises_occupancy():
    protected = np.random.default_rng(0).random((SITE_COUNT, TIME_COUNT)) < 0.5
    protected[:, -1] = False
    fit = pdbn.learn(build_survey(simulate_presence(confounder=2.0 * protected - 1), protected=protected))
    assert fit.what_if(protect=True, draws=10).occupancy["difference"].min() > 0.2


def test_setting_a_covariate_leaves_the_latent_factors_unchanged():
    rng, (site_count, time_count, species_count) = np.random.default_rng(0), (30, 12, 12)
    burnt = (np.arange(time_count) >= rng.integers(3, 24, (site_count, 1))).astype(float)
    driver = rng.normal(size=(site_count, time_count, 1))
    log_odds = 2 * driver + 2 * np.roll(burnt, 1, axis=1)[..., None] - 1
    presence = rng.logistic(size=(site_count, time_count, species_count)) < log_odds
    survey = pdbn.Survey.from_arrays(presence, covariates={"burnt": burnt})
    fit = pdbn.learn(survey, max_parents=0)
    assert fit.parameters["factor_count"] >= 1
    scenario = replace(survey, covariates={"burnt": np.ones_like(burnt)})
    counterfactual = Counterfactual(survey, np.zeros(species_count, bool))
    baseline_scores, scenario_scores, reinferred_scores = (
        build_predictor(fit, arm_survey, fit.network, fit.parameters, None, shared).factor_scores
        for arm_survey, shared in ((survey, counterfactual), (scenario, counterfactual), (scenario, None))
    )
    np.testing.assert_array_equal(scenario_scores, baseline_scores)
    assert abs(reinferred_scores - baseline_scores).max() > 0.1
    with pytest.raises(pdbn.InputError, match='uses covariate "burnt", which this survey lacks'):
        fit.forecast(replace(survey, covariates={}))
