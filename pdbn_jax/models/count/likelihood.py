"""The events of a count model, each one species' transition, and their log-probabilities."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions, get_covariate
from pdbn_jax.errors import InputError
from pdbn_jax.models.count.definition import Cell, CountDefinition, Theta, log_complement
from pdbn_jax.runtime.autodiff import force_forward_mode

GUESS_ERROR_PROBABILITY = 0.05
"""The probability of an otherwise impossible outcome, in a transition where any species' state is imputed."""


class Events(NamedTuple):
    """Transitions of single species. The arrays broadcast together.

    Attributes:
        outcome: whether the species is present at the end of the transition.
        imputed: whether any species' state at its start is imputed.
    """

    cell: Cell
    outcome: Any
    imputed: Any


def compute_cells(
    model: CountDefinition,
    parents: Int[Array, "species width"] | np.ndarray,
    labels: Int[Array, "species width"] | np.ndarray,
    present: Bool[Array, "rows species"] | np.ndarray,
    covariates: Mapping[str, Any],
) -> Cell:
    """Return each species' cell in each row. The arrays may be NumPy's or JAX's."""
    label_masks = {name: (parents != PADDING_INDEX) & (labels == code) for code, name in enumerate(model.labels)}
    parents_present = present[:, parents]
    return Cell(
        present=present,
        active={name: (parents_present & mask).sum(-1, dtype="int16") for name, mask in label_masks.items()},
        parents={name: mask.sum(-1, dtype="int16") for name, mask in label_masks.items()},
        covariates={name: covariates[name][:, None] for name in model.covariates},
    )


def get_numeric_covariates(model: CountDefinition, covariates: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name in model.covariates:
        if covariates[name].dtype.kind != "f":
            raise InputError(f'Covariate "{name}" holds text. The {model.name} model needs it coded as numbers.')
    return {name: covariates[name].astype(float) for name in model.covariates}


def get_covariate_grids(model: CountDefinition, survey: Survey) -> dict[str, Float[np.ndarray, "sites times"]]:
    return get_numeric_covariates(model, {name: get_covariate(survey, name) for name in model.covariates})


def build_events(model: CountDefinition, sets: ParentSets, transitions: Transitions) -> Events:
    """Return every species' event in every transition, given its parents in `sets`."""
    covariates = get_numeric_covariates(model, transitions.covariates)
    cell = compute_cells(model, sets.parents, sets.labels, transitions.before, covariates)
    return Events(cell, transitions.after, transitions.guessed.any(1, keepdims=True))


def compute_log_probability(model: CountDefinition, theta: Theta, events: Events) -> Float[Array, "*events"]:
    """Return each event's log-probability, which is −∞ if it is impossible."""
    log_presence = model.log_presence(theta, events.cell)

    # An imputed state must not make a network infeasible. Probabilities of 0 and 1 are detected at the central θ,
    # where rounding cannot produce them.
    central = model.log_presence(model.unpack_parameters(jnp.asarray(model.central_theta)), events.cell)
    log_presence = jnp.where(events.imputed & (central == 0), np.log1p(-GUESS_ERROR_PROBABILITY), log_presence)
    log_presence = jnp.where(events.imputed & (central == -jnp.inf), np.log(GUESS_ERROR_PROBABILITY), log_presence)
    return jnp.where(events.outcome, log_presence, log_complement(log_presence))


def sum_log_probabilities(
    theta: Float[Array, " parameters"], events: Events, weights: Array, model: CountDefinition
) -> Float[Array, ""]:
    """Return the log-likelihood of events that each occur `weights` times."""

    def compute_log_likelihood(theta: Array) -> Array:
        occurs = weights > 0
        log_probabilities = compute_log_probability(model, model.unpack_parameters(theta), events)
        return (weights * jnp.where(occurs, log_probabilities, 0.0)).sum()

    return force_forward_mode(compute_log_likelihood)(theta)


def count_distinct_events(
    events: Events, mask: Bool[np.ndarray, "*events"]
) -> tuple[Events, Float[np.ndarray, " distinct"]]:
    """Return the distinct events, and the number of times that each occurs where `mask` is true."""
    key = np.zeros(mask.shape, np.int64)
    for leaf in jax.tree.leaves(events):
        codes = np.unique(leaf, return_inverse=True)[1] if leaf.dtype.kind == "f" else leaf
        key *= int(codes.max()) + 1
        key += codes
    _, first_indices, counts = np.unique(np.where(mask, key, -1), return_index=True, return_counts=True)
    indices = np.unravel_index(first_indices, mask.shape)
    distinct_events = jax.tree.map(lambda leaf: np.broadcast_to(leaf, mask.shape)[indices], events)
    return distinct_events, 1.0 * counts * mask[indices]


def pad_events(events: Events, length: int) -> Events:
    """Pad a flat list of events to `length` by repeating it, so that similar lists share an executable."""
    return jax.tree.map(lambda leaf: np.resize(leaf, length), events)
