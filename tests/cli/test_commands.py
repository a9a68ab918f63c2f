"""The commands, as a user types them."""

import os
import shlex
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import pytest

import pdbn_jax as pdbn
from pdbn_jax.cli import run

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
EXAMPLES = files("pdbn_jax.examples")
LEARN = "learn survey.csv --model foodweb --out fit"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line in a directory that holds survey.csv, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("survey.csv").write_text("time,vole,owl\n1,0,1\n2,0,1\n3,0,0\n4,1,1\n5,1,1\n")

    def call(line, *paths, status=0):
        assert run([*shlex.split(line), *map(str, paths)]) == status
        return capsys.readouterr()

    return call


def test_simulate_learn_compare(command):
    command("simulate --model foodweb --species 6 --sites 40 --protected-from 13 --parameter mu=0.7 --out survey.csv")
    assert "proven optimal" in command(f"{LEARN} --edge-penalty 5").out
    assert pdbn.load("fit").parameters["mu"] == pytest.approx(0.7, abs=0.05)
    assert "F1 1.000" in command("compare fit survey-network.csv").out
    assert "F1 1.000" in command("compare fit/edges.csv fit").out


def test_the_bundled_survey_gives_its_web(command):
    command("learn --model foodweb --max-parents 4 --edge-penalty 3 --restarts 1 --out fit", EXAMPLES / "survey13.csv")
    assert pdbn.compare(pdbn.load("fit").network, pdbn.read_network(EXAMPLES / "standin13.csv")).f1 > 0.9


@pytest.mark.skipif(not DATA.exists(), reason="the field surveys are not distributed with the project")
def test_a_field_survey(command):
    command("learn --model foodweb --edge-penalty 5 --restarts 2 --out fit", DATA / "france_fish" / "survey.csv")
    fit = pdbn.load("fit")
    assert (len(fit.network.species), fit.n_transitions, fit.proven_optimal) == (31, 3288, True)


def test_no_edges_still_has_a_header_and_other_files_stay(command):
    Path("fit").mkdir()
    Path("fit/mine.txt").write_text("mine")
    command(f"{LEARN} --max-parents 0 --edge-penalty 1")
    assert Path("fit/edges.csv").read_text().startswith("source,target,sign")
    assert Path("fit/mine.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{LEARN} --solver serch", '"search"'),
        (f"{LEARN} --max-parents -1", "parents"),
        (f"{LEARN} --max-parents two", "parents"),
        (f"{LEARN} --edge-penalty nan", "penalty"),
        (f"{LEARN} --restarts 0", "restarts"),
        (f"{LEARN} --precision half", "precision"),
        (f"{LEARN} --device abacus", "abacus"),
        (f"{LEARN} --ignore stoat", "stoat"),
        (f"{LEARN} --colour", "--colour"),
        ("learn absent.csv --out fit", "absent.csv"),
        ("learn survey.csv --out survey.csv", "Not a directory"),
        ("simulate --out new.csv --parameter mu", "NAME=VALUE"),
        ("simulate --out new.csv --parameter mu=2", "mu"),
        ("simulate --out new.csv --parameter mu=nan", "mu"),
        ("simulate --out .", "Cannot write"),
        ("simulate survey.csv --out survey.csv", "overwritten"),
        ("compare . survey.csv", "fit.json"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(command, line, message):
    printed = command(line, status=2)
    assert message in printed.err
    assert not printed.out
    assert list(Path().iterdir()) == [Path("survey.csv")]


def test_simulating_no_species_exits_2(command):
    Path("web.csv").write_text("source,target,sign\n")
    assert "species" in command("simulate web.csv --out new.csv", status=2).err


def test_no_possible_network_exits_3(command):
    Path("survey.csv").write_text("time,protected,vole,owl\n1,1,0,1\n2,1,0,1\n3,1,0,0\n")
    assert "owl" in command(f"{LEARN} --edge-penalty 1", status=3).err
    assert not Path("fit").exists()


@pytest.mark.usefixtures("command")
@pytest.mark.parametrize(
    ("line", "module"),
    [
        ("learn --help", "jax"),
        (f"{LEARN} --edge-penalty 1 --solver search --restarts 1 --max-iterations 1", "pyscipopt"),
    ],
)
def test_what_is_not_needed_is_not_imported(line, module):
    script = "import sys; from pdbn_jax.cli import run; assert run() == 0; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script, *line.split()], capture_output=True, check=True)
    assert module.encode() not in result.stdout.splitlines()[-1].split()


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    (tmp_path / "survey.csv").write_text("time,vole,Łoś\n1,0,1\n2,0,1\n3,1,1\n4,1,1\n5,0,1\n", "utf-8")
    line = [sys.executable, "-m", "pdbn_jax", "learn", "survey.csv", "--out", "fit"]
    done = subprocess.run(line, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert rb"\u0141o\u015b" in done.stdout
