"""A lasso user's whole analysis: `lasso_job.py SURVEY [COVARIATE ...]`, on a wide table with whole-number times.

It imports nothing of this project, so that `command.py` can time it as a process of its own.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegressionCV

warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")  # liblinear is deprecated

FOLDS = 5
SPARED = 5  # a column multiplied by this is penalised as many times less


def weights(before, outcome, covariates):
    """One species' regression on all, with the penalty that cross-validates best."""
    model = LogisticRegressionCV(
        Cs=np.geomspace(0.01, 3, 10),
        cv=FOLDS,
        l1_ratios=[1],
        solver="liblinear",
        intercept_scaling=10,
        scoring="neg_log_loss",
        use_legacy_attributes=False,
        random_state=0,
    )
    scale = np.where(before.columns.isin([outcome.name, *covariates]), SPARED, 1)
    return model.fit(before.to_numpy(float) * scale, outcome.to_numpy()).coef_[0]


if __name__ == "__main__":
    path, *covariates = sys.argv[1:]
    visits = pd.read_csv(path, index_col=["site", "time"])
    before, after = visits.align(visits.rename(lambda time: time - 1, level="time"), join="inner", axis=0)
    species = [name for name in after.columns.drop(covariates) if FOLDS <= after[name].sum() <= len(after) - FOLDS]
    found = Parallel(-1, prefer="threads")(delayed(weights)(before, after[name], covariates) for name in species)
    print(pd.DataFrame(found, species, before.columns).to_csv())
