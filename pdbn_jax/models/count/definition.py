"""The definition of a count model: one JAX function, its labels, and its parameters' bounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import nn
from jaxtyping import Array, Float

from pdbn_jax.data.network import SIGNS
from pdbn_jax.errors import InputError, check_choice, format_names

type Theta = Mapping[str, Array]


class Cell(NamedTuple):
    """All that a count model knows of one species at the start of one step. The arrays broadcast together.

    Attributes:
        present: whether the species itself is present.
        active: by label, how many of its parents are present.
        parents: by label, how many parents it has.
        covariates: by name, the values of the model's covariates.
    """

    present: Any
    active: Mapping[str, Any]
    parents: Mapping[str, Any]
    covariates: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class CountDefinition:
    """The fields of `CountModel`, which documents them, and the transformations of its parameters."""

    name: str
    log_presence: Callable[[Theta, Cell], Array]
    bounds: Mapping[str, tuple[float, float]]
    labels: tuple[str, ...] = SIGNS
    covariates: tuple[str, ...] = ()
    descriptions: Mapping[str, str] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels))
        object.__setattr__(self, "covariates", tuple(self.covariates))
        if not self.bounds or not self.labels or len(set(self.labels)) < len(self.labels):
            raise InputError(f'Model "{self.name}" needs at least one parameter, and one or more different labels.')
        for name, (low, high) in self.bounds.items():
            if not low < high:
                raise InputError(f'Parameter "{name}" has bounds ({low}, {high}). The lower must come first.')

    def check_parameter_names(self, parameters: Mapping[str, Any]) -> None:
        if not isinstance(parameters, Mapping):
            raise InputError(f"parameters is {parameters!r}. Give a mapping with {format_names(self.bounds)}.")
        for name in parameters:
            check_choice("parameter", name, self.bounds)
        if missing := [name for name in self.bounds if name not in parameters]:
            raise InputError(f"The {self.name} model also needs a value for {format_names(missing)}.")

    def pack_parameters(self, parameters: Mapping[str, float | None]) -> Float[np.ndarray, " parameters"]:
        """Validate the parameters, and return them in the model's order. NaN or None takes the central value."""
        self.check_parameter_names(parameters)
        try:
            theta = np.array([parameters[name] for name in self.bounds], float)
        except TypeError, ValueError:
            raise InputError(f"Each parameter must be one number, but they are {dict(parameters)}.") from None
        for value, (name, (low, high)) in zip(theta, self.bounds.items()):
            if value < low or value > high or np.isinf(value):
                raise InputError(f'Parameter "{name}" is {value:g}. It must lie between {low:g} and {high:g}.')
        return np.where(np.isnan(theta), self.central_theta, theta)

    def unpack_parameters(self, theta: Any) -> dict[str, Any]:
        return dict(zip(self.bounds, theta))

    @property
    def central_theta(self) -> Float[np.ndarray, " parameters"]:
        return self.to_constrained(np.zeros(len(self.bounds)), np)

    def to_constrained(self, unconstrained: Any, xp: Any = jnp) -> Any:
        """Map real numbers, one per parameter along the last axis, into the bounds. `xp` is NumPy or `jax.numpy`."""
        values = []
        for z, (low, high) in zip(xp.moveaxis(unconstrained, -1, 0), self.bounds.values()):
            if np.isfinite([low, high]).all():
                values.append(low + (high - low) / (1 + xp.exp(-z)))
            elif np.isfinite(low):
                values.append(low + xp.exp(z))
            else:
                values.append(high - xp.exp(z) if np.isfinite(high) else z)
        return xp.stack(values, -1)

    def to_unconstrained(self, theta: Float[np.ndarray, " parameters"]) -> Float[np.ndarray, " parameters"]:
        """The inverse of `to_constrained`."""
        low, high = np.array(list(self.bounds.values()), float).T
        with np.errstate(divide="ignore"):
            above = np.log(np.where(np.isfinite(low), theta - low, 1))
            below = np.log(np.where(np.isfinite(high), high - theta, 1))
        return np.where(np.isfinite(low) | np.isfinite(high), np.where(np.isfinite(low), above - below, below), theta)


def check_function(model: CountDefinition) -> None:
    """Trace a user's function once, so that an error in it is reported here and not from inside a kernel."""
    counts = dict.fromkeys(model.labels, np.zeros(2, np.int16))
    cell = Cell(np.zeros(2, bool), counts, counts, dict.fromkeys(model.covariates, np.zeros(2, np.float32)))
    try:
        jax.eval_shape(model.log_presence, dict.fromkeys(model.bounds, 0.5), cell)
    except KeyError as error:
        raise InputError(
            f'Model "{model.name}" asks for {error}, which is not in its bounds, labels or covariates.'
        ) from error
    except (TypeError, ValueError) as error:
        raise InputError(
            f'The function of model "{model.name}" must work on JAX arrays: use `jax.numpy`, and `where` in place of '
            f"`if`. JAX says: {str(error).splitlines()[0]}"
        ) from error


def log_complement(log_p: Array) -> Array:
    """Return log(1 − p) from log p, accurately for p near 0 and near 1. At p = 1 it is −∞, with a zero gradient."""
    is_certain = log_p >= 0
    is_negligible = log_p < -80  # where the second derivative of `log1mexp` would overflow
    complement = nn.log1mexp(jnp.where(is_certain | is_negligible, 1.0, -log_p))
    return jnp.where(is_certain, -jnp.inf, jnp.where(is_negligible, -jnp.exp(log_p), complement))
