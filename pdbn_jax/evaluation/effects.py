"""The effects of a fit as tidy tables. `Fit.estimate_effects` and `Fit.estimate_covariate_effects` document them."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pdbn_jax.data.names import get_indices
from pdbn_jax.errors import InputError
from pdbn_jax.models.protocol import EffectModel
from pdbn_jax.results import FitResult

type Names = str | Iterable[str]

NORMAL_QUANTILE = 1.959964  # of a 95% interval
MAX_TABLE_PAIRS = 25_000_000
MAX_SAVED_PAIRS = 20_000


def to_name_list(names: Names) -> list[str]:
    return [*map(str, names)] if isinstance(names, Iterable) and not isinstance(names, str) else [str(names)]


def has_effects(fit: FitResult) -> bool:
    return isinstance(fit.definition, EffectModel) and fit.definition.has_effects(fit.predictor_state)


def estimate_effects(fit: FitResult, sources: Names | None, targets: Names | None) -> pd.DataFrame:
    species = fit.survey.species
    source_indices, target_indices = (
        np.arange(len(species)) if names is None else pd.unique(get_indices(to_name_list(names), species))
        for names in (sources, targets)
    )
    if (pair_count := len(source_indices) * len(target_indices)) > MAX_TABLE_PAIRS:
        raise InputError(
            f"The table would have {pair_count:,} pairs, and the limit is {MAX_TABLE_PAIRS:,}. Pass sources or targets."
        )
    pairs = np.stack(np.meshgrid(source_indices, target_indices, indexing="ij"), axis=-1).reshape(-1, 2)
    return estimate_pair_effects(fit, pairs[pairs[:, 0] != pairs[:, 1]])


def estimate_pair_effects(fit: FitResult, pairs: Int[np.ndarray, "pairs 2"]) -> pd.DataFrame:
    """Return a row for each (source, target) in `pairs`, which are indices into the survey's species."""
    model, species = _get_effect_model(fit), np.array(fit.survey.species, object)
    effects, errors = model.estimate_effects(fit.survey, fit.network, fit.parameters, fit.predictor_state, pairs)
    probability = np.full(len(pairs), np.nan)
    if fit.probabilities:
        key_weights = [len(species), 1]
        totals = pd.Series(fit.probabilities.values).groupby(fit.probabilities.links[:, :2] @ key_weights).sum()
        probability = totals.reindex(pairs @ key_weights, fill_value=0.0).to_numpy().clip(max=1)
    names = {"source": species[pairs[:, 0]], "target": species[pairs[:, 1]]}
    return pd.DataFrame(names | _compute_intervals(effects, errors) | {"probability": probability})


def estimate_edge_effects(fit: FitResult, edges: pd.DataFrame) -> pd.DataFrame:
    """Return the effects of the rows of `edges`, which has the columns `source` and `target`."""
    ends = [get_indices(edges[end], fit.survey.species) for end in ("source", "target")]
    return estimate_pair_effects(fit, np.stack(ends, axis=1))


def estimate_covariate_effects(fit: FitResult) -> pd.DataFrame:
    species = fit.survey.species
    names, effects, errors = _get_effect_model(fit).estimate_covariate_effects(species, fit.predictor_state)
    labels = {"species": np.tile(np.array(species, object), len(names)), "covariate": np.repeat(names, len(species))}
    return pd.DataFrame(labels | _compute_intervals(effects.T.ravel(), errors.T.ravel()))


def build_effect_table(fit: FitResult) -> pd.DataFrame | None:
    """Return the effects to save, if any. A large network keeps its edges and its most probable other pairs."""
    if not has_effects(fit):
        return None
    species_count = len(fit.survey.species)
    if species_count * (species_count - 1) <= MAX_SAVED_PAIRS:
        effects = estimate_effects(fit, None, None)
    else:
        links = fit.network.links
        if fit.probabilities:
            links = np.vstack([links, fit.probabilities.links[fit.probabilities.ranking[:MAX_SAVED_PAIRS]]])
        pairs = pd.DataFrame(links[:, :2]).drop_duplicates().head(max(MAX_SAVED_PAIRS, len(fit.network)))
        effects = estimate_pair_effects(fit, pairs.to_numpy())
    return effects.sort_values("probability", ascending=False, kind="stable")


def build_covariate_effect_table(fit: FitResult) -> pd.DataFrame | None:
    return estimate_covariate_effects(fit) if has_effects(fit) else None


def _get_effect_model(fit: FitResult) -> EffectModel:
    if not isinstance(fit.definition, EffectModel):
        raise InputError(
            f'The {fit.model} model has no effect for each pair: its edges share their parameters. Use model="field".'
        )
    if not has_effects(fit):
        raise InputError(
            "This result was saved in format 1, which has no effect for each pair. Refit it: pdbn.learn(fit.survey)."
        )
    return fit.definition


def _compute_intervals(
    effects: Float[np.ndarray, " rows"], errors: Float[np.ndarray, " rows"]
) -> dict[str, np.ndarray]:
    return {"effect": effects, "low": effects - NORMAL_QUANTILE * errors, "high": effects + NORMAL_QUANTILE * errors}
