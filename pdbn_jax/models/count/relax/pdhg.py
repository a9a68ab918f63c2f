"""The compact LP of a block of targets, by restarted Halpern PDHG (primal-dual hybrid gradient) with reflection.

For one target, with presence X, the LP maximizes Σ v·r − Σ costs·g subject to

    features r_t = (g X_t, bins z)    for each transition t: its numbers of present parents, and its bins
    Σ_j g_lj = (counts z)_l           for each label l
    g_lj ≤ (has_parent z)_l           for each label whose first bin is "no parent"
    Σ_l g_lj ≤ 1                      for each source j

where r_t is a distribution over cells, z is one over the numbers of parents per label, and g is in [0, 1].

The step size is limited by the norm of X, which two directions dominate: the transitions' and the species' means. So X
is split into `centered + loadings · basis`, and `basis · g` gets variables of its own: `counts z` and u.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from pdbn_jax.models.count.relax.blocks import maximize_leading_axis, sum_leading_axis

RESTART_PERIOD = 50
NEWTON_STEPS = 2  # per projection on a simplex, from the previous threshold
MAX_WEIGHT_CHANGE = 2.0  # the factor by which one restart may change the primal weight
WEIGHT_RANGE = 0.5, 30.0  # where the primal has converged first, an unbounded weight would collapse to 0


class Primal(NamedTuple):
    r: Float[Array, "cells block rows"]
    g: Float[Array, "labels block sources"]
    z: Float[Array, "count_vectors block 1"]
    u: Float[Array, "labels block 1"]


class Dual(NamedTuple):
    """One array per family of constraints: multipliers, residuals or step sizes."""

    features: Float[Array, "features block rows"]
    counts: Float[Array, "labels block 1"]
    means: Float[Array, "labels block 1"]
    has_parent: Float[Array, "binned_labels block sources"]
    one_label: Float[Array, "1 block sources"]


class Iterate(NamedTuple):
    """`weight` multiplies a target's primal step sizes and divides its dual ones."""

    primal: Primal
    dual: Dual
    weight: Float[Array, "block 1"]


class Constraints(NamedTuple):
    """The coefficients that all targets share. Features are the labels' present parents, and then the bins."""

    features: Float[Array, "features cells"]
    counts: Float[Array, "labels count_vectors"]
    bins: Float[Array, "bins count_vectors"]
    has_parent: Float[Array, "binned_labels count_vectors"]
    centered: Float[Array, "sources rows"]
    species_means: Float[Array, " sources"]
    loadings: Float[Array, "2 rows"]


class Progress(NamedTuple):
    """By target: the Lagrangian, which estimates the optimum, and the sum of absolute residuals of the transitions."""

    lagrangian: Float[Array, " block"]
    residual: Float[Array, " block"]
    group_counts: Float[Array, "block cells groups"]


def run_restart_period(
    start: Iterate,
    constraints: Constraints,
    step_sizes: tuple[Primal, Dual],
    group_values: Float[Array, "cells groups+1"],
    groups: Int[Array, "block rows"],
    costs: Float[Array, "labels block sources"],
    binned_labels: tuple[int, ...],
) -> tuple[Iterate, Progress]:
    """Run RESTART_PERIOD iterations. A cost of +∞ forbids an edge, and −∞ requires it."""
    group_count = group_values.shape[1] - 1
    values, row_mask = group_values[:, groups], (groups < group_count).astype(costs.dtype)
    tau = Primal(*(size * start.weight for size in step_sizes[0]))
    sigma = Dual(*(size / start.weight for size in step_sizes[1]))
    anchor = start.primal, start.dual

    def run_iteration(index: Array, carry: tuple) -> tuple:
        (x, y), thresholds = carry
        gradient = _apply_transpose(constraints, y, binned_labels)
        r, r_threshold = _project_on_simplex(x.r + tau.r * (values - gradient.r), thresholds[0])
        z, z_threshold = _project_on_simplex(x.z - tau.z * gradient.z, thresholds[1])
        g = jnp.clip(x.g - tau.g * (costs + gradient.g), 0, 1)
        new_x = Primal(r, g, z, x.u - tau.u * gradient.u)
        reflected_x = jax.tree.map(lambda new, old: 2 * new - old, new_x, x)
        residuals = _compute_residuals(constraints, reflected_x, row_mask, binned_labels)
        new_y = Dual(*(old + size * residual for old, size, residual in zip(y, sigma, residuals)))
        new_y = new_y._replace(has_parent=new_y.has_parent.clip(0), one_label=new_y.one_label.clip(0))

        # The last iteration returns the PDHG step itself, which unlike the Halpern iterate is within the bounds.
        is_last, beta = index == RESTART_PERIOD - 1, 1 / (index.astype(costs.dtype) + 2)
        a, b, c = (jnp.where(is_last, *pair) for pair in ((1, 2 - 2 * beta), (0, beta - 1), (0, beta)))
        combined = jax.tree.map(lambda new, old, first: a * new + b * old + c * first, (new_x, new_y), (x, y), anchor)
        return combined, (r_threshold, z_threshold)

    thresholds = tuple(jnp.full_like(array[0], -jnp.inf) for array in (start.primal.r, start.primal.z))
    (x, y), _ = lax.fori_loop(0, RESTART_PERIOD, run_iteration, (anchor, thresholds))

    residuals = _compute_residuals(constraints, x, row_mask, binned_labels)
    objective_terms = _replace_infinities(values) * x.r, -_replace_infinities(costs) * x.g
    progress = Progress(
        _sum_by_target(*objective_terms, *(-multiplier * residual for multiplier, residual in zip(y, residuals))),
        _sum_by_target(abs(residuals.features)),
        jnp.einsum("cbt,btg->bcg", x.r, jax.nn.one_hot(groups, group_count, dtype=x.r.dtype), precision="highest"),
    )
    primal_distance = _sum_by_target(
        row_mask * (x.r - start.primal.r) ** 2 / tau.r, (x.g - start.primal.g) ** 2 / tau.g
    )
    dual_distance = _sum_by_target((y.features - start.dual.features) ** 2 / sigma.features)
    # Halfway, on a log scale, to the weight at which both distances are equal (Applegate et al. 2021).
    weight_change = ((primal_distance + 1e-9) / (dual_distance + 1e-9)) ** 0.25
    weight = start.weight * weight_change.clip(1 / MAX_WEIGHT_CHANGE, MAX_WEIGHT_CHANGE)[:, None]
    return Iterate(x, y, weight.clip(*WEIGHT_RANGE)), progress


def _compute_residuals(constraints: Constraints, x: Primal, row_mask: Array, binned_labels: tuple[int, ...]) -> Dual:
    counts, bins = _multiply(constraints.counts, x.z), _multiply(constraints.bins, x.z)
    active = jnp.matmul(x.g, constraints.centered, precision="highest")
    active += counts * constraints.loadings[0] + x.u * constraints.loadings[1]
    expected_features = jnp.concatenate([active, jnp.broadcast_to(bins, (len(bins), *row_mask.shape))])
    return Dual(
        features=row_mask * (_multiply(constraints.features, x.r) - expected_features),
        counts=x.g.sum(-1, keepdims=True) - counts,
        means=jnp.matmul(x.g, constraints.species_means[:, None], precision="highest") - x.u,
        has_parent=jnp.stack([x.g[label] for label in binned_labels]) - _multiply(constraints.has_parent, x.z)
        if binned_labels
        else x.g[:0],
        one_label=sum_leading_axis(x.g)[None] - 1,
    )


def _apply_transpose(constraints: Constraints, y: Dual, binned_labels: tuple[int, ...]) -> Primal:
    """Return the gradient of y · residuals. Unlike `jax.linear_transpose`, it keeps the short sums fusible."""
    label_count = len(y.counts)
    y_active, y_bins = y.features[:label_count], y.features[label_count:]
    g = y.counts + y.means * constraints.species_means + y.one_label
    g -= jnp.matmul(y_active, constraints.centered.T, precision="highest")
    for multipliers, label in zip(y.has_parent, binned_labels):
        g += multipliers * (jnp.arange(label_count) == label)[:, None, None]
    projections = jnp.matmul(y_active, constraints.loadings.T, precision="highest")
    z_coefficients = jnp.concatenate([constraints.counts, constraints.bins, constraints.has_parent])
    z_multipliers = projections[..., :1] + y.counts, y_bins.sum(-1, keepdims=True), y.has_parent.sum(-1, keepdims=True)
    z = -_multiply(z_coefficients.T, jnp.concatenate(z_multipliers))
    return Primal(_multiply(constraints.features.T, y.features), g, z, -projections[..., 1:] - y.means)


def _multiply(matrix: Float[Array, "m n"], array: Float[Array, "n block columns"]) -> Float[Array, "m block columns"]:
    return sum_leading_axis(matrix.T[..., None, None] * array[:, None])


def _project_on_simplex(points: Array, threshold: Array) -> tuple[Array, Array]:
    """Return max(points − threshold, 0), whose sum over axis 0 is 1, and the threshold, found by Newton's method."""
    maximum = maximize_leading_axis(points)
    threshold = jnp.clip(threshold, maximum - 1, maximum - 1 / len(points))
    for _ in range(NEWTON_STEPS):
        excess = sum_leading_axis(jnp.maximum(points - threshold, 0)) - 1
        threshold += excess / sum_leading_axis((points >= threshold).astype(points.dtype)).clip(1)
    return jnp.maximum(points - threshold, 0), threshold


def _sum_by_target(*arrays: Float[Array, "_ block _"]) -> Float[Array, " block"]:
    return reduce(jnp.add, (array.sum((0, 2)) for array in arrays))


def _replace_infinities(array: Array) -> Array:
    return jnp.where(jnp.isinf(array), 0, array)
