"""One-step forecasts from a fit. `Fit` documents them."""

import logging
import uuid
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.names import get_indices, match_spellings, resolve_species_names
from pdbn_jax.data.network import Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import compute_modal_states, forward_fill, get_covariate
from pdbn_jax.errors import InputError
from pdbn_jax.evaluation.scenarios import extend_survey
from pdbn_jax.models.protocol import Counterfactual, Predictor
from pdbn_jax.results import FitResult


def build_predictor(
    fit: FitResult,
    survey: Survey,
    network: Network,
    parameters: Mapping[str, float],
    rng: np.random.Generator | None = None,
    counterfactual: Counterfactual | None = None,
) -> Predictor:
    """See `Model.build_predictor`."""
    sets = ParentSets.from_network(network)
    if survey.site_namespace not in (None, fit.survey.site_namespace):
        survey = replace(survey, sites=("",) * len(survey.sites))  # matches no fitted site
    return fit.get_definition().build_predictor(survey, sets, parameters, fit.predictor_state, rng, counterfactual)


def predict_presence(fit: FitResult, survey: Survey) -> Float[np.ndarray, "sites steps species"]:
    survey, species_indices = align_species(fit, survey)
    site, time = np.nonzero(survey.visited[:, :-1])
    probabilities = np.full(survey.presence[:, :-1].shape, np.nan)
    if len(site):
        predictor = build_predictor(fit, survey, fit.network, fit.parameters)
        is_imputed = np.isnan(survey.presence[site, time]).any(-1)
        probabilities[site, time] = predictor(site, time, impute_presence(fit, survey)[site, time], is_imputed)
    return probabilities[..., species_indices]


def forecast_next_step(fit: FitResult, survey: Survey) -> pd.DataFrame:
    site = find_visited_sites(survey)
    last_visit = len(survey.times) - 1 - survey.visited[site, ::-1].argmax(1)
    species_count = len(survey.species)
    return pd.DataFrame(
        {
            "site": np.array(survey.sites, object)[site].repeat(species_count),
            "last_visit": np.array(survey.times, object)[last_visit].repeat(species_count),
            "species": survey.species * len(site),
            "present": pd.array(survey.presence[site, last_visit].ravel(), "Int8"),
            "probability": predict_presence(fit, extend_survey(survey, 1))[site, last_visit].ravel(),
        }
    )


def find_visited_sites(survey: Survey) -> Int[np.ndarray, " sites"]:
    if not survey.visited.any():
        raise InputError("Nothing was observed in this survey. A forecast starts from at least one visit.")
    return np.flatnonzero(survey.visited.any(1))


def align_species(fit: FitResult, survey: Survey) -> tuple[Survey, Int[np.ndarray, " species"]]:
    """Return `survey` with the fitted species in the fitted order, and the indices of its own species among them."""
    if survey.protected is None and (get_covariate(fit.survey, "protected") == 1).any():
        logging.getLogger(__name__).warning(
            "Unlike the fitted survey, this one records no protection, so none is assumed."
        )
    fitted = fit.survey.species
    names = _match_default_names(survey.species, fitted)
    respelled = match_spellings(names, fitted)
    indices = get_indices(respelled if len(set(respelled)) == len(names) else names, fitted)
    presence = np.full((*survey.presence.shape[:2], len(fitted)), np.nan, np.float32)
    if survey.reading and survey.reading.lists_all_species:
        presence[survey.visited] = 0
    presence[..., indices] = survey.presence
    aligned = replace(survey, presence=presence, species=fitted)
    return replace(aligned, site_namespace=_resolve_site_namespace(aligned, fit.survey)), indices


def impute_presence(fit: FitResult, survey: Survey) -> Bool[np.ndarray, "sites times species"]:
    # The modal states of `survey` itself would leak its later records into earlier forecasts.
    return forward_fill(survey.presence, compute_modal_states(fit.survey))


def _resolve_site_namespace(survey: Survey, fitted: Survey) -> str | None:
    """Return None if the survey's site names refer to the fitted sites.

    Default names do so only in a continuation of the fitted survey: the same sites, with the same first visits.
    """
    if survey.reading and not survey.reading.has_site_column and len(fitted.sites) > 1:
        return uuid.uuid4().hex
    if survey.site_namespace is None or survey.sites != fitted.sites:
        return survey.site_namespace
    first_times = fitted.visited.argmax(1)
    sites = np.flatnonzero(fitted.visited.any(1) & (first_times < len(survey.times)))
    first_visits = [part.presence[sites, first_times[sites]] for part in (survey, fitted)]
    return None if np.array_equal(first_visits[0], first_visits[1], equal_nan=True) else survey.site_namespace


def _match_default_names(names: tuple[str, ...], fitted: tuple[str, ...]) -> tuple[str, ...]:
    """Match default names by position. Their zero padding depends on their number: "s1" of 9 is "s01" of 12."""
    if set(names) <= set(fitted) or names != resolve_species_names(None, len(names)):
        return names
    if set(defaults := resolve_species_names(None, len(fitted))) == set(fitted):
        return defaults[: len(names)] + names[len(fitted) :]
    return fitted if len(names) == len(fitted) else names
