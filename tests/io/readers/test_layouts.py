"""A seeded survey round-trips through every layout, counts included."""

import numpy as np
import pandas as pd
import pytest

from pdbn_jax.io.readers import read_survey

SITES, YEARS = ("bay/1", "bay/2", "cape/1"), (1998, 1999, 2000, 2001)
SPECIES = ("Dendrocopos major", "Parus major", "Pica pica")


def generate_counts(rng):
    """Return counts shaped (sites, times, species), with unvisited steps and a visit that found nothing."""
    counts = rng.choice([0, 0, 1, 2.5, 40], (len(SITES), len(YEARS), len(SPECIES)))
    counts[1:, 1:][rng.random((len(SITES) - 1, len(YEARS) - 1)) < 0.3] = np.nan
    counts[0, 0], counts[0, 1] = [1, 2, 7], 0
    return counts


def build_layouts(counts, rng):
    """Return each layout's table, or its sheets by name, and the options that read it."""
    index = pd.MultiIndex.from_product([SITES, YEARS], names=["site", "time"])
    full = pd.DataFrame(counts.reshape(len(index), -1), index, SPECIES)
    wide = full.dropna().reset_index().sample(frac=1, random_state=rng)
    long = wide.melt(["site", "time"], var_name="species", value_name="count")
    detections, visits = long[long["count"] > 0], wide[["site", "time"]]
    by_species = full.rename_axis(columns="species").stack().unstack("time").reset_index()
    coded = wide.astype(object).replace({0: "", 2.5: "2a"})

    def add_sample(frame):
        return frame.assign(event=frame["site"] + "@" + frame["time"].astype(str))

    def split_sheets(frame):
        return {str(year): part.drop(columns="time") for year, part in frame.groupby("time")}

    def split_column(frame, name, separator, parts):
        return frame.drop(columns=name).join(frame[name].str.split(separator, expand=True).set_axis(parts, axis=1))

    sample_options = {"visits": add_sample(visits), "sample": "event"}
    by_sample = add_sample(wide).set_index("event")[list(SPECIES)].T.rename_axis("taxon").reset_index()
    winter_dates = [rng.choice([f"{year}-12-30", f"{year + 1}-01-02"]) for year in wide["time"]]
    return {
        "wide": (wide, {}),
        "long": (long, {}),
        "split counts": (pd.concat([long.assign(count=long["count"] / 2)] * 2), {}),
        "visits": (detections, {"visits": visits}),
        "samples": (add_sample(detections).drop(columns=["site", "time"]), sample_options),
        "wide samples": (add_sample(wide).drop(columns=["site", "time"]), sample_options),
        "species rows": (by_species, {"species_rows": True}),
        "sample columns": (by_sample, {"species_rows": True, **sample_options}),
        "wide sheets": (split_sheets(wide), {"sheet": list(YEARS)}),
        "long sheets": (split_sheets(long), {"sheet": list(YEARS)}),
        "site parts": (split_column(wide, "site", "/", ["shore", "plot"]), {"site": ["shore", "plot"]}),
        "name parts": (split_column(long, "species", " ", ["genus", "epithet"]), {"species": ["genus", "epithet"]}),
        "date parts": (wide.assign(m=rng.choice([6, "Jul"]), d=15), {"time": ["time", "m", "d"], "step": "year"}),
        "winters": (wide.assign(time=winter_dates), {"step": "year", "year_start": 7}),
        "codes": (coded, {"codes": {"": 0, "2a": 2.5}}),
        "zero effort": (full.assign(e=full.notna().all(axis=1) * 3).fillna(0).reset_index(), {"effort": "e"}),
        "totals": (wide.assign(Total=wide[list(SPECIES)].sum(axis=1)), {}),
    }


def write_layout(table, container, directory):
    if isinstance(table, dict) or container == "xlsx":
        with pd.ExcelWriter(directory / "survey.xlsx") as workbook:
            for name, frame in (table if isinstance(table, dict) else {"data": table}).items():
                frame.to_excel(workbook, sheet_name=name, index=False)
        return directory / "survey.xlsx"
    if container == "csv":
        table.to_csv(directory / "survey.csv", index=False)
        return directory / "survey.csv"
    return table


@pytest.mark.parametrize(("seed", "container"), list(enumerate(["frame", "csv", "xlsx", "frame", "csv"])))
def test_every_layout_round_trips(seed, container, tmp_path, monkeypatch):
    monkeypatch.setattr("pdbn_jax.io.readers.survey.reduce_to_presence", np.asarray)
    rng = np.random.default_rng(seed)
    counts = generate_counts(rng)
    for name, (table, options) in build_layouts(counts, rng).items():
        source = write_layout(table, container, tmp_path)
        survey = read_survey(source, **options)
        inherited = read_survey(source, like=survey, visits=options.get("visits"))
        for actual in (survey, inherited):
            assert (actual.sites, actual.times, actual.species) == (SITES, tuple(map(str, YEARS)), SPECIES), name
            np.testing.assert_array_equal(actual.presence, counts, err_msg=name)
