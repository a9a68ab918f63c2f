"""`--model FILE.py:NAME`, and labels other than signs, in every command."""

import shlex
from pathlib import Path

import pytest

import pdbn_jax as pdbn
from pdbn_jax.cli import run

MODEL_SOURCE = """
import jax.numpy as jnp
import pdbn_jax as pdbn

def compute_log_presence(theta, cell):
    return pdbn.log_complement(jnp.log(0.8) + cell.active["contact"] * jnp.log1p(-theta["transmission"]))

epidemic = pdbn.CountModel("epidemic", compute_log_presence, {"transmission": (0.4, 0.7)}, labels=("contact",))
"""
MODEL_OPTION = "--model model.py:epidemic"


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("model.py").write_text(MODEL_SOURCE)

    def run_line(line, status=0):
        assert run(shlex.split(line)) == status
        return "".join(capsys.readouterr())

    return run_line


def test_commands_take_a_model_file(run_command):
    run_command(f"simulate {MODEL_OPTION} --species 5 --times 600 --out survey.csv")
    run_command(f"learn survey.csv {MODEL_OPTION} --start survey-network.csv --edge-penalty 8 --out fit")
    assert pdbn.load("fit").parameters["transmission"] == pytest.approx(0.55, abs=0.05)
    assert "Hamming distance 0\nAverage precision 1.000" in run_command("compare fit survey-network.csv")
    for option in ("--label contact", MODEL_OPTION):
        assert "F1 1.000" in run_command(f"compare fit/edges.csv survey-network.csv {option}")
    assert "probability" in run_command(f"predict fit {MODEL_OPTION}")

    Path("model.py").write_text("open('executed', 'w').close()")
    assert "--model FILE.py:NAME" in run_command("predict fit", status=2)
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("missing.py:epidemic", '"missing.py" is not an existing .py file'),
        ("model.py", 'Its models are "epidemic"'),
        ("model.py:jnp", 'Its models are "epidemic"'),
        ("broken.py:epidemic", "broken.py, line 2: ZeroDivisionError"),
    ],
)
@pytest.mark.parametrize("command", ["simulate --out survey.csv", "validate survey.csv", "plot fit --out fit.png"])
def test_error_names_the_cause(run_command, command, option, message):
    Path("broken.py").write_text("\n1 / 0")
    assert message in run_command(f"{command} --model {option}", status=2)
