"""The survey as dense, padded arrays, in blocks of targets that share one presence matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pdbn_jax.models.count.milp.bounds import compute_closed_form_bounds
from pdbn_jax.models.count.scorer import CountScorer
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.devices import Device
from pdbn_jax.runtime.parallel import get_thread_count, map_threads
from pdbn_jax.search.scores import score_counts
from pdbn_jax.solvers.problem import Problem

MAX_CPU_BLOCK_SIZE = 64
MAX_ACCELERATOR_BLOCK_SIZE = 1024
MAX_ELEMENTS_PER_BLOCK_SLOT = 1 << 17  # times the maximum block size: 32 MB per float32 array on a CPU
MIN_BLOCK_SIZE = 8
MIN_PADDED_SIZE = 16
MAX_UNROLLED_TERMS = 32


@dataclass(frozen=True, eq=False)
class TargetBlock:
    """Some targets. The arrays repeat them up to the block size, so that all blocks share one executable.

    Attributes:
        groups: each transition's index among the pairs of a responsive state and a context. It equals the number of
            those pairs where the probability does not depend on the parents, and in padding rows.
        costs: infinite for a forbidden edge, a self edge or a padding source.
        required: the required edges as (source, index in the block, label), sorted by that index.
    """

    targets: Int[np.ndarray, " targets"]
    groups: Int[np.ndarray, "block rows"]
    costs: Float[np.ndarray, "labels block sources"]
    required: Int[np.ndarray, "edges 3"]


@dataclass(frozen=True, eq=False)
class DenseProblem:
    """A structure step at `theta`, whose coefficients are `table`, with each species' closed-form upper bound."""

    problem: Problem[CountScorer]
    theta: Any
    table: Float[np.ndarray, " entries"]
    bounds: Float[np.ndarray, " species"]

    @classmethod
    def from_problem(cls, problem: Problem[CountScorer], theta: Any) -> Self:
        """Raise an `InfeasibleError` if a species has an event with probability 0 under every parent set."""
        table = problem.scorer.compute_coefficients(theta)
        return cls(problem, theta, table, compute_closed_form_bounds(problem, table))

    @cached_property
    def presence(self) -> Float[np.ndarray, "sources rows"]:
        before = self.problem.scorer.transitions.before.T
        padding = [
            (0, round_up_size(max(size, MIN_PADDED_SIZE), bits=4 if size > 64 else 1) - size) for size in before.shape
        ]
        return np.ascontiguousarray(np.pad(before, padding), np.float32)

    def get_group_entries(self, entry_indices: Int[np.ndarray, "cells STATES contexts"]) -> np.ndarray:
        """Return the table entry of each cell and group."""
        return entry_indices[:, self.problem.scorer.entries.responsive].reshape(len(entry_indices), -1)

    def get_group_values(self, group_entries: Int[np.ndarray, "cells groups"]) -> Float[np.ndarray, "cells groups+1"]:
        """Return the log-probabilities, with 0 for the last group, whose transitions are in the constant term."""
        return np.pad(self.table[group_entries], ((0, 0), (0, 1)))

    def compute_constant_terms(self, targets: Int[np.ndarray, " targets"]) -> Float[np.ndarray, " targets"]:
        return score_counts(self.problem.scorer.packed.fixed_counts[targets], self.table)

    def count_entries(
        self, targets: np.ndarray, group_entries: np.ndarray, group_counts: Float[np.ndarray, "block cells groups"]
    ) -> Float[np.ndarray, "targets entries"]:
        """Convert the expected counts of cells and groups to those of table entries."""
        counts = self.problem.scorer.packed.fixed_counts[targets]
        np.add.at(counts.T, group_entries, np.moveaxis(group_counts[: len(targets)], 0, -1))
        return counts

    def build_block(self, targets: Int[np.ndarray, " targets"], block_size: int) -> TargetBlock:
        scorer, costs, padded_targets = self.problem.scorer, self.problem.costs, np.resize(targets, block_size)
        transitions, responsive, context_count = scorer.transitions, scorer.entries.responsive, scorer.context.max() + 1
        states = (2 * transitions.before[:, padded_targets] + transitions.after[:, padded_targets]).T
        is_responsive = np.isin(states, responsive) & transitions.observed[:, padded_targets].T
        groups = np.full((block_size, self.presence.shape[1]), len(responsive) * context_count, np.int32)
        row_groups = np.searchsorted(responsive, states) * context_count + scorer.context
        np.copyto(groups[:, : states.shape[1]], row_groups, where=is_responsive)

        edge_costs = np.full((costs.label_count, block_size, len(self.presence)), np.inf)
        sources = np.arange(costs.species_count)
        edge_costs[..., : len(sources)] = costs.get_candidate_costs(padded_targets, sources[None]).swapaxes(0, 1)
        edge_costs[:, range(block_size), padded_targets] = np.inf
        indices, rows = np.nonzero(padded_targets[:, None] == costs.required[:, 1])
        return TargetBlock(
            targets, groups, edge_costs, np.c_[costs.required[rows, 0], indices, costs.required[rows, 2]]
        )

    def map_blocks[Result](
        self,
        task: Callable[[TargetBlock, Device], Result],
        elements_per_target: int,
        stage: str,
        targets: np.ndarray | None = None,
    ) -> list[Result]:
        """Return `task(block, device)` for each block that starts before a cancellation.

        `elements_per_target` is the size of the task's largest array, which limits the block size. `targets` ascend,
        and are by default all species.
        """
        runtime, species_count = self.problem.runtime, len(self.problem.scorer.species)
        max_size = MAX_CPU_BLOCK_SIZE if runtime.devices[0].platform == "cpu" else MAX_ACCELERATOR_BLOCK_SIZE
        max_size = int(np.clip(max_size * MAX_ELEMENTS_PER_BLOCK_SLOT // elements_per_target, 1, max_size))
        balanced_size = round_up_size(max(MIN_BLOCK_SIZE, -(-species_count // get_thread_count(runtime))), bits=4)
        block_size = min(max_size, balanced_size)

        def run_task(targets: np.ndarray, _: object, device: Device) -> Result | None:
            if runtime.cancellation.should_stop():
                return None
            return task(self.build_block(targets, block_size), device)

        targets = np.arange(species_count) if targets is None else targets
        blocks = np.split(targets, range(block_size, len(targets), block_size))
        return [result for result in map_threads(run_task, blocks, runtime, stage) if result is not None]


def sum_leading_axis(array: Array) -> Array:
    """Return `array.sum(0)`. A short sum is unrolled, so that XLA fuses it with its operands into one loop."""
    return reduce(jnp.add, array) if 0 < len(array) <= MAX_UNROLLED_TERMS else array.sum(0)


def maximize_leading_axis(array: Array) -> Array:
    """Return `array.max(0)`, unrolled like `sum_leading_axis`."""
    return reduce(jnp.maximum, array) if len(array) <= MAX_UNROLLED_TERMS else array.max(0)
