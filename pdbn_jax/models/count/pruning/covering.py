"""A filter for nodes with two parents of one label remaining, where some transitions need at least one of them present.

The affine bound assumes that two parents can be present in turn, so it cannot see that few pairs cover all those
transitions. A bitwise test of all pairs can, and it removes every candidate that has no partner.
"""

import operator
from functools import reduce

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, UInt64

from pdbn_jax.models.count.pruning.kernel import CPU_COMPILER_OPTIONS, map_steps
from pdbn_jax.runtime.compilation import set_compiler_options

TESTED_WORD_COUNT = 4  # only the first 32 × this many transitions are tested, which can only keep too many candidates
PARTNER_CHUNK_SIZE = 16  # XLA's CPU code for one reduction over all partners is 4 to 10 times slower


def _filter_node(
    present: UInt64[Array, "words candidates"], mask: UInt64[Array, " words"], is_allowed: Bool[Array, " candidates"]
) -> Bool[Array, " candidates"]:
    is_set = (mask[:, None] >> jnp.arange(64, dtype=jnp.uint64)) & 1
    bits = jnp.flatnonzero(is_set, size=32 * TESTED_WORD_COUNT, fill_value=-1).reshape(TESTED_WORD_COUNT, 32)
    bits = lax.optimization_barrier(bits)
    is_absent = ((~present[bits // 64] >> (bits[..., None] % 64).astype(jnp.uint64)) & 1).astype(jnp.uint32)
    place_values = jnp.where(bits < 0, 0, 1 << jnp.arange(32, dtype=jnp.uint32))[..., None]
    absent = jnp.where(is_allowed, (is_absent * place_values).sum(1, dtype=jnp.uint32), ~jnp.uint32(0))

    def test_partners(min_uncovered: Array, partners: Array) -> tuple[Array, None]:
        uncovered = reduce(operator.or_, (partners[word, :, None] & absent[word] for word in range(len(absent))))
        return jnp.minimum(min_uncovered, uncovered.min(0)), None

    chunks = absent.reshape(len(absent), -1, PARTNER_CHUNK_SIZE).swapaxes(0, 1)
    return is_allowed & (lax.scan(test_partners, jnp.ones_like(absent[0]), chunks)[0] == 0)


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def filter_by_cover(
    present: UInt64[Array, "words candidates"],
    nodes: tuple[UInt64[Array, "steps lanes words"], Bool[Array, "steps lanes candidates"]],
    step_count: Int[Array, ""],
) -> Bool[Array, "nodes candidates"]:
    """Given each node's transitions to cover and allowed candidates, return those that are in a covering pair."""
    return map_steps(lambda node: _filter_node(present, *node), nodes, step_count)
