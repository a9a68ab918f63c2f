"""Priors over networks: each edge has prior odds, and the weight of a parent set is the product of its edges' odds."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.errors import InputError
from pdbn_jax.inference.prior_density import CandidateProfiles, PriorDensity
from pdbn_jax.runtime.parallel import split_indices
from pdbn_jax.search.edge_costs import EdgeCosts

MAX_LEVEL_COUNT = 300
PARAMETER_NAMES = ("odds", "alpha", "beta_1", "beta_2")
TARGET_BLOCK_SIZE = 64
GRID_RADII = (2.0, 0.25, 0.03, 0.004, 0.0005)  # of the successive grids in `fit_parameters`
GRID_SIZE = 17


@dataclass(frozen=True, eq=False)
class EdgePrior:
    """Log-odds for each class of edge, as a function of unconstrained parameters φ that have Gaussian hyperpriors.

    Without trophic levels there is one class, with odds w. With them it is the block prior: for
    Δ = level(source) − level(target), a + edge has probability logistic(α·Δ), and a − edge β₁ if Δ > 0 and β₂
    otherwise. Any other edge has odds w.

    Attributes:
        names: the parameters that some edge uses. φ holds log w, log α, logit β₁ and logit β₂.
        level_indices: the index of each species' trophic level.
        class_table: the class of an edge, by its source's level, its target's level and its label.
        parameter_indices: for each class, the index in φ of the parameter that sets its odds.
        level_differences: for each class, Δ if α sets its odds, and otherwise 0.
        costs: defines the forbidden and required edges, which the prior excludes.
    """

    names: tuple[str, ...]
    level_indices: Int[np.ndarray, " species"]
    class_table: Int[np.ndarray, "levels levels labels"]
    parameter_indices: Int[np.ndarray, " classes"]
    level_differences: Float[np.ndarray, " classes"]
    costs: EdgeCosts
    max_parents: int

    @classmethod
    def from_costs(
        cls, costs: EdgeCosts, labels: tuple[str, ...], max_parents: int, level_indices: np.ndarray, levels: np.ndarray
    ) -> Self:
        """`levels` holds the distinct trophic levels, with NaN for species that have none."""
        if len(levels) > MAX_LEVEL_COUNT:
            raise InputError(
                f"levels must have at most {MAX_LEVEL_COUNT} distinct values, got {len(levels)}. Round the levels."
            )
        delta, label = np.subtract.outer(levels, levels).round(9)[..., None], np.array(labels)
        conditions = [(label == "+") & (delta < 0), (label == "-") & (delta > 0), (label == "-") & (delta <= 0)]
        name_indices = np.select(conditions, [1, 2, 3], 0)
        class_keys = np.stack([name_indices, np.where(name_indices == 1, delta, 0)])

        # Self-loops and + edges with Δ >= 0 are impossible. They reuse an existing class, so they add no parameter.
        is_self_loop = np.diag(np.bincount(level_indices, minlength=len(levels)) < 2)[..., None]
        is_impossible = is_self_loop | ((label == "+") & (delta >= 0))
        class_keys[:, is_impossible] = class_keys[:, ~is_impossible][:, :1]
        distinct_keys, edge_classes = np.unique(class_keys.reshape(2, -1), axis=1, return_inverse=True)
        used_indices, parameter_indices = np.unique(distinct_keys[0].astype(int), return_inverse=True)
        names = tuple(PARAMETER_NAMES[index] for index in used_indices)
        class_table = edge_classes.reshape(name_indices.shape)
        return cls(names, level_indices, class_table, parameter_indices, distinct_keys[1], costs, max_parents)

    @cached_property
    def mean(self) -> Float[np.ndarray, " parameters"]:
        """The mean of φ's hyperprior, at which an edge between adjacent levels has odds near 1 / species count."""
        log_count = np.log(len(self.level_indices))
        return np.array([np.log(log_count) if name == "alpha" else -log_count for name in self.names])

    @cached_property
    def density(self) -> PriorDensity:
        scale = np.array([1.0 if name == "alpha" else 2.0 for name in self.names])
        profiles = self._build_profiles()
        return PriorDensity(
            self.mean, scale, self.parameter_indices, self.level_differences, profiles, self.max_parents
        )

    def compute_log_density(self, phi: np.ndarray) -> Any:
        """Return the log hyperprior of φ, up to a constant."""
        return self.density.compute_log_density(phi)

    def compute_log_weights(
        self, phi: np.ndarray, edge_classes: Int[np.ndarray, "sets width"]
    ) -> Float[np.ndarray, " sets"]:
        """Return each set's unnormalized log prior."""
        return self.density.compute_log_weights(phi, edge_classes)

    def compute_log_normalizer(self, phi: np.ndarray) -> Any:
        """Return the log of the total weight of all allowed networks."""
        return self.density.compute_log_normalizer(phi)

    def unpack_parameters(self, phi: np.ndarray) -> dict[str, Any]:
        """Return w, α, β₁ and β₂ by name, from φ along the last axis."""
        values = np.exp(np.moveaxis(phi, -1, 0))
        return {
            name: value / (1 + value) if name.startswith("beta") else value for name, value in zip(self.names, values)
        }

    def get_edge_classes(self, sets: ParentSets) -> Int[np.ndarray, "sets width"]:
        """Return each edge's class, or −1 for padding and for a required edge."""
        sources, targets = sets.parents, sets.target[:, None]
        edge_classes = self.class_table[self.level_indices[sources], self.level_indices[targets], sets.labels]
        return np.where(sets.mask & ~self.costs.is_required(sources, targets, sets.labels), edge_classes, -1)

    def to_edge_costs(self, phi: np.ndarray, min_cost: float = -np.inf, margin: float = 0.0) -> EdgeCosts:
        """Return edge costs of max(−log odds, `min_cost`) + `margin`."""
        table = (-self.density.compute_log_odds(phi)).clip(min_cost)[self.class_table] + margin
        if len(self.parameter_indices) == 1:
            return replace(self.costs, penalty=float(table.flat[0]))
        return replace(self.costs, penalty=0.0).add_group_costs(self.level_indices, self.level_indices, table)

    def fit_parameters(
        self, phi: np.ndarray, edge_classes: Int[np.ndarray, "sets width"], weights: Float[np.ndarray, " sets"]
    ) -> np.ndarray:
        """Return the MAP estimate of φ from weighted sets, by coordinate ascent from `phi` on ever finer grids."""
        edge_counts = np.zeros(len(self.parameter_indices))
        for column in edge_classes.T:
            edge_counts += np.bincount(column + 1, weights, 1 + len(edge_counts))[1:]
        for radius in GRID_RADII:
            for direction in np.eye(len(phi)):
                grid = phi + np.linspace(-radius, radius, GRID_SIZE)[:, None] * direction
                log_likelihoods = self.density.compute_log_odds(grid) @ edge_counts - self.compute_log_normalizer(grid)
                phi = grid[np.argmax(log_likelihoods + self.compute_log_density(grid))]
        return phi

    def _build_profiles(self) -> CandidateProfiles:
        costs, species = self.costs, np.arange(len(self.level_indices))
        max_sizes = self.max_parents - costs.required_counts
        # A source's code has one digit for each label: 1 + the edge's class, or 0 if the edge is not a candidate.
        base = len(self.parameter_indices) + 1
        digit_values = base ** np.arange(costs.label_count)
        is_uniform = not costs.terms and not len(costs.required) and len(self.class_table) == 1
        target_counts = Counter[tuple[int, tuple[int, ...], tuple[int, ...]]]()
        for targets in [species[:1]] if is_uniform else split_indices(len(species), TARGET_BLOCK_SIZE):
            for target, is_candidate in zip(targets, self._get_candidate_mask(targets)):
                edge_classes = self.class_table[self.level_indices, self.level_indices[target]].T
                codes, counts = np.unique(digit_values @ (is_candidate * (1 + edge_classes)), return_counts=True)
                profile = int(max_sizes[target]), tuple(codes.tolist()), tuple(counts.tolist())
                target_counts[profile] += len(species) if is_uniform else 1

        group_count = max(len(profile[1]) for profile in target_counts)
        source_codes, source_counts = np.zeros((2, len(target_counts), group_count), np.int64)
        for row, (_, row_codes, row_counts) in enumerate(target_counts):
            source_codes[row, : len(row_codes)], source_counts[row, : len(row_codes)] = row_codes, row_counts
        return CandidateProfiles(
            edge_classes=source_codes[..., None] // digit_values % base - 1,
            source_counts=source_counts,
            max_sizes=np.array([profile[0] for profile in target_counts]),
            target_counts=np.array([*target_counts.values()]),
        )

    def _get_candidate_mask(self, targets: Int[np.ndarray, " targets"]) -> Bool[np.ndarray, "targets labels sources"]:
        """Return which edges into the consecutive `targets` are allowed, and not from a required parent."""
        costs = self.costs
        is_candidate = np.isfinite(costs.get_candidate_costs(targets, np.arange(len(self.level_indices))[None]))
        is_candidate[range(len(targets)), :, targets] = False
        required_sources, required_targets, _ = costs.required[np.isin(costs.required[:, 1], targets)].T
        is_candidate[required_targets - targets[0], :, required_sources] = False
        return is_candidate
