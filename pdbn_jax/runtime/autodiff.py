"""Differentiation that is safe for a user's model."""

from collections.abc import Callable

import jax
from jaxtyping import Array


def force_forward_mode(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Wrap a function of one short vector so that it is always differentiated in forward mode.

    In reverse mode, a NaN derivative in the unselected branch of a model's `where` would propagate into the gradient.
    """
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda primals, tangents: (function(*primals), jax.jacfwd(function)(*primals) @ tangents[0]))
    return wrapped
