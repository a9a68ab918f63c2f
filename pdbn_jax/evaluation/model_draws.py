"""Draws of the network and the parameters from a fit's uncertainty."""

import numpy as np
import pandas as pd

from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.network import Network
from pdbn_jax.results import FitResult, PosteriorResult

type ModelDraw = tuple[Network, dict[str, float]]


def draw_models(fit: FitResult, count: int, rng: np.random.Generator) -> list[ModelDraw]:
    """Return up to `count` draws of a posterior. Any other fit is sampled from its marginals and standard errors."""
    if isinstance(fit, PosteriorResult):
        return _get_posterior_draws(fit, count)
    model = fit.get_definition()

    def draw_parameter(name: str) -> float:
        value, error = fit.parameters[name], fit.standard_errors.get(name, np.nan)
        if not np.isfinite(error):
            return value
        return float(np.clip(rng.normal(value, error), *model.get_parameter_spec(name).bounds))

    networks = _draw_networks(fit.probabilities, count, rng) if fit.probabilities else [fit.network] * count
    return [(network, {name: draw_parameter(name) for name in fit.parameters}) for network in networks]


def _get_posterior_draws(fit: PosteriorResult, count: int) -> list[ModelDraw]:
    """The draws that have a network are already in random order."""
    sample = fit.draws["posterior"]
    columns = {name: sample[name].to_numpy().ravel() for name in fit.parameters if name in sample}
    return [
        (network, fit.parameters | {name: column[index] for name, column in columns.items()})
        for index, network in zip(fit.network_draws, fit.networks(min(count, len(fit.network_draws))))
    ]


def _draw_networks(edges: EdgeValues, count: int, rng: np.random.Generator) -> list[Network]:
    """The labels of a pair get disjoint subintervals of [0, 1), so that one uniform number selects at most one."""
    pair = np.unique(edges.links[:, :2] @ [len(edges.species), 1], return_inverse=True)[1]
    cumulative = pd.Series(edges.values).groupby(pair).cumsum()
    low, high = cumulative.groupby(pair).shift(fill_value=0).to_numpy(), cumulative.to_numpy()
    uniforms = (rng.random(len(pair))[pair] for _ in range(count))
    return [Network(edges.species, edges.links[(low <= u) & (u < high)], edges.labels) for u in uniforms]
