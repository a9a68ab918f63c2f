"""`pdbn learn` beside cross-validated lasso on one survey file, each as a fresh process. Needs the benchmarks extra.

The first run has an empty compilation cache. The later ones take turns with the lasso, and their medians are compared.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import command, markdown, timed


def measure(path, covariates, repeats, directory):
    learn = command(
        directory, "learn", path, "--out", directory / "result", *(f"--covariate={name}" for name in covariates)
    )

    def lasso():
        job = [sys.executable, Path(__file__).with_name("lasso_job.py"), path, *covariates]
        subprocess.run(job, check=True, capture_output=True)

    first = timed(learn)[1]
    theirs, ours = np.median([[timed(work)[1] for work in (lasso, learn)] for _ in range(repeats)], axis=0)
    return {"first run": first, "later runs": ours, "lasso": theirs, "ratio": theirs / ours}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("survey", type=Path, help="a wide CSV file with no empty cell, and columns site and time")
    parser.add_argument("covariates", nargs="*", help="its numeric columns that are not species")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        row = measure(options.survey, options.covariates, options.repeats, Path(directory))
    print(markdown(pd.DataFrame([row]).round(2), "scikit-learn"))
