"""The effects of pairs and of covariates, as tables, files and figures."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from models.field.surveys import (
    SITE_COUNT,
    SPECIES,
    TIME_COUNT,
    TRUE_EDGES,
    TRUE_NETWORK,
    build_survey,
    get_default_fit,
    simulate_presence,
)

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.evaluation import effects as effect_tables
from pdbn_jax.models.field import effects as field_effects
from pdbn_jax.report.summary import summary

NOISE = np.random.default_rng(2).normal(size=(SITE_COUNT, TIME_COUNT))
INTERVAL_COLUMNS = ["effect", "low", "high"]


@pytest.fixture(scope="module")
def covariate_fit():
    """Wet soil adds about 1.5 to each species' log-odds, and a unit of heat about −0.01."""
    is_wet, heat = NOISE > 0, 500 + 100 * NOISE[::-1]
    presence = simulate_presence(TRUE_EDGES, confounder=1.5 * (is_wet - 0.5) - 0.01 * (heat - 500))
    return pdbn.learn(build_survey(presence, covariates={"soil": np.where(is_wet, "wet", "dry"), "heat": heat}))


@pytest.fixture(scope="module")
def static_source_fit():
    """Species h is at half of the sites, and never changes within one."""
    presence = simulate_presence(TRUE_EDGES)
    presence[..., -1] = np.arange(SITE_COUNT)[:, None] % 2
    return pdbn.learn(build_survey(presence))


def test_intervals_cover_the_true_effects():
    fits = [pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, seed=seed))) for seed in range(4)]
    table = pd.concat([fit.estimate_effects() for fit in fits], ignore_index=True)
    truth = pd.Series(np.tile(2 * TRUE_NETWORK.signs[~np.eye(len(SPECIES), dtype=bool)], len(fits)))
    is_covered = truth.between(table["low"], table["high"])
    assert is_covered[truth != 0].mean() >= 0.8 and 0.9 <= is_covered[truth == 0].mean() < 1
    assert table["probability"][truth != 0].min() > 0.9 > table["probability"][truth == 0].max()


def test_each_edge_has_its_own_effect():
    source_strengths = np.array([1.2, 0, 3.5, 0, 2, 0, 2, 0])
    fit = pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, beta=source_strengths)))
    effects = fit.estimate_effects().set_index(["source", "target"])
    assert effects.loc[("a", "b"), "high"] < -effects.loc[("c", "d"), "high"]


def test_sources_and_targets_select_rows():
    fit = get_default_fit()
    expected = fit.estimate_effects().set_index(["source", "target"]).loc[[("c", "a"), ("c", "d"), ("a", "d")]]
    pd.testing.assert_frame_equal(fit.estimate_effects(["c", "a"], ["a", "d"]), expected.reset_index())
    with pytest.raises(pdbn.InputError, match='Unknown species "z"'):
        fit.estimate_effects("z")


def test_pairs_that_a_large_fit_does_not_store_are_computed_on_demand(monkeypatch):
    monkeypatch.setattr(field_effects, "MAX_STORED_PAIRS", 3 * len(SPECIES))
    fit = pdbn.learn(get_default_fit().survey)
    assert len(fit.predictor_state["pair_keys"]) == 3 * len(SPECIES)
    expected = get_default_fit().estimate_effects()[INTERVAL_COLUMNS]
    np.testing.assert_allclose(fit.estimate_effects()[INTERVAL_COLUMNS], expected, atol=0.02)


def test_a_source_that_never_changes_within_a_site_is_not_estimable(static_source_fit):
    assert static_source_fit.estimate_effects("h")[INTERVAL_COLUMNS].isna().all(axis=None)
    assert static_source_fit.estimate_effects("a", list("bcdefg"))["effect"].notna().all()


def test_a_what_if_run_is_wide_where_the_effect_is_not_estimable(static_source_fit):
    unknown, known = (static_source_fit.what_if(remove=name, steps=2, draws=60) for name in "hb")
    widths = [
        (run.occupancy["difference_high"] - run.occupancy["difference_low"])[list("aceg")] for run in (unknown, known)
    ]
    assert widths[0].mean() > 0.2 and widths[1].mean() < 0.1
    assert 'The effect of "h" is not estimable for "a"' in repr(unknown)


def test_covariate_effects_are_in_the_units_of_the_survey(covariate_fit):
    table = covariate_fit.estimate_covariate_effects()
    assert table["species"].tolist() == [*SPECIES] * 2
    means = table.groupby("covariate")["effect"].mean().to_dict()
    assert means == pytest.approx({"soil = wet vs dry": 1.5, "heat": -0.01}, rel=0.2)
    assert (table["low"] * table["high"] > 0).all()


def test_a_what_if_run_sets_covariates(covariate_fit):
    def compute_difference(**covariates):
        return covariate_fit.what_if(covariates=covariates, steps=2, draws=5).occupancy["difference"]

    assert compute_difference(soil="wet").min() > 0.03 and compute_difference(soil="dry").max() < -0.03
    assert compute_difference(heat=700).max() < -0.1


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        ({"hat": 1}, 'Did you mean "heat"'),
        ({"soil": "damp"}, 'Unknown value of "soil" "damp"'),
        ({"heat": "high"}, "must be a number"),
        ({"heat": 5000}, "within its range"),
        (["heat"], "must be a mapping"),
    ],
)
def test_invalid_covariate_values_are_rejected(covariate_fit, covariates, message):
    with pytest.raises(pdbn.InputError, match=message):
        covariate_fit.what_if(covariates=covariates)


def test_effects_are_saved_and_plotted(covariate_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    covariate_fit.save("fit")
    loaded, expected = pdbn.load("fit"), covariate_fit.estimate_effects()
    pd.testing.assert_frame_equal(loaded.estimate_effects(), expected)
    saved = pd.read_csv("fit/effects.csv").sort_values(["source", "target"])
    np.testing.assert_allclose(saved[INTERVAL_COLUMNS], expected[INTERVAL_COLUMNS], atol=1e-6)
    pd.testing.assert_frame_equal(pd.read_csv("fit/covariate_effects.csv"), loaded.estimate_covariate_effects())
    assert run(["plot", "fit", "--figure", "covariate_effects", "--out", "covariates.svg"]) == 0
    assert "soil = wet vs dry: a" in (tmp_path / "covariates.svg").read_text()
    assert run(["predict", "fit", "--set", "heat=600", "--draws", "2", "--steps", "1", "--plot", "paths.svg"]) == 0
    assert "with heat = 600" in (tmp_path / "paths.svg").read_text()


def test_a_large_network_saves_only_its_most_probable_pairs(monkeypatch):
    monkeypatch.setattr(effect_tables, "MAX_SAVED_PAIRS", 6)
    table = effect_tables.build_effect_table(get_default_fit())
    assert len(table) == 6 and {*zip(table["source"][:4], table["target"][:4])} == {edge[:2] for edge in TRUE_EDGES}


def test_the_forest_plot_and_the_summary_show_the_intervals():
    fit = get_default_fit()
    ax = fit.plot("effects", ax=Figure().subplots())
    assert len(ax.get_yticklabels()) == len(TRUE_EDGES)
    for label, segment in zip(ax.get_yticklabels(), ax.collections[0].get_segments()):
        row = fit.estimate_effects(*label.get_text().split(" → ")).iloc[0]
        assert segment[:, 0].tolist() == [row["low"], row["high"]]
        assert f"effect {row['effect']:+.2f} ({row['low']:+.2f} to {row['high']:+.2f})" in summary(fit)
    empty_fit = replace(fit, network=pdbn.Network.from_edges([], SPECIES))
    assert "No edge was selected" in empty_fit.plot("effects", ax=Figure().subplots()).get_title()
    with pytest.raises(pdbn.InputError, match="no covariate"):
        fit.plot("covariate_effects")
