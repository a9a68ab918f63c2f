"""Surveys drawn from the field model."""

import numpy as np
from jaxtyping import Bool

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions, get_covariate_names
from pdbn_jax.models.field.design_matrix import ColumnSpec
from pdbn_jax.models.field.effect_matrix import build_effect_matrix, compute_edge_effects
from pdbn_jax.models.field.effects import PairTable
from pdbn_jax.models.field.families import BERNOULLI
from pdbn_jax.models.field.linear_predictor import Coefficients, Regressors, compute_linear_predictor
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.protocol import Parameters


def simulate_presence(
    design: Survey,
    sets: ParentSets,
    parameters: Parameters,
    initial_presence: Bool[np.ndarray, "sites species"],
    rng: np.random.Generator,
) -> Bool[np.ndarray, "sites times species"]:
    """Draw each species' coefficients from their priors, and run the model with the sources centred at ½."""
    (site_count, time_count), species_count = design.presence.shape[:2], len(sets)
    rows = Transitions.from_survey(design, get_covariate_names(design))
    spec = ColumnSpec.from_survey(design, rows)
    groups = spec.groups[: len(spec.covariates)]
    columns = spec.build_columns(design, rows.site, rows.time, spec.compute_progress(design), np.zeros((site_count, 0)))
    columns = columns[:, : len(groups)].reshape(site_count, time_count - 1, len(groups))

    theta = FieldTheta.from_mapping(parameters, ("baseline", "persistence", "site", "time", *groups))
    draws = rng.normal(theta.mean[:, None], theta.sd[:, None], (len(theta.groups), species_count))
    site_effects = rng.normal(0, theta.sd[2], (site_count, species_count))
    time_effects = rng.normal(0, theta.sd[3], (time_count - 1, species_count))
    no_data = PairTable(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0))
    edge_effects = compute_edge_effects(no_data, sets.links, theta.beta, theta.beta_sd, rng if theta.beta_sd else None)
    own = np.vstack([draws[:2], np.zeros(species_count)])
    effects = build_effect_matrix([edge_effects], species_count)
    coefficients = Coefficients(own, draws[4:], effects, (site_effects, time_effects))

    states, sites = [initial_presence], np.arange(site_count)
    for time in range(time_count - 1):
        regressors = Regressors(states[-1], 0.0, columns[:, time], states[-1] - 0.5, (sites, np.full_like(sites, time)))
        states.append(BERNOULLI.sample_outcome(compute_linear_predictor(regressors, coefficients), rng))
    return np.stack(states, axis=1)
