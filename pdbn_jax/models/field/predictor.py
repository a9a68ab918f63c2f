"""Forecasts of a fitted field model, at any sites and times."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.names import get_indices
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import forward_fill
from pdbn_jax.models.field.dataset import MIN_REGIONAL_SITES
from pdbn_jax.models.field.effect_matrix import build_effect_matrix, compute_edge_effects, draw_unselected_effects
from pdbn_jax.models.field.families import BERNOULLI
from pdbn_jax.models.field.grouping import Grouping
from pdbn_jax.models.field.latent_factors import SCORE_SD
from pdbn_jax.models.field.linear_predictor import OWN_TERMS, Coefficients, Regressors, compute_linear_predictor
from pdbn_jax.models.field.predictor_state import PredictorState
from pdbn_jax.models.protocol import Counterfactual


class FieldPredictor:
    """The field model's `Predictor`. Its arrays have the species sorted by name.

    With `rng`, every coefficient is drawn from its posterior, or from its prior at a site or time that was not fitted.
    Without, the prediction averages over the random effects.

    The factor scores and the regional term are proxies of unmeasured drivers, not causes. So they are computed from
    the records in `survey`, and follow an AR(1) process where there are none: a simulated state never feeds back.
    """

    def __init__(
        self,
        state: PredictorState,
        parameters: Mapping[str, float],
        sets: ParentSets,
        survey: Survey,
        rng: np.random.Generator | None,
        counterfactual: Counterfactual | None,
    ) -> None:
        self.state, self.survey, spec = state, survey, state.column_spec
        self.sorted_indices = get_indices(survey.species, state.species.tolist())
        self.survey_indices = np.argsort(self.sorted_indices)
        sites, times = _match_labels(survey.sites, state.sites), _match_labels(survey.times, state.fitted_times)
        self.progress = spec.compute_progress(survey)
        self.site_mean = _select_rows(state.site_mean, sites, (state.site_mean + state.site_slope / 2).mean(0))
        self.site_slope = _select_rows(state.site_slope, sites, 0)
        self.time_mean = _select_rows(state.time_mean, times, 0)
        first_visits = survey.presence[range(len(sites)), survey.visited.argmax(1)][:, self.survey_indices]
        first_visits = np.where(np.isnan(first_visits), spec.composition > 0.5, first_visits)
        self.habitat = _select_rows(state.habitat, sites, spec.compute_habitat(first_visits))
        self.regional = self._compute_regional(_select_rows(state.site_occupancy, sites, state.site_occupancy.mean(0)))
        self.factor_scores = self._compute_factor_scores(counterfactual.baseline if counterfactual else survey, rng)

        site_variance, time_variance = (parameters.get(name, 0.0) ** 2 for name in ("site_sd", "time_sd"))
        random_effects = [_select_rows(state.site, sites, 0), _select_rows(state.time, times, 0)]
        variances = [_select_rows(state.site_variance, sites, site_variance), (times[:, None] < 0) * time_variance]
        dense = state.coefficients
        if rng is not None:
            random_effects = [rng.normal(mean, np.sqrt(variance)) for mean, variance in zip(random_effects, variances)]
            cholesky = np.linalg.cholesky(state.coefficient_covariance + 1e-12 * np.eye(len(dense)))
            dense = dense + np.matvec(cholesky, rng.normal(size=dense.T.shape)).T
        self.variances = variances if rng is None else None

        links = np.c_[self.sorted_indices[sets.links[:, :2]], sets.links[:, 2]]
        parts = [compute_edge_effects(state.pairs, links, parameters["beta"], parameters.get("beta_sd", 0.0), rng)]
        if rng is not None and counterfactual and state.has_effects:
            weak_sd, is_removed = float(state.weak_sd), counterfactual.is_removed[self.survey_indices]
            parts.append(draw_unselected_effects(state.pairs, parts[0][0], weak_sd, is_removed, rng))
        own, columns = np.split(dense, [len(OWN_TERMS)])
        self.coefficients = Coefficients(own, columns, build_effect_matrix(parts, len(sets)), tuple(random_effects))

    def __call__(
        self, site: np.ndarray, time: np.ndarray, present: np.ndarray, is_imputed: np.ndarray
    ) -> Float[np.ndarray, "rows species"]:
        present, scores = present[:, self.survey_indices], self.factor_scores[site, time]
        columns, sources = self._centre_states(self.survey, site, time, present)
        sources -= scores @ self.state.factor_mean
        regressors = Regressors(present, self.regional[time], np.hstack([columns, scores]), sources, (site, time))
        variance = self.variances[0][site] + self.variances[1][time] if self.variances else 0.0
        probabilities = BERNOULLI.compute_mean(compute_linear_predictor(regressors, self.coefficients), variance)
        return probabilities[:, self.sorted_indices]

    def _centre_states(
        self, survey: Survey, site: np.ndarray, time: np.ndarray, present: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the shared columns, and `present` minus its site, time and column terms."""
        columns = self.state.column_spec.build_columns(survey, site, time, self.progress, self.habitat)
        centred = present - self.site_mean[site] - self.time_mean[time] - columns @ self.state.column_mean
        if self.site_slope.any():
            centred -= self.site_slope[site] * self.progress[time, None]
        return columns, centred

    def _compute_regional(self, site_occupancy: np.ndarray) -> Float[np.ndarray, "times species"]:
        survey, (site, time) = self.survey, np.nonzero(self.survey.visited)
        states = forward_fill(survey.presence, self.state.modal_states[self.sorted_indices])[site, time]
        times, regional = Grouping.from_values(time), np.zeros(survey.presence.shape[1:])
        anomaly_sums = times.sum_rows((states[:, self.survey_indices] - site_occupancy[site]).T).T
        regional[times.keys] = anomaly_sums / np.bincount(times.codes).clip(MIN_REGIONAL_SITES)[:, None]
        for index in np.flatnonzero(~survey.visited.any(0)[1:]):
            regional[index + 1] = self.state.regional_autocorrelation * regional[index]
        return regional

    def _compute_factor_scores(
        self, survey: Survey, rng: np.random.Generator | None
    ) -> Float[np.ndarray, "sites times factors"]:
        autocorrelation = self.state.factor_autocorrelation
        scores = np.zeros((*survey.visited.shape, len(autocorrelation)))
        if not len(autocorrelation):
            return scores
        if rng is not None:
            scores = rng.normal(0, SCORE_SD * np.sqrt(1 - autocorrelation**2), scores.shape)
        site, time = np.nonzero(survey.visited)
        centred = self._centre_states(survey, site, time, survey.presence[site, time][:, self.survey_indices])[1]
        scores[site, time] = np.nan_to_num(centred) @ self.state.factor_weights
        for index in np.flatnonzero(~survey.visited.all(0)[1:]):
            scores[:, index + 1] += ~survey.visited[:, index + 1, None] * autocorrelation * scores[:, index]
        return scores


def _match_labels(labels: tuple[str, ...], fitted_labels: np.ndarray) -> Int[np.ndarray, " labels"]:
    """Return the index of each label among `fitted_labels`, or −1."""
    indices = {label: index for index, label in enumerate(fitted_labels.tolist())}
    return np.array([indices.get(label, -1) for label in labels])


def _select_rows(table: np.ndarray, rows: Int[np.ndarray, " rows"], default: Any) -> np.ndarray:
    return np.where(rows[:, None] >= 0, table[rows], default)
