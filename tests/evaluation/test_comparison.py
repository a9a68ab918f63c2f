"""Comparisons, against tables small enough to count by eye."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pdbn_jax as pdbn
from pdbn_jax.data.edge_values import EdgeValues

TRUE = pdbn.Network.from_edges([("a", "b", "+"), ("b", "c", "+"), ("c", "a", "-")])
FOUND = pdbn.Network.from_edges([("a", "b", "+"), ("b", "c", "-"), ("c", "a", "-"), ("a", "c", "-")], species="cba")


def test_species_are_matched_by_name():
    comparison = pdbn.compare(FOUND, TRUE)
    assert comparison.confusion.to_numpy().tolist() == [[2, 0, 1], [0, 1, 1], [0, 0, 1]]
    assert comparison.precision == pytest.approx({"+": 1, "-": 1 / 3})
    assert comparison.recall == pytest.approx({"+": 1 / 2, "-": 1})
    assert comparison.f1 == pytest.approx(4 / 7)
    assert (comparison.hamming_distance, comparison.average_precision) == (2, None)


def test_finding_nothing_has_no_precision():
    comparison = pdbn.compare(pdbn.Network.from_edges([]), TRUE)
    assert all(map(math.isnan, comparison.precision.values()))
    assert (comparison.recall, comparison.f1) == ({"+": 0, "-": 0}, 0)


def test_comparisons_add_up():
    assert (pdbn.compare(FOUND, TRUE) + pdbn.compare(TRUE, TRUE)).recall == {"+": 3 / 4, "-": 1}


def test_what_is_no_network_is_an_input_error():
    with pytest.raises(pdbn.InputError, match="Network"):
        pdbn.compare(FOUND.signs, TRUE)


def test_average_precision_ranks_labelled_edges_and_groups_ties():
    """The ranks are: true; true and false in a tie; false; and the last true edge among the 8 of probability 0."""
    links = np.array([(2, 1, 1), (0, 2, 0), (2, 0, 0), (1, 0, 0)])
    probabilities = EdgeValues(("c", "b", "a"), ("-", "+"), links, np.array([0.9, 0.6, 0.6, 0.3]))
    saved_fit = pdbn.load(Path(__file__).parents[1] / "api/format1/foodweb")
    comparison = pdbn.compare(replace(saved_fit, network=FOUND, probabilities=probabilities), TRUE)
    expected = (1 + 2 / 3 + 3 / 12) / 3
    assert comparison.average_precision == pytest.approx(expected)
    assert (comparison + comparison).average_precision == pytest.approx(expected)
    assert (comparison + pdbn.compare(FOUND, TRUE)).average_precision is None
