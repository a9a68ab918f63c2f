"""The generators of food webs."""

import networkx as nx
import numpy as np
import pytest

import pdbn_jax as pdbn
from pdbn_jax.cli import run

generators = pytest.mark.parametrize("draw", [pdbn.random_web, pdbn.niche_web])


@generators
@pytest.mark.parametrize(("species", "most"), [(2, 1), (3, 4), (60, 1), (60, 4), (2000, 3)])
def test_parents_are_bounded_and_only_predators_harm(draw, species, most):
    for seed in range(3):
        signs = draw(species, most, seed=seed).signs
        assert signs.shape == (species, species)
        assert np.abs(signs).sum(0).max() <= most
        assert (signs.T[signs == -1] == 1).all()


@generators
def test_the_seed_decides(draw):
    assert draw(50, seed=1) == draw(50, seed=1) != draw(50, seed=2)


@generators
def test_the_order_of_species_says_nothing(draw):
    prey, predator = np.nonzero(draw(2000, 4).signs == 1)
    assert np.mean(prey < predator) == pytest.approx(0.5, abs=0.05)


def test_a_random_web_is_ranked_with_a_fifth_basal():
    helps = pdbn.random_web(200, 4).signs == 1
    assert nx.is_directed_acyclic_graph(nx.DiGraph(helps))
    assert (~helps.any(0)).sum() == 40


@pytest.mark.parametrize(("asked", "expected"), [(None, 2 / 100), (0.1, 0.1), (0.3, 0.3)])
def test_a_niche_web_has_its_connectance(asked, expected):
    webs = (pdbn.niche_web(100, 100, connectance=asked, seed=seed) for seed in range(30))
    assert np.mean([web.signs == 1 for web in webs]) == pytest.approx(expected, rel=0.1)


def test_niche_diets_are_intervals():
    """Predators that share prey then form an interval graph, which is chordal. A random web's do not."""

    def overlaps(web):
        diets = web.signs == 1
        shared = diets.T.astype(int) @ diets > 0
        np.fill_diagonal(shared, False)
        return nx.Graph(shared)

    assert nx.is_chordal(overlaps(pdbn.niche_web(60, 60, connectance=0.1)))
    assert not nx.is_chordal(overlaps(pdbn.random_web(60, 12)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": 1}, "species"),
        ({"species": 10**9}, "the limit is"),
        ({"max_parents": 0}, "max_parents"),
        ({"seed": -1}, "seed"),
        *(({"connectance": value}, "connectance") for value in (0, 0.5, np.nan, "high")),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(pdbn.InputError, match=message):
        pdbn.niche_web(**{"species": 10} | options)


def test_the_command_simulates_a_niche_web(tmp_path):
    line = "simulate --model foodweb --web niche --species 12 --max-parents 3 --times 20 --sites 2 --seed 4 --out"
    assert run([*line.split(), str(tmp_path / "survey.csv")]) == 0
    web, survey = pdbn.niche_web(12, 3, seed=4), pdbn.read_survey(tmp_path / "survey.csv")
    assert pdbn.read_network(tmp_path / "survey-network.csv").over(web.species) == web
    theta = dict.fromkeys(("epsilon", "rho_plus", "rho_minus", "mu"), 0.8)
    expected = pdbn.simulate(web, theta, model="foodweb", times=20, sites=2, seed=4)
    np.testing.assert_array_equal(survey.presence, expected.presence)
