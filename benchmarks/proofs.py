"""Time proven structure steps, by pruning and by enumeration, with the number of branch-and-bound nodes.

Enumeration is skipped where it would score more than --max-sets sets. Needs no integer-programming solver.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from harness import RESULTS, THETA, markdown, timed, write_csv

import pdbn_jax as pdbn
from pdbn_jax.search.combinatorics import count_sets

WEAK_THETA = {"epsilon": 0.5, "rho_plus": 0.5, "rho_minus": 0.3, "mu": 0.8}
LABELLED_RATES = {"epsilon": 0.3, "rho_plus": 0.5, "rho_minus": 0.4}
LABELLED_THETA = {
    f"{name}_{kind}": rate for kind in ("appearance", "survival") for name, rate in LABELLED_RATES.items()
}
VARIANTS = ("strong", "weak", "niche", "short-series", "labelled")
SHORT_SERIES_TIMES = 5
DEFAULT_CASES = [
    *(f"{species},3,200" for species in (50, 100, 200, 400, 1000)),
    *("1000,4,1000", "100,6,1000", "300,4,1000,weak", "300,4,1000,niche", "300,4,1000,short-series"),
    "300,3,1000,labelled",
]


class Case(NamedTuple):
    """`variant` is one of VARIANTS, or the path of a network file, which then sets the number of species."""

    species: int
    parents: int
    times: int
    variant: str = "strong"


def parse_case(text):
    parts = text.split(",")
    return Case(*map(int, parts[:3]), *parts[3:])


def simulate_case(case, seed):
    """Return the survey, and the model and parameters that it was simulated from."""
    draw_web = pdbn.niche_web if case.variant == "niche" else pdbn.random_web
    web = (
        draw_web(case.species, case.parents, seed=seed) if case.variant in VARIANTS else pdbn.read_network(case.variant)
    )
    model, theta = "foodweb", WEAK_THETA if case.variant == "weak" else THETA
    if case.variant == "labelled":
        model, theta = "labelled", LABELLED_THETA | {"mu": 0.8}
    times = SHORT_SERIES_TIMES if case.variant == "short-series" else case.times
    protected = np.arange(times) >= round(0.4 * times)
    survey = pdbn.simulate(
        web, theta, model=model, times=times, sites=case.times // times, protected=protected, seed=seed
    )
    return survey, model, theta


def measure_case(case, options):
    survey, model, theta = simulate_case(case, options.seed)
    species_count = len(survey.species)
    set_count = species_count * count_sets(species_count - 1, 2, case.parents)
    for prune in (True, False) if set_count <= options.max_sets else (True,):
        run_step = partial(
            pdbn.structure_step,
            survey,
            theta,
            model=model,
            max_parents=case.parents,
            edge_penalty=np.log(2 * species_count),
            exhaustive=True,
            prune=prune,
            device=options.device,
            time_limit=options.time_limit,
        )
        (_, cold_seconds), (step, seconds) = timed(run_step), timed(run_step)
        row = case._replace(species=species_count, variant=Path(case.variant).stem)._asdict() | {
            "prune": prune,
            "sets": float(set_count),
            "nodes": step.nodes,
            "max_nodes": step.species_scores["nodes"].max(),
            "cold_seconds": cold_seconds,
            "seconds": seconds,
            "proven": step.proven_optimal,
            "objective": f"{step.objective:.6f}",
        }
        print(*row.values(), flush=True)
        yield row | step.timings


def plot_times(table, path):
    """Plot the series of sizes that has the most points."""
    from matplotlib.figure import Figure

    (parents, times, variant), series = max(
        table.groupby(["parents", "times", "variant"]), key=lambda item: len(item[1])
    )
    figure = Figure((5.5, 3.8), layout="constrained")
    axes = figure.subplots()
    for prune, label, marker in (
        (False, "prune=False: enumeration", "s--"),
        (True, "default: pruning where it pays", "o-"),
    ):
        rows = series[series["prune"] == prune].sort_values("species")
        axes.loglog(rows["species"], rows["seconds"], marker, label=label)
    axes.set_xticks(series["species"].unique(), series["species"].unique())
    axes.set_xticks([], minor=True)
    axes.set(
        xlabel="Species", ylabel="Warm seconds", title=f"A proof with {parents} parents and {times} times ({variant})"
    )
    axes.grid(alpha=0.25)
    axes.legend()
    figure.savefig(path, dpi=130)


def main(options):
    table = pd.DataFrame([row for case in options.cases for row in measure_case(parse_case(case), options)])
    write_csv(table, options.out / "proofs.csv")
    plot_times(table, options.out / "proofs.png")
    print(markdown(table.loc[:, :"objective"].map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add_option = parser.add_argument
    add_option(
        "cases", nargs="*", default=DEFAULT_CASES, help=f"N,K,T[,VARIANT], with one of {VARIANTS} or a network file"
    )
    add_option("--max-sets", type=float, default=5e10, help="the largest problem to enumerate")
    add_option("--time-limit", type=float, default=300, help="seconds for one step")
    add_option("--device", help="cpu, gpu, or one of several, as in gpu:1")
    add_option("--seed", type=int, default=0)
    add_option("--out", type=Path, default=RESULTS, help="the directory for proofs.csv and proofs.png")
    main(parser.parse_args())
