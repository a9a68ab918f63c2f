"""A survey round-trips through every text dialect, and a corrupted file raises only InputError."""

import csv
import io
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pdbn_jax as pdbn

NAMES = ["Ulva", "=1+1", "<script>", "Cladocère", "1", "NA", "a, b", "c;d", "Fucus sp.", 'the "red" one', "d'Urville"]
SITES = ["north", "plot 2", "plot 10", "Île", "bay, east"]
SPELLINGS = [("0", "1"), ("0", "17"), ("FALSE", "TRUE"), ("no", "yes"), ("0,0", "2,5")]
FRAGMENTS = [b"", b"\0", b'"', b",", b";", b"\t", b" ", b"\n", b"\r", b"-", b"\xff", b"NA", b"inf", b"1e999", b"9" * 20]

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@dataclass
class SurveyFile:
    """A file's bytes, and the survey that they hold."""

    data: bytes
    sites: list[str]
    species: list[str]
    presence: np.ndarray
    depth: np.ndarray


@st.composite
def generate_files(draw):
    sites = draw(st.lists(st.sampled_from(SITES), min_size=1, max_size=3, unique=True))
    species = draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=4, unique=True))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = len(sites), draw(st.integers(3, 5))
    presence = rng.choice([0, 1, np.nan], (*shape, len(species)), p=[0.4, 0.4, 0.2])
    presence[0, :3] = rng.integers(2, size=(3, len(species)))  # these fix the step
    presence[0, 0, 0] = 0  # with no zero, empty cells are ambiguous
    depth = rng.choice([-1.5, 0, 12.25, np.nan], shape)
    visited = rng.random(shape) < 0.8
    visited[:, 0] = visited[0] = True
    presence[~visited] = depth[~visited] = np.nan

    spelling, missing = draw(st.sampled_from(SPELLINGS)), draw(st.sampled_from(["", "NA"]))
    first, is_long = draw(st.sampled_from([1, 8, 1977])), draw(st.booleans())
    rows = []
    for site, time in np.argwhere(visited):
        visit = [sites[site], first + time, missing if np.isnan(depth[site, time]) else depth[site, time]]
        states = [missing if np.isnan(state) else spelling[int(state)] for state in presence[site, time]]
        rows += [[*visit, *record] for record in zip(species, states)] if is_long else [visit + states]

    text = io.StringIO()
    csv.writer(
        text,
        delimiter=draw(st.sampled_from(",;\t |")),
        lineterminator=draw(st.sampled_from(["\n", "\r\n"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])),
    ).writerows(
        [["site", "time", "depth", *(["species", "count"] if is_long else species)], *draw(st.permutations(rows))]
    )
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return SurveyFile(text.getvalue().encode(encoding), sites, species, presence, depth)


@pytest.fixture(scope="module")
def read_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("properties") / "survey.csv"

    def read_bytes(data):
        path.write_bytes(data)
        return pdbn.read_survey(path, covariates="depth")

    return read_bytes


@seeded
@given(generate_files())
def test_a_survey_reads_back_equal(read_bytes, survey_file):
    survey = read_bytes(survey_file.data)
    assert (sorted(survey.sites), sorted(survey.species)) == (sorted(survey_file.sites), sorted(survey_file.species))
    sites = [survey.sites.index(name) for name in survey_file.sites]
    species = [survey.species.index(name) for name in survey_file.species]
    np.testing.assert_array_equal(survey.presence[sites][..., species], survey_file.presence)
    np.testing.assert_array_equal(survey.covariates["depth"][sites], survey_file.depth)


@seeded
@given(generate_files(), st.data())
def test_a_damaged_file_gives_a_survey_or_an_input_error(read_bytes, survey_file, data):
    damaged = bytearray(survey_file.data)
    for _ in range(data.draw(st.integers(1, 3))):
        start, length = data.draw(st.integers(0, len(damaged))), data.draw(st.sampled_from([0, 1, 2, 10, 10_000]))
        damaged[start : start + length] = data.draw(st.sampled_from(FRAGMENTS) | st.binary(max_size=3))
    try:
        survey = read_bytes(damaged)
    except pdbn.InputError as error:
        assert "survey.csv" in str(error)
    else:
        assert survey.presence.shape == (len(survey.sites), len(survey.times), len(survey.species))
        assert survey.n_transitions > 0
