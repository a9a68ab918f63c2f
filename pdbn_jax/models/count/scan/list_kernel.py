"""The kernel for at most TILE_SIZE candidates, where sets of four parents would use only 1 in 30 elements of a tile.

It scores an explicit list of sets, vectorized over targets. All the sets that contain a subset share its term.
"""

import itertools
import math
import operator
from functools import lru_cache, reduce

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, UInt32

from pdbn_jax.models.count.scan.kernel import CPU_COMPILER_OPTIONS, Layout, Operands
from pdbn_jax.runtime.compilation import set_compiler_options


@lru_cache(32)
def list_combinations(candidate_count: int, set_size: int) -> Int[np.ndarray, "sets set_size"]:
    combinations = list(itertools.combinations(range(candidate_count), set_size))
    return np.array(combinations, np.intp).reshape(len(combinations), set_size)


def _rank_combinations(sets: Int[np.ndarray, "sets set_size"], candidate_count: int) -> Int[np.ndarray, " sets"]:
    """Return each set's index in `list_combinations`."""
    radix = candidate_count ** np.arange(sets.shape[1])[::-1]
    return np.searchsorted(list_combinations(candidate_count, sets.shape[1]) @ radix, sets @ radix)


def _compute_popcounts(
    bits: UInt32[Array, "chunks candidates words rows"], subset_size: int, layout: Layout
) -> list[Array]:
    """For each group and combination of candidates, count the transitions in which all of them are present."""
    subsets = list_combinations(bits.shape[1], subset_size)

    def count_words(words: Array) -> Array:
        present = reduce(operator.and_, (words[parent] for parent in subsets.T))
        return lax.population_count(present).sum(1, dtype=bits.dtype)

    def add_chunk(totals: list[Array], chunk: Array) -> tuple[list[Array], None]:
        groups = zip(totals, layout.word_ranges)
        return [total + count_words(chunk[:, words.start : words.stop]) for total, words in groups], None

    zeros = [jnp.zeros((len(subsets), bits.shape[-1]), bits.dtype)] * len(layout.word_ranges)
    return lax.scan(add_chunk, zeros, bits)[0]


def _score_rows(
    operands: Operands, rows: Int[Array, " rows"], candidate_count: int, layout: Layout
) -> Int[Array, "rows sets"]:
    bits, costs, coefficients = lax.optimization_barrier(
        (
            operands.bits[rows, 0, ..., :candidate_count].transpose(1, 3, 2, 0),
            operands.costs[rows, 0, :, :candidate_count].transpose(2, 1, 0),
            operands.coefficients[rows].transpose(2, 3, 1, 0),
        )
    )
    counts = {size: _compute_popcounts(bits, size, layout) for size in range(1, layout.set_size + 1)}
    terms = {  # each has shape (combinations, labellings, rows)
        subset: sum(weight * count[:, None].astype(costs.dtype) for weight, count in zip(weights, counts[len(subset)]))
        for subset, weights in zip(layout.subsets[1:], coefficients[1:])
    }
    terms[0,] += coefficients[0].sum(0, dtype=costs.dtype)
    for parent, labels in enumerate(zip(*layout.labellings)):
        terms[parent,] -= costs[:, np.array(labels)]
    sets, scores = list_combinations(candidate_count, layout.set_size), terms.pop(layout.subsets[-1])
    for subset, term in lax.optimization_barrier(terms).items():
        scores += term[_rank_combinations(sets[:, subset], candidate_count)]
    return lax.optimization_barrier(scores).max(1).T


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def scan_list(
    operands: Operands, rows: Int[Array, "steps lanes"], end_step: Int[Array, ""], candidate_count: int, layout: Layout
) -> Int[Array, "rows sets"]:
    """For `rows[:end_step]`, return the score of each set in `list_combinations` under its best labelling."""

    def run_step(step: Array, results: Array) -> Array:
        return results.at[step].set(_score_rows(operands, rows[step], candidate_count, layout))

    results = jnp.zeros((*rows.shape, math.comb(candidate_count, layout.set_size)), operands.costs.dtype)
    return lax.collapse(lax.fori_loop(0, end_step, run_step, results), 0, 2)
