"""The size of the search space."""

import itertools
import math
from functools import cache

import numpy as np
from jaxtyping import Int

from pdbn_jax.errors import InputError

MAX_SPECIES = 50_000


def check_species_count(species_count: int) -> None:
    if species_count > MAX_SPECIES:
        raise InputError(f"The survey has {species_count:,} species, and the limit is {MAX_SPECIES:,}.")


def count_sets(candidate_count: int, label_count: int, max_parents: int) -> int:
    """Return the number of labelled parent sets of one species."""
    return sum(math.comb(candidate_count, size) * label_count**size for size in range(max_parents + 1))


@cache
def enumerate_tuples(base: int, size: int) -> Int[np.ndarray, "tuples size"]:
    """Return every tuple of `size` integers below `base`, in lexicographic order."""
    return np.array(list(itertools.product(range(base), repeat=size)), np.intp).reshape(base**size, size)
