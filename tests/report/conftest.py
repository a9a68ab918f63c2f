"""One small fit with awkward names, and variants of it that are made without learning again."""

from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest

import pdbn_jax as pdbn
from pdbn_jax.data.edge_values import EdgeValues

NAMES = ["=1+1", "</script><b id=x>", r"$\frac$", 'Cladocère "a", b\\', "NA", "<!--<script>"]


@pytest.fixture(scope="session")
def fit():
    true = pdbn.read_network(files("pdbn_jax.examples") / "standin13.csv")
    true = pdbn.Network.from_signs(true.signs[:7, :7], [*NAMES, "1"])
    rates = dict.fromkeys(("epsilon", "rho_plus", "rho_minus", "mu"), 0.8)
    survey = pdbn.simulate(true, rates, model="foodweb", times=20, sites=3)
    return pdbn.learn(survey, model="foodweb", restarts=2, knowledge=pdbn.Knowledge(basal=["=1+1"]))


@pytest.fixture(scope="session")
def variant(fit):
    def invented(count, labels=("+", "-")):
        """Each species has three candidate parents, and the two most probable are in the network."""
        rng = np.random.default_rng(0)
        presence = rng.choice([0, 1, np.nan], (4, 12, count), p=[0.5, 0.45, 0.05])
        survey = pdbn.Survey.from_arrays(presence)
        target = np.repeat(np.arange(count), 3)
        shift = 1 + rng.integers(count // 4, size=(count, 3)).cumsum(1).ravel() + np.tile(range(3), count)
        links = np.c_[(target + shift) % count, target, rng.integers(len(labels), size=3 * count)]
        values = np.sort(rng.random((count, 3))).ravel()
        return replace(
            fit,
            survey=survey,
            network=pdbn.Network(survey.species, links[np.arange(3 * count) % 3 > 0], labels),
            probabilities=EdgeValues(survey.species, labels, links, values),
        )

    return {
        "plain": lambda: fit,
        "no edges": lambda: replace(fit, network=pdbn.Network(fit.network.species, np.zeros((0, 3)))),
        "stopped": lambda: replace(fit, probabilities=None, status="time_limit", proven_optimal=False),
        "three labels": lambda: replace(invented(16, ("eats", "<i>shelters", "$x^$")), model="mine"),
        "1,000 species": lambda: invented(1000),
        "10,000 species": lambda: invented(10_000),
    }
