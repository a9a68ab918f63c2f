"""Latent local factors remove the edges that an unmeasured driver causes, and are used only where identifiable."""

import numpy as np
import pytest
from models.field.surveys import SITE_COUNT, TIME_COUNT, build_survey, get_default_fit, get_edges, simulate_presence

import pdbn_jax as pdbn

SPECIES = tuple("abcdefghijklmn")
TRUE_EDGES = {("a", "b", "+"), ("c", "d", "-")}


@pytest.fixture(scope="module")
def driven_fit():
    driver = np.random.default_rng(1).normal(size=(SITE_COUNT, TIME_COUNT))
    for time in range(1, TIME_COUNT):
        driver[:, time] = 0.6 * driver[:, time - 1] + 0.8 * driver[:, time]
    return pdbn.learn(build_survey(simulate_presence(TRUE_EDGES, confounder=2 * driver, species=SPECIES), SPECIES))


def test_a_factor_removes_the_false_edges_of_a_local_driver(driven_fit):
    assert get_edges(driven_fit) == TRUE_EDGES and driven_fit.parameters["factor_count"] == 1
    assert any("Latent local factors in the model: 1" in note for note in driven_fit.notes)
    assert len(get_edges(pdbn.learn(driven_fit.survey, start={"factor_count": 0})) - TRUE_EDGES) >= 4


def test_the_log_likelihood_includes_the_factors(driven_fit):
    arguments = driven_fit.survey, driven_fit.network
    assert pdbn.log_likelihood(*arguments, driven_fit.parameters, model="field") == pytest.approx(
        driven_fit.log_likelihood, abs=0.5
    )
    without_factors = pdbn.log_likelihood(*arguments, driven_fit.parameters | {"factor_count": 0}, model="field")
    assert without_factors < driven_fit.log_likelihood - 5


def test_removing_a_species_does_not_move_the_factor(driven_fit):
    """Half of the factor's indicators are removed, but none of them is a parent."""
    difference = driven_fit.what_if(remove=list("hijklmn"), steps=2, draws=30).occupancy["difference"]
    assert abs(difference[list("abcdefg")].mean()) < 0.03


def test_independent_species_have_no_factor():
    fit = pdbn.learn(build_survey(simulate_presence(species=SPECIES), SPECIES))
    assert "factor_count" not in fit.parameters and not any("factors" in note for note in fit.notes)


def test_a_note_says_that_few_species_cannot_identify_factors():
    assert any("factors are not identifiable" in note for note in get_default_fit().notes)
