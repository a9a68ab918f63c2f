"""Posterior predictive checks: whether the fitted model produces surveys like the observed one."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from pdbn_jax.errors import check_integer
from pdbn_jax.evaluation.forecasting import build_predictor, impute_presence
from pdbn_jax.evaluation.model_draws import draw_models
from pdbn_jax.models.protocol import Predictor
from pdbn_jax.results import PosteriorResult


def run_predictive_check(fit: PosteriorResult, replicas: int, seed: int) -> pd.DataFrame:
    """Return each species' occupancy and turnover, beside those of one replica of the survey per posterior draw.

    Both are over the steps at whose two ends the species was observed, and NaN if there is none.
    """
    check_integer("replicas", replicas, 1)
    check_integer("seed", seed)
    survey, rng = fit.survey, np.random.default_rng(seed)
    observed_presence, is_observed = impute_presence(fit, survey), ~np.isnan(survey.presence)
    is_paired = is_observed[:, 1:] & is_observed[:, :-1]

    def compute_statistics(presence: Bool[np.ndarray, "sites times species"]) -> Float[np.ndarray, "2 species"]:
        events = np.stack([presence[:, 1:], presence[:, 1:] != presence[:, :-1]]) & is_paired
        return events.sum((1, 2)) / is_paired.sum((0, 1)).clip(1)

    def simulate_replica(predictor: Predictor) -> Bool[np.ndarray, "sites times species"]:
        """A series restarts from the observed state after a missed visit or an unknown covariate."""
        presence, sites = observed_presence.copy(), np.arange(len(observed_presence))
        for time in range(presence.shape[1] - 1):
            probabilities = predictor(sites, np.full_like(sites, time), presence[:, time], np.zeros(len(sites), bool))
            is_modelled = survey.paired[:, time, None] & ~np.isnan(probabilities)
            np.copyto(presence[:, time + 1], rng.random(probabilities.shape) < probabilities, where=is_modelled)
        return presence

    predictors = (build_predictor(fit, survey, *model_draw) for model_draw in draw_models(fit, replicas, rng))
    simulated = np.array([compute_statistics(simulate_replica(predictor)) for predictor in predictors])
    observed = compute_statistics(observed_presence)
    low, high = np.quantile(simulated, [0.025, 0.975], axis=0)
    p_value = (2 * np.minimum((simulated >= observed).mean(0), (simulated <= observed).mean(0))).clip(max=1)
    columns = {"observed": observed, "expected": simulated.mean(0), "low": low, "high": high, "p": p_value}
    index = pd.MultiIndex.from_product([["occupancy", "turnover"], survey.species], names=["statistic", "species"])
    has_steps = is_paired.any((0, 1))
    return pd.DataFrame({name: np.where(has_steps, values, np.nan).ravel() for name, values in columns.items()}, index)
