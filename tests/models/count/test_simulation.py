"""Simulated surveys follow the model, and are determined by the seed."""

import numpy as np
import pytest
from reference import THETA, Reference, parents_of, simulated

import pdbn_jax as pdbn


def test_frequencies_match_every_probability():
    survey, web = simulated(sites=300, parents=4)
    reference = Reference(survey)
    columns = [reference.chances(THETA, target, parents_of(web, target)) for target in range(reference.count)]
    probabilities = np.stack(columns, axis=1)
    assert {0.0, 1.0} < set(probabilities.ravel())
    for probability in np.unique(probabilities):
        outcomes = reference.after[probabilities == probability]
        assert abs(outcomes.mean() - probability) <= 4 * np.sqrt(probability * (1 - probability) / len(outcomes))
    assert survey.presence[:, 0].mean() == pytest.approx(0.5, abs=0.05)


def test_seed_determines_the_survey():
    web = pdbn.random_web(6)
    first, same_seed, other_seed = (
        pdbn.simulate(web, THETA, model="foodweb", times=30, sites=2, seed=seed) for seed in (1, 1, 2)
    )
    assert (first.presence.shape, first.species) == ((2, 30, 6), web.species)
    assert np.array_equal(first.presence, same_seed.presence)
    assert not np.array_equal(first.presence, other_seed.presence)


@pytest.mark.parametrize(
    "options", [{"times": 1}, {"sites": 0}, {"seed": -1}, {"protected": [1, 0]}, {"protected": [1, np.nan, 0]}]
)
def test_error_names_the_invalid_option(options):
    with pytest.raises(pdbn.InputError, match=next(iter(options))):
        pdbn.simulate(pdbn.random_web(6), THETA, model="foodweb", **{"times": 3} | options)
