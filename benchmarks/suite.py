"""Time, memory and accuracy over a grid of simulated surveys, solvers and devices.

Each case runs in a fresh process: once cold, with compilation, and then warm. The peers need the benchmarks extra.
"""

import argparse
import itertools
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from device import device_name
from harness import RESULTS, THETA, markdown, simulated, timed, write_csv

import pdbn_jax as pdbn
from pdbn_jax.models.count.model import CountModel
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.timing import STAGES

WEBS = {"random": pdbn.random_web, "niche": pdbn.niche_web}
PEER_PACKAGES = {"lasso": "scikit-learn", "pyagrum": "pyagrum"}
SEARCHES = {"auto": None, "exhaustive": True, "screened": False}
AXES = {"n": "species", "k": "most parents", "T": "times"}
PANELS = {"seconds": "warm seconds", "cold_seconds": "cold seconds", "peak_gb": "peak host memory, GB", "f1": "F1"}
SHOWN = ["cold_seconds", "cold_compile", "seconds", "transfer", "scan", "solve", "peak_gb", "signed_f1", "f1", "proven"]


class Case(NamedTuple):
    n: int
    k: int
    T: int
    seed: int
    method: str
    on: str


def true_web(name, species, parents, seed):
    return WEBS[name](species, parents, seed=seed) if name in WEBS else pdbn.read_network(name)


def cases(options):
    """A given web has its own number of species. The peers run on the CPU."""
    species = options.species if options.web in WEBS else [len(pdbn.read_network(options.web).species)]
    methods = [*itertools.product(options.solver, options.device), *((peer, "cpu") for peer in options.peers)]
    grid = itertools.product(species, options.parents, options.times, range(options.replicates), methods)
    return [Case(*survey, *method) for *survey, method in grid]


def cold_and_warm(work, repeats):
    """The first call's result and seconds, and those of the median call after it."""
    cold, *warm = (timed(work) for _ in range(1 + repeats))
    return cold, sorted(warm, key=lambda call: call[1])[repeats // 2]


def run_solver(case, survey, options):
    """The signs found, and the measurements. Stages are summed over threads, so they can exceed the wall time."""
    learn = pdbn.learn if options.work == "fit" else partial(pdbn.structure_step, parameters=THETA)
    work = partial(
        learn,
        survey,
        model="foodweb",
        max_parents=case.k,
        solver=case.method,
        device=case.on,
        edge_penalty=np.log(2 * (case.n - 1)) if options.edge_penalty is None else options.edge_penalty,
        exhaustive=SEARCHES[options.search],
        time_limit=options.time_limit,
    )
    (cold, cold_seconds), (warm, seconds) = cold_and_warm(work, options.repeats)
    return warm.network.signs, {
        "status": warm.status,
        "proven": warm.proven_optimal,
        "objective": warm.objective,
        "cold_seconds": cold_seconds,
        "cold_compile": cold.timings["compile"],
        "seconds": seconds,
        **{stage: warm.timings[stage] for stage in STAGES},
        "device_name": device_name(case.on),
        "peak_device_gb": max(
            (d.memory_stats() or {}).get("peak_bytes_in_use", np.nan) for d in Runtime(case.on).devices
        )
        / 1e9,
    }


def run_peer(case, survey):
    """A peer compiles nothing, so one call stands for both cold and warm."""
    from peers import PEERS

    found, seconds = timed(partial(PEERS[case.method], survey, case.k))
    return found, {"status": "converged", "cold_seconds": seconds, "seconds": seconds}


def f1(found, true):
    edges = np.count_nonzero(found) + np.count_nonzero(true)
    return 2 * np.count_nonzero(found[true != 0] == true[true != 0]) / edges if edges else 1.0


def measure(case, options):
    """One row of results. A case that the library refuses keeps its row, with the reason."""
    web = true_web(options.web, case.n, case.k, case.seed)
    survey = simulated(web, case.T, case.seed)
    try:
        found, row = run_peer(case, survey) if case.method in PEER_PACKAGES else run_solver(case, survey, options)
    except (pdbn.InputError, pdbn.InfeasibleError) as error:
        return {"status": "refused" if isinstance(error, pdbn.InputError) else "infeasible", "reason": str(error)}
    return row | {
        "peak_gb": peak_bytes() / 1e9,
        "signed_f1": np.nan if case.method == "pyagrum" else f1(found, web.signs),
        "f1": f1(abs(found), abs(web.signs)),
    }


def peak_bytes():
    """Of the whole process, the simulation and the imports included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_fresh_process(case, options):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return process.submit(measure, case, options).result()
        except Exception as error:  # running out of memory in one case must not end the grid
            return {"status": "failed", "reason": repr(error)}


def summary(table):
    """Medians over replicates, as text. `proven` is the share of replicates."""
    keys = [*AXES, "method", "on"]
    groups = (
        table.reindex(columns=[*keys, *SHOWN, "status"]).astype(dict.fromkeys(SHOWN, float)).groupby(keys, sort=False)
    )
    figures = groups[SHOWN].median().assign(proven=groups["proven"].mean())
    text = figures.map(lambda value: "" if np.isnan(value) else f"{value:.3g}")
    return text.assign(status=groups["status"].unique().map(", ".join)).reset_index()


def plot(table, axis, path):
    """Each measure against one axis of the grid, with a row of panels for each setting of the other two."""
    from matplotlib.figure import Figure

    others = [name for name in AXES if name != axis]
    settings, methods = table.groupby(others), table["method"] + ", " + table["on"]
    colours = {method: f"C{number}" for number, method in enumerate(methods.unique())}
    figure = Figure((3.2 * len(PANELS), 0.6 + 2.7 * len(settings)), layout="constrained")
    for panels, (values, rows) in zip(figure.subplots(len(settings), len(PANELS), squeeze=False), settings):
        for panel, (measure, label) in zip(panels, PANELS.items()):
            for method, own in rows.groupby(methods):
                points = own.groupby(axis)[measure]
                panel.plot(points.median(), "o-", color=colours[method], label=method)
                panel.vlines(points.min().index, points.min(), points.max(), colours[method])
            panel.set(xlabel=AXES[axis], ylabel=label, xscale="linear" if axis == "k" else "log")
            panel.set(**{"yscale": "log"} if "seconds" in measure else {"ylim": (0, 1.05 * rows[measure].max() or 1)})
            panel.set_title(", ".join(f"{name} = {value}" for name, value in zip(others, values)), fontsize="medium")
            panel.set_xticks(ticks := sorted(set(table[axis])), map(str, ticks))
            panel.set_xticks([], minor=True)
    lines = {line.get_label(): line for panel in figure.axes for line in panel.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=6, frameon=False)
    figure.savefig(path, dpi=150)


def main(options):
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that every cold call compiles
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # this process must leave a GPU's memory to the cases
    packages, rows = [PEER_PACKAGES[peer] for peer in options.peers], []
    settings = {name: getattr(options, name) for name in ("web", "work", "search", "edge_penalty", "time_limit")}
    for case in cases(options):
        rows.append(settings | case._asdict() | in_fresh_process(case, options))
        print(case, rows[-1].get("reason", rows[-1]["status"]), file=sys.stderr)
        write_csv(table := pd.DataFrame(rows), options.out / "suite.csv", *packages)
    print(markdown(summary(table), *packages))
    if "seconds" in table:
        for axis in AXES:
            if table[axis].nunique() > 1:
                plot(table.dropna(subset="seconds"), axis, options.out / f"suite-{axis}.png")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("-n", "--species", type=positive, nargs="+", default=[20, 50, 100], help="of a drawn web")
    add("-k", "--parents", type=positive, nargs="+", default=[2], help="the most, in a drawn web and in the search")
    add("-T", "--times", type=positive, nargs="+", default=[200], help="the length of the series")
    add(
        "--solver",
        nargs="*",
        choices=[solver.name for solver in CountModel.solvers],
        default=["ilp"],
        help="em needs --work fit",
    )
    add("--device", nargs="+", default=["cpu"], help="cpu, gpu, or one of several, as in gpu:1")
    add("--peers", nargs="*", choices=list(PEER_PACKAGES), default=[], help="these always make a whole fit")
    add("--web", default="random", help="random, niche, or a network file")
    add("--work", choices=["step", "fit"], default="step", help="a structure step at the true parameters, or a fit")
    add("--search", choices=list(SEARCHES), default="auto", help="auto decides by the amount of work")
    add("--edge-penalty", type=float, help="by default that of a fit, log(2 (n - 1))")
    add("--time-limit", type=float, help="seconds for each call of a solver")
    add("--replicates", type=positive, default=1, help="webs and surveys for each size")
    add("--repeats", type=positive, default=3, help="warm calls, of which the median is taken")
    add("--out", type=Path, default=RESULTS, help="the directory for suite.csv and the plots")
    main(parser.parse_args())
