"""Written files round-trip, and a failed write leaves the existing files unchanged."""

import errno
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError
from pdbn_jax.io.atomic_write import stage_file
from pdbn_jax.io.readers import read_network, read_survey
from pdbn_jax.io.writers import write_survey, write_table

SPECIAL_NAMES = ["=1+1", "'=1+1", "''@x", "'Ohi'a", "-x", "+", "'+", "-1", "a, b", 'say "hi"', "NA", "Cladocère"]
EXISTING_FILES = {"edges.csv": "old", "posterior.nc": "old", "user.txt": "user"}


def read_directory(directory):
    return {path.name: path.is_file() and path.read_text() for path in directory.iterdir()}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).write_text(text)


def test_formulas_are_escaped(tmp_path):
    write_table(pd.DataFrame({"@a": ["=1", "-x"], "sign": ["+", "-"], "size": [-1.5, 2]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_bytes() == b"'@a,sign,size\n'=1,+,-1.5\n'-x,-,2.0\n"


def test_network_round_trip(tmp_path):
    network = Network.from_signs(
        np.eye(len(SPECIAL_NAMES), k=1) - np.eye(len(SPECIAL_NAMES), k=-1), sorted(SPECIAL_NAMES)
    )
    write_table(network.edges(), tmp_path / "edges.csv")
    assert read_network(tmp_path / "edges.csv") == network


def test_survey_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    presence = rng.choice([0, 1, np.nan], (11, 4, len(SPECIAL_NAMES)))
    presence[:, 0] = presence[3] = np.nan
    covariates = {"heat": rng.normal(size=(11, 4)), "soil": rng.choice(["clay", "=sand", ""], (11, 4))}
    survey = Survey.from_arrays(presence, species=SPECIAL_NAMES, protected=[0, 1, np.nan, 1], covariates=covariates)
    survey = replace(survey, effort=rng.random((11, 4)))
    write_survey(survey, tmp_path / "new/survey.csv")
    loaded = read_survey(tmp_path / "new/survey.csv", covariates=list(covariates), effort="effort")
    for field in ("presence", "species", "sites", "times", "protected", "covariates", "effort"):
        np.testing.assert_equal(getattr(loaded, field), getattr(survey, field))


@pytest.mark.parametrize("name", ["site", "Count", "species", "protected"])
def test_a_reserved_species_name_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match=f'reserved or duplicate column name "{name}"'):
        write_survey(Survey.from_arrays(np.eye(2), species=[name, "b"]), tmp_path / "survey.csv")


@pytest.mark.parametrize("name", ["edges.csv", "a/b"])
def test_a_full_disk_changes_nothing(tmp_path, name):
    write_files(tmp_path, EXISTING_FILES)
    with pytest.raises(InputError) as exception_info, stage_file(tmp_path / name) as staging_path:
        staging_path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert f"{tmp_path / name}: No space left" in str(exception_info.value)
    assert read_directory(tmp_path) == EXISTING_FILES


def test_errors_name_the_destination_path(tmp_path):
    with pytest.raises(InputError, match=r"out: ") as exception_info, stage_file(tmp_path / "out") as staging_path:
        write_table(pd.DataFrame(), staging_path.parent)
    assert ".pdbn-" not in str(exception_info.value)


def test_a_file_does_not_replace_a_directory(tmp_path):
    with pytest.raises(InputError, match="not a file"), stage_file(tmp_path):
        pass


def test_overlapping_writes_can_share_a_new_parent_directory(tmp_path):
    with stage_file(tmp_path / "new/a") as first_path, stage_file(tmp_path / "new/b") as second_path:
        first_path.write_text("first")
        second_path.write_text("second")
    assert read_directory(tmp_path / "new") == {"a": "first", "b": "second"}
