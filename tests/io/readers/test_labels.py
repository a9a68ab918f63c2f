"""Labels that resemble totals, metadata or absences, and names that only look like them."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from frames import build_frame
from numpy.testing import assert_array_equal

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_survey

COUNTS = np.random.default_rng(0).poisson(1.5, (4, 6, 3))


def build_table(last_site, last_counts, layout="wide"):
    index = pd.MultiIndex.from_product([["a", "b", "c", last_site], range(6)], names=["site", "time"])
    wide = pd.DataFrame(np.vstack([*COUNTS[:3], last_counts]), index, pd.Index([*"ABC"], name="species"))
    return (wide if layout == "wide" else wide.stack().rename("count")).reset_index()


@pytest.mark.parametrize("layout", ["wide", "long"])
@pytest.mark.parametrize("label", ["Total", "SUM", "Mean", "Average", "All", "Total for year"])
def test_the_counts_decide_whether_a_label_is_a_site(label, layout):
    survey = read_survey(build_table(label, COUNTS[3], layout))
    assert_array_equal(survey.presence[survey.sites.index(label)], COUNTS[3] > 0)
    aggregate = COUNTS[:3].mean(0).round(1) if label in ("Mean", "Average") else COUNTS[:3].sum(0)
    survey = read_survey(build_table(label, aggregate, layout), where="site != 'a'")
    assert survey.sites == ("b", "c")
    assert f'"{label}"' in " ".join(survey.notes)


def test_a_total_that_disagrees_is_an_error_until_it_is_filtered():
    table = build_table("Total", COUNTS.sum(0))
    with pytest.raises(InputError, match=r'"Total" may be a site or a total.*--where'):
        read_survey(table)
    assert read_survey(table, where="site != 'Total'").sites == ("a", "b", "c")


def test_a_site_named_total_is_kept_in_a_forecast_and_in_a_table_of_visits():
    table = build_table("Total", COUNTS[3], "long")
    assert "Total" in read_survey(table[table["time"] == 5], like=read_survey(table)).sites
    table["id"] = table["site"] + table["time"].astype(str)
    visits = table[["id", "site", "time"]].drop_duplicates()
    assert "Total" in read_survey(table, visits=visits).sites
    assert "Total" in read_survey(table.drop(columns=["site", "time"]), visits=visits, sample="id").sites


@pytest.mark.parametrize("mark", ['"', "''", "”", "〃", "Ditto", "#N/A"])
@pytest.mark.parametrize("column", ["site", "species"])
def test_a_ditto_mark_or_a_failed_lookup_is_not_a_name(column, mark):
    table = build_frame("site,time,species x,1,A x,2,B x,3,B")
    table.loc[2, column] = mark
    with pytest.raises(InputError, match=f'column "{column}".*(ditto mark|failed lookup)'):
        read_survey(table)


@pytest.mark.parametrize("name", ["lat_dd", "Longitude_WGS84", "effort_hours", "Depth_m", "SppRich", "x"])
def test_metadata_is_a_species_only_by_the_advised_option(name):
    table = build_frame(f"site,time,A,B,{name} x,1,1,0,51 x,2,0,1,51")
    with pytest.raises(InputError, match=f'"{name}", which do not look like species.*--rename NAME=NAME'):
        read_survey(table)
    assert read_survey(table, rename={name: name}).species == ("A", "B", name)


def test_x_is_a_species_unless_it_holds_row_names():
    assert read_survey(build_frame("time,X,Y 1,7,0 2,3,4")).species == ("X", "Y")
    with pytest.raises(InputError, match='"X", which do not look like species'):
        read_survey(build_frame("X,time,A,B 7,1,1,0 3,2,0,4"))


def test_an_unidentified_animal_is_a_species_and_an_empty_catch_is_not():
    table = pd.DataFrame({"time": [1, 2, 3], "species": ["Fox", "No ID", "No fish caught"]})
    assert read_survey(table).species == ("Fox", "No ID")


def test_a_missing_epithet_is_not_part_of_a_name():
    table = build_frame("time,genus,epithet 1,Poa,annua 2,Carex,NA 3,NA,NA")
    assert read_survey(table, species=["genus", "epithet"]).species == ("Carex", "Poa annua")


@pytest.mark.parametrize(
    ("name", "value"), [("density", 0), ("observed", "FALSE"), ("PA", "A"), ("result", "not_detected")]
)
def test_an_absence_in_an_unnamed_column_is_an_error(name, value):
    with pytest.raises(InputError, match=f'column "{name}".*marks an absence'):
        read_survey(build_frame(f"time,species,{name} 1,A,1 2,B,{value}"))


@pytest.mark.parametrize("name", ["plot_number", "effort_distance_km"])
def test_a_zero_in_an_unrelated_column_is_not_an_absence(name):
    assert read_survey(build_frame(f"time,species,{name} 1,A,1 2,B,0")).presence.tolist() == [[[1, 0], [0, 1]]]


def test_zero_trap_nights_need_the_effort_option():
    with pytest.raises(InputError, match=r'"trap_nights".*--effort'):
        read_survey(build_frame("time,trap_nights,species,count 1,2,A,1 2,0,B,0"))


def test_an_empty_or_zero_count_never_erases_a_presence():
    table = build_frame("time,species,occurrence_status,count 1,A,present, 1,B,absent, 2,B,present,2")
    assert read_survey(table, codes={"": 0}).presence.tolist() == [[[1, 0], [0, 1]]]
    with pytest.raises(InputError, match="contradicts"):
        read_survey(build_frame("time,species,occurrenceStatus,count 1,A,present,0 2,B,present,2"))
    with pytest.raises(InputError, match=r"'=1'\) if present"):
        read_survey(table.drop(columns="occurrence_status"))


def test_text_merged_across_species_fills_each_but_a_group_header_does_not(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["site", "time", "Algae"], [None, None, "A", "B"], ["x", 1, "X"], ["x", 2, None, "X"]]:
        workbook.active.append(row)
    for cell_range in ["A1:A2", "B1:B2", "C1:D1", "C3:D3"]:
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "survey.xlsx")
    assert read_survey(tmp_path / "survey.xlsx", codes={"X": 1, "": 0}).presence.tolist() == [[[1, 1], [0, 1]]]


def test_a_truncated_last_row_is_not_a_footnote(tmp_path):
    (tmp_path / "survey.csv").write_text("site,time,A,B\nplot 1,1,1,0\nplot 1,2,1,1\nplot 1\n")
    with pytest.raises(InputError, match="row 4 has 1 cell"):
        read_survey(tmp_path / "survey.csv")
