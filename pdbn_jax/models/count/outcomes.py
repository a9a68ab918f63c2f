"""The probability of each species' next state, under a network that is sparse, or dense with fractional edges.

Fractional edges give fractional counts of present and of absent parents. A model is defined on integers only, so each
count is rounded up with probability equal to its fractional part, and the outcome's probability is averaged over the
roundings. That is a multilinear interpolation, which is exact where the weights are 0 or 1.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.count.definition import Cell, CountDefinition
from pdbn_jax.models.count.likelihood import Events, compute_cells, compute_log_probability
from pdbn_jax.search.combinatorics import enumerate_tuples

MAX_NOISE_PROBABILITY = 1e-6  # of a uniformly random outcome, which keeps every event possible under fractional edges
MAX_LOG_RATIO = 30.0


class SparseEdges(NamedTuple):
    """The arrays of a network's `ParentSets`. Their size is linear in the number of species."""

    parents: Int[Array, "species width"] | np.ndarray
    labels: Int[Array, "species width"] | np.ndarray

    @classmethod
    def from_sets(cls, sets: ParentSets) -> Self:
        padding = (0, 0), (0, -sets.parents.shape[1] % 4)  # so that similar networks share an executable
        return cls(np.pad(sets.parents, padding, constant_values=PADDING_INDEX), np.pad(sets.labels, padding))


type Edges = SparseEdges | Float[Array, "labels source target"]


def compute_outcome_log_probabilities(
    model: CountDefinition,
    theta: Float[Array, " parameters"],
    edges: Edges,
    present: Bool[Array, "rows species"],
    covariates: Mapping[str, Float[Array, " rows"]],
    outcome: Any,
    imputed: Any,
) -> Float[Array, "rows species"]:
    """Return the log-probability of `outcome` one step after `present`. `Events` describes the last two arguments."""
    if isinstance(edges, SparseEdges):
        cell = compute_cells(model, edges.parents, edges.labels, present, covariates)
        return jnp.broadcast_to(_evaluate_events(model, theta, Events(cell, outcome, imputed)), present.shape)

    weights = jnp.where(np.eye(present.shape[1], dtype=bool), 0, edges)
    cell, cell_weights = _round_counts(model, weights, present, covariates)
    log_probabilities = _evaluate_events(model, theta, Events(cell, outcome, imputed))
    variances = (weights * (1 - weights)).sum((0, 1))
    noise = jnp.broadcast_to(MAX_NOISE_PROBABILITY * jnp.tanh(variances), (1, *present.shape))
    return _compute_log_mixture(
        jnp.concatenate([jnp.broadcast_to(log_probabilities, cell_weights.shape), jnp.full_like(noise, np.log(0.5))]),
        jnp.concatenate([(1 - noise) * cell_weights, noise]),
    )


def _round_counts(
    model: CountDefinition,
    weights: Float[Array, "labels source target"],
    present: Bool[Array, "rows species"],
    covariates: Mapping[str, Float[Array, " rows"]],
) -> tuple[Cell, Float[Array, "roundings rows species"]]:
    """Return the cell under each of the 4^labels roundings of the counts, and each rounding's probability."""
    states = jnp.stack([present, ~present]).astype(weights.dtype)
    counts = jnp.einsum("prs,lst->plrt", states, weights, precision=jax.lax.Precision.HIGHEST)
    is_rounded_up = enumerate_tuples(2, 2 * len(weights)).T.reshape(2, len(weights), -1, 1, 1) == 1
    floors, fractions = jnp.divmod(counts[:, :, None], 1)
    active, inactive = floors.astype(jnp.int16) + is_rounded_up
    cell = Cell(
        present,
        dict(zip(model.labels, active)),
        dict(zip(model.labels, active + inactive)),
        {name: covariates[name][:, None] for name in model.covariates},
    )
    return cell, jnp.where(is_rounded_up, fractions, 1 - fractions).prod((0, 1))


def _compute_log_mixture(
    log_probabilities: Float[Array, "components *events"], weights: Float[Array, "components *events"]
) -> Float[Array, "*events"]:
    """Return log Σ weights · exp(log_probabilities). Unlike `logsumexp`, it differentiates a weight of 0 too."""
    log_probabilities = jnp.where((weights == 0) & jnp.isnan(log_probabilities), -jnp.inf, log_probabilities)
    maxima = jax.lax.stop_gradient(jnp.where(weights > 0, log_probabilities, -jnp.inf).max(0))
    is_impossible = maxima == -jnp.inf
    ratios = jnp.exp(jnp.minimum(log_probabilities - jnp.where(is_impossible, 0, maxima), MAX_LOG_RATIO))
    return maxima + jnp.log(jnp.where(is_impossible, 1, (weights * ratios).sum(0)))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _evaluate_events(model: CountDefinition, theta: Float[Array, " parameters"], events: Events) -> Array:
    return compute_log_probability(model, model.unpack_parameters(theta), events)


@_evaluate_events.defjvp
def _differentiate_events(model: CountDefinition, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Differentiate in forward mode, as `force_forward_mode` does. An impossible event has zero gradient."""
    theta, events = primals
    values = _evaluate_events(model, theta, events)
    jacobian = jax.jacfwd(lambda theta: compute_log_probability(model, model.unpack_parameters(theta), events))(theta)
    return values, (jnp.where(jnp.isfinite(values)[..., None], jacobian, 0) * tangents[0]).sum(-1).astype(values.dtype)
