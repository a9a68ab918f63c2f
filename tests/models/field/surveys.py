"""Synthetic field surveys in plain NumPy. Most tests share one array shape, and therefore one compilation."""

from functools import cache

import numpy as np
from scipy.special import expit

import pdbn_jax as pdbn

SITE_COUNT, TIME_COUNT = 30, 17
SPECIES = tuple("abcdefgh")
TRUE_EDGES = {("a", "b", "+"), ("c", "d", "-"), ("e", "f", "+"), ("g", "f", "-")}
TRUE_NETWORK = pdbn.Network.from_edges(sorted(TRUE_EDGES), SPECIES)


def simulate_presence(
    edges=(), site_count=SITE_COUNT, time_count=TIME_COUNT, confounder=0.0, beta=2.0, seed=0, species=SPECIES
):
    """Return a (sites, times, species) array of 0 and 1.

    Each species has its own baseline and persistence. All of them respond to a site effect, a time effect and
    `confounder`, which is in log-odds and broadcasts to (sites, times).
    """
    rng, signs = np.random.default_rng(seed), pdbn.Network.from_edges(sorted(edges), species).signs
    species_count = len(species)
    site_effect = rng.normal(0, 0.6, (site_count, 1))
    time_effect = rng.normal(0, 0.5 if site_count > 1 else 0, time_count)
    shared_effect = site_effect + time_effect + confounder
    logit = rng.normal(-0.5, 0.4, species_count) + shared_effect[..., None] * rng.uniform(0.7, 1.3, species_count)
    persistence = rng.uniform(0.5, 1.5, species_count)
    states = [rng.random((site_count, species_count)) < 0.5]
    for time in range(time_count - 1):
        probability = expit(logit[:, time] + persistence * states[-1] + beta * (states[-1] - 0.5) @ signs)
        states.append(rng.random(probability.shape) < probability)
    return np.stack(states, axis=1).astype(float)


def build_survey(presence, species=SPECIES, **options):
    return pdbn.Survey.from_arrays(presence, species=species, **options)


def get_edges(result):
    return set(result.network.edges().itertuples(index=False, name=None))


@cache
def get_default_fit():
    """Return the fit, with default options, to a survey simulated from TRUE_NETWORK."""
    return pdbn.learn(build_survey(simulate_presence(TRUE_EDGES)))
