"""Food webs to simulate from."""

import numpy as np

from pdbn_jax.data.names import resolve_species_names
from pdbn_jax.data.network import Network
from pdbn_jax.errors import InputError, check_integer, check_number
from pdbn_jax.search.combinatorics import MAX_SPECIES

HELPS, HARMS = 0, 1


def random_web(species: int, max_parents: int = 2, *, seed: int = 0) -> Network:
    """A ranked food web with a fifth of its species basal.

    Every other species eats up to half of `max_parents` species of lower rank. Its prey help it, and it harms each
    of them with probability 0.6, where the prey has room for another parent.
    """
    rng = _generator(species, max_parents, seed)
    meals = [
        (prey, predator)
        for predator in range(max(1, round(species / 5)), species)
        for prey in rng.choice(predator, min(predator, int(rng.integers((max_parents + 1) // 2)) + 1), replace=False)
    ]
    return _signed(np.array(meals), species, max_parents, rng)


def niche_web(species: int, max_parents: int = 4, *, connectance: float | None = None, seed: int = 0) -> Network:
    """A web from the niche model of Williams and Martinez: each species eats those in a range below its own niche.

    `connectance` is the expected share of pairs in which one eats the other. By default there are two prey per
    species. Each predator keeps at most `max_parents` prey, and harms them as in `random_web`.
    """
    rng = _generator(species, max_parents, seed)
    connectance = min(0.25, 2 / species) if connectance is None else connectance
    check_number("connectance", connectance)
    if not 0 < connectance < 0.5:
        raise InputError(f"connectance is {connectance}. It must lie between 0 and 0.5.")
    niche = np.sort(rng.random(species))
    breadth = niche * rng.beta(1, 1 / (2 * connectance) - 1, species)
    centre = rng.uniform(breadth / 2, niche)
    diets = map(np.arange, np.searchsorted(niche, centre - breadth / 2), np.searchsorted(niche, centre + breadth / 2))
    meals = [
        (prey, predator)
        for predator, diet in enumerate(diets)
        for prey in rng.permutation(diet[diet != predator])[:max_parents]
    ]
    return _signed(np.array(meals, np.intp).reshape(-1, 2), species, max_parents, rng)


def _generator(species: int, max_parents: int, seed: int) -> np.random.Generator:
    check_integer("species", species, 2)
    check_integer("max_parents", max_parents, 1)
    check_integer("seed", seed)
    if species > MAX_SPECIES:
        raise InputError(f"species is {species:,}, and the limit is {MAX_SPECIES:,}.")
    return np.random.default_rng(seed)


def _signed(meals: np.ndarray, species: int, max_parents: int, rng: np.random.Generator) -> Network:
    """Signed edges from (prey, predator) pairs, with the species shuffled so that their order says nothing."""
    links = [(prey, predator, HELPS) for prey, predator in meals]
    parents, eats = np.bincount(meals[:, 1], minlength=species), set(map(tuple, meals.tolist()))
    for prey, predator in rng.permutation(meals).tolist():
        if rng.random() < 0.6 and parents[prey] < max_parents and (predator, prey) not in eats:
            links.append((predator, prey, HARMS))
            parents[prey] += 1
    edges = np.array(links, np.intp).reshape(-1, 3)
    edges[:, :2] = rng.permutation(species)[edges[:, :2]]
    return Network(resolve_species_names(None, species), edges)
