"""The likelihood of whole trajectories, and their simulation, as pure JAX functions."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.outcomes import Edges, compute_outcome_log_probabilities


def compute_log_likelihood(
    theta: Float[Array, " parameters"],
    edges: Edges,
    presence: Float[Array, "sites times species"],
    covariates: Mapping[str, Float[Array, "sites times"]],
    model: CountDefinition,
) -> Float[Array, ""]:
    """Return the log-probability of the transitions. NaN is unobserved, and is treated as in `Transitions`."""
    is_unobserved = jnp.isnan(presence)
    states, is_used = _impute_states(presence), ~(is_unobserved[:, :-1] | is_unobserved[:, 1:])
    for values in covariates.values():
        is_used &= ~jnp.isnan(values[:, :-1, None])
    row_shape = -1, presence.shape[-1]
    log_probabilities = compute_outcome_log_probabilities(
        model,
        theta,
        edges,
        states[:, :-1].reshape(row_shape),
        {name: jnp.nan_to_num(values[:, :-1]).ravel() for name, values in covariates.items()},
        outcome=states[:, 1:].reshape(row_shape),
        imputed=is_unobserved[:, :-1].any(-1).reshape(-1, 1),
    )
    return jnp.where(is_used.reshape(row_shape), log_probabilities, 0).sum()


def sample_trajectories(
    key: PRNGKeyArray,
    theta: Float[Array, " parameters"],
    edges: Edges,
    initial_presence: Bool[Array, "sites species"],
    covariates: Mapping[str, Float[Array, "sites times"]],
    model: CountDefinition,
    times: int,
) -> Bool[Array, "sites times species"]:
    """Return `initial_presence`, followed by `times` − 1 simulated states."""

    def sample_step(present: Array, inputs: tuple[Array, Mapping[str, Array]]) -> tuple[Array, Array]:
        step_key, step_covariates = inputs
        log_presence = compute_outcome_log_probabilities(
            model, theta, edges, present, step_covariates, outcome=True, imputed=False
        )
        present = jax.random.uniform(step_key, present.shape) < jnp.exp(log_presence)
        return present, present

    inputs = jax.random.split(key, times - 1), {name: values[:, :-1].T for name, values in covariates.items()}
    _, states = jax.lax.scan(sample_step, initial_presence, inputs)
    return jnp.concatenate([initial_presence[None], states]).swapaxes(0, 1)


def _impute_states(presence: Float[Array, "sites times species"]) -> Bool[Array, "sites times species"]:
    """`forward_fill` for traced arrays: the last state observed at the site, or else the species' modal state."""

    def fill_step(previous: Array, current: Array) -> tuple[Array, Array]:
        state = jnp.where(jnp.isnan(current), previous, current > 0)
        return state, state

    modal_states = jnp.broadcast_to((presence > 0).sum((0, 1)) > (presence == 0).sum((0, 1)), presence[:, 0].shape)
    return jax.lax.scan(fill_step, modal_states, presence.swapaxes(0, 1))[1].swapaxes(0, 1)
