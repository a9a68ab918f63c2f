"""The device kernel: an upper bound on every completion of each node in a batch.

With slopes b and intercepts a as in `majorants`, and count[c, j] the transitions of class c in which j is present,

    score(prefix + rest) <= Σ_c size[c] · a[c] + Σ_{j in rest} gain[label(j), j],    gain = b · count − cost.

So each label's largest gains bound every completion. Any slopes give a valid bound, so they are chosen in float32, and
only the bound itself is evaluated in float64. With one parent remaining, the gains give each set's score, up to
rounding.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt64

from pdbn_jax.models.count.pruning.majorants import NodeTypes
from pdbn_jax.runtime.compilation import set_compiler_options

MAX_ITERATIONS = 6
FACET_TEMPERATURE = 0.01  # of the softmin that mixes majorants near a kink
MAX_REDUCED_WORDS = 16
RELATIVE_ERROR = 2.0**-52  # per float64 operation, which is twice the unit roundoff
# Otherwise XLA drops the barriers, and splits each small loop over cores that other blocks already occupy.
CPU_COMPILER_OPTIONS = {"xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner"}


class Operands(NamedTuple):
    """The survey and a block of targets. The last candidate is padding, and is never present."""

    present: UInt64[Array, "words candidates"]
    states: UInt64[Array, "targets states words"]
    costs: Float[Array, "targets labels candidates"]


class Nodes(NamedTuple):
    """`row` indexes the block's targets, and `prefix` is padded with the last candidate.

    The slopes are improved until the bound is below `threshold`.
    """

    row: Int[Array, "*nodes"]
    node_type: Int[Array, "*nodes"]
    prefix: Int[Array, "*nodes slots"]
    prefix_labels: Int[Array, "*nodes slots"]
    is_allowed: Bool[Array, "*nodes labels candidates"]
    threshold: Float[Array, "*nodes"]


class NodeBounds(NamedTuple):
    """A completion scores at most `constant` + its parents' `gains` + `error`, before the costs of the prefix.

    Attributes:
        bound: at least the maximum of that over completions.
        error: a bound on the rounding error of any such sum.
        curvatures: the total of `NodeTypes.curvatures` over the transitions.
        cover_masks: the transitions of the classes with `NodeTypes.needs_cover`.
    """

    bound: Float[Array, "*nodes"]
    constant: Float[Array, "*nodes"]
    error: Float[Array, "*nodes"]
    curvatures: Float[Array, "*nodes labels"]
    cover_masks: UInt64[Array, "*nodes labels words"]
    gains: Float[Array, "*nodes labels*candidates"]


def _build_masks(
    operands: Operands, node: Nodes, cells: Int[Array, "cells labels"]
) -> UInt64[Array, "cells states words"]:
    """Return the transitions of each class, whose context is that of the word."""
    slot_count, label_count = len(node.prefix), cells.shape[1]
    # A bit-sliced counter: exact[label, m] marks the transitions in which m prefix parents of the label are present.
    exact = jnp.zeros((label_count, slot_count + 2, len(operands.present)), jnp.uint64).at[:, 0].set(~jnp.uint64(0))
    for slot in range(slot_count):
        is_label = jnp.arange(label_count)[:, None, None] == node.prefix_labels[slot]
        bits = jnp.where(is_label, operands.present[:, node.prefix[slot]], jnp.uint64(0))
        exact = lax.optimization_barrier((exact & ~bits) | (jnp.roll(exact, 1, axis=1) & bits))
    cell_masks = reduce(operator.and_, (exact[label, cells[:, label]] for label in range(label_count)))
    return lax.optimization_barrier(cell_masks[:, None] & operands.states[node.row])


def _count_by_class(
    masks: UInt64[Array, "cells states words"],
    present: UInt64[Array, "words candidates"],
    context_words: tuple[range, ...],
) -> Float[Array, "classes candidates"]:
    """Count the transitions of each class in which each candidate is present."""

    def count_words(start: Array | int, length: int) -> Array:
        words = (lax.dynamic_slice_in_dim(array, start, length, -2) for array in (masks[..., None], present))
        return lax.population_count(operator.and_(*words)).sum(2).astype(jnp.int32)

    def count_span(span: range) -> Array:
        """XLA would store the operand of a longer reduction."""
        chunk_count = (len(span) - 1) // MAX_REDUCED_WORDS
        tail = span[chunk_count * MAX_REDUCED_WORDS :]
        total = count_words(tail.start, len(tail))
        if not chunk_count:
            return total
        return lax.fori_loop(
            0,
            chunk_count,
            lambda i, sums: sums + count_words(span.start + i * MAX_REDUCED_WORDS, MAX_REDUCED_WORDS),
            total,
        )

    counts = jnp.stack([count_span(span) for span in context_words], 2)
    return lax.optimization_barrier(counts.astype(jnp.float32).reshape(-1, present.shape[1]))


def _choose_slopes(
    node_type: NodeTypes, sizes: Array, counts: Array, costs: Array, is_selected: Array, threshold: Array
) -> Float[Array, "labels classes"]:
    """Frank–Wolfe on the relaxation: alternate the best majorants for the mean of n, and the best parents for those."""

    def run_iteration(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        iteration, mean, best_bound, best_slopes = carry
        heights = node_type.intercepts + (node_type.slopes * mean[:, None]).sum(0)
        weights = jax.nn.softmax(-heights / FACET_TEMPERATURE, axis=0)
        slopes, intercepts = (weights * node_type.slopes).sum(1), (weights * node_type.intercepts).sum(0)
        top_gains, top_candidates = lax.top_k(slopes @ counts - costs, is_selected.shape[1])
        bound = sizes @ intercepts + jnp.where(is_selected, top_gains, 0).sum()
        vertex = jnp.where(is_selected, counts[:, top_candidates], 0).sum(-1).T / jnp.maximum(sizes, 1)
        best_slopes = jnp.where(bound < best_bound, slopes, best_slopes)
        return iteration + 1, mean + (vertex - mean) / (iteration + 1), jnp.minimum(bound, best_bound), best_slopes

    def should_continue(carry: tuple[Array, ...]) -> Array:
        return (carry[0] < MAX_ITERATIONS) & (carry[2] >= threshold)

    mean = node_type.remaining[:, None].astype(jnp.float32) * counts.mean(1) / jnp.maximum(sizes, 1)
    start: tuple[Any, ...] = jnp.float32(0), mean, jnp.float32(jnp.inf), node_type.slopes[:, 0]
    return lax.while_loop(should_continue, run_iteration, start)[3]


def _bound_node(
    operands: Operands, types: NodeTypes, node: Nodes, context_words: tuple[range, ...], max_remaining: int
) -> NodeBounds:
    node_type = jax.tree.map(lambda array: array[node.node_type], types)
    masks = _build_masks(operands, node, node_type.cells)
    counts = _count_by_class(masks, operands.present, context_words)
    sizes = _count_by_class(masks, jnp.full_like(operands.present[:, :1], ~jnp.uint64(0)), context_words)[:, 0]
    # These sums of integers are exact. A candidate with a violation makes some transition impossible.
    needs_present, needs_absent = (
        mask.astype(jnp.float32) for mask in (node_type.needs_present, node_type.needs_absent)
    )
    dot = partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    violations = dot(needs_present, sizes)[:, None] + dot(needs_absent - needs_present, counts)
    costs = lax.optimization_barrier(jnp.where(node.is_allowed & (violations == 0), operands.costs[node.row], jnp.inf))
    is_selected = jnp.arange(max_remaining) < node_type.remaining[:, None]

    if max_remaining == 1:
        differences = node_type.values[:, 1] - node_type.values[:, 0]
        slopes = jnp.where(is_selected & jnp.isfinite(differences), differences, 0)
    else:
        slopes = _choose_slopes(
            node_type, sizes, counts, costs.astype(jnp.float32), is_selected, node.threshold
        ).astype(float)
    slopes = lax.optimization_barrier(slopes)
    intercepts = (node_type.values - slopes.T @ node_type.points.T.astype(float)).max(1)
    intercepts = jnp.where(sizes > 0, intercepts, 0)
    constant = (sizes * intercepts).sum()
    gains = lax.optimization_barrier(slopes @ counts.astype(float) - costs)

    magnitudes = jnp.where(intercepts > -jnp.inf, abs(intercepts), 0) + 2 * node_type.remaining @ abs(slopes)
    error = (len(sizes) + 2 * max_remaining + 8) * RELATIVE_ERROR * (sizes * magnitudes).sum()
    if max_remaining == 1:
        top_gains = gains.max(1, keepdims=True)
    else:  # XLA has a fast top-k for float32 only, so the gains are rounded up to it
        top_gains = lax.top_k(gains.astype(jnp.float32), max_remaining)[0].astype(float)
        top_gains = top_gains * (1 + 2.0**-23 * jnp.sign(top_gains))
    bound = constant + jnp.where(is_selected, top_gains, 0).sum() + error
    context = np.repeat(range(len(context_words)), [len(span) for span in context_words])
    needs_cover = node_type.needs_cover.reshape(len(slopes), *masks.shape[:2], -1)[..., context]
    cover_masks = jnp.where(needs_cover, masks, jnp.uint64(0)).sum((1, 2))  # the classes are disjoint
    return NodeBounds(bound, constant, error, node_type.curvatures @ sizes, cover_masks, gains.ravel())


def map_steps(function: Callable[[Any], Any], nodes: Any, step_count: Int[Array, ""]) -> Any:
    """Apply `function` to the first `step_count` steps of `nodes`, whose leading axes are (steps, lanes).

    The results have one leading axis. A loop with a dynamic count makes padding free, so one shape serves every batch.
    """
    run_lanes = jax.jit(jax.vmap(function))  # so that it is traced once

    def run_step(step: Array, results: Any) -> Any:
        values = run_lanes(jax.tree.map(lambda array: array[step], nodes))
        return jax.tree.map(
            lambda result, value: lax.dynamic_update_index_in_dim(result, value, step, 0), results, values
        )

    shapes, max_steps = (
        jax.eval_shape(run_lanes, jax.tree.map(lambda array: array[0], nodes)),
        len(jax.tree.leaves(nodes)[0]),
    )
    results = jax.tree.map(lambda shape: jnp.zeros((max_steps, *shape.shape), shape.dtype), shapes)
    return jax.tree.map(lambda array: lax.collapse(array, 0, 2), lax.fori_loop(0, step_count, run_step, results))


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS)
def bound_nodes(
    operands: Operands,
    types: NodeTypes,
    nodes: Nodes,
    step_count: Int[Array, ""],
    context_words: tuple[range, ...],
    max_remaining: int,
) -> NodeBounds:
    """Bound nodes with at most `max_remaining` parents remaining. `context_words` has each context's words."""
    return map_steps(lambda node: _bound_node(operands, types, node, context_words, max_remaining), nodes, step_count)
