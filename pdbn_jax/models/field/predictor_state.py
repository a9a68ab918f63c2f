"""What a field fit keeps, beyond its network and shared parameters, for forecasts and effects."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from pdbn_jax.models.field.design_matrix import ColumnSpec
from pdbn_jax.models.field.effect_matrix import estimate_weak_sd
from pdbn_jax.models.field.effects import EffectBlock, PairTable, estimate_covariate_effects
from pdbn_jax.models.field.linear_predictor import OWN_TERMS
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.scorer import FieldScorer, FieldState

MAX_AUTOCORRELATION = 0.95


@dataclass(frozen=True, eq=False)
class PredictorState:
    """The arrays' last axis is the species, sorted by name, unless it is annotated otherwise.

    Attributes:
        coefficients: of OWN_TERMS, the columns of `column_spec`, and the factor scores.
        coefficient_covariance: their posterior covariance.
        site, site_variance, time: the posterior of the random effects.
        site_mean, site_slope, time_mean, column_mean, factor_mean: the terms that x̃ subtracts from a state.
        weak_sd: the sd of the unselected pairs' effects. It is NaN in a result from format 1, which has no effects.
    """

    column_spec: ColumnSpec
    pairs: PairTable
    species: NDArray[np.str_]
    sites: NDArray[np.str_]
    fitted_times: NDArray[np.str_]
    habitat: Float[np.ndarray, "sites components"]
    modal_states: Bool[np.ndarray, " species"]
    coefficients: Float[np.ndarray, "dense species"]
    coefficient_covariance: Float[np.ndarray, "species dense dense"]
    site: Float[np.ndarray, "sites species"]
    site_variance: Float[np.ndarray, "sites species"]
    time: Float[np.ndarray, "times species"]
    site_occupancy: Float[np.ndarray, "sites species"]
    site_mean: Float[np.ndarray, "sites species"]
    site_slope: Float[np.ndarray, "sites species"]
    time_mean: Float[np.ndarray, "times species"]
    column_mean: Float[np.ndarray, "columns species"]
    factor_mean: Float[np.ndarray, "factors species"]
    factor_weights: Float[np.ndarray, "species factors"]
    factor_autocorrelation: Float[np.ndarray, " factors"]
    regional_autocorrelation: Float[np.ndarray, " species"]
    weak_sd: Float[np.ndarray, ""]
    contrast_names: NDArray[np.str_]
    contrast_effects: Float[np.ndarray, "species contrasts"]
    contrast_errors: Float[np.ndarray, "species contrasts"]

    @classmethod
    def from_blocks(cls, scorer: FieldScorer, theta: FieldTheta, blocks: list[EffectBlock]) -> Self:
        dataset, state = scorer.get_dataset(theta), FieldState([block.state for block in blocks])
        spec, layout, sources = dataset.column_spec, dataset.layout, dataset.sources
        dense_count = len(OWN_TERMS) + len(spec.groups) + dataset.factor_count
        offsets = 0, layout.minor + layout.dense
        period_offset, site_offset = offsets if dataset.is_site_major else offsets[::-1]
        site_terms = site_offset + np.arange(len(dataset.site))
        time_terms = np.empty(len(dataset.time), np.intp)
        time_terms[dataset.time.codes] = period_offset + dataset.period.codes
        pairs = PairTable.concatenate([block.pairs for block in blocks])
        covariance = np.concatenate([block.dense_covariance[:, :dense_count, :dense_count] for block in blocks])
        rows = scorer.transitions
        has_successor = (np.diff(rows.site) == 0) & (np.diff(rows.time) == 1)
        names, contrast_effects, contrast_errors = estimate_covariate_effects(dataset, theta, blocks)
        return cls(
            column_spec=spec,
            pairs=pairs,
            species=np.array(scorer.species, str),
            sites=np.array(scorer.site_names, str)[dataset.site.keys],
            fitted_times=spec.times[dataset.time.keys],
            habitat=dataset.habitat,
            modal_states=scorer.modal_states,
            coefficients=state.coefficients.T[layout.dense_slice][:dense_count],
            coefficient_covariance=covariance,
            site=state.coefficients.T[site_terms],
            site_variance=np.concatenate([block.variances for block in state.blocks]).T[site_terms],
            time=state.coefficients.T[time_terms],
            site_occupancy=dataset.site_occupancy.T,
            site_mean=sources.centring.site.T,
            site_slope=sources.centring.slope.T,
            time_mean=sources.centring.time.T,
            column_mean=sources.centring.columns.T,
            factor_mean=sources.factor_coefficients.T,
            factor_weights=dataset.factor_weights,
            factor_autocorrelation=_compute_autocorrelation(sources.factor_scores, has_successor),
            regional_autocorrelation=_compute_autocorrelation(dataset.regional, has_successor),
            weak_sd=np.array(estimate_weak_sd(pairs, state.sets.links)),
            contrast_names=np.array(names, str),
            contrast_effects=contrast_effects,
            contrast_errors=contrast_errors,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        spec = ColumnSpec(*(arrays[field.name] for field in fields(ColumnSpec)))
        pairs = PairTable._make(arrays[f"pair_{name}"] for name in PairTable._fields)
        return cls(spec, pairs, *(arrays[field.name] for field in fields(cls)[2:]))

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        arrays |= {field.name: getattr(self.column_spec, field.name) for field in fields(ColumnSpec)}
        return arrays | {f"pair_{name}": column for name, column in self.pairs._asdict().items()}

    @property
    def has_effects(self) -> bool:
        return not np.isnan(self.weak_sd)


def _compute_autocorrelation(series: Float[np.ndarray, "series rows"], has_successor: np.ndarray) -> np.ndarray:
    current, following = series[:, :-1][:, has_successor], series[:, 1:][:, has_successor]
    return (np.vecdot(current, following) / np.vecdot(current, current).clip(1e-9)).clip(0, MAX_AUTOCORRELATION)
