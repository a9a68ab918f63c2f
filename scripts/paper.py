"""Run the experiments of Auclair, Peyrard and Sabbadin (sections 5.1 to 5.3), on stand-ins for their two webs."""

import argparse
import itertools
import time
from functools import reduce
from importlib.resources import files
from operator import add
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pdbn_jax as pdbn

SYMBOLS = {"epsilon": "ε", "rho_plus": "ρ+", "rho_minus": "ρ−", "mu": "μ"}
CONFIGURATIONS = {
    number: dict(zip(SYMBOLS, values)) for number, values in enumerate(itertools.product((0.2, 0.8), repeat=4), 1)
}
PROTECTED = np.arange(30) >= 12
PROCEDURE = {"model": "foodweb", "max_parents": 2, "edge_penalty": 0}
STAND_INS = "Stand-ins: made-up webs of the paper's sizes, a fair coin for the first state, and θ = 0.8 in §5.3."

KINDS = ["none", "+", "-"]
TABLE_1 = pdbn.Comparison(pd.DataFrame([[10860, 487, 853], [1856, 505, 39], [1761, 71, 468]], KINDS, KINDS))
TOP_50 = {"precision": {"+": 0.8333, "-": 0.5385}, "recall": {"+": 0.8333, "-": 0.6087}}
ITERATIONS = 3.68


def standin(species):
    return pdbn.read_network(files("pdbn_jax.examples") / f"standin{species}.csv")


def simulations(web, theta, count, rng):
    for seed in rng.integers(1 << 31, size=count):
        yield pdbn.simulate(web, theta, model="foodweb", times=len(PROTECTED), protected=PROTECTED, seed=seed)


def estimate_parameters(web, surveys):
    """Section 5.1: the mean and standard deviation of each estimate, among the surveys that identify it."""
    rows = [
        {"configuration": number} | pdbn.parameter_step(survey, web, model="foodweb").parameters
        for number, own in surveys.items()
        for survey in own
    ]
    return pd.DataFrame(rows).groupby("configuration").agg(["mean", "std", "count"])


def learn_structures(web, surveys):
    """Section 5.2: mean precision and recall at the true θ. Precision is among the runs that learn such an edge."""
    rows = []
    for number, own in surveys.items():
        for survey in own:
            found = pdbn.compare(pdbn.structure_step(survey, CONFIGURATIONS[number], **PROCEDURE).network, web)
            rates = {f"{rate} {sign}": getattr(found, rate)[sign] for rate in TOP_50 for sign in "+-"}
            rows.append({"configuration": number} | rates)
    return pd.DataFrame(rows).groupby("configuration").mean()


def panels(rows, title):
    """Panels over the 16 configurations, above a key to which parameters are high in each."""
    figure, (*axes, key) = plt.subplots(
        rows + 1, sharex=True, figsize=(8, 7), height_ratios=[6 / rows] * rows + [1], layout="constrained"
    )
    for row, name in enumerate(SYMBOLS):
        fills = ["black" if theta[name] > 0.5 else "white" for theta in CONFIGURATIONS.values()]
        key.scatter(list(CONFIGURATIONS), [row] * len(fills), c=fills, edgecolors="black", s=25)
    key.set_yticks(range(len(SYMBOLS)), SYMBOLS.values())
    key.set(xticks=list(CONFIGURATIONS), ylim=(3.7, -0.7), xlabel="Configuration (filled: 0.8, open: 0.2)")
    for axis in axes:
        axis.set_ylim(-0.15, 1.15)
        axis.grid(alpha=0.25)
    figure.suptitle(f"{title}, on a stand-in web of 4 species")
    return figure, axes


def figure_2(estimates):
    figure, axes = panels(len(SYMBOLS), "Figure 2. Parameters given the network")
    for axis, (name, symbol) in zip(axes, SYMBOLS.items()):
        own, true = estimates[name], [theta[name] for theta in CONFIGURATIONS.values()]
        axis.errorbar(own.index, own["mean"], own["std"], fmt="_", markersize=12, capsize=3, label="mean ± s.d.")
        axis.plot(own.index, true, "o", color="tab:orange", markersize=4, zorder=3, label="true value")
        axis.set_ylabel(symbol)
    axes[0].legend(loc="upper left", ncols=2)
    return figure


def figure_3(rates):
    figure, axes = panels(2, "Figure 3. The network given the parameters")
    for axis, rate in zip(axes, ("precision", "recall")):
        for sign, marker in zip("+-", "os"):
            axis.plot(rates[f"{rate} {sign}"], marker=marker, label=f"{sign} edges")
        axis.set(ylabel=f"Mean {rate}", ylim=(0, 1))
    axes[0].legend(loc="upper left", ncols=2)
    return figure


def table_1(fits, web):
    """Section 5.3, as Markdown."""
    networks = [fit.network for fit in fits]
    ours = reduce(add, (pdbn.compare(network, web) for network in networks))
    consensus = pdbn.compare(pdbn.aggregate(networks, top=50), web)
    counts = ours.confusion.copy()
    counts.iloc[0, 0] += len(fits) * len(web.species)  # the paper counts each species with itself

    def by_sign(rates):
        return f"{rates['+']:.3f}, {rates['-']:.3f}"

    rows = [("", "Paper", "Stand-in"), ("---",) * 3]
    for kind in KINDS:
        both = (", ".join(map(str, table.loc[kind])) for table in (TABLE_1.confusion, counts))
        rows.append((f"True {kind}: learnt none, +, -", *both))
    rows += [(f"{r.title()} +, -", by_sign(getattr(TABLE_1, r)), by_sign(getattr(ours, r))) for r in TOP_50]
    rows.append(("Iterations", f"{ITERATIONS}", f"{np.mean([len(fit.history) for fit in fits]):.2f}"))
    rows += [(f"Top 50 edges: {r} +, -", by_sign(TOP_50[r]), by_sign(getattr(consensus, r))) for r in TOP_50]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def timed(title, work):
    start = time.perf_counter()
    result = work()
    print(f"{title}: {time.perf_counter() - start:.1f} s", flush=True)
    return result


def main(replicates, fits, seed, out):
    out.mkdir(parents=True, exist_ok=True)
    print(STAND_INS, end="\n\n")
    small, large, (rng, other) = standin(4), standin(13), np.random.default_rng(seed).spawn(2)
    surveys = {number: list(simulations(small, theta, replicates, rng)) for number, theta in CONFIGURATIONS.items()}

    estimates = timed(f"§5.1, 16 × {replicates} parameter steps", lambda: estimate_parameters(small, surveys))
    estimates.set_axis(estimates.columns.map(" ".join), axis=1).to_csv(out / "figure2.csv")
    figure_2(estimates).savefig(out / "figure2.png")

    rates = timed(f"§5.2, 16 × {replicates} structure steps", lambda: learn_structures(small, surveys))
    rates.to_csv(out / "figure3.csv")
    figure_3(rates).savefig(out / "figure3.png")

    series = list(simulations(large, CONFIGURATIONS[16], fits, other))
    learnt = timed(f"§5.3, {fits} fits", lambda: [pdbn.learn(survey, restarts=1, **PROCEDURE) for survey in series])
    print(f"\nTable 1, from {fits} fits against the paper's 100\n\n{table_1(learnt, large)}\n\nFigures are in {out}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--replicates", type=int, default=150, help="simulations of each θ in §5.1 and §5.2")
    parser.add_argument("--fits", type=int, default=100, help="simulations in §5.3")
    parser.add_argument("--seed", type=int, default=0, help="seeds the simulations")
    parser.add_argument(
        "--out", type=Path, default=Path("results/paper"), help="the directory for figures and their data"
    )
    main(**vars(parser.parse_args()))
