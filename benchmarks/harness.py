"""What the benchmarks share: the simulated workload, the clock, and tables of results that say where they were run."""

import os
import platform
import subprocess
import sys
import timeit
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pdbn_jax as pdbn
from pdbn_jax.runtime.devices import resolve_devices

THETA = {"epsilon": 0.8, "rho_plus": 0.8, "rho_minus": 0.8, "mu": 0.8}
PACKAGES = ("pdbn-jax", "jax", "numpy", "pyscipopt")
RESULTS = Path("results/benchmarks")
CORES = os.process_cpu_count()


class Size(NamedTuple):
    species: int
    parents: int
    times: int

    def __str__(self):
        return f"{self.species}, {self.parents}, {self.times}"


def standin():
    """The stand-in for the paper's web of 13 species."""
    return pdbn.read_network(files("pdbn_jax.examples") / "standin13.csv")


def simulated(web, times, seed=0):
    """One site under `foodweb`, unprotected for the first two fifths of the times, as in the paper."""
    protected = np.arange(times) >= round(0.4 * times)
    return pdbn.simulate(web, THETA, model="foodweb", times=times, protected=protected, seed=seed)


def workload(size, seed=0):
    """A survey of a random web, and that web."""
    web = pdbn.random_web(size.species, size.parents, seed=seed)
    return simulated(web, size.times, seed), web


def timed(work):
    """The result of one call, and its seconds."""
    start = timeit.default_timer()
    return work(), timeit.default_timer() - start


def warm_seconds(work, repeats):
    """The median time, after one call that compiles."""
    work()
    return np.median(timeit.repeat(work, number=1, repeat=repeats))


def command(cache, *words):
    """A call that runs `pdbn` in a fresh process, with its compilation cache under this directory."""
    run, environment = [sys.executable, "-m", "pdbn_jax", *map(str, words)], os.environ | {"XDG_CACHE_HOME": str(cache)}
    return partial(subprocess.run, run, env=environment, check=True, capture_output=True)


def installed_version(package):
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def machine(*packages, device=None):
    """The hardware, and the versions of the usual packages and of these."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "processor": next(names, platform.machine()),
        "cores": CORES,
        "device": resolve_devices(device)[0].device_kind,
        "python": platform.python_version(),
    } | {name: installed_version(name) for name in (*PACKAGES, *packages)}


def write_csv(table, path, *packages, device=None):
    """Every row carries the machine, so that files from several machines can be joined."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table.assign(**machine(*packages, device=device)).to_csv(path, index=False)


def markdown(table, *packages, device=None):
    """A table of text, with the machine beneath it."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join(
        [*lines, "", ", ".join(f"{name} {value}" for name, value in machine(*packages, device=device).items()) + "."]
    )
