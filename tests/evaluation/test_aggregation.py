"""The consensus of many networks, against counting."""

import numpy as np
import pytest

import pdbn_jax as pdbn


def network(*edges, species="abc"):
    return pdbn.Network.from_edges(edges, species)


def frequencies(networks):
    return {"".join(row[:3]): row[3] for row in pdbn.edge_frequencies(networks).itertuples(index=False)}


VOTES = [network("ab+", "bc-", "ca+"), network("ab+", "bc-"), network("ab+", "bc+"), network()]


def test_frequencies_are_means_of_the_signs():
    webs = [pdbn.random_web(5, 3, seed=seed) for seed in range(12)]
    signs, names = np.array([web.signs for web in webs]), webs[0].species
    expected = {
        names[j] + names[i] + label: (signs[:, j, i] == sign).mean()
        for label, sign in (("+", 1), ("-", -1))
        for j, i in np.argwhere((signs == sign).any(0))
    }
    assert frequencies(iter(webs)) == pytest.approx(expected)
    assert pdbn.edge_frequencies(webs)["frequency"].is_monotonic_decreasing


def test_a_frequency_is_among_the_networks_that_hold_both_ends():
    parts = [network("ab+", species="ab"), network(species="bc"), network("cb-", species="cb"), network(species="ac")]
    assert frequencies(parts) == {"ab+": 1, "cb-": 0.5}
    assert pdbn.aggregate(parts) == network("ab+", "cb-")


@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({}, ["ab+", "bc-"]),
        ({"top": 0}, []),
        ({"top": 1}, ["ab+"]),
        ({"top": 3}, ["ab+", "bc-", "ca+"]),
        ({"top": 99}, ["ab+", "bc-", "ca+"]),
        ({"min_frequency": 0.75}, ["ab+"]),
        ({"top": 3, "min_frequency": 0.5}, ["ab+", "bc-"]),
    ],
)
def test_the_most_frequent_edges_are_kept_with_one_label_a_pair(options, edges):
    assert pdbn.aggregate(iter(VOTES), **options) == network(*edges)


def test_ties_go_by_name_in_any_order():
    votes = [network("ca+"), network("ab-"), network("ab+")]
    assert pdbn.aggregate(votes, top=1) == pdbn.aggregate(votes[::-1], top=1) == network("ab+")


def test_empty_networks_keep_their_species_and_columns():
    assert pdbn.aggregate([network(), network()]) == network()
    assert list(pdbn.edge_frequencies([network()])) == ["source", "target", "sign", "frequency"]


def test_labels_are_matched_by_name():
    other = pdbn.Network.from_edges(["ab+"], "abc", labels=("-", "+"))
    assert frequencies([network("ab+"), other]) == {"ab+": 1}


@pytest.mark.parametrize(
    ("networks", "options", "message"),
    [
        ([], {}, "one or more networks"),
        ([np.eye(3)], {}, "one or more networks"),
        (VOTES[0], {}, "one or more networks"),
        (VOTES, {"top": -1}, "top"),
        (VOTES, {"top": 0.5}, "top"),
        (VOTES, {"min_frequency": -0.1}, "min_frequency"),
        (VOTES, {"min_frequency": 50}, "min_frequency"),
    ],
)
def test_mistakes_are_named(networks, options, message):
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.aggregate(networks, **options)
