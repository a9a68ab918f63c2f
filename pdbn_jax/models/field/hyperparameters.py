"""Updates of the field model's shared parameters: the priors of the effects and of each species' other coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pdbn_jax.models.field.beta import BETA_PRECISION, MIN_BETA
from pdbn_jax.models.field.dataset import Dataset
from pdbn_jax.models.field.parameters import ZERO_MEAN_GROUPS, FieldTheta
from pdbn_jax.models.field.search import SpeciesState

HYPERPRIOR_WEIGHT = 2.0  # the number of well-determined coefficients that a group's default sd counts as
MAX_SD = 4.0
DEFAULT_RELATIVE_SD = 0.25  # beta_sd / beta
MAX_RELATIVE_SD = 0.4  # so that the prior of an effect has little mass near 0


def update_priors(theta: FieldTheta, dataset: Dataset, blocks: Sequence[SpeciesState]) -> FieldTheta:
    """Apply MacKay's update to each group's prior: a coefficient counts as far as the data determine it."""
    coefficients = np.concatenate([block.coefficients for block in blocks])
    variances = np.concatenate([block.variances for block in blocks])
    group_indices, (mean, precision) = dataset.get_group_indices(theta), dataset.get_prior(theta)
    is_used = group_indices >= 0
    sum_by_group = partial(np.bincount, group_indices[is_used], minlength=len(theta.groups))
    deviations = (coefficients - mean)[:, is_used]
    deviation_sums = sum_by_group(deviations.sum(0))
    effective_counts = sum_by_group((1 - variances * precision).sum(0)[is_used])
    shift = deviation_sums / (effective_counts + 1) * ~np.isin(theta.groups, ZERO_MEAN_GROUPS)
    shift_correction = shift * deviation_sums * effective_counts / sum_by_group().clip(1) / len(coefficients)
    squares = sum_by_group((deviations**2).sum(0)) - shift_correction
    default_squares = HYPERPRIOR_WEIGHT * FieldTheta.from_defaults(theta.groups).sd ** 2 / 2
    sd = np.sqrt((squares.clip(0) + default_squares) / (effective_counts + HYPERPRIOR_WEIGHT))
    return replace(theta, mean=theta.mean + shift, sd=sd.clip(max=MAX_SD), beta_sd=_estimate_beta_sd(theta, blocks))


def _estimate_beta_sd(theta: FieldTheta, blocks: Sequence[SpeciesState]) -> float:
    sizes = np.concatenate([block.effect_sizes for block in blocks])
    variances = np.concatenate([block.effect_variances for block in blocks])
    default_sd = DEFAULT_RELATIVE_SD * theta.beta
    if not theta.beta_sd:  # the regressions held every effect at ±β
        return default_sd
    squares = ((sizes - theta.beta) ** 2).sum() + HYPERPRIOR_WEIGHT * default_sd**2
    effective_count = (1 - variances / theta.beta_sd**2).clip(0).sum() + HYPERPRIOR_WEIGHT
    return float(min(np.sqrt(squares / effective_count), MAX_RELATIVE_SD * theta.beta))


def update_beta(theta: FieldTheta, gradient: float, curvature: float) -> FieldTheta:
    """Maximize β·gradient − ½β²·curvature plus β's log-prior, subject to β >= MIN_BETA."""
    beta = (gradient + BETA_PRECISION * MIN_BETA) / (curvature + BETA_PRECISION)
    return replace(theta, beta=float(max(MIN_BETA, beta)))


def compute_standard_errors(theta: FieldTheta, curvature: float) -> dict[str, float]:
    """Only β has a standard error, which is NaN at its bound."""
    return {"beta": float((max(curvature, 0) + BETA_PRECISION) ** -0.5) if theta.beta > MIN_BETA else np.nan}


def compute_parameter_change(before: FieldTheta, after: FieldTheta) -> float:
    effect_changes = after.beta - before.beta, after.beta_sd - before.beta_sd
    return float(abs(np.r_[effect_changes, (after.mean - before.mean) / 2, after.sd - before.sd]).max())
