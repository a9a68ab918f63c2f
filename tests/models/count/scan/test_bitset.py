"""Entry counts and scores of large parent sets, against the reference."""

import numpy as np
import pytest
from reference import THETA, Reference, parents_of

import pdbn_jax as pdbn
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.count.entry_index import build_entry_index
from pdbn_jax.models.count.foodweb import FOODWEB
from pdbn_jax.models.protocol import SearchOptions
from pdbn_jax.runtime.context import Runtime


def test_entry_counts_give_the_likelihood_of_sets_with_up_to_20_parents():
    rng, names = np.random.default_rng(0), tuple(f"s{index:02}" for index in range(21))
    survey = pdbn.Survey.from_arrays(rng.random((2, 90, 21)) < 0.8, species=names)
    links = [
        (source, target, rng.integers(2))
        for target in range(21)
        for source in rng.choice(np.delete(np.arange(21), target), target, replace=False)
    ]
    network, reference = pdbn.Network(names, links), Reference(survey)
    scorer = FOODWEB.build_scorer(survey, SearchOptions(20, None), Runtime())
    actual = scorer.score_sets(FOODWEB.pack_parameters(THETA), ParentSets.from_network(network), None)
    expected = [reference.score(THETA, target, parents_of(network, target)) for target in range(21)]
    assert np.isfinite(expected[-5:]).all()
    np.testing.assert_allclose(actual, expected, rtol=1e-10)


def test_an_oversized_entry_index_is_refused_with_the_limit():
    with pytest.raises(pdbn.InputError, match="max_parents is 90, and the limit is 56"):
        build_entry_index(FOODWEB, 90, ((0.0, 0.0),), None)
