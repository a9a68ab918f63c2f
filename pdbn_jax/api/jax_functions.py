"""The likelihood and the simulator of a count model on plain arrays, for `jit`, `grad` and `vmap`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pdbn_jax.errors import InputError, check_integer, format_names
from pdbn_jax.models.count import trajectories
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.protocol import Model
from pdbn_jax.models.registry import resolve_count_model

_compute_log_likelihood = jax.jit(trajectories.compute_log_likelihood, static_argnames="model")
_sample_trajectories = jax.jit(trajectories.sample_trajectories, static_argnames=("model", "times"))


def compute_log_likelihood(
    parameters: Mapping[str, Any],
    edge_weights: ArrayLike,
    presence: ArrayLike,
    *,
    model: str | Model,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Float[Array, ""]:
    """Return the log-probability of the transitions in `presence`, in the precision that JAX is set to.

    It equals `log_likelihood` where the weights are 0 or 1, and is finite and differentiable in between.

    Args:
        parameters: a scalar for each of the model's parameters, by name.
        edge_weights: (label, source, target), from 0 to 1, in the model's order of labels. The diagonal is ignored.
        presence: (sites, times, species), with NaN where a state is unobserved.
        covariates: by name, (sites, times) or (times,). "protected" is 0 unless it is given.
    """
    model = resolve_count_model(model, "compute_log_likelihood")
    presence = _convert_presence("presence", presence, ("sites", "times", "species"))
    check_integer("The number of times in presence", presence.shape[1], 2)
    weights = _convert_edge_weights(model, edge_weights, presence.shape[-1])
    grids = _convert_covariates(model, covariates or {}, presence.shape[:2])
    return _compute_log_likelihood(_stack_parameters(model, parameters), weights, presence, grids, model=model)


def sample_trajectories(
    key: PRNGKeyArray,
    parameters: Mapping[str, Any],
    edge_weights: ArrayLike,
    initial_presence: ArrayLike,
    *,
    model: str | Model,
    times: int,
    covariates: Mapping[str, ArrayLike] | None = None,
) -> Bool[Array, "sites times species"]:
    """Draw from the distribution of `compute_log_likelihood`, which describes the other arguments.

    Args:
        key: a JAX random key.
        initial_presence: (sites, species), the state at the first of the `times`.
    """
    model = resolve_count_model(model, "sample_trajectories")
    check_integer("times", times, 2)
    initial = _convert_presence("initial_presence", initial_presence, ("sites", "species"))
    weights = _convert_edge_weights(model, edge_weights, initial.shape[-1])
    grids = _convert_covariates(model, covariates or {}, (len(initial), times))
    for name, values in ({"initial_presence": initial} | grids).items():
        if _is_concrete(values) and np.isnan(values).any():
            raise InputError(f'"{name}" has unknown values. A simulation needs them all.')
    theta = _stack_parameters(model, parameters)
    return _sample_trajectories(key, theta, weights, initial > 0, grids, model=model, times=times)


def _is_concrete(values: Any) -> bool:
    """Return whether the values are known, so that they can be validated. Under a transformation only shapes are."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def _convert_array(name: str, values: Any) -> Array:
    try:
        return jnp.asarray(values, float)
    except TypeError, ValueError:
        raise InputError(f"{name} must be an array of numbers, got {type(values).__name__}.") from None


def _stack_parameters(model: CountDefinition, parameters: Mapping[str, Any]) -> Float[Array, " parameters"]:
    if _is_concrete(parameters):
        return jnp.asarray(model.pack_parameters(parameters))
    model.check_parameter_names(parameters)
    values = [_convert_array(f'Parameter "{name}"', parameters[name]) for name in model.bounds]
    for name, value in zip(model.bounds, values):
        if value.ndim:
            raise InputError(f'Parameter "{name}" must be a scalar, got shape {value.shape}. Use jax.vmap for a batch.')
    theta = jnp.stack(values)
    return jnp.where(jnp.isnan(theta), model.central_theta, theta)


def _convert_presence(name: str, presence: ArrayLike, axes: tuple[str, ...]) -> Array:
    presence = _convert_array(name, presence)
    if presence.ndim != len(axes) or not presence.size:
        raise InputError(f"{name} must have the non-empty shape ({', '.join(axes)}), got {presence.shape}.")
    if _is_concrete(presence) and (np.asarray(presence) < 0).any():
        raise InputError(f"{name} must be >= 0, or NaN where it is unobserved, got {np.nanmin(presence):g}.")
    return presence


def _convert_edge_weights(model: CountDefinition, edge_weights: ArrayLike, species_count: int) -> Array:
    weights, shape = _convert_array("edge_weights", edge_weights), (len(model.labels), species_count, species_count)
    if weights.shape != shape:
        raise InputError(
            f"edge_weights must have the shape (label, source, target) = {shape}, with the labels "
            f"{format_names(model.labels)}, got {weights.shape}."
        )
    if _is_concrete(weights) and not 0 <= (low := np.asarray(weights).min()) <= np.asarray(weights).max() <= 1:
        raise InputError(f"edge_weights must be from 0 to 1, got {low:g} to {np.asarray(weights).max():g}.")
    return weights


def _convert_covariates(
    model: CountDefinition, covariates: Mapping[str, ArrayLike], shape: tuple[int, ...]
) -> dict[str, Float[Array, "sites times"]]:
    if unused := [name for name in covariates if name not in ("protected", *model.covariates)]:
        raise InputError(f"covariates has {format_names(unused)}, which the {model.name} model does not use.")
    grids, covariates = {}, {"protected": np.zeros(shape), **covariates}
    for name in model.covariates:
        if name not in covariates:
            raise InputError(f'The {model.name} model needs "{name}" in covariates.')
        values = _convert_array(f'Covariate "{name}"', covariates[name])
        if values.shape not in (shape, shape[1:]):
            raise InputError(f'Covariate "{name}" must have the shape {shape} or {shape[1:]}, got {values.shape}.')
        grids[name] = jnp.broadcast_to(values, shape)
    return grids
