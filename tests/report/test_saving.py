"""A save replaces only an earlier result's files, and is safe beside other saves."""

import errno
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.report import saving

FORMAT_1_POSTERIOR = Path(__file__).parents[1] / "api/format1/field"
RESULT_FILES = {"fit.json", "arrays.npz", "edges.csv", "report.html"}


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


def list_names(directory):
    return {path.name for path in directory.iterdir()}


@pytest.fixture
def run_learn(fit, tmp_path, monkeypatch):
    """Run `pdbn learn` into "out" with a stub that returns `result`. Without `result`, fitting fails the test."""
    monkeypatch.chdir(tmp_path)
    Path("survey.csv").write_text("time,vole,owl\n1,0,1\n2,0,1\n3,0,0\n4,1,1\n")

    def run_command(*arguments, result=None):
        monkeypatch.setattr(pdbn, "learn", lambda *_, **__: result or pytest.fail("The fit was started."))
        return run(["learn", "survey.csv", "--out", "out", *arguments])

    return run_command


@pytest.mark.parametrize("name", sorted(RESULT_FILES))
@pytest.mark.parametrize("has_earlier_result", [False, True])
def test_a_users_file_is_not_replaced(fit, run_learn, tmp_path, capsys, name, has_earlier_result):
    Path("out").mkdir()
    if has_earlier_result:
        fit.save("out")
    with Path("out", name).open("a") as file:
        file.write('{"user": 1}')
    expected_tree = read_tree(tmp_path)
    assert run_learn() == 2
    assert "would be overwritten" in capsys.readouterr().err
    with pytest.raises(pdbn.InputError, match="would be overwritten"):
        fit.save("out")
    assert read_tree(tmp_path) == expected_tree


def test_an_input_is_not_replaced_even_if_a_result_wrote_it(fit, run_learn, capsys):
    fit.save("out")
    assert run_learn("--start", "out/edges.csv") == 2
    assert "edges.csv is an input" in capsys.readouterr().err


def test_an_unwritable_directory_is_rejected_before_the_fit(run_learn, monkeypatch, capsys):
    def raise_permission_error(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "mkdtemp", raise_permission_error)  # permission bits do not apply to root
    assert run_learn() == 2
    assert "Cannot write out: Permission denied" in capsys.readouterr().err


def test_draws_that_no_result_wrote_are_kept(fit, tmp_path):
    (tmp_path / "posterior.nc").write_text("user")
    fit.save(tmp_path)
    fit.save(tmp_path)
    assert (tmp_path / "posterior.nc").read_text() == "user"


def test_a_format_1_result_is_replaced_with_its_stale_draws(fit, tmp_path):
    shutil.copytree(FORMAT_1_POSTERIOR, tmp_path, dirs_exist_ok=True)
    (tmp_path / "report.html").write_text("user")
    with pytest.raises(pdbn.InputError, match=r"report\.html"):
        fit.save(tmp_path)
    (tmp_path / "report.html").write_text('<p class="note">Written by pdbn-jax 0.1.0.</p>')
    fit.save(tmp_path)
    assert list_names(tmp_path) == RESULT_FILES
    assert pdbn.load(tmp_path).network == fit.network


def test_an_optional_table_is_protected_and_removed_when_stale(fit, tmp_path, monkeypatch):
    monkeypatch.setitem(saving.TABLE_BUILDERS, "extra.csv", lambda result: result.history)
    fit.save(tmp_path)
    with pytest.raises(pdbn.InputError, match="part of a saved result"):
        fit.export(tmp_path / "extra.csv")
    monkeypatch.setitem(saving.TABLE_BUILDERS, "extra.csv", lambda result: None)
    fit.save(tmp_path)
    assert list_names(tmp_path) == RESULT_FILES


def test_an_interrupted_fit_does_not_replace_a_finished_result(fit, run_learn, capsys):
    interrupted_fit = replace(fit, status="interrupted")
    assert interrupted_fit.save("out") == interrupted_fit.save("out") == fit.save("out") == Path("out")
    assert run_learn(result=interrupted_fit) == 130
    assert f"Saved in {Path('out/interrupted')}." in capsys.readouterr().out
    assert interrupted_fit.save("out") == Path("out/interrupted")
    assert run_learn("--start", "out/interrupted/edges.csv", result=interrupted_fit) == 130
    statuses = [pdbn.load(Path("out", name)).status for name in ("", "interrupted", "interrupted-2")]
    assert statuses == ["converged", "interrupted", "interrupted"]


def test_a_result_loads_and_is_replaced_after_a_kill_at_any_rename(fit, tmp_path, monkeypatch):
    replace(fit, notes=("Earlier.",)).save(tmp_path / "out")
    original_replace, snapshots = Path.replace, []

    def replace_and_copy(source, target):
        original_replace(source, target)
        snapshots.append(shutil.copytree(tmp_path / "out", tmp_path / str(len(snapshots))))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        fit.save(tmp_path / "out")
    assert [pdbn.load(snapshot).notes for snapshot in snapshots] == [("Earlier.",)] * 9 + [fit.notes]
    for snapshot in snapshots:
        saving.check_output_directory(snapshot, pdbn.Fit)
        assert list_names(fit.save(snapshot)) == RESULT_FILES


def test_concurrent_saves_and_loads_succeed(fit, tmp_path):
    def save_and_load(index):
        return pdbn.load(replace(fit, notes=(str(index),)).save(tmp_path / "new" / "ab"[index % 2])).network

    with ThreadPoolExecutor(6) as executor:
        assert list(executor.map(save_and_load, range(12))) == [fit.network] * 12
    assert list_names(tmp_path / "new/a") == list_names(tmp_path / "new/b") == RESULT_FILES


@pytest.mark.parametrize("include_sites", [False, True])
def test_include_sites_takes_effect(fit, run_learn, include_sites):
    fit = replace(fit, survey=replace(fit.survey, sites=("secret-1", "secret-2", "secret-3")))
    assert run_learn("--include-sites" if include_sites else "--seed=0", result=fit) == 0
    fit.save("api", include_sites=include_sites)
    for directory in ("out", "api"):
        assert ("secret-" in Path(directory, "report.html").read_text("utf-8")) == include_sites
