"""The parameters, with their intervals and descriptions."""

import math
from typing import NamedTuple

from pdbn_jax.models.protocol import ParameterSpec
from pdbn_jax.results import FitResult, PosteriorResult

PRIOR_SPECS = {"odds": ParameterSpec("the prior odds of an edge")}


class Estimate(NamedTuple):
    """A parameter and its 95% interval, which is NaN if it has none. `main` ones are shown first."""

    name: str
    value: float
    low: float
    high: float
    text: str
    meaning: str
    main: bool


def estimates(fit: FitResult) -> list[Estimate]:
    rows = {}
    for name, value in fit.parameters.items():
        spec = _get_spec(fit, name)
        error = fit.standard_errors.get(name) if spec.has_calibrated_interval else None
        if spec.requires_edges and not len(fit.network):
            interval, text = (math.nan, math.nan), "not measured: there are no edges"
        else:
            interval, text = _compute_wald_interval(value, error, spec), _format_estimate(value, error)
        rows[name] = Estimate(name, value, *interval, text, spec.description, spec.is_primary)
    if isinstance(fit, PosteriorResult):
        for name, mean, low, high in fit.intervals[["mean", "low", "high"]].itertuples():
            spec, text = _get_spec(fit, name), f"{mean:.3f}, 95% interval {low:.3f} to {high:.3f}"
            if spec.has_calibrated_interval:
                rows[name] = Estimate(name, mean, low, high, text, spec.description, spec.is_primary)
    return list(rows.values())


def _get_spec(fit: FitResult, name: str) -> ParameterSpec:
    if name not in fit.parameters:
        return PRIOR_SPECS.get(name.removeprefix("prior_"), ParameterSpec())
    return fit.definition.get_parameter_spec(name) if fit.definition else ParameterSpec()


def _compute_wald_interval(value: float, error: float | None, spec: ParameterSpec) -> tuple[float, float]:
    """Return the 95% interval given the network, clipped to the parameter's bounds."""
    if error is None or not math.isfinite(value + error):
        return math.nan, math.nan
    return max(spec.bounds[0], value - 1.96 * error), min(spec.bounds[1], value + 1.96 * error)


def _format_estimate(value: float, error: float | None) -> str:
    if math.isnan(value):
        return "unidentified: the likelihood does not depend on it"
    if error is None:
        return f"{value:.3f}"
    if math.isinf(error):
        return f"{value:.3f} (confounded with another parameter)"
    return f"{value:.3f} (at its bound)" if math.isnan(error) else f"{value:.3f} ± {error:.3f}"
