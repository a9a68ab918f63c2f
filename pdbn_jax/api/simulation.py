"""Simulated surveys."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pdbn_jax.api.arguments import check_network
from pdbn_jax.data.network import Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import MAX_CELLS, Survey
from pdbn_jax.data.transitions import get_covariate, get_covariate_names, is_known
from pdbn_jax.errors import InputError, check_integer
from pdbn_jax.models.protocol import Model, Parameters
from pdbn_jax.models.registry import resolve_model


def simulate(
    network: Network,
    parameters: Parameters,
    *,
    model: str | Model,
    times: int,
    sites: int = 1,
    protected: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    seed: int = 0,
) -> Survey:
    """Draw a survey from a model. Each species starts present with probability ½.

    `protected` and each of `covariates` are shaped (sites, times) or (times,).
    """
    model = resolve_model(model)
    check_network(network)
    sets = ParentSets.from_network(network.over(network.species, model.labels))
    if not len(sets):
        raise InputError("The network has no species.")
    check_integer("times", times, 2)
    check_integer("sites", sites, 1)
    check_integer("seed", seed)
    if (cell_count := sites * times * len(sets)) > MAX_CELLS:
        raise InputError(f"sites × times × species is {cell_count:,}, and the limit is {MAX_CELLS:,}.")
    design = Survey.from_arrays(np.zeros((sites, times, 1)), protected=protected, covariates=covariates)
    for name in get_covariate_names(design):
        if not is_known(get_covariate(design, name)[:, :-1]).all():
            raise InputError(f'"{name}" has unknown values. A simulation needs them all.')
    rng = np.random.default_rng(seed)
    presence = model.simulate_presence(design, sets, parameters, rng.random((sites, len(sets))) < 0.5, rng)
    return replace(design, presence=presence.astype(np.float32), species=network.species)
