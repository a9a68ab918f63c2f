"""The compact LP on the device: its coefficients and step sizes, the stopping rule, and a bound from any dual point."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from pdbn_jax.models.count.milp.cells import BinnedCells, compute_minimal_bins
from pdbn_jax.models.count.relax.blocks import DenseProblem, TargetBlock
from pdbn_jax.models.count.relax.fractional import FractionalSets, extract_edges
from pdbn_jax.models.count.relax.pdhg import Constraints, Dual, Iterate, Primal, run_restart_period
from pdbn_jax.runtime.devices import Device

GAP_TOLERANCE = 1.5e-3  # of a block's bound above its Lagrangian, relative to the bound
RESIDUAL_TOLERANCE = 3e-3  # per transition
MAX_RESTARTS = 40
MIN_EDGE_WEIGHT = 1e-6
INITIAL_PRIMAL_WEIGHT = 3.0
BIN_DUAL_STEP = 2.0  # relative to that of a number of present parents, which varies more
POWER_ITERATIONS = 12
# PDHG converges if the scaled constraint matrix has norm at most 1. These shares of its square sum to 1.
NORM_SHARES = {"r": 0.45, "g": 0.23, "z": 0.25, "u": 0.04, "inequalities": 0.03}

type Iterates = dict[int, Iterate]
"""The last iterate of each block, by its first target."""


def solve_on_device(dense: DenseProblem, starts: Iterates) -> tuple[list[FractionalSets], Iterates]:
    """Solve every block's LP, from its iterate in `starts` if any. A cancelled block returns its last iterate."""
    runtime, program = dense.problem.runtime, DeviceProgram.from_problem(dense)
    group_values = program.group_values.astype(np.float32)
    constraints = {device: runtime.copy_to_device(program.constraints, device) for device in runtime.devices}

    def solve_block(block: TargetBlock, device: Device) -> tuple[FractionalSets, Iterate]:
        costs = block.costs.astype(np.float32)
        costs[*block.required.T[::-1]] = -np.inf
        iterate = starts.get(block.targets[0]) or program.build_initial_iterate(block)
        iterate, *arrays = runtime.copy_to_device(
            (iterate, program.compute_step_sizes(block), group_values, block.groups, costs), device
        )
        bounds, target_count = np.full(len(block.targets), np.inf), len(block.targets)
        constant_terms = dense.compute_constant_terms(block.targets)
        required_costs = np.bincount(block.required[:, 1], block.costs[*block.required.T[::-1]], len(block.groups))
        offsets = constant_terms - required_costs[:target_count]
        row_count = np.count_nonzero(block.groups[:target_count] < group_values.shape[1] - 1)
        for _ in range(MAX_RESTARTS):
            iterate, progress = runtime.launch_kernel(
                "solve",
                run_restart_period,
                iterate,
                constraints[device],
                *arrays,
                device=device,
                binned_labels=program.binned_labels,
            )
            lagrangian, residuals, group_counts = (np.asarray(array, float)[:target_count] for array in progress)
            is_feasible = residuals.sum() <= RESIDUAL_TOLERANCE * row_count
            if is_feasible:
                bounds = np.minimum(bounds, constant_terms + program.compute_bounds(block, iterate.dual))
                gap = (bounds - offsets - lagrangian).clip(0).sum()
                if gap <= GAP_TOLERANCE * max(abs(bounds.sum()), target_count):
                    break
            if runtime.cancellation.should_stop():
                break
        if not is_feasible:
            bounds = np.minimum(bounds, constant_terms + program.compute_bounds(block, iterate.dual))
        weights = _enforce_edge_limits(np.asarray(iterate.primal.g), dense.problem.scorer.max_parents, costs == -np.inf)
        counts = dense.count_entries(block.targets, program.group_entries, group_counts)
        edges = extract_edges(block.targets, weights, MIN_EDGE_WEIGHT)
        return FractionalSets(block.targets, *edges, counts, offsets + lagrangian, bounds), iterate

    results = dense.map_blocks(solve_block, len(group_values) * dense.presence.shape[1], "Solving programs")
    return [sets for sets, _ in results], starts | {sets.targets[0]: iterate for sets, iterate in results}


@dataclass(frozen=True, eq=False)
class DeviceProgram:
    """What the LPs of all targets share. See `pdhg` for the notation.

    Attributes:
        binned_labels: the labels whose first bin is "no parent".
        centered_norm: the squared spectral norm of `constraints.centered`.
    """

    dense: DenseProblem
    constraints: Constraints
    binned_labels: tuple[int, ...]
    centered_norm: float
    group_entries: np.ndarray
    group_values: Float[np.ndarray, "cells groups+1"]

    @classmethod
    def from_problem(cls, dense: DenseProblem) -> Self:
        entries = dense.problem.scorer.entries
        cells = BinnedCells.from_entries(entries, compute_minimal_bins(entries))
        counts = np.unique(entries.cells[:, 1], axis=0).T
        bins = [(label, index) for label, starts in enumerate(cells.bin_starts) for index in range(1, len(starts))]
        count_bins = [np.searchsorted(starts, row, "right") - 1 for starts, row in zip(cells.bin_starts, counts)]
        binned_labels = tuple(label for label, starts in enumerate(cells.bin_starts) if starts[1:2] == (1,))
        centered, species_means, loadings = _center_presence(dense)
        arrays = (
            [*cells.active_counts.T, *(cells.bin_indices[:, label] == index for label, index in bins)],
            counts,
            np.reshape([count_bins[label] == index for label, index in bins], (-1, counts.shape[1])),
            counts[list(binned_labels)] > 0,
            centered,
            species_means,
            loadings,
        )
        constraints = Constraints._make(np.asarray(array, np.float32) for array in arrays)
        group_entries = dense.get_group_entries(cells.entry_indices)
        group_values = dense.get_group_values(group_entries)
        return cls(dense, constraints, binned_labels, _estimate_squared_norm(centered), group_entries, group_values)

    def build_initial_iterate(self, block: TargetBlock) -> Iterate:
        (label_count, block_size, source_count), row_count = block.costs.shape, block.groups.shape[1]
        (feature_count, cell_count), count_vector_count = (
            self.constraints.features.shape,
            self.constraints.counts.shape[1],
        )

        def build_zeros(length: int, width: int) -> Any:
            return np.zeros((length, block_size, width), np.float32)

        edges, by_label = build_zeros(label_count, source_count), build_zeros(label_count, 1)
        primal = Primal(build_zeros(cell_count, row_count), edges, build_zeros(count_vector_count, 1), by_label)
        has_parent = edges[: len(self.binned_labels)]
        dual = Dual(build_zeros(feature_count, row_count), by_label, by_label, has_parent, edges[:1])
        return Iterate(primal, dual, build_zeros(1, 1)[0] + INITIAL_PRIMAL_WEIGHT)

    def compute_step_sizes(self, block: TargetBlock) -> tuple[Primal, Dual]:
        """Return step sizes under which each primal array takes at most its share of the squared norm."""
        constraints, shares, label_count = self.constraints, NORM_SHARES, len(block.costs)
        species_count = len(self.dense.problem.scorer.species)
        sigma = np.r_[np.ones(label_count), np.full(len(constraints.bins), BIN_DUAL_STEP)]
        tau_r = shares["r"] / _compute_simplex_norms(np.sqrt(sigma)[:, None] * constraints.features)
        tau_g = shares["g"] / self.centered_norm
        # The rows of `centered`, of the counts and of the means are orthogonal, so each may use all of g's share.
        sigma_counts = 0.5 * shares["g"] / (tau_g * species_count)
        sigma_means = 0.5 * shares["g"] / tau_g
        sigma_inequalities = shares["inequalities"] / (tau_g * (1 + label_count))

        row_mask = block.groups < self.group_values.shape[1] - 1
        count_norms, mean_norms = np.square(constraints.loadings) @ row_mask.T
        row_counts = row_mask.sum(1).clip(1)
        sigma_has_parent = np.minimum(sigma_inequalities, 0.2 * row_counts / species_count)
        z_rows = [
            (count_norms + sigma_counts, constraints.counts),
            (BIN_DUAL_STEP * row_counts, constraints.bins),
            (sigma_has_parent * species_count, constraints.has_parent),
        ]
        z_matrices = np.concatenate([np.sqrt(scales)[:, None, None] * matrix for scales, matrix in z_rows], axis=1)
        tau_z, tau_u = shares["z"] / _compute_simplex_norms(z_matrices), shares["u"] / (mean_norms + sigma_means)
        primal = tau_r, tau_g, tau_z[:, None], tau_u[:, None]
        dual = sigma[:, None, None], sigma_counts, sigma_means, sigma_has_parent[:, None], sigma_inequalities
        return Primal._make(map(np.float32, primal)), Dual._make(map(np.float32, dual))

    def compute_bounds(self, block: TargetBlock, dual: Dual) -> Float[np.ndarray, " targets"]:
        """Return an upper bound on each target's net score, less its constant term. Any `dual` gives a valid one.

        It is the maximum of the Lagrangian over cells and integral edges, in float64. Only the constraints on the
        features and on one label per source are relaxed, so it can be below the LP's optimum.
        """
        target_count, label_count, constraints = len(block.targets), len(block.costs), self.constraints
        y, one_label = (np.asarray(array, float)[:, :target_count] for array in (dual.features, dual.one_label))
        cell_scores = self.group_values[:, block.groups[:target_count]] - np.tensordot(constraints.features.T, y, 1)
        gains = y[:label_count] @ self.dense.presence.T - block.costs[:, :target_count] - one_label
        source, index, label = block.required[block.required[:, 1] < target_count].T
        required_gains = np.bincount(index, gains[label, index, source], target_count)
        required_counts = np.zeros((label_count, target_count), int)
        np.add.at(required_counts, (label, index), 1)
        gains[:, index, source] = -np.inf

        max_parents, counts = self.dense.problem.scorer.max_parents, np.asarray(constraints.counts, int)
        top_gains = np.sort(np.partition(-gains, max_parents)[..., :max_parents])
        # By number of optional edges. A negative number, which lacks a required edge, selects the last column.
        totals = np.pad(-top_gains.cumsum(-1), ((0, 0), (0, 0), (1, 1)), constant_values=(0, -np.inf))
        optional_counts = (counts[:, None] - required_counts[..., None]).clip(-1)
        edge_scores = (
            np.take_along_axis(totals, optional_counts, -1).sum(0) + y[label_count:].sum(-1).T @ constraints.bins
        )
        return cell_scores.max(0).sum(1) + edge_scores.max(1) + required_gains + one_label.sum((0, 2))


def _center_presence(dense: DenseProblem) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `centered`, `species_means` and `loadings`. The means are centered and have norm 1, or are all 0."""
    species_count = len(dense.problem.scorer.species)
    is_species = (np.arange(len(dense.presence)) < species_count).astype(np.float32)
    sums = dense.presence.sum(1, dtype=float)
    deviations = is_species * (sums - sums[:species_count].mean())
    species_means = (deviations / max(float(np.linalg.norm(deviations)), 0.1)).astype(np.float32)
    loadings = np.stack([is_species / species_count, species_means]) @ dense.presence
    return dense.presence - np.c_[is_species, species_means] @ loadings, species_means, loadings


def _estimate_squared_norm(matrix: np.ndarray) -> float:
    """Return the squared spectral norm by power iteration, with a margin for its error. It is at least 1."""
    vector = np.random.default_rng(0).standard_normal(len(matrix), np.float32)
    for _ in range(POWER_ITERATIONS):
        vector = matrix @ ((vector / max(float(np.linalg.norm(vector)), 1e-9)) @ matrix)
    return max(1.05 * float(np.linalg.norm(vector)), 1.0)


def _compute_simplex_norms(matrices: np.ndarray) -> Any:
    """Return the squared spectral norms of matrices, restricted to the vectors that sum to 0. They are at least 1."""
    return np.maximum(np.linalg.norm(matrices - matrices.mean(-1, keepdims=True), 2, (-2, -1)) ** 2, 1.0)


def _enforce_edge_limits(weights: np.ndarray, max_parents: int, is_required: np.ndarray) -> np.ndarray:
    """Scale the optional edges down, to remove the residuals of one label per source and of `max_parents`."""
    optional = np.where(is_required.any(0), 0, weights)
    optional /= optional.sum(0).clip(1)
    capacities = max_parents - is_required.sum((0, 2))
    return is_required + optional * (capacities / optional.sum((0, 2)).clip(1e-9)).clip(max=1)[:, None]
