"""Device selection, multiple devices, and an installation without the heavy dependencies. No test needs a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from reference import THETA, simulated

import pdbn_jax as pdbn
from pdbn_jax.runtime.context import Runtime

ROOT = Path(__file__).resolve().parents[2]
OPTIONS = {"model": "foodweb", "solver": "search", "edge_penalty": 3}
HEAVY_MODULES = (
    *("arviz", "blackjax", "charset_normalizer", "clevercsv", "cyclopts", "matplotlib"),
    *("networkx", "numba", "pyscipopt", "python_calamine", "xarray"),
)

MULTI_DEVICE_SCRIPT = """
import json
import pdbn_jax as pdbn
from pdbn_jax.models.count.scan import kernel, moves
from pdbn_jax.runtime.compilation import COMPILATION_CACHE
from reference import THETA, simulated

survey, results = simulated(130, times=100)[0], []
for exhaustive, function in ((True, kernel.scan_tiles), (False, moves._multiply_matrices)):
    for device in ("cpu:1", "cpu"):
        options = {"model": "foodweb", "solver": "search", "edge_penalty": 3, "exhaustive": exhaustive}
        step = pdbn.structure_step(survey, THETA, device=device, **options)
        device_ids = sorted({key[1].id for key in COMPILATION_CACHE._executables if key[0] is function})
        results.append({"devices": device_ids, "result": [step.network.links.tolist(), step.objective]})
print(json.dumps(results))
"""

SINGLE_DEVICE_SCRIPT = """
import pdbn_jax as pdbn
from pdbn_jax.runtime.compilation import COMPILATION_CACHE
from reference import simulated

survey = simulated()[0]
COMPILATION_CACHE._executables.clear()
pdbn.learn(survey, model="foodweb", solver="search", restarts=1, device="cpu:1")
print({key[1].id for key in COMPILATION_CACHE._executables})
"""

MINIMAL_INSTALL_SCRIPT = """
import importlib.metadata, runpy, sys
sys.modules.update(dict.fromkeys({heavy}))
version = importlib.metadata.version
importlib.metadata.version = lambda name: version("not-installed" if name in {heavy} else name)
import pdbn_jax as pdbn
from reference import simulated

survey, web = simulated(sites=40)
print("F1", pdbn.compare(pdbn.learn(survey, model="foodweb", solver="search", restarts=2).network, web).f1)
sys.argv = ["device.py", "--device", "cpu", "--size", "20,2,30", "--repeats", "1", "--out", {out!r}]
runpy.run_module("device", run_name="__main__")
"""


def run_python(script, **environment):
    path = os.pathsep.join(str(ROOT / directory) for directory in ("tests", "benchmarks"))
    environment = os.environ | {"PYTHONPATH": path, "JAX_PLATFORMS": "cpu"} | environment
    process = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_multiple_devices_give_the_single_device_result():
    results = json.loads(run_python(MULTI_DEVICE_SCRIPT, XLA_FLAGS="--xla_force_host_platform_device_count=3"))
    for single, multiple in (results[:2], results[2:]):
        assert (single["devices"], multiple["devices"]) == ([1], [0, 1, 2])
        assert multiple["result"] == single["result"]


def test_fit_uses_only_the_requested_device():
    assert run_python(SINGLE_DEVICE_SCRIPT, XLA_FLAGS="--xla_force_host_platform_device_count=2").strip() == "{1}"


def test_search_runs_without_the_heavy_dependencies(tmp_path):
    output = run_python(MINIMAL_INSTALL_SCRIPT.format(heavy=HEAVY_MODULES, out=str(tmp_path)))
    assert "F1 1.0" in output
    assert "| 20, 2, 30 |" in output
    assert (tmp_path / "device.csv").exists()


@pytest.mark.parametrize("device", ["abacus", "cpu:99", "cpu:first"])
def test_unknown_device_is_rejected(device):
    with pytest.raises(pdbn.InputError, match=f'There is no device "{device}". JAX sees'):
        pdbn.structure_step(simulated()[0], THETA, device=device, **OPTIONS)


def test_host_device_of_a_gpu_is_the_cpu():
    runtime = Runtime()
    runtime.devices = [SimpleNamespace(platform="gpu")]
    assert runtime.host_device.platform == "cpu"
