"""Parent sets scored per second in a whole exhaustive structure step, on one kind of device.

Needs only JAX, NumPy and the light dependencies: no solver, readers or plots.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RESULTS, THETA, Size, markdown, timed, workload, write_csv

import pdbn_jax as pdbn
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.search.combinatorics import count_sets

SIZES = [Size(100, 3, 200), Size(100, 3, 1000), Size(100, 4, 200), Size(300, 3, 200), Size(1000, 2, 200)]
OPTIONS = {"model": "foodweb", "solver": "search", "edge_penalty": 0, "exhaustive": True, "prune": False}


def device_name(device):
    devices = Runtime(device).devices
    return f"{len(devices)} × {devices[0].device_kind}"


def measure(size, device, repeats):
    survey, _ = workload(size)
    step = partial(pdbn.structure_step, survey, THETA, max_parents=size.parents, **OPTIONS)
    _, cold = timed(partial(step, device=device))
    results, times = zip(*(timed(partial(step, device=device)) for _ in range(repeats)))
    sets, seconds = size.species * count_sets(size.species - 1, 2, size.parents), np.median(times)
    return {
        "n, k, T": str(size),
        "on": device_name(device),
        "sets": float(sets),
        "cold_seconds": cold,
        "seconds": seconds,
        "sets_per_second": sets / seconds,
        "proven": results[-1].proven_optimal,
        "objective": f"{results[-1].objective:.6f}",
    }


def size(text):
    return Size(*map(int, text.split(",")))


def main(options):
    table = pd.DataFrame([measure(size, options.device, options.repeats) for size in options.size])
    write_csv(table, options.out / "device.csv")
    print(markdown(table.map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, gpu, or one of several, as in gpu:1; by default JAX's choice")
    parser.add_argument("--size", type=size, nargs="+", default=SIZES, metavar="N,K,T", help="species, parents, times")
    parser.add_argument("--repeats", type=int, default=3, help="warm steps, of which the median is taken")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the directory for device.csv")
    main(parser.parse_args())
