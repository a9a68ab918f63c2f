"""Time whole warm structure steps and fits, from raw arrays, against a Numba loop and two integer programs.

A program's time is a floor: see `baselines.program_seconds`. Needs the benchmarks extra.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from baselines import best_triples, program_seconds
from harness import RESULTS, THETA, Size, markdown, simulated, standin, warm_seconds, workload, write_csv

import pdbn_jax as pdbn

OPTIONS = {"model": "foodweb", "edge_penalty": 0, "exhaustive": True}


def step_seconds(survey, parents, repeats):
    def step():
        raw = pdbn.Survey.from_arrays(survey.presence, protected=survey.protected)
        return pdbn.structure_step(raw, THETA, max_parents=parents, **OPTIONS)

    return warm_seconds(step, repeats)


def large_step(options):
    size = Size(options.species, 3, options.times)
    survey, _ = workload(size)
    work, ours = f"Step at n, k, T = {size}", step_seconds(survey, size.parents, options.repeats)
    loop = partial(best_triples, survey.presence[0], survey.protected[0] == 1, THETA)
    yield work, "Numba loop", ours, warm_seconds(loop, options.repeats)
    yield work, "ilp-compact", ours, program_seconds("ilp-compact", survey, size.parents, options.sample, options.cap)


def small_step(options):
    survey = simulated(standin(), 30)
    program = program_seconds("ilp-original", survey, 4, options.sample, options.cap)
    yield "Step at n, k, T = 13, 4, 30", "ilp-original", step_seconds(survey, 4, options.repeats), program


def papers_fits(options):
    """Section 5.3. The program is charged for as many structure steps as the fits take, and no parameter steps."""
    surveys, steps = [simulated(standin(), 30, seed) for seed in range(100)], []

    def fits():
        steps[:] = [len(pdbn.learn(survey, max_parents=2, restarts=1, **OPTIONS).history) for survey in surveys]

    ours = warm_seconds(fits, 1)
    step = np.mean([program_seconds("ilp-original", survey, 2, options.sample, options.cap) for survey in surveys[:3]])
    yield "100 fits at n, k, T = 13, 2, 30", "ilp-original", ours, step * sum(steps)


def main(options):
    rows = [row for case in (large_step, small_step, papers_fits) for row in case(options)]
    table = pd.DataFrame(rows, columns=["work", "baseline", "seconds", "baseline_seconds"])
    table["ratio"] = table["baseline_seconds"] / table["seconds"]
    write_csv(table, options.out / "structure_step.csv", "numba")
    print(markdown(table.round({"seconds": 4, "baseline_seconds": 2, "ratio": 1}), "numba"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--species", type=int, default=100, help="of the large step")
    parser.add_argument("--times", type=int, default=200, help="of the large step")
    parser.add_argument("--repeats", type=int, default=5, help="of each step and of the loop")
    parser.add_argument("--sample", type=int, default=5, help="species whose programs are solved")
    parser.add_argument("--cap", type=float, default=10.0, help="seconds for one species' program")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the directory for structure_step.csv")
    main(parser.parse_args())
