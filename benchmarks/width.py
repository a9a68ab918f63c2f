"""Time every feature, through Python and the command line, on surveys that nothing was tuned to.

Each survey has a fresh process. A function is timed on its first call, which compiles, and on its second. A command is
a fresh process, timed with an empty compilation cache and then again.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RESULTS, THETA, command, markdown, timed, write_csv

import pdbn_jax as pdbn

COVARIATES = {"tatoosh": ["mussel_removal"], "portal": ["krat_exclosure", "rodent_removal", "spectabilis_removal"]}
PROGRAMS = ("ilp-compact", "ilp-original", "lp", "lp-original", "em")
PROGRAM_SECONDS = 5
USUAL = ["read", "field", "foodweb", "labelled", "probabilities", "predict", "save", "load", "pdbn learn"]


def drawn(species=30, sites=100, times=15, web=None, **parameters):
    web = web or pdbn.random_web(species, 2)
    return pdbn.simulate(web, {"beta": 1.3} | parameters, model="field", sites=sites, times=times)


def patchy():
    survey = drawn()
    hidden = np.random.default_rng(0).random(survey.presence.shape) < 0.2
    return replace(survey, presence=np.where(hidden, np.float32("nan"), survey.presence))


def real(name, data):
    return pdbn.read_survey(data / name / "survey.csv", covariates=COVARIATES.get(name))


def on_web(name, data):
    return drawn(web=pdbn.read_network(data / "webs" / f"{name}.csv"), sites=30)


SIMULATED = {
    "small": partial(drawn, species=8, sites=5),
    "usual": drawn,
    "sites×10": partial(drawn, sites=1000),
    "years×10": partial(drawn, times=150),
    "species×10": partial(drawn, species=300),
    "2000×3": partial(drawn, sites=2000, times=3),
    "1×10000": partial(drawn, sites=1, times=10_000),
    "rare": partial(drawn, species=100, baseline=-6.0),
    "patchy": patchy,
}
FROM_DATA = {name: partial(real, name) for name in ("tatoosh", "france_fish", "portal", "hakai")} | {
    name: partial(on_web, name) for name in ("chesapeakebay", "ythanestuary")
}


def features(survey, directory):
    """By name: what must exist first, and the work to time."""
    path, out, reading = directory / "survey.csv", directory / "result", {"covariates": list(survey.covariates)}
    covariates = [word for name in survey.covariates for word in ("--covariate", name)]
    pdbn.write_survey(survey, path)
    fit = cache(partial(pdbn.learn, survey))
    saved = cache(lambda: fit().save(out))
    counts = cache(partial(pdbn.learn, survey, model="foodweb"))
    step = {"model": "foodweb", "edge_penalty": 4}

    def run(*words):
        return command(directory / words[0], *words)

    return {
        "read": (None, partial(pdbn.read_survey, path, **reading)),
        **{model: (None, partial(pdbn.learn, survey, model=model)) for model in ("field", "foodweb", "labelled")},
        "search": (None, partial(pdbn.learn, survey, solver="search", **step)),
        **{s: (None, partial(pdbn.learn, survey, solver=s, time_limit=PROGRAM_SECONDS, **step)) for s in PROGRAMS},
        "likelihood": (counts, lambda: pdbn.log_likelihood(survey, counts().network, THETA, model="foodweb")),
        "parameter step": (counts, lambda: pdbn.parameter_step(survey, counts().network, model="foodweb")),
        "structure step": (None, partial(pdbn.structure_step, survey, THETA, **step)),
        "probabilities": (None, partial(pdbn.edge_probabilities, survey, THETA, **step)),
        "simulate": (counts, lambda: pdbn.simulate(counts().network, THETA, model="foodweb", times=len(survey.times))),
        "compare": (fit, lambda: pdbn.compare(fit().network, fit().network)),
        "bootstraps": (None, lambda: pdbn.aggregate(pdbn.learn_bootstraps(survey, 5))),
        "posterior": (None, partial(pdbn.posterior, survey)),
        "validate": (None, partial(pdbn.validate, survey)),
        "predict": (fit, lambda: fit().predict(survey)),
        "what if": (fit, lambda: fit().what_if(remove=survey.species[0])),
        "plot": (fit, lambda: fit().plot().figure.savefig(directory / "network.pdf")),
        "save": (fit, lambda: fit().save(out)),
        "load": (saved, partial(pdbn.load, out)),
        "pdbn --help": (None, run("--help")),
        "pdbn learn": (None, run("learn", path, "--out", directory / "learnt", *covariates)),
        "pdbn posterior": (None, run("posterior", path, "--out", directory / "sampled", *covariates)),
        "pdbn validate": (None, run("validate", path, *covariates)),
        "pdbn predict": (saved, run("predict", out, path)),
        "pdbn plot": (saved, run("plot", out, "--out", directory / "network.svg")),
        "pdbn compare": (saved, run("compare", out, out)),
        "pdbn simulate": (None, run("simulate", "--out", directory / "drawn.csv", "--species", len(survey.species))),
    }


def measure(case, data, names):
    survey, rows = SIMULATED[case]() if case in SIMULATED else FROM_DATA[case](data), []
    with tempfile.TemporaryDirectory() as directory:
        every = features(survey, Path(directory))
        for name in every if names == ["all"] else names:
            (needs, work), row = every[name], {"survey": case, "feature": name, "cold": np.nan, "warm": np.nan}
            with suppress(pdbn.InputError, pdbn.InfeasibleError):  # a refusal stays in the table, with no time
                if needs:
                    needs()
                row |= {"cold": timed(work)[1], "warm": timed(work)[1]}
            rows.append(row | {"peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6})
            print(
                *(f"{value:.2f}" if isinstance(value, float) else value for value in rows[-1].values()), file=sys.stderr
            )
    return rows


def main(options):
    rows = []
    for case in options.surveys or [*SIMULATED, *(FROM_DATA if options.data else ())]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            rows += pool.submit(measure, case, options.data, options.features).result()
    table = pd.DataFrame(rows)
    write_csv(table, options.out / "width.csv")
    table["text"] = ["refused" if np.isnan(c) else f"{c:.2f} / {w:.2f}" for c, w in zip(table["cold"], table["warm"])]
    axes = ["survey", "feature"][:: -1 if table["feature"].nunique() > table["survey"].nunique() else 1]
    shown = table.pivot_table("text", *axes, aggfunc="first", sort=False).reset_index()
    print("Seconds, cold / warm:\n\n" + markdown(shown))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a directory of the public surveys and webs")
    parser.add_argument("--surveys", nargs="+", choices=[*SIMULATED, *FROM_DATA])
    parser.add_argument("--features", nargs="+", default=USUAL, help='some, or "all"')
    parser.add_argument("--out", type=Path, default=RESULTS)
    main(parser.parse_args())
