"""Compare the exact solver with the relaxations, by network size, interaction strength and series length.

Each solver makes one structure step at the true parameters, except `em`, which has no single step and is fitted from
them. With `--task fit`, every solver makes a whole fit instead. Either way its network is scored at the true
parameters, against the optimum that `ilp` proves there. Times exclude compilation and edge probabilities.
"""

import argparse
import itertools
import sys
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import RESULTS, THETA, markdown, timed, write_csv

import pdbn_jax as pdbn
from pdbn_jax.api.learning import learn_without_probabilities

STRENGTHS = {"strong": THETA, "weak": {"epsilon": 0.5, "rho_plus": 0.5, "rho_minus": 0.3, "mu": 0.8}}
DEFAULT_COLORS = {"ilp": "black", "lp": "tab:blue", "em": "tab:green", "mean-field": "tab:orange"}
COLORS = DEFAULT_COLORS | {"ilp-compact": "tab:purple", "ilp-original": "tab:red", "lp-original": "tab:brown"}
CASE_COLUMNS = ["strength", "times", "species"]
MEASURES = {
    "seconds": "Seconds",
    "gap": "Below the optimum,\nper species",
    "bound_gap": "Bound above the optimum,\nper species",
    "f1": "F1",
}


def run_solver(solver, survey, theta, options, arguments):
    """Return the result, its bound at `theta` (NaN if it has none), and its seconds without compilation."""
    options = options | {"solver": solver, "backend": arguments.backend if solver in ("lp", "em") else None}
    if arguments.task == "fit":
        result, seconds = timed(partial(learn_without_probabilities, survey, **options))
        bound = np.nan
    elif solver == "em":
        result, seconds = timed(
            partial(learn_without_probabilities, survey, start=theta, max_iterations=arguments.em_steps, **options)
        )
        bound = result.history["bound"][0]
    else:
        result, seconds = timed(
            partial(pdbn.structure_step, survey, theta, exhaustive=solver == "ilp" or None, **options)
        )
        bound = result.bound
    return result, bound, seconds - result.timings["compile"]


def measure_case(strength, times, species, seed, arguments):
    """Yield one row per solver. If the optimum is not proven, the gaps are to the best network that `ilp` found."""
    theta, penalty = STRENGTHS[strength], np.log(2 * species)
    web, protected = pdbn.random_web(species, arguments.parents, seed=seed), np.arange(times) >= round(0.4 * times)
    survey = pdbn.simulate(web, theta, model="foodweb", times=times, protected=protected, seed=seed)
    options = {"model": "foodweb", "max_parents": arguments.parents, "edge_penalty": penalty}
    options |= {"device": arguments.device, "time_limit": arguments.time_limit}
    exact_run = run_solver("ilp", survey, theta, options, argparse.Namespace(task="step"))
    exact = exact_run[0]
    for solver in arguments.solvers:
        row = dict(zip(CASE_COLUMNS, (strength, times, species))) | {"seed": seed, "solver": solver}
        row |= {name: getattr(arguments, name) for name in ("task", "parents", "time_limit", "backend")}
        row |= {"edge_penalty": penalty, "optimum": exact.objective, "is_optimum_proven": exact.proven_optimal}
        try:
            is_exact_run = (solver, arguments.task) == ("ilp", "step")
            result, bound, seconds = (
                exact_run if is_exact_run else run_solver(solver, survey, theta, options, arguments)
            )
        except pdbn.InputError as error:
            print(error, file=sys.stderr)
            yield row | {"status": "refused"} | dict.fromkeys(MEASURES, np.nan)
            continue
        if "interrupted" in (result.status, exact.status):
            raise KeyboardInterrupt
        objective = pdbn.log_likelihood(survey, result.network, theta, model="foodweb") - penalty * len(result.network)
        print(f"{strength}, {times} times, {species} species, {solver}: {seconds:.1f} s", file=sys.stderr)
        yield row | {
            "status": result.status,
            "seconds": seconds,
            "objective": objective,
            "bound": bound,
            "gap": (exact.objective - objective) / species,
            "bound_gap": (bound - exact.objective) / species,
            "f1": pdbn.compare(result.network, web).f1,
            **{f"{stage}_seconds": stage_seconds for stage, stage_seconds in result.timings.items()},
        }


def summarize_runs(runs):
    """Return the means over seeds, whether any run hit the time limit, and whether every optimum is proven."""
    groups = runs.assign(is_timed_out=runs["status"] == "time_limit").groupby([*CASE_COLUMNS, "solver"], sort=False)
    return groups.agg(
        dict.fromkeys(MEASURES, "mean") | {"is_timed_out": "any", "is_optimum_proven": "all"}
    ).reset_index()


def draw_figure(means, path):
    cases = means.groupby(["strength", "times"], sort=False)
    figure, axes = plt.subplots(
        len(MEASURES),
        len(cases),
        figsize=(1 + 3 * len(cases), 10),
        sharex=True,
        sharey="row",
        squeeze=False,
        layout="constrained",
    )
    for column, ((strength, times), case) in zip(axes.T, cases):
        column[0].set(title=f"{strength}, {times} times", yscale="log")
        for panel, name in zip(column, MEASURES):
            for solver, rows in case.groupby("solver", sort=False):
                panel.plot(rows["species"], rows[name], color=COLORS[solver], marker=".", label=solver)
                timed_out = rows[rows["is_timed_out"]]
                panel.plot(timed_out["species"], timed_out[name], "x", color=COLORS[solver], markersize=8)
            panel.grid(alpha=0.25)
        ticks = case["species"].unique()
        column[-1].set(xlabel="Species", xscale="log", ylim=(0, 1.02))
        column[-1].set_xticks(ticks, ticks)
        column[-1].set_xticks([], minor=True)
    for panel, (name, label) in zip(axes[:, 0], MEASURES.items()):
        panel.set_ylabel(label)
        if name.endswith("gap"):
            panel.set_yscale("symlog", linthresh=1)
            panel.autoscale(axis="y")
    lines, names = axes[0, 0].get_legend_handles_labels()
    cross = plt.Line2D([], [], color="black", marker="x", linestyle="")
    figure.legend([*lines, cross], [*names, "time limit"], loc="outside upper center", ncols=8, frameon=False)
    figure.savefig(path, dpi=90)


def format_table(means):
    """Return one row per case, and one column per solver."""

    def format_cell(row):
        if np.isnan(row.seconds):
            return "refused"
        cell = f"{row.seconds:.2f} s; {row.gap:z.1f}; {row.bound_gap:z.1f}; {row.f1:.2f}".replace("nan", "–")
        return f"{cell} †" if row.is_timed_out else cell

    def format_case(row):
        case = f"{row.strength}, {row.times}, {row.species:,}"
        return case if row.is_optimum_proven else f"{case} ‡"

    cells = means.assign(case=means.apply(format_case, axis=1), cell=means.apply(format_cell, axis=1))
    table = cells.set_index(["case", "solver"])["cell"].unstack(sort=False)
    return table.reset_index(names="Interactions, times, species")


def main(arguments):
    rows, cases = [], (arguments.strengths, arguments.times, sorted(arguments.species), range(arguments.seeds))
    list(measure_case("strong", 50, 13, 0, arguments))  # so that no timed run imports a module
    for case in itertools.product(*cases):
        rows += measure_case(*case, arguments)
        write_csv(pd.DataFrame(rows), arguments.out / "solvers.csv", device=arguments.device)
    means = summarize_runs(pd.DataFrame(rows))
    draw_figure(means, arguments.out / "solvers.png")
    print(markdown(format_table(means), device=arguments.device))
    print("Each cell: time; objective below the optimum, and bound above it, per species; F1.")
    print(
        f"Surveys per row: {arguments.seeds}. †: stopped at {arguments.time_limit:g} s. ‡: the optimum is not proven."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--species", type=int, nargs="+", default=[13, 50, 200, 1000], help="network sizes")
    parser.add_argument("--times", type=int, nargs="+", default=[50, 200], help="series lengths")
    parser.add_argument("--strengths", nargs="+", choices=STRENGTHS, default=list(STRENGTHS), help="of interactions")
    parser.add_argument("--parents", type=int, default=3, help="max_parents, of the true network and of the search")
    parser.add_argument("--solvers", nargs="+", choices=COLORS, default=list(DEFAULT_COLORS), help="those to compare")
    parser.add_argument("--task", choices=["step", "fit"], default="step", help="one structure step, or a whole fit")
    parser.add_argument("--em-steps", type=int, default=3, help="max_iterations of em, when the task is a step")
    parser.add_argument("--seeds", type=int, default=1, help="surveys per case")
    parser.add_argument("--time-limit", type=float, default=20.0, help="seconds per run")
    parser.add_argument(
        "--backend", choices=["jax", "scip", "gurobi"], default="jax", help="the LP solver of lp and em"
    )
    parser.add_argument("--device", help='"cpu", "gpu", or one of several, as in "gpu:1"')
    parser.add_argument("--out", type=Path, default=RESULTS, help="the directory for solvers.csv and solvers.png")
    main(parser.parse_args())
