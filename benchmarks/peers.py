"""What a user would run instead. Each peer takes a fully observed survey and returns an array [source, target]."""

import warnings

import numpy as np
import pandas as pd
import pyagrum
from harness import CORES
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

warnings.filterwarnings("ignore", category=FutureWarning, module="sklearn")  # liblinear is deprecated


def transitions(survey):
    """Presence before and after each step, (rows, species), and protection, (rows,)."""
    presence, species = survey.presence.astype(np.int8), len(survey.species)
    protected = survey.protected[:, :-1].astype(np.int8).ravel()
    return presence[:, :-1].reshape(-1, species), presence[:, 1:].reshape(-1, species), protected


def lasso(survey, max_parents):
    """Signs from one L1 logistic regression of survival per species, cut to its `max_parents` largest weights."""
    before, after, protected = transitions(survey)
    features, species = np.c_[before, protected], before.shape[1]

    def signs(target):
        alive = before[:, target] == 1
        survived, found = after[alive, target], np.zeros(species, np.int8)
        if len(np.unique(survived)) == 2:
            model = LogisticRegression(C=0.1, l1_ratio=1, solver="liblinear", intercept_scaling=10, random_state=0)
            weights = model.fit(features[alive], survived).coef_[0, :species]
            weights[target] = 0
            largest = np.argsort(-np.abs(weights))[:max_parents]
            found[largest] = np.sign(weights[largest])
        return found

    return np.stack(Parallel(CORES, prefer="threads")(map(delayed(signs), range(species))), axis=1)


def hill_climbing(survey, max_parents):
    """Unsigned edges from pyAgrum's greedy search over two time slices, by BIC."""
    before, after, protected = transitions(survey)
    species = before.shape[1]
    causes, effects = [*(f"before{i}" for i in range(species)), "protected"], [f"after{i}" for i in range(species)]
    learner = pyagrum.BNLearner(pd.DataFrame(np.c_[before, protected, after], columns=causes + effects))
    learner.useGreedyHillClimbing()
    learner.useScoreBIC()
    learner.setNumberOfThreads(CORES)
    learner.setMaxIndegree(max_parents + 2)  # the species' own past and protection are parents here too
    for name in causes:
        learner.addNoParentNode(name)
    for name in effects:
        learner.addNoChildrenNode(name)
    linked = np.zeros((len(causes), species), np.int8)
    for cause, effect in learner.learnDAG().arcs():
        linked[cause, effect - len(causes)] = 1
    np.fill_diagonal(linked, 0)
    return linked[:species]


PEERS = {"lasso": lasso, "pyagrum": hill_climbing}
