"""A saved fit round-trips, a failed save changes nothing, and a corrupt result is rejected."""

import errno
import json
import os
from dataclasses import fields, replace
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import simulated

import pdbn_jax as pdbn


@pytest.fixture(scope="module")
def fit():
    """A fit with missing cells and names that need escaping. Every site is protected, so mu is unidentified."""
    survey = pdbn.Survey.from_arrays(
        simulated(missing=0.2)[0].presence[:, 15:],
        protected=np.ones(15),
        covariates={"depth": np.arange(15), "tide": ["low", "high", None] * 5},
        species=["=1+1", "Cladocère", "a, b", "NA", "1", "<script>"],
    )
    return pdbn.learn(survey, model="foodweb", edge_penalty=0.5, restarts=2)


def test_round_trip(fit, tmp_path):
    fit.save(tmp_path)
    loaded = pdbn.load(tmp_path)
    for field in fields(fit.survey):
        np.testing.assert_equal(getattr(loaded.survey, field.name), getattr(fit.survey, field.name), field.name)
    pd.testing.assert_frame_equal(loaded.history, fit.history)
    assert loaded.network == fit.network == pdbn.read_network(tmp_path / "edges.csv").over(fit.survey.species)
    for name in ("parameters", "standard_errors", "log_likelihood", "objective", "status", "options", "notes"):
        np.testing.assert_equal(getattr(loaded, name), getattr(fit, name))


def test_the_summary_is_strict_json(fit, tmp_path):
    fit.save(tmp_path)
    summary = json.loads((tmp_path / "fit.json").read_bytes(), parse_constant=pytest.fail)
    assert summary["parameters"]["mu"] is None
    assert summary.keys() >= {"format_version", "species", "n_transitions", "model", "status", "proven_optimal"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("fit.json", "{", "damaged"),
        ("fit.json", "[]", "damaged"),
        ("fit.json", '{"format_version": 999}', "Upgrade"),
        ("fit.json", '{"format_version": "one"}', "damaged"),
        ("fit.json", '{"format_version": 1}', "damaged"),
        ("arrays.npz", "", "arrays.npz"),
    ],
)
def test_a_corrupt_file_raises_input_error(fit, tmp_path, name, content, message):
    fit.save(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.load(tmp_path)


@pytest.mark.parametrize("overrides", [{"species": ["one"]}, {"status": "fine"}, {"parameters": {"mu": "high"}}])
def test_an_inconsistent_summary_raises_input_error(fit, tmp_path, overrides):
    fit.save(tmp_path)
    (tmp_path / "fit.json").write_text(json.dumps(json.loads((tmp_path / "fit.json").read_bytes()) | overrides))
    with pytest.raises(pdbn.InputError, match="damaged"):
        pdbn.load(tmp_path)


def test_only_derived_files_are_optional(fit, tmp_path):
    fit.save(tmp_path)
    (tmp_path / "edges.csv").unlink()
    (tmp_path / "report.html").unlink()
    assert pdbn.load(tmp_path).network == fit.network
    (tmp_path / "arrays.npz").unlink()
    with pytest.raises(pdbn.InputError, match=r"arrays\.npz"):
        pdbn.load(tmp_path)


@pytest.mark.parametrize("has_previous_result", [False, True])
@pytest.mark.parametrize(
    ("injected_error", "expected_type"),
    [(OSError(errno.ENOSPC, "No space left on device"), pdbn.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_save_that_fails_at_any_step_changes_nothing(
    fit, tmp_path, monkeypatch, has_previous_result, injected_error, expected_type
):
    """Inject the error at the first write, fsync or rename, then at the second, and so on until the save succeeds."""
    output_directory = tmp_path / "result"
    if has_previous_result:
        replace(fit, notes=("The previous result.",)).save(output_directory)
        (output_directory / "user.txt").write_text("user")

    def read_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def inject_error(function):
        def call_or_raise(*arguments, **options):
            if next(call_counter) == failing_index:
                raise injected_error
            return function(*arguments, **options)

        return call_or_raise

    expected_tree = read_tree()
    write_functions = (
        (np, "savez_compressed"),
        (pd.DataFrame, "to_csv"),
        (Path, "write_text"),
        (os, "fsync"),
        (Path, "replace"),
    )
    for owner, name in write_functions:
        monkeypatch.setattr(owner, name, inject_error(getattr(owner, name)))
    for failing_index in count():
        call_counter = count()
        try:
            fit.save(output_directory)
            break
        except expected_type:
            assert read_tree() == expected_tree, failing_index
    assert failing_index > 8
    assert pdbn.load(output_directory).notes == fit.notes
