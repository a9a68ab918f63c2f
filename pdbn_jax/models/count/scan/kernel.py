"""The device kernel: the score of every labelled parent set in a tile of candidates.

A count model's score is linear in how often each pattern of present parents occurs. By inclusion–exclusion it is
therefore also linear in how often each *subset* of the parents is present together, which is a popcount:

    score(set, labelling) = Σ over subsets U and groups g of  coefficient[labelling, U, g] · popcount(AND of U, in g)

All labellings share the popcounts. The arithmetic is in integers, so that the alternating signs cancel exactly,
even through overflow, and every device gives the same result.

A tile has one axis of TILE_SIZE candidates for each of the last MAX_TILE_RANK parents, which are the *tiled* parents.
Earlier parents are *fixed* within a tile.
"""

import itertools
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from pdbn_jax.runtime.compilation import set_compiler_options

TILE_SIZE = 16
MAX_TILE_RANK = 3
NO_FACE = -1

# By default, XLA's CPU compiler removes the barriers before fusion, and so recomputes the faces for every set.
# It also splits each small loop between cores that are already busy with other species.
CPU_COMPILER_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    "xla_disable_hlo_passes": "cse_barrier_expander,cpu-parallel-task-assigner",
}
# The algebraic simplifier, which has two names, would undo `_broadcast_stack`.
GPU_COMPILER_OPTIONS = {"xla_disable_hlo_passes": "algsimp,gpu-algebraic-simplifier"}

type Subset = tuple[int, ...]
type Reducer = Callable[[list[Array], Layout, Any, Any], Array]


class Layout(NamedTuple):
    """The kernel's static argument: all that an executable depends on, besides the arrays' shapes."""

    set_size: int
    label_count: int
    word_ranges: tuple[range, ...]  # each group's words within a chunk of rows
    broadcast_first: bool = False  # whether to broadcast before slicing, for a GPU

    @property
    def tile_rank(self) -> int:
        return min(self.set_size, MAX_TILE_RANK)

    @property
    def fixed_parent_count(self) -> int:
        return self.set_size - self.tile_rank

    @property
    def labellings(self) -> list[tuple[int, ...]]:
        return list(itertools.product(range(self.label_count), repeat=self.set_size))

    @property
    def subsets(self) -> list[Subset]:
        """The subsets of the parents, in the order of the coefficients' axis."""
        masks = itertools.product((False, True), repeat=self.set_size)
        return [tuple(itertools.compress(range(self.set_size), mask)) for mask in masks]

    def halve_words(self) -> Layout:
        """Return the layout for targets that leave the second half of each group's words empty."""
        return self._replace(word_ranges=tuple(words[: -(-len(words) // 2)] for words in self.word_ranges))


class Operands(NamedTuple):
    """The arrays of a block of targets. The empty subset's coefficients already include the groups' row counts."""

    bits: UInt32[Array, "targets tiles chunks words TILE_SIZE"]
    costs: Int[Array, "targets tiles labels TILE_SIZE"]
    coefficients: Int[Array, "targets labellings subsets groups"]
    shift: Any = None  # for `reduce_sum_exp`, by target: the integer score that has weight 1
    inverse_scale: Any = None  # for `reduce_sum_exp`, by target: the log-likelihood of one integer unit


def get_excluded_score(dtype: Any) -> int:
    """Return the score of an invalid set. Valid scores lie in (this, 0], and adding it seven times cannot overflow."""
    return -(2 ** (jnp.iinfo(dtype).bits - 4))


def _broadcast_stack(stack: Array, tile_shape: tuple[int, ...], layout: Layout) -> Array:
    """Broadcast arrays over a tile while they are still stacked. A GPU would materialize slices taken before that."""
    return jnp.broadcast_to(stack, (len(stack), *tile_shape)) if layout.broadcast_first else stack


def _reshape_to_tile_axis(values: Array, parent: int, layout: Layout) -> Array:
    """Turn the last axis, which runs over a parent's candidates, into that parent's axis of the tile."""
    shape = [1] * layout.tile_rank
    if parent >= layout.fixed_parent_count:
        shape[parent - layout.set_size] = TILE_SIZE
    return values.reshape(*values.shape[:-1], *shape)


def _slice_candidates(array: Array, start: Array, parent: int, layout: Layout) -> Array:
    """Return one target's values for the candidates that `parent` takes in this tile."""
    values = array[start // TILE_SIZE]
    if parent < layout.fixed_parent_count:
        values = lax.dynamic_slice_in_dim(values, start % TILE_SIZE, 1, axis=-1)
    return _reshape_to_tile_axis(values, parent, layout)


def _compute_popcounts(bits: list[Array], subsets: list[Subset], layout: Layout) -> dict[Subset, list[Array]]:
    """For each subset and group, count the transitions in which all of the subset's parents are present."""

    def count_chunk(chunk: list[Array]) -> dict[Subset, list[Array]]:
        # Unrolled, so that XLA fuses one loop over the tile. Long series loop over chunks, to compile quickly.
        @cache
        def split_words(parent: int, tile_shape: tuple[int, ...]) -> dict[int, Array]:
            stack = _broadcast_stack(chunk[parent], tile_shape, layout)
            return {word: stack[word] for word in itertools.chain(*layout.word_ranges)}

        def count_word(subset: Subset, word: int) -> Array:
            shape = jnp.broadcast_shapes(*(chunk[p].shape[1:] for p in subset)) if layout.broadcast_first else ()
            return lax.population_count(reduce(operator.and_, (split_words(p, shape)[word] for p in subset)))

        return {
            subset: [reduce(operator.add, (count_word(subset, word) for word in words)) for words in layout.word_ranges]
            for subset in subsets
        }

    first_chunk = [parent_bits[0] for parent_bits in bits]
    if len(bits[0]) == 1:
        return count_chunk(first_chunk)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(count_chunk, first_chunk))
    return lax.scan(lambda total, chunk: (jax.tree.map(jnp.add, total, count_chunk(chunk)), None), zeros, bits)[0]


def _score_tile(operands: Operands, work_item: Int[Array, " 1+set_size"], layout: Layout) -> list[Array]:
    """Return each labelling's scores over one tile. `work_item` is the target, then each parent's first candidate."""
    target, tile_start, parents = work_item[0], work_item[1:], range(layout.set_size)
    dtype, new_axes = operands.coefficients.dtype, (None,) * layout.tile_rank
    excluded_score = get_excluded_score(dtype)

    def gather_by_parent(array: Array) -> list[Array]:
        return [
            _slice_candidates(
                array.reshape(-1, *array.shape[2:]), target * array.shape[1] * TILE_SIZE + tile_start[p], p, layout
            )
            for p in parents
        ]

    bits, costs, coefficients = lax.optimization_barrier(
        (gather_by_parent(operands.bits), gather_by_parent(operands.costs), operands.coefficients[target])
    )
    tiled_parents = parents[-layout.tile_rank :]
    candidate_indices = [
        _reshape_to_tile_axis(tile_start[p] + jnp.arange(TILE_SIZE if p in tiled_parents else 1), p, layout)
        for p in parents
    ]

    # A subset that omits a tiled parent is constant along that axis, so its terms are summed on a face of the tile.
    face_by_subset = {subset: max(set(tiled_parents) - set(subset), default=NO_FACE) for subset in layout.subsets}
    face_counts = lax.optimization_barrier(
        _compute_popcounts(bits, [s for s in layout.subsets[1:] if face_by_subset[s] != NO_FACE], layout)
    )
    interior_counts = _compute_popcounts(bits, [s for s in layout.subsets if face_by_subset[s] == NO_FACE], layout)

    def compute_term(subset: Subset, counts: list[Array], labelling: Any) -> Array:
        weights = coefficients[labelling, layout.subsets.index(subset)]
        products = (weights[..., group, *new_axes] * count.astype(dtype) for group, count in enumerate(counts))
        return reduce(operator.add, products)

    faces = dict.fromkeys(tiled_parents, jnp.zeros((), dtype))
    faces[tiled_parents[-1]] = coefficients[:, 0].sum(-1, dtype=dtype)[:, *new_axes]
    for subset, counts in face_counts.items():
        faces[face_by_subset[subset]] += compute_term(subset, counts, slice(None))
    for parent, labels in enumerate(zip(*layout.labellings)):
        faces[face_by_subset[(parent,)]] -= costs[parent][jnp.array(labels)]
    is_ascending = [candidate_indices[p] < candidate_indices[p + 1] for p in parents[:-1]]
    is_prefix_ascending = reduce(operator.and_, is_ascending[:-1], True)
    faces[tiled_parents[-1]] += jnp.where(is_prefix_ascending, 0, excluded_score).astype(dtype)
    last_pair_penalty = jnp.where(is_ascending[-1], 0, excluded_score).astype(dtype)
    if layout.tile_rank == MAX_TILE_RANK:
        faces[tiled_parents[0]] += last_pair_penalty
    tile_shape = (TILE_SIZE,) * layout.tile_rank
    faces = {axis: _broadcast_stack(face, tile_shape, layout) for axis, face in lax.optimization_barrier(faces).items()}

    @cache
    def sum_interior_terms(labelling: tuple[int, ...]) -> Array:
        index = layout.labellings.index(labelling)
        terms = [compute_term(subset, counts, index) for subset, counts in interior_counts.items()]
        if layout.tile_rank < MAX_TILE_RANK:
            terms.append(last_pair_penalty)
        return reduce(operator.add, terms)

    def sort_tiled_labels(labelling: tuple[int, ...]) -> tuple[int, ...]:
        """A count model is symmetric in the tiled parents when the subset contains all of them."""
        return (*labelling[: -layout.tile_rank], *sorted(labelling[-layout.tile_rank :]))

    return [
        reduce(operator.add, (face[index] for face in faces.values()), sum_interior_terms(sort_tiled_labels(labelling)))
        for index, labelling in enumerate(layout.labellings)
    ]


def reduce_max(scores: list[Array], *_: Any) -> Array:
    """Return the maximum of each *run*: the sets that differ only in their first tiled parent and their labels."""
    return lax.optimization_barrier(reduce(jnp.maximum, scores)).max(0).ravel()


def reduce_sum_exp(
    scores: list[Array], layout: Layout, shift: Array, inverse_scale: Array
) -> Float[Array, "set_size labels TILE_SIZE"]:
    """Sum exp(score − shift) over the tile, by parent, label and candidate. A fixed parent's sum is at index 0."""
    weights = lax.optimization_barrier(
        [jnp.exp((score - shift).astype(jnp.float32) * inverse_scale) for score in scores]
    )

    def sum_axis(array: Array, axis: int) -> Array:
        # Unrolled, because XLA's CPU code for a sum of floats is many times slower.
        return reduce(operator.add, (lax.index_in_dim(array, i, axis, keepdims=False) for i in range(TILE_SIZE)))

    axis_0_sums, axis_1_sums = lax.optimization_barrier([[sum_axis(w, axis) for w in weights] for axis in (0, 1)])
    fixed_count, sums = layout.fixed_parent_count, []
    for parent, labels in enumerate(zip(*layout.labellings)):
        faces, axis = (axis_1_sums, 0) if parent == fixed_count else (axis_0_sums, max(0, parent - fixed_count - 1))
        by_label = jnp.stack(
            [
                reduce(operator.add, (face for face, face_label in zip(faces, labels) if face_label == label))
                for label in range(layout.label_count)
            ]
        )
        by_candidate = jnp.moveaxis(by_label, 1 + axis, 1).reshape(layout.label_count, TILE_SIZE, -1).sum(-1)
        if parent < fixed_count:
            by_candidate = by_candidate.sum(-1, keepdims=True) * (jnp.arange(TILE_SIZE) == 0)
        sums.append(by_candidate)
    return jnp.stack(sums)


@set_compiler_options(cpu=CPU_COMPILER_OPTIONS, gpu=GPU_COMPILER_OPTIONS)
def scan_tiles(
    operands: Operands,
    work_items: Int[Array, "steps batch 1+set_size"],
    end_steps: Int[Array, " layouts"],
    layouts: tuple[Layout, ...],
    reducer: Reducer,
) -> Array:
    """Score and reduce each work item's tile, with `layouts[i]` up to step `end_steps[i]`.

    Only one step's scores are in memory at a time.
    """

    def reduce_tile(layout: Layout, work_item: Array) -> Array:
        scaling = jax.tree.map(lambda values: values[work_item[0]], (operands.shift, operands.inverse_scale))
        return reducer(_score_tile(operands, work_item, layout), layout, *scaling)

    def run_step(layout: Layout, step: Array, results: Array) -> Array:
        step_results = jax.vmap(partial(reduce_tile, layout))(work_items[step])
        return lax.dynamic_update_index_in_dim(results, step_results, step, 0)

    tile_result = jax.eval_shape(partial(reduce_tile, layouts[0]), work_items[0, 0])
    results = jnp.zeros((*work_items.shape[:2], *tile_result.shape), tile_result.dtype)
    for layout, start, end in zip(layouts, (0, *end_steps), end_steps):
        results = lax.fori_loop(start, end, partial(run_step, layout), results)
    return lax.collapse(results, 0, 2)
