"""The field model's linear predictor, which fitting, forecasting and simulation share.

    η[i] = baseline[i] + persistence[i] · x[i] + regional[i] · r[i] + columns · c[i] + u[i, site] + v[i, time]
           + Σ over sources j of effect[j, i] · x̃[j]

The arrays are NumPy's or JAX's. For one target they lack the `*targets` axis.
"""

from typing import Any, NamedTuple

from jaxtyping import Float, Int

OWN_TERMS = ("baseline", "persistence", "regional")


class Regressors(NamedTuple):
    """The state at the start of each transition.

    Attributes:
        regional: the target's occupancy over all sites, minus its long-term mean.
        columns: the regressors that all targets share, such as covariates and factor scores.
        sources: x̃, the residualized states of the sources.
        levels: for each random effect, the index of the row's level.
    """

    own_state: Float[Any, "rows *targets"]
    regional: Float[Any, "rows *targets"]
    columns: Float[Any, "rows columns"]
    sources: Float[Any, "rows sources"]
    levels: tuple[Int[Any, " rows"], ...]


class Coefficients(NamedTuple):
    """`own` follows OWN_TERMS, and `random_effects` follows `Regressors.levels`. `effects` may be a sparse matrix."""

    own: Float[Any, "3 *targets"]
    columns: Float[Any, "columns *targets"]
    effects: Float[Any, "sources *targets"]
    random_effects: tuple[Float[Any, "levels *targets"], ...]


def compute_linear_predictor(regressors: Regressors, coefficients: Coefficients) -> Float[Any, "rows *targets"]:
    baseline, persistence, regional = coefficients.own
    total = baseline + persistence * regressors.own_state + regional * regressors.regional
    total += regressors.columns @ coefficients.columns + regressors.sources @ coefficients.effects
    for levels, effects in zip(regressors.levels, coefficients.random_effects, strict=True):
        total += effects[levels]
    return total
