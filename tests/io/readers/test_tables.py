"""What wide and long tables mean, and the options that shape them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from frames import build_frame
from numpy import nan
from numpy.testing import assert_array_equal

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_survey

DATA = Path(__file__).parents[4] / "shared" / "data"
requires_data = pytest.mark.skipif(not DATA.exists(), reason="the public surveys are not here")


def test_empty_cells_of_a_wide_table_are_unobserved():
    survey = read_survey(build_frame("time,A,B 1,NA,1 2,0, 3,,"))
    assert_array_equal(survey.presence, [[[nan, 1], [0, nan], [nan, nan]]])
    assert (survey.sites, survey.n_transitions) == (("1",), 1)


def test_only_consecutive_visits_are_transitions():
    survey = read_survey(build_frame("site,time,A,B x,1,0,1 x,2,1,1 x,4,1,0 y,3,1,1 y,4,0,0 y,5,1,0 z,2,1,1"))
    assert_array_equal(survey.paired, [[1, 0, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]])


def test_one_row_for_each_animal():
    survey = read_survey(build_frame("site,time,species " + "x,1,NA " * 40 + "x,1,DM x,2, y,2,DM ,2,PP x,,PP"))
    assert survey.species == ("DM", "NA")
    assert_array_equal(survey.presence, [[[1, 1], [0, 0]], [[nan, nan], [1, 0]]])
    for note in ('"NA" was read as a species', "1 row with no species", "2 rows with no site or time"):
        assert note in " ".join(survey.notes)


def test_counts_of_one_step_combine():
    survey = read_survey(build_frame("time,species,count 1,A,NA 1,A,2 1,B,0 1,B,NA 2,A,0 2,A,0 2,B,1 2,B,0"))
    assert_array_equal(survey.presence, [[[1, nan], [0, 1]]])


def test_several_columns_name_a_site():
    frame = build_frame("bay,plot,time,A,B n,10,1,1,0 n,2,1,0,1 s,2,1,1,1 n,2,2,0,0")
    assert read_survey(frame, site=["bay", "plot"]).sites == ("n/2", "n/10", "s/2")


def test_site_spellings_are_merged_unless_they_share_a_time():
    survey = read_survey(build_frame("site,time,species NA,1,A eu,1,A EU,1,A 01,1,A 1,2,B 1,3,A"))
    assert (survey.sites, survey.n_transitions) == (("1", "EU", "NA", "eu"), 2)
    assert read_survey(build_frame("site,time,species " + "7,1,A 7,2,B " * 10 + "NA,1,A")).sites == ("7",)


@pytest.mark.parametrize("missing", ["NA", ""])
def test_a_part_of_a_site_key_may_be_missing(missing):
    frame = build_frame(f"study,plot,time,species 1,1,1,A 1,1,2,B 2,{missing},1,A 2,{missing},2,B")
    assert read_survey(frame, site=["study", "plot"]).sites == ("1/1", "2/NA")


def test_only_a_total_of_other_sites_is_excluded():
    frame = build_frame("site,time,A,B x,1,0,1 x,2,1,1 x_total,,1,2 total_removal,1,1,0 Total,1,1,1")
    assert read_survey(frame).sites == ("total_removal", "x")


def test_totals_and_metadata_are_not_species():
    frame = build_frame("time,Latitude,month,A,Long-tailed_tit,Total,SpeciesRichness 1,-51,6,1,0,1,1 2,-51,7,2,3,5,2")
    survey = read_survey(frame)
    assert survey.species == ("A", "Long-tailed_tit")
    assert '"Latitude", "month", "Total", "SpeciesRichness"' in " ".join(survey.notes)
    assert read_survey(frame, only_species=["A", "Total"]).species == ("A", "Total")
    assert read_survey(build_frame("time,species 1,A 1,B 1,Total 2,none")).presence.tolist() == [[[1, 1], [0, 0]]]


@pytest.mark.parametrize("kind", ["sum", "number of species", "number of the row"])
def test_a_derived_column_is_rejected_whatever_its_name(kind):
    frame = pd.DataFrame(np.random.default_rng(0).integers(4, size=(12, 3)), columns=[*"ABC"])
    derived = {"sum": frame.sum(axis=1), "number of species": (frame > 0).sum(axis=1), "number of the row": frame.index}
    with pytest.raises(InputError, match=f'"Z" is the {kind}.*--ignore'):
        read_survey(frame.assign(Z=derived[kind]))


def test_an_abbreviation_is_a_species_only_if_its_values_are_binary():
    assert read_survey(build_frame("time,LAT,Sum(juv) 1,0,1 2,1,1")).species == ("LAT", "Sum(juv)")
    with pytest.raises(InputError, match='"LAT", which do not look like species'):
        read_survey(build_frame("time,LAT,A,B 1,51.2,0,1 2,51.2,1,1"))


def test_species_spellings_are_merged_unless_they_share_a_visit():
    survey = read_survey(build_frame("time,species 1,Poa_annua 2,poaannua 3,Poa_annua 3,Aa 3,AA"))
    assert survey.species == ("AA", "Aa", "Poa_annua")
    assert survey.presence[0, :, 2].tolist() == [1, 1, 1]


def test_occurrence_status_gives_absences():
    frame = build_frame("time,species,count,occurrenceStatus 1,A,,present 1,B,,notDetected 2,A,,absent 2,B,3,present")
    for columns in (frame.columns, frame.columns.drop("count")):
        assert read_survey(frame[columns]).presence.tolist() == [[[1, 0], [0, 1]]]


def test_a_species_added_to_a_checklist_is_unobserved_before():
    frame = build_frame("time,species,count 1,A,0 2,A,1 2,B,0 3,A,0 3,B,2")
    assert_array_equal(read_survey(frame).presence[0, :, 1], [nan, 0, 1])
    assert_array_equal(read_survey(frame, codes={"": 0}).presence[0, :, 1], [0, 0, 1])
    assert_array_equal(read_survey(frame.drop(index=1)).presence[0, :, 1], [0, 0, 1])


def test_codes_for_counts_do_not_change_covariates():
    frame = build_frame("time,heat,kind,A,B 1,,X,X,-999.0 2,-999,X,,2a 3,2,Z,<1,0")
    codes = {"X": 1, "2a": 8, "<1": 0.5, "": 0, "-999": None}
    survey = read_survey(frame, codes=codes, covariates=["heat", "kind"])
    assert_array_equal(survey.presence, [[[1, nan], [0, 1], [1, 0]]])
    assert_array_equal(survey.covariates["heat"], [[nan, nan, 2]])
    assert survey.covariates["kind"].tolist() == [["X", "X", "Z"]]


@pytest.mark.parametrize(
    ("values", "expected"),
    [("1_1 1_2 1_1", "1_1 1_2 1_1"), ("clay Clay clay", "clay clay clay"), ("AA Aa aa", "AA Aa aa")],
)
def test_categories(values, expected):
    frame = build_frame("time,A,B 1,0,1 2,1,1 3,1,0").assign(kind=pd.Series(values.split(), dtype=object))
    assert read_survey(frame, covariates="kind").covariates["kind"].tolist() == [expected.split()]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("site,time,species x,1,A ,,B x,2,A ,,B", {}, "row 1 has no site or no time"),
        ("time,species,count 1,A,1 1,,2 2,B,1", {}, "row 1.*count with no species"),
        ("time,A,B 1,5, 2,,2 3,3,", {}, 'codes={"": 0}'),
        ("time,A,B 1,+,0 2,0,1", {}, 'codes={"\\+": 1}'),
        ("time,A,B 1,-999,0 2,0,1", {}, 'codes={"-999": None}'),
        ("time,A,B 1,9999,0 2,0,1", {}, 'codes={"9999": None}'),
        ("time,z,A,B 1,-999,1,0 2,3,0,1", {"covariates": "z"}, 'codes={"-999": None}'),
        ("time,A,B 1,1,0 2,0,1", {"codes": {"X": "yes"}}, "must be a finite number"),
        ("time,Effort,Depth(m),A,B 1,2,1,1,0 2,3,1,0,1", {}, '"Effort", "Depth.m.", which do not look like species'),
        ("time,species,seen 1,A,present 2,B,absent", {}, 'column "seen".*--count'),
        ("time,species,number 1,A,2 2,B,0", {}, 'column "number".*--count'),
        ("time,species,effort 1,A,2 1,B,2 2,,0", {}, 'column "effort".*--effort'),
        ("time,genus,species 1,Parus,major 2,Dendrocopos,major 2,Pica,pica", {}, "several genera.*--species"),
        ("species,2001,2002,family A,1,0,x B,0,1,y", {"species_rows": True}, '"family", which are not times'),
        ("species,2001,2002 A,1,0 B,0,X", {"species_rows": True}, 'column "2002", row 1: "X"'),
        ("day,month,year,A,B 1,6,2001,0,1", {"time": ["day", "month", "year"]}, "order year, month, day"),
    ],
)
def test_ambiguous_tables_are_rejected_with_the_remedy(text, options, message):
    with pytest.raises(InputError, match=message):
        read_survey(build_frame(text), **options)


@pytest.mark.parametrize("text", ["time,A,B,C,D 1,1,0,0,0 2,0,1,1,0 3,0,0,0,1", "time,species 1,A 2,B 2,C 3,D"])
def test_species_are_chosen_and_merged(text):
    survey = read_survey(build_frame(text), only_species=["AB", "C"], rename={"A": "AB", "B": "AB"})
    assert survey.species == ("AB", "C")
    assert_array_equal(survey.presence, [[[1, 0], [1, 1], [0, 0]]])
    with pytest.raises(InputError, match='Unknown species "Cc"'):
        read_survey(build_frame(text), only_species=["A", "Cc"])


def test_a_chosen_species_survives_the_filter():
    survey = read_survey(build_frame("time,species 1,A 2,A 3,B"), where="time < 3", only_species=["A", "B"])
    assert_array_equal(survey.presence, [[[1, 0], [1, 0]]])


ROWS = build_frame("time,species,note,day 1,A,,30/01/2001 2,B,,02/02/2001 1,C,4,01/03/2001 1,D,-2.5,15/03/2001")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("note != 4", "ABD"),
        ("note == '' or note > 0", "ABC"),
        ("not (-3 < note <= -2.5)", "ABC"),
        ("species in ['A', 'B'] | `note` = 4", "ABC"),
        ("(NOTE not in [4, -2.5]) & ~(time > 2)", "AB"),
        ("day < '2001-03-02'", "ABC"),
    ],
)
def test_filters(where, kept):
    assert read_survey(ROWS, where=where).species == tuple(kept)


@pytest.mark.parametrize(
    "where", ["print('run')", "note.__class__ == 1", "[x for x in note]", "note >", "1 == 1", "time > 9", "species > 1"]
)
def test_anything_else_is_not_a_filter(where, capsys):
    with pytest.raises(InputError, match="where"):
        read_survey(ROWS, where=where)
    assert not capsys.readouterr().out


def test_covariates_and_protection_follow_each_step():
    frame = build_frame("time,Protected,heat,soil,who,A,B 1,yes,-1.5,clay,Ann,0,1 2,no,,,Bo,1,1 4,1,3,sand,Bo,1,0")
    survey = read_survey(frame, covariates=["heat", "soil"], ignore="who")
    assert survey.species == ("A", "B")
    assert_array_equal(survey.protected, [[1, 0, nan, 1]])
    assert_array_equal(survey.covariates["heat"], [[-1.5, nan, nan, 3]])
    assert survey.covariates["soil"].tolist() == [["clay", "", "", "sand"]]


def test_rows_of_one_step_share_a_covariate():
    frame = build_frame("time,species,heat,soil 1,A,1,clay 1,B,2,sand 2,A,0.1,clay 2,B,0.1,clay 2,B,0.1,clay 2,B,,clay")
    assert_array_equal(read_survey(frame, covariates="heat").covariates["heat"], [[1.5, 0.1]])
    with pytest.raises(InputError, match='"sand" disagrees with row 0'):
        read_survey(frame, covariates="soil")


def test_measurements_must_be_unambiguous():
    frame = build_frame("time,A,B 1,0,1 2,1,1 3,1,0")
    assert_array_equal(
        read_survey(frame.assign(z=["1,250", "0,5", "1.000,5"]), covariates="z").covariates["z"], [[1.25, 0.5, 1000.5]]
    )
    for values, message in [(["1,250", "3", "4"], "thousands"), (["1", "2", "n.d."], "not a number")]:
        with pytest.raises(InputError, match=message):
            read_survey(frame.assign(z=values), covariates="z")


def test_effort_adds_up_over_the_dates_of_a_step():
    frame = build_frame(
        "time,species,traps 2001-03-01,A,10 2001-03-01,B,10 2001-09-01,A,5 2002-03-01,B,7 2004-01-01,B,1"
    )
    assert_array_equal(read_survey(frame, step="year", effort="traps").effort, [[15, 7, nan, 1]])
    assert_array_equal(read_survey(frame, step="year", effort="visits").effort, [[2, 1, nan, 1]])


def test_site_tables():
    frame = build_frame("plot,year,A,B x,1,0,1 x,2,1,1 y,1,1,0 y,2,0,0")
    options = {"site": "plot", "time": "year"}
    fixed = build_frame("plot,depth,soil y,3,clay z,4,sand")
    survey = read_survey(frame, site_table=fixed, **options)
    assert_array_equal(survey.covariates["depth"], [[nan, nan], [3, 3]])
    assert survey.covariates["soil"].tolist() == [["", ""], ["clay", "clay"]]
    assert list(read_survey(frame, site_table=fixed, covariates="soil", **options).covariates) == ["soil"]
    timed = read_survey(frame, site_table=build_frame("site,year,protected y,2,1 x,1,0 x,3,1"), **options)
    assert_array_equal(timed.protected, [[0, nan], [nan, 1]])
    weather = read_survey(frame, site_table=build_frame("year,rain 1,5 2,6"), **options)
    assert_array_equal(weather.covariates["rain"], [[5, 6], [5, 6]])
    with pytest.raises(InputError, match="no row of the site table matches"):
        read_survey(frame, site_table=build_frame("plot,depth z,4"), **options)


@requires_data
def test_portal():
    path, where = DATA / "portal/Portal_rodent.csv", "period > 0 and note1 != 4"
    survey = read_survey(path, site="plot", time="yr", species="species", where=where)
    rows = pd.read_csv(path, keep_default_na=False, na_values=[""], low_memory=False).query(where).dropna(subset="plot")
    wide = pd.crosstab([rows["plot"], rows.yr], rows.species.fillna("")).drop(columns="")
    assert survey.species == tuple(wide.columns)
    assert_array_equal(survey.presence[survey.visited], wide > 0)


@requires_data
def test_hakai_and_fish():
    path, site = DATA / "hakai/motile_invertebrates-surveys.csv", ["site_name", "plot_type", "plot"]
    hakai = read_survey(path, site=site, time="date", step="year", species="scientific_name")
    assert (hakai.n_transitions, np.nansum(hakai.presence)) == (315, 2231)
    assert hakai.sites == read_survey(DATA / "hakai/survey.csv").sites
    fish = read_survey(DATA / "france_fish/Comte-Presence-Absence.txt", site="OBJECTID", time="Period")
    assert (fish.n_transitions, len(fish.species)) == (3288, 32)
