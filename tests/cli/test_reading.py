"""The reading options on the command line, and forecasts from newly read surveys."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from frames import build_frame

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.evaluation.forecasting import align_species

SPECIES = ["crab", "kelp", "snail"]


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    presence = rng.random((20, 12, 3)) < rng.choice([0.15, 0.85], (20, 1, 3))
    return pdbn.learn(pdbn.Survey.from_arrays(presence, species=SPECIES))


def test_predict_reuses_the_saved_options_for_a_single_visit(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "plot,y,m,taxon,n\n"
    Path("old.csv").write_text(f"{header}1,2001,12,crab,X\n1,2001,12,weed,2\n1,2003,1,snail,1\n1,2003,1,crab,-9\n")
    Path("sites.csv").write_text("plot,depth\n1,4\n")
    surveys = []

    def learn(survey, **_):
        surveys.append(survey)
        return replace(fit, survey=survey)

    monkeypatch.setattr(pdbn, "learn", learn)
    options = "--site plot --time y --time m --species taxon --count n --step year --year-start 7 --rename weed=kelp"
    options += f" --codes X=1 --codes -9=None --site-table {shlex.quote(str(tmp_path / 'sites.csv'))}"
    assert run(shlex.split(f"learn old.csv --out fit {options}")) == 0
    np.testing.assert_array_equal(surveys[0].presence, [[[1, 1, 0], [np.nan, 0, 1]]])
    loaded = pdbn.load("fit").survey
    assert loaded.reading == surveys[0].reading
    assert "sites.csv" not in repr(loaded.reading)

    Path("new.csv").write_text(f"{header}1,2010,2,Crab,X\n")
    assert run(["predict", "fit", "new.csv", "--out", "next.csv"]) == 0
    forecast = pd.read_csv("next.csv")[["last_visit", "species", "present"]].to_numpy().tolist()
    assert forecast == [[2009, "crab", 1], [2009, "kelp", 0], [2009, "snail", 0]]
    assert pdbn.read_survey("new.csv", like=loaded).covariates["depth"].tolist() == [[4]]

    pdbn.write_survey(loaded, "tidy.csv")
    np.testing.assert_array_equal(pdbn.read_survey("tidy.csv", like=loaded).presence, loaded.presence)


def test_a_survey_read_with_visits_needs_them_again():
    records = build_frame("time,species 1,A 2,B")
    survey = pdbn.read_survey(records, visits=build_frame("time 1 2 3"))
    with pytest.raises(pdbn.InputError, match="--visits"):
        pdbn.read_survey(records, like=survey)


def test_a_fitted_species_with_no_row_is_absent_only_in_a_long_table(fit):
    for text, expected in [("time,species 1,crab 2,snail", 0), ("time,crab,snail 1,1,0 2,0,1", np.nan)]:
        aligned, _ = align_species(fit, pdbn.read_survey(build_frame(text)))
        np.testing.assert_array_equal(aligned.presence[0, :, 1], [expected] * 2)


def test_default_site_names_inherit_effects_only_in_a_continuation(fit):
    other = pdbn.Survey.from_arrays(1 - fit.survey.presence, species=SPECIES)
    renamed = replace(other, sites=tuple(f"new {name}" for name in other.sites))
    np.testing.assert_array_equal(fit.predict(other), fit.predict(renamed))
    assert not np.allclose(fit.predict(other), fit.predict(replace(other, site_namespace=None)))
    continuation = pdbn.Survey.from_arrays(fit.survey.presence, species=SPECIES)
    np.testing.assert_array_equal(fit.predict(continuation), fit.predict(fit.survey))
