"""Expectation–maximization of θ and the edge prior's parameters φ, with the network summed out.

The E step weights each parent set by its posterior probability, and the M step fits θ and φ to the weighted sets. The
sum runs over a pool of sets. Each round searches for a pool at the current estimate, and then iterates on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.inference.estimator import EmRound, Estimator, PoolEstimate, PoolSearch
from pdbn_jax.inference.fixed_prior import FixedPrior
from pdbn_jax.solvers.problem import Problem

CONVERGENCE_TOLERANCE = 1e-4  # of the log-posterior, per ten species
MAX_PRIOR_STEP = 2.0  # of one extrapolation of φ
EXTRA_START_COUNT = 2  # besides the first start, EM runs from this many with the highest log-posterior

type Prior = EdgePrior | FixedPrior


@dataclass(frozen=True, eq=False)
class EmResult:
    """The last round, and its estimate for which the pool's features are valid."""

    prior: Prior
    last_round: EmRound
    estimate: PoolEstimate
    is_converged: bool
    is_cancelled: bool


def run_em(problem: Problem, estimator: Estimator, prior: Prior, starts: Sequence[Any]) -> EmResult:
    cancellation, phi = problem.runtime.cancellation, prior.mean
    previous: EmRound | None = None
    for index in range(estimator.max_rounds):
        problem = replace(problem, costs=prior.to_edge_costs(phi))
        search = estimator.search_pool(problem, starts, previous)
        current = EmRound(index, search, *_maximize_on_pool(problem, estimator, prior, search, phi))
        theta, is_converged = estimator.finish_round(current, previous)
        if is_converged or index + 1 == estimator.max_rounds or cancellation.should_stop():
            break
        problem, starts, phi, previous = replace(problem, state=search.state), [theta], current.final.phi, current
    estimate = current.final if estimator.has_sufficient_statistics else current.initial
    return EmResult(prior, current, estimate, is_converged, cancellation.reason is not None)


def _maximize_on_pool(
    problem: Problem, estimator: Estimator, prior: Prior, search: PoolSearch, phi: np.ndarray
) -> tuple[PoolEstimate, PoolEstimate]:
    """Return the estimate at the first start, and the best one that EM reaches."""
    scorer, pool = problem.scorer, search.pool
    edge_classes = prior.get_edge_classes(pool.sets)
    coefficient_count = len(scorer.compute_coefficients(search.starts[0]))
    tolerance = CONVERGENCE_TOLERANCE * max(1, len(scorer.species) / 10)
    normalizer_weight = 1 + estimator.sparsity_weight

    def run_e_step(theta: Any, phi: np.ndarray) -> PoolEstimate:
        scores = pool.compute_scores(scorer.compute_coefficients(theta)) + prior.compute_log_weights(phi, edge_classes)
        probabilities, log_evidence = pool.compute_softmax(scores)
        log_prior = prior.compute_log_density(phi) + estimator.compute_log_prior(theta)
        log_normalizer = normalizer_weight * prior.compute_log_normalizer(phi)
        return PoolEstimate(theta, phi, float(log_evidence - log_normalizer + log_prior), probabilities)

    def run_m_step(estimate: PoolEstimate) -> tuple[Any, np.ndarray]:
        features = np.bincount(pool.feature_indices, estimate.probabilities @ pool.features, coefficient_count)
        theta = scorer.fit_expected_features(estimate.theta, features)
        return theta, prior.fit_parameters(estimate.phi, edge_classes, estimate.probabilities / normalizer_weight)

    def extrapolate_prior(previous: PoolEstimate, estimate: PoolEstimate) -> PoolEstimate:
        """Repeat the last step in φ, with growing length, while the log-posterior rises.

        Where most pairs are uninformative, an M step barely moves the odds of an edge. Without this, they stay near
        their initial value, and among thousands of species that admits false edges.
        """
        step = estimate.phi - previous.phi
        while 0 < abs(step := 3 * step).max(initial=0) <= MAX_PRIOR_STEP:
            candidate = run_e_step(estimate.theta, estimate.phi + step)
            if candidate.log_posterior <= estimate.log_posterior:
                break
            estimate = candidate
        return estimate

    def iterate_from(estimate: PoolEstimate) -> PoolEstimate:
        for _ in range(estimator.max_pool_iterations):
            if problem.runtime.cancellation.should_stop():
                break
            previous, estimate = estimate, run_e_step(*run_m_step(estimate))
            if not estimator.has_sufficient_statistics:  # its pools are expensive, and get few iterations
                estimate = extrapolate_prior(previous, estimate)
            if estimate.log_posterior - previous.log_posterior < tolerance:
                break
        return estimate

    initial = run_e_step(search.starts[0], phi)
    others = sorted(search.starts[1:], key=lambda theta: -run_e_step(theta, phi).log_posterior)[:EXTRA_START_COUNT]
    results = map(iterate_from, [initial, *(run_e_step(theta, phi) for theta in others)])
    return initial, max(results, key=lambda estimate: round(estimate.log_posterior, 2))
