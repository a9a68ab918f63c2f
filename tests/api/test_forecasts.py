"""Forecasts and what-if scenarios, against closed forms."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.evaluation.model_draws import draw_models
from pdbn_jax.evaluation.scenarios import extend_survey

THETA = {"epsilon": 0.4, "rho_plus": 0.8, "rho_minus": 0.6, "mu": 0.7}
TRUE_NETWORK = pdbn.Network.from_edges(
    [("grass", "vole", "+"), ("vole", "owl", "+"), ("grass", "moss", "-")], ["vole", "grass", "owl", "moss"]
)


@pytest.fixture(scope="module")
def survey():
    return pdbn.simulate(TRUE_NETWORK, THETA, model="foodweb", times=12, sites=40, protected=np.arange(12) < 5)


@pytest.fixture(scope="module")
def fit(survey):
    fit = pdbn.learn(survey, model="foodweb", edge_penalty=5, restarts=3)
    assert fit.network == TRUE_NETWORK
    return fit


@pytest.fixture(scope="module")
def fixed_network_fit(survey):
    """A fit in which the knowledge determines the network, so that every edge probability is 0 or 1."""
    true_edges = set(TRUE_NETWORK.edges().itertuples(index=False, name=None))
    all_edges = {(*pair, sign) for pair in itertools.permutations(TRUE_NETWORK.species, 2) for sign in "+-"}
    knowledge = pdbn.Knowledge(required=sorted(true_edges), forbidden=sorted(all_edges - true_edges))
    return pdbn.learn(survey, model="foodweb", edge_penalty=5, restarts=1, knowledge=knowledge)


def replace_presence(survey, index, value):
    presence = survey.presence.copy()
    presence[index] = value
    return replace(survey, presence=presence)


def test_forecasts_multiply_to_the_likelihood(fit, survey):
    probabilities = fit.predict(survey)
    assert np.log(np.where(survey.presence[:, 1:], probabilities, 1 - probabilities)).sum() == pytest.approx(
        fit.log_likelihood
    )


def test_species_are_matched_by_name(fit, survey):
    reversed_survey = replace(survey, presence=survey.presence[..., ::-1], species=survey.species[::-1])
    assert np.array_equal(fit.predict(reversed_survey), fit.predict(survey)[..., ::-1])
    subset_survey = replace(survey, presence=survey.presence[..., 1:], species=survey.species[1:])
    assert np.array_equal(fit.predict(subset_survey), fit.predict(replace_presence(survey, (..., 0), np.nan))[..., 1:])
    with pytest.raises(pdbn.InputError, match='Did you mean "moss"'):
        fit.predict(replace(survey, species=("vole", "grass", "owl", "mos")))


def test_default_names_are_matched_by_index(fit, survey):
    unnamed_survey = pdbn.Survey.from_arrays(survey.presence, protected=survey.protected)
    assert np.array_equal(fit.predict(unnamed_survey), fit.predict(survey))
    tiled_survey = pdbn.Survey.from_arrays(np.tile(survey.presence, 3))
    tiled_fit = replace(fit, survey=tiled_survey, network=pdbn.Network(tiled_survey.species, TRUE_NETWORK.links))
    assert np.array_equal(
        tiled_fit.predict(unnamed_survey),
        tiled_fit.predict(
            replace_presence(replace(tiled_survey, protected=survey.protected), (..., slice(4, None)), np.nan)
        )[..., :4],
    )


def test_missing_states_are_imputed_from_earlier_times_only(fit, survey):
    incomplete_survey = replace_presence(replace_presence(survey, np.s_[:, :2, 1], np.nan), np.s_[0, 3], np.nan)
    early_forecasts = [
        fit.predict(replace_presence(incomplete_survey, np.s_[:, 5:], later_state))[:, :5] for later_state in (0, 1)
    ]
    assert np.array_equal(*early_forecasts, equal_nan=True)
    assert np.argwhere(np.isnan(early_forecasts[0]).any(-1)).tolist() == [[0, 3]]


def test_forecast_starts_from_the_last_visit_to_each_site(fit, survey):
    table = fit.forecast(replace_presence(replace_presence(survey, np.s_[0, 4:], np.nan), 1, np.nan)).set_index("site")
    assert table.loc["1", "probability"].tolist() == fit.predict(survey)[0, 3].tolist()
    assert table.loc[["1", "3"], "last_visit"].unique().tolist() == ["4", "12"]
    assert "2" not in table.index


def test_future_times_repeat_the_last_covariates_and_continue_the_season():
    survey = pdbn.Survey.from_arrays(np.ones((3, 2)), covariates={"depth": [1, 2, np.nan], "bed": ["", "mud", ""]})
    future = extend_survey(replace(survey, season=np.array([0.5, 0.75, 0])), 2)
    assert future.covariates["depth"].tolist() == [[1, 2, 2, 2, 2]]
    assert future.covariates["bed"].tolist() == [["", *["mud"] * 4]]
    assert future.season.tolist() == [0.5, 0.75, 0, 0.25, 0.5]


def test_removal_matches_a_two_state_chain(fixed_network_fit):
    exact_fit = replace(fixed_network_fit, parameters=THETA, standard_errors={})
    table = exact_fit.what_if(remove="grass", steps=3, draws=20).persistence
    colonisation, moss_survival = THETA["mu"] * THETA["epsilon"], THETA["mu"]
    for species, survival in {"vole": 0, "moss": moss_survival}.items():
        transition_matrix = np.linalg.matrix_power([[1 - colonisation, colonisation], [1 - survival, survival]], 3)
        assert table.loc[species, "scenario"] == pytest.approx(transition_matrix[1, 1], abs=0.005)
    assert table.loc["grass", "scenario"] == 0
    assert not exact_fit.what_if(remove="owl", draws=2).persistence.drop("owl").filter(like="difference").any(axis=None)


def test_intervals_reflect_the_standard_errors(fixed_network_fit):
    grass = fixed_network_fit.what_if(protect=True, steps=1, draws=300).persistence.loc["grass"]
    mu, standard_error = fixed_network_fit.parameters["mu"], fixed_network_fit.standard_errors["mu"]
    assert grass["scenario"] == 1
    assert [grass["baseline_low"], grass["baseline_high"]] == pytest.approx(
        mu + np.array([-2, 2]) * standard_error, abs=standard_error / 2
    )


def test_sampled_edge_frequencies_match_the_edge_probabilities(fit):
    edges = replace(
        fit.probabilities, links=np.array([[0, 1, 0], [2, 1, 0], [0, 1, 1]]), values=np.array([0.5, 1, 0.3])
    )
    samples = draw_models(replace(fit, probabilities=edges), 1000, np.random.default_rng(0))
    signs = np.array([network.signs for network, _ in samples])
    frequencies = [(signs[:, source, 1] == sign).mean() for source, sign in [(0, 1), (2, 1), (0, -1)]]
    assert frequencies == pytest.approx(edges.values, abs=0.05)


def test_what_if_is_seeded_and_restricted_to_its_sites(fit, survey):
    first, repeated, reseeded = (fit.what_if(protect=True, sites="7", draws=5, seed=seed) for seed in (0, 0, 1))
    assert first.occupancy.equals(repeated.occupancy)
    assert not first.occupancy.equals(reseeded.occupancy)
    assert first.persistence["baseline"].notna().tolist() == survey.presence[6, -1].tolist()
    assert "at 1 site, with protection" in repr(first)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"remove": "volle"}, 'Did you mean "vole"'),
        ({"sites": ["moor"]}, "Unknown site"),
        ({"sites": []}, "empty"),
        ({"protect": "7"}, "name sites in"),
        ({"steps": 0}, "steps must be an integer >= 1, got 0"),
    ],
)
def test_invalid_scenarios_are_rejected(fit, options, message):
    with pytest.raises(pdbn.InputError, match=message):
        fit.what_if(**options)


@pytest.mark.parametrize("protected", [None, np.ones((40, 12))])
def test_protect_is_rejected_if_protection_never_varied(fit, survey, protected):
    with pytest.raises(pdbn.InputError, match="cannot know what protection does"):
        replace(fit, survey=replace(survey, protected=protected)).what_if(protect=True)


def test_a_count_model_has_no_effects_and_can_set_protection_as_a_covariate(fit):
    with pytest.raises(pdbn.InputError, match='Use model="field"'):
        fit.estimate_effects()
    expected, actual = (
        fit.what_if(draws=2, **options) for options in ({"protect": True}, {"covariates": {"protected": 1}})
    )
    assert actual.occupancy.equals(expected.occupancy) and actual.occupancy["difference"].any()


def test_the_predict_command(fit, survey, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    survey = replace(survey, covariates={"depth": np.full((40, 12), -3.0)})
    pdbn.write_survey(survey, "survey.csv")
    replace(fit, survey=survey).save("fit")

    def run_predict(options):
        return run(["predict", "fit", "survey.csv", *options.split()])

    assert run_predict("--out next.csv") == 0
    assert pd.read_csv("next.csv")["probability"].to_numpy() == pytest.approx(fit.forecast()["probability"])
    assert run_predict("--remove vole --no-protect --at 1 --at 2 --draws 5 --out what-if.csv") == 0
    assert '"vole" removed and no protection' in capsys.readouterr().out
    assert pd.read_csv("what-if.csv")["species"].tolist() == [*survey.species]
    assert run_predict("--out survey.csv") == run_predict("--out fit/edges.csv") == run_predict("--remove fox") == 2


def test_removal_at_all_sites_is_not_treated_as_a_time_effect():
    network = pdbn.Network.from_edges([("a", "b", "+")], "abc")
    survey = pdbn.simulate(
        network, {"beta": 2, "baseline_sd": 0.3, "persistence_sd": 0.3}, model="field", times=30, sites=80
    )
    difference = pdbn.learn(survey).what_if(remove="a", steps=1, draws=10).persistence["difference"]
    assert difference["b"] < -0.1
    assert abs(difference["c"]) < 0.01
