"""The device kernel: Newton's method on a batch of regressions with two crossed random effects, and their evidence.

The major random effect has a diagonal curvature and is eliminated first, so the cost is linear in its level count.
A coefficient vector holds the minor effect, the own terms, the shared columns, the parents and the major effect.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.models.field.families import Family
from pdbn_jax.models.field.linear_predictor import OWN_TERMS, Coefficients, Regressors, compute_linear_predictor

CONVERGENCE_TOLERANCE = 0.02  # of the Newton decrement, which is twice the gain that a step predicts
MAX_NEWTON_STEPS = 40
MAX_STEP_LENGTH = 1.5  # in any coefficient: far from the mode, a full step overshoots


class SharedData(NamedTuple):
    """The regressors that are equal for all targets."""

    columns: Float[Any, "columns rows"]
    minor_levels: Int[Any, " rows"]
    major_levels: Int[Any, " rows"]


class TargetData(NamedTuple):
    """The data of each regression. An entry with `is_padding` takes no Newton step."""

    outcome: Bool[Any, "*batch rows"]
    is_observed: Bool[Any, "*batch rows"]
    own_state: Bool[Any, "*batch rows"]
    regional: Float[Any, "*batch rows"]
    parents: Float[Any, "*batch width rows"]
    start: Float[Any, "*batch terms"]
    prior_mean: Float[Any, "*batch terms"]
    prior_precision: Float[Any, "*batch terms"]
    is_padding: Bool[Any, "*batch"]


class NewtonState(NamedTuple):
    """The quadratic expansion of the log-posterior at `position`.

    Attributes:
        mode: the position after the next step.
        log_evidence: the log-likelihood with the coefficients integrated out, by Laplace's method.
        residual, weight: as in `LikelihoodTerms`, and 0 where the outcome is unobserved.
        whitening: the inverse Cholesky factor of the curvature, with the major effect eliminated.
        variances: the posterior variance of each coefficient.
    """

    position: Float[Any, "*batch terms"]
    mode: Float[Any, "*batch terms"]
    decrement: Float[Any, "*batch"]
    log_evidence: Float[Any, "*batch"]
    residual: Float[Any, "*batch rows"]
    weight: Float[Any, "*batch rows"]
    whitening: Float[Any, "*batch reduced reduced"]
    variances: Float[Any, "*batch terms"]


def find_modes(
    batch: TargetData, shared: SharedData, family: Family, minor_count: int, is_vectorized: bool
) -> NewtonState:
    """Iterate every regression to convergence, without returning to the host.

    `is_vectorized` suits an accelerator. On a CPU the batch is a loop: each regression then stops on its own, and a
    batched LAPACK call can deadlock while other threads fill JAX's thread pool.
    """
    find_mode = partial(_find_mode, shared=shared, family=family, minor_count=minor_count)
    return jax.vmap(find_mode)(batch) if is_vectorized else jax.lax.map(find_mode, batch)


def _find_mode(target: TargetData, shared: SharedData, family: Family, minor_count: int) -> NewtonState:
    def should_continue(carry: tuple[Array, NewtonState]) -> Array:
        step_count, state = carry
        return ~target.is_padding & (step_count < MAX_NEWTON_STEPS) & (state.decrement > CONVERGENCE_TOLERANCE)

    def take_step(carry: tuple[Array, NewtonState]) -> tuple[Array, NewtonState]:
        step_count, state = carry
        return step_count + 1, _expand_log_posterior(state.mode, target, shared, design, family, minor_count)

    start, rows = target.start, jnp.zeros(len(target.outcome))
    own = jnp.stack([jnp.ones_like(rows), target.own_state, target.regional])
    design = jnp.concatenate([own, shared.columns, target.parents]).T
    whitening = jnp.zeros((minor_count + design.shape[1],) * 2)
    initial = NewtonState(start, start, jnp.float64(jnp.inf), jnp.float64(0), rows, rows, whitening, start)
    return jax.lax.while_loop(should_continue, take_step, (jnp.int32(0), initial))[1]


def _expand_log_posterior(
    position: Array, target: TargetData, shared: SharedData, design: Array, family: Family, minor_count: int
) -> NewtonState:
    reduced_count = minor_count + design.shape[1]
    major_count, own_count = len(position) - reduced_count, len(OWN_TERMS)
    parents_offset = own_count + len(shared.columns)
    minor, dense, major = jnp.split(position, [minor_count, reduced_count])
    regressors = Regressors(
        design[:, 1],
        design[:, 2],
        design[:, own_count:parents_offset],
        design[:, parents_offset:],
        (shared.minor_levels, shared.major_levels),
    )
    own, columns, effects = jnp.split(dense, [own_count, parents_offset])
    coefficients = Coefficients(own, columns, effects, (minor, major))
    terms = family.compute_likelihood_terms(target.outcome, compute_linear_predictor(regressors, coefficients))
    log_likelihood, residual, weight = (term * target.is_observed for term in terms)

    # The last column carries the gradient through the same sums as the curvature. The first is the weight itself.
    weighted = jnp.concatenate([design * weight[:, None], residual[:, None]], axis=1)
    sum_by_level = partial(jax.ops.segment_sum, mode="promise_in_bounds")
    dense_sums = design.T @ weighted
    minor_sums = sum_by_level(weighted, shared.minor_levels, minor_count)
    major_sums = sum_by_level(weighted, shared.major_levels, major_count)
    cell_weights = sum_by_level(
        weight, shared.major_levels * minor_count + shared.minor_levels, major_count * minor_count
    )
    precision, deviation = target.prior_precision, position - target.prior_mean
    gradient = jnp.concatenate([minor_sums[:, -1], dense_sums[:, -1], major_sums[:, -1]]) - precision * deviation
    curvature = jnp.block(
        [[jnp.diag(minor_sums[:, 0]), minor_sums[:, :-1]], [minor_sums[:, :-1].T, dense_sums[:, :-1]]]
    ) + jnp.diag(precision[:reduced_count])
    cross_curvature = jnp.concatenate([cell_weights.reshape(major_count, minor_count), major_sums[:, :-1]], axis=1)
    major_curvature = major_sums[:, 0] + precision[reduced_count:]

    # The Schur complement of the major effect.
    multipliers = cross_curvature / major_curvature[:, None]
    cholesky = jax.lax.linalg.cholesky(curvature - cross_curvature.T @ multipliers, symmetrize_input=False)
    whitening = jax.lax.linalg.triangular_solve(cholesky, jnp.eye(reduced_count), left_side=True, lower=True)
    reduced_gradient, major_gradient = jnp.split(gradient, [reduced_count])
    reduced_step = whitening @ (reduced_gradient - major_gradient @ multipliers) @ whitening
    step = jnp.concatenate([reduced_step, major_gradient / major_curvature - multipliers @ reduced_step])
    major_variances = 1 / major_curvature + ((multipliers @ whitening.T) ** 2).sum(1)
    variances = jnp.concatenate([(whitening**2).sum(0), major_variances])

    pivots = jnp.concatenate([cholesky.diagonal() ** 2, major_curvature])
    decrement = gradient @ step
    penalty = (precision * deviation**2 + jnp.log(pivots / precision)).sum()
    log_evidence = log_likelihood.sum() + 0.5 * (decrement - penalty)
    mode = position + step / jnp.maximum(1, abs(step).max() / MAX_STEP_LENGTH)
    return NewtonState(position, mode, decrement, log_evidence, residual, weight, whitening, variances)
