"""One-step forecasts of a count model."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.models.count.definition import CountDefinition
from pdbn_jax.models.count.likelihood import get_covariate_grids
from pdbn_jax.models.count.outcomes import SparseEdges, compute_outcome_log_probabilities
from pdbn_jax.models.protocol import Predictor
from pdbn_jax.runtime.context import Runtime


def build_count_predictor(model: CountDefinition, theta: np.ndarray, sets: ParentSets, survey: Survey) -> Predictor:
    """Return the predictor, which gives NaN where a covariate is unknown."""
    covariates, edges, runtime = get_covariate_grids(model, survey), SparseEdges.from_sets(sets), Runtime()

    def predict_presence(site: np.ndarray, time: np.ndarray, present: np.ndarray, is_imputed: np.ndarray) -> np.ndarray:
        values = {name: grid[site, time] for name, grid in covariates.items()}
        arrays = theta, edges, present, is_imputed, values
        probabilities = runtime.run_kernel("scan", _compute_probabilities, *arrays, model=model)
        is_unknown = np.isnan(sum(values.values(), np.zeros(len(site))))
        return np.where(is_unknown[:, None], np.nan, probabilities)

    return predict_presence


def _compute_probabilities(
    theta: Array,
    edges: SparseEdges,
    present: Array,
    is_imputed: Array,
    covariates: dict[str, Array],
    model: CountDefinition,
) -> Array:
    return jnp.exp(
        compute_outcome_log_probabilities(model, theta, edges, present, covariates, True, is_imputed[:, None])
    )
