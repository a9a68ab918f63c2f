"""One search pass over a block of species.

Around a target's current regression, the evidence of every set among a shortlist has a closed form. That ranks the
sets, and the best few are then regressed exactly.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.field.beta import compute_beta_coefficients
from pdbn_jax.models.field.dataset import OVERLAP_RIDGE, Dataset
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.regression import Regressions, expand_regression, fit_regressions, get_signs
from pdbn_jax.models.field.set_evidence import (
    ScoredSets,
    compute_edge_features,
    compute_set_features,
    concatenate_scored_sets,
    search_shortlists,
)
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.edge_costs import EdgeCosts
from pdbn_jax.search.top_k import find_top_columns, rank_within_target

MAX_RESCORED_SETS = 6  # per target
MAX_RESCORED_REGRET = 3.0
MAX_EXTRA_CANDIDATES = 100  # outside the shortlist, each scored only as an addition to the current set
REQUIRED_EDGE_BONUS = 1e6  # keeps the required edges in the beam


@dataclass(frozen=True, eq=False)
class SpeciesState:
    """The current sets of a block of species, with the parts of their `Regressions` that outlive a pass.

    Attributes:
        trend_statistics: for a score test of a slope per site, the sums over sites of the squared score, of its
            variance and of its squared variance.
    """

    sets: ParentSets
    coefficients: Float[np.ndarray, "targets terms"]
    variances: Float[np.ndarray, "targets terms"]
    effect_sizes: Float[np.ndarray, " edges"]
    effect_variances: Float[np.ndarray, " edges"]
    log_evidence: Float[np.ndarray, " targets"]
    trend_statistics: Float[np.ndarray, " 3"]

    @classmethod
    def from_regressions(cls, dataset: Dataset, regressions: Regressions) -> Self:
        sets, site, progress = regressions.sets, dataset.site, dataset.projection.progress
        weight, residual = regressions.weight, regressions.residual
        mean_progress = site.sum_rows(weight * progress) / site.sum_rows(weight).clip(1e-12)
        centred = progress - site.expand_levels(mean_progress)
        score, variance = site.sum_rows(residual * centred), site.sum_rows(weight * centred**2)
        return cls(
            sets,
            regressions.coefficients,
            regressions.variances,
            (regressions.effects * get_signs(sets))[sets.mask],
            regressions.effect_variances[sets.mask],
            regressions.log_evidence,
            np.array([(score**2).sum(), variance.sum(), (variance**2).sum()]),
        )


type Block = tuple[ParentSets, Float[np.ndarray, "sets terms"]]
"""Sets, and the initial coefficients of their regressions."""


@dataclass(frozen=True, eq=False)
class RegressionTask:
    """Regresses each set of a block."""

    theta: FieldTheta

    def __call__(self, dataset: Dataset, block: Block, runtime: Runtime, device: Device) -> SpeciesState:
        return SpeciesState.from_regressions(dataset, fit_regressions(dataset, self.theta, *block, runtime, device))


@dataclass(frozen=True, eq=False)
class SearchTask:
    """Scores the sets around each current set of a block, and moves to the best.

    Attributes:
        edge_margin: added to each edge's cost when the next current set is selected.
        max_regret: how far below its target's best a set is still returned.
    """

    theta: FieldTheta
    costs: EdgeCosts
    max_parents: int
    shortlist_length: int
    edge_margin: float
    max_regret: float

    def __call__(
        self, dataset: Dataset, block: Block, runtime: Runtime, device: Device
    ) -> tuple[SpeciesState, ScoredSets]:
        current = fit_regressions(dataset, self.theta, *block, runtime, device)
        if not self.shortlist_length or runtime.cancellation.should_stop():
            scored = ScoredSets(block[0], current.log_evidence[:, None] * [1.0, 0, 0])
            return SpeciesState.from_regressions(dataset, current), scored

        sets, features = self._score_approximately(dataset, current)
        costs = self.costs.compute_set_costs(sets)
        sets, features, costs = sets[costs < np.inf], features[costs < np.inf], costs[costs < np.inf]
        target_rows = np.searchsorted(current.sets.target, sets.target)
        offsets = np.searchsorted(sets.target, current.sets.target)

        def compute_target_maxima(values: np.ndarray) -> np.ndarray:
            return np.maximum.reduceat(values, offsets)[target_rows]

        scores = features @ compute_beta_coefficients(np.float64(self.theta.beta))
        regrets = compute_target_maxima(scores - costs) - (scores - costs)
        selection_costs = costs + self.edge_margin * sets.sizes
        rescored = np.flatnonzero(self._select_rescored(sets, regrets, current.sets, target_rows))
        start = current.coefficients[target_rows[rescored]]
        exact = fit_regressions(dataset, self.theta, sets[rescored], start, runtime, device)
        exact_net_scores = np.full(len(sets), -np.inf)
        exact_net_scores[rescored] = (exact.log_evidence - selection_costs[rescored]).round(6)
        best_net_scores = compute_target_maxima(exact_net_scores)

        # A set whose score is only approximate may not rank first.
        corrected_scores = np.minimum(scores, best_net_scores + selection_costs - 1e-3)
        corrected_scores[rescored] = exact.log_evidence
        features[:, 0] += corrected_scores - scores
        best_rows = np.flatnonzero((exact_net_scores == best_net_scores)[rescored])
        best_rows = best_rows[rank_within_target(exact.sets.target[best_rows]) == 0]
        is_kept = (regrets <= self.max_regret) | (-selection_costs == compute_target_maxima(-selection_costs))
        return SpeciesState.from_regressions(dataset, exact[best_rows]), ScoredSets(sets[is_kept], features[is_kept])

    def _select_rescored(
        self, sets: ParentSets, regrets: np.ndarray, current: ParentSets, target_rows: np.ndarray
    ) -> Bool[np.ndarray, " sets"]:
        """Select each target's best sets, and its current set."""
        near = np.flatnonzero(regrets <= MAX_RESCORED_REGRET)
        near = near[np.lexsort((regrets[near].round(4), sets.target[near]))]
        current_edges = (2 * current.parents + current.labels)[target_rows]
        is_shared = ((2 * sets.parents + sets.labels)[:, :, None] == current_edges[:, None]).any(2)
        is_selected = (is_shared | ~sets.mask).all(1)
        # A constrained solver may need subsets of the current set, for which the expansion is inaccurate.
        if self.max_regret < np.inf:
            is_selected &= sets.sizes == current.sizes[target_rows]
        is_selected[near[rank_within_target(sets.target[near]) < MAX_RESCORED_SETS]] = True
        return is_selected

    def _score_approximately(self, dataset: Dataset, current: Regressions) -> ScoredSets:
        """Return distinct sets, sorted by target and then by the tie rule."""
        targets, variance, length = current.sets.target, self.theta.beta_sd**2, self.shortlist_length
        candidates, edge_features = rank_candidates(
            dataset, current, self.theta, self.costs, length + MAX_EXTRA_CANDIDATES
        )
        shortlists, precision = np.sort(candidates[:, :length]), dataset.get_prior(self.theta)[1]
        gradients, curvatures = np.empty(shortlists.shape), np.empty((*shortlists.shape, length))
        current_features, signs = np.empty((len(targets), 3)), get_signs(current.sets)
        for index, (shortlist, mask) in enumerate(zip(shortlists, current.sets.mask)):
            expansion = expand_regression(dataset, current, index, shortlist, precision)
            parents = np.searchsorted(shortlist, current.sets.parents[index, mask])
            curvatures[index] = curvature = expansion.compute_curvature()
            gradients[index] = expansion.gradient + curvature[:, parents] @ current.expansion_effects[index, mask]
            current_features[index] = compute_set_features(
                gradients[index, parents], curvature[parents][:, parents], signs[index, mask], variance
            )
        current_features[:, 0] += current.log_evidence - current.gaussian_log_evidence
        empty_scores = current.log_evidence - current_features @ compute_beta_coefficients(np.float64(self.theta.beta))

        edges = shortlists[..., None], targets[:, None, None], np.arange(self.costs.label_count)
        costs = np.where(self.costs.is_required(*edges), -REQUIRED_EDGE_BONUS, self.costs(*edges))
        local, features = search_shortlists(gradients, curvatures, costs, self.theta, self.max_parents)
        parents = np.where(local.mask, shortlists[local.target[:, None], local.parents], PADDING_INDEX)
        trimmed = np.s_[:, : current.sets.sizes.max()]
        current_sets = ParentSets(targets, current.sets.parents[trimmed], current.sets.labels[trimmed])
        parts = [
            ScoredSets(ParentSets(targets[local.target], parents, local.labels), features),
            ScoredSets(current_sets, current_features),
            self._add_candidates(current_sets, current_features, candidates[:, length:], edge_features[:, length:]),
        ]
        sets, features = concatenate_scored_sets(parts)
        features[:, 0] += empty_scores[np.searchsorted(targets, sets.target)]
        rows = sets.find_unique_rows()
        return ScoredSets(sets[rows], features[rows])

    def _add_candidates(
        self, sets: ParentSets, features: np.ndarray, candidates: np.ndarray, edge_features: np.ndarray
    ) -> ScoredSets:
        """Return each set that is below `max_parents` with each of its `candidates` added, under each label."""
        has_capacity = (sets.sizes < self.max_parents)[:, None, None]
        rows, columns, labels = np.nonzero(np.broadcast_to(has_capacity, edge_features.shape[:3]))
        padding = 2 * self.costs.species_count
        current_edges = np.where(sets.mask, 2 * sets.parents + sets.labels, padding)
        edges = np.sort(np.c_[current_edges[rows], 2 * candidates[rows, columns] + labels])[:, : self.max_parents]
        extended = ParentSets(sets.target[rows], np.where(edges < padding, edges // 2, PADDING_INDEX), edges % 2)
        return ScoredSets(extended, features[rows] + edge_features[rows, columns, labels])


def rank_candidates(
    dataset: Dataset, current: Regressions, theta: FieldTheta, costs: EdgeCosts, count: int
) -> tuple[Int[np.ndarray, "targets count"], Float[np.ndarray, "targets count labels 3"]]:
    """Return each target's current and required parents and then its best other sources, with their features.

    The features use the raw curvature, which neglects the correlation of a source with the other regressors.
    """
    targets, values = current.sets.target, dataset.sources.values
    rows = np.arange(len(targets))[:, None]
    gradient, products = np.split(np.vstack([current.residual, values[targets]]) @ values.T, 2)
    own = rows, targets[:, None]
    gradient = gradient - products / (products[own] + OVERLAP_RIDGE) * gradient[own]
    features = compute_edge_features(
        gradient, np.zeros_like(gradient), current.weight @ dataset.source_squares.T, theta
    )
    edge_costs = costs.get_candidate_costs(targets, np.arange(len(values))[None]).swapaxes(1, 2)
    net_scores = features @ compute_beta_coefficients(np.float64(theta.beta)) - edge_costs
    gains = np.maximum(net_scores[..., 0], net_scores[..., 1]).round(4).clip(-1e30)
    gains[np.nonzero(current.sets.mask)[0], current.sets.parents[current.sets.mask]] = np.inf
    target_rows, required_rows = np.nonzero(targets[:, None] == costs.required[:, 1])
    gains[target_rows, costs.required[required_rows, 0]] = np.inf
    gains[own] = -np.inf
    candidates = find_top_columns(gains, min(count, len(values) - 1))
    return candidates, features[rows, candidates]
