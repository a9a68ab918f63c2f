"""The effect of each source on each target, given the target's other parents, and the effects of covariates.

These estimates have a weak prior in place of the one that selects edges, so that their intervals describe the data.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.models.field.dataset import Dataset
from pdbn_jax.models.field.design_matrix import ColumnSpec
from pdbn_jax.models.field.linear_predictor import OWN_TERMS
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.regression import Regressions, expand_regression, fit_regressions
from pdbn_jax.models.field.scorer import FieldScorer, FieldState
from pdbn_jax.models.field.search import Block, SpeciesState, rank_candidates
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.edge_costs import EdgeCosts

WEAK_PRECISION = 2.5**-2
MAX_STANDARD_ERROR = 1.25  # above this, an effect is not estimable: its interval would reflect the weak prior
MAX_STORED_PAIRS = 1_000_000  # beyond this, a fit keeps only each target's most probable sources
PAIR_KEY_BASE = 1 << 16  # above MAX_SPECIES


def encode_pairs(sources: np.ndarray, targets: np.ndarray) -> Int[np.ndarray, " pairs"]:
    return np.asarray(targets, np.int64) * PAIR_KEY_BASE + sources


class PairTable(NamedTuple):
    """The log-likelihood of each pair's effect b, as `score` · b − ½ `information` · b².

    Attributes:
        keys: from `encode_pairs`, ascending.
        overlap: the coefficient of the target's own x̃ in the source's, which is projected out.
    """

    keys: Int[np.ndarray, " pairs"]
    score: Float[np.ndarray, " pairs"]
    information: Float[np.ndarray, " pairs"]
    overlap: Float[np.ndarray, " pairs"]

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts)))

    def select_pairs(self, keys: Int[np.ndarray, " selected"]) -> tuple[Self, Bool[np.ndarray, " selected"]]:
        """Return the rows for `keys`, and whether each is in the table. A missing pair has no information."""
        rows = np.searchsorted(self.keys, keys)
        is_found = np.append(self.keys, -1)[rows] == keys
        return type(self)._make(
            [keys, *(np.append(column, np.float64(0))[rows] * is_found for column in self[1:])]
        ), is_found

    def compute_posterior(
        self, mean: np.ndarray | float, variance: np.ndarray | float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each effect's mean and variance under a Gaussian prior, whose `variance` may be 0."""
        shrinkage = 1 / (1 + variance * self.information)
        return (mean + variance * self.score) * shrinkage, variance * shrinkage

    def estimate_effects(self) -> tuple[Float[np.ndarray, " pairs"], Float[np.ndarray, " pairs"]]:
        """Return the estimates and their standard errors, which are NaN where an effect is not estimable."""
        mean, variance = self.compute_posterior(0.0, 1 / WEAK_PRECISION)
        return _mask_inestimable(mean, np.sqrt(variance), np.sqrt(variance))


class EffectBlock(NamedTuple):
    """The results of `EffectTask` for some sets.

    Attributes:
        pair_counts: the number of rows of `pairs` that belong to each set.
        dense_covariance: of the coefficients of the own terms and the shared columns.
        indirect_coefficients: the part of each shared column's coefficient that acts through the parents.
    """

    state: SpeciesState
    pairs: PairTable
    pair_counts: Int[np.ndarray, " sets"]
    dense_covariance: Float[np.ndarray, "sets dense dense"]
    indirect_coefficients: Float[np.ndarray, "sets columns"]


@dataclass(frozen=True, eq=False)
class EffectTask:
    """Regresses each set of a block, and expands it in the effects of `sources`, by default the most probable ones."""

    theta: FieldTheta
    sources: Int[np.ndarray, " sources"] | None = None

    def __call__(self, dataset: Dataset, block: Block, runtime: Runtime, device: Device) -> EffectBlock:
        regressions = fit_regressions(dataset, self.theta, *block, runtime, device)
        sets, species_count = regressions.sets, len(dataset.state)
        if self.sources is None:
            costs, count = EdgeCosts(species_count, 2), MAX_STORED_PAIRS // species_count
            candidates = rank_candidates(dataset, regressions, self.theta, costs, count)[0]
        else:
            candidates = np.tile(self.sources, (len(sets), 1))
        precision, tables = dataset.get_prior(self.theta)[1], []
        for index, target in enumerate(sets.target):
            # After a cancellation, only the parents' effects are computed. The others remain available on demand.
            others = candidates[index, : 0 if runtime.cancellation.should_stop() else None]
            sources = np.union1d(others[others != target], sets.parents[index, sets.mask[index]])
            tables.append(_expand_pairs(dataset, regressions, index, sources, precision))

        whitening = regressions.whitening[:, :, dataset.layout.dense_slice]
        effects, column_means = regressions.effects * sets.mask, dataset.sources.centring.columns
        own_effects = (effects * dataset.build_source_columns(sets.target, sets.parents)[1]).sum(1, keepdims=True)
        return EffectBlock(
            SpeciesState.from_regressions(dataset, regressions),
            PairTable.concatenate(tables),
            np.array([len(table.keys) for table in tables]),
            whitening.mT @ whitening,
            np.einsum("sp,spc->sc", effects, column_means[sets.parents]) - own_effects * column_means[sets.target],
        )


def _expand_pairs(
    dataset: Dataset, regressions: Regressions, index: int, sources: np.ndarray, precision: np.ndarray
) -> PairTable:
    """Return the likelihood of each source's effect, with the other parents' integrated out under the weak prior."""
    sets, expansion = regressions.sets, expand_regression(dataset, regressions, index, sources, precision)
    parents = np.searchsorted(sources, sets.parents[index, sets.mask[index]])
    cross_curvature = expansion.compute_curvature(parents)
    gradient = expansion.gradient + cross_curvature @ regressions.expansion_effects[index, sets.mask[index]]
    covariance = np.linalg.inv(cross_curvature[parents] + WEAK_PRECISION * np.eye(len(parents)))
    parent_effects = covariance @ gradient[parents]
    score = gradient - cross_curvature @ parent_effects
    information = expansion.compute_curvature_diagonal() - np.vecdot(cross_curvature @ covariance, cross_curvature)
    score[parents] = parent_effects / covariance.diagonal()
    information[parents] = 1 / covariance.diagonal() - WEAK_PRECISION
    columns = (column.astype(np.float32) for column in (score, information.clip(0), expansion.overlap))
    return PairTable(encode_pairs(sources, sets.target[index]), *columns)


def compute_effect_blocks(
    scorer: FieldScorer, task: EffectTask, sets: ParentSets, state: FieldState | None
) -> list[EffectBlock]:
    return scorer.get_mapper(task.theta).map(task, scorer.split_blocks(task.theta, sets, state), "Estimating effects")


def average_pair_tables(blocks: list[EffectBlock], set_weights: Float[np.ndarray, " sets"]) -> PairTable:
    """Return the table whose estimates have the mean and variance of the mixture over each target's sets."""
    pairs = PairTable.concatenate([block.pairs for block in blocks])
    weights = np.repeat(set_weights, np.concatenate([block.pair_counts for block in blocks]))
    keys, rows = np.unique(pairs.keys, return_inverse=True)
    mean, variance = pairs.compute_posterior(0.0, 1 / WEAK_PRECISION)
    mean, square, overlap = (
        np.bincount(rows, weights * values) / np.bincount(rows, weights)
        for values in (mean, mean**2 + variance, pairs.overlap)
    )
    precision = 1 / (square - mean**2)
    columns = mean * precision, (precision - WEAK_PRECISION).clip(0), overlap
    return PairTable(keys, *(column.astype(np.float32) for column in columns))


def estimate_covariate_effects(
    dataset: Dataset, theta: FieldTheta, blocks: list[EffectBlock]
) -> tuple[list[str], Float[np.ndarray, "species effects"], Float[np.ndarray, "species effects"]]:
    """Return the names of the contrasts, and each species' direct response to each with its standard error.

    The prior that species share is divided out. Its own uncertainty is not modelled, so it would narrow the intervals.
    """
    names, contrasts, units = _build_contrasts(dataset.column_spec)
    count = contrasts.shape[1]
    dense_slice = slice(len(OWN_TERMS), len(OWN_TERMS) + count)
    prior_mean, prior_precision = (array[dataset.layout.dense_slice][dense_slice] for array in dataset.get_prior(theta))
    means = np.concatenate(
        [block.state.coefficients[:, dataset.layout.dense_slice][:, dense_slice] for block in blocks]
    )
    precision = np.linalg.inv(np.concatenate([block.dense_covariance[:, dense_slice, dense_slice] for block in blocks]))
    covariance = np.linalg.inv(precision + np.diag(WEAK_PRECISION - prior_precision))
    means = np.matvec(covariance, np.matvec(precision, means) - prior_precision * prior_mean)
    means -= np.concatenate([block.indirect_coefficients[:, :count] for block in blocks])
    errors = np.sqrt(np.vecdot(contrasts @ covariance, contrasts))
    return names, *_mask_inestimable(means @ contrasts.T / units, errors / units, errors)


def _build_contrasts(spec: ColumnSpec) -> tuple[list[str], Float[np.ndarray, "effects columns"], np.ndarray]:
    """Return each numeric covariate, and each category against its covariate's first, with the columns' scales."""
    names, contrasts, units, identity = [], [], [], np.eye(len(spec.covariates))
    for index, (name, category) in enumerate(zip(spec.covariates.tolist(), spec.categories.tolist())):
        reference = spec.covariates.tolist().index(name)
        if not category:
            names.append(name)
            contrasts.append(identity[index])
        elif index > reference:
            names.append(f"{name} = {category} vs {spec.categories[reference]}")
            contrasts.append(identity[index] - identity[reference])
        else:
            continue
        units.append(spec.scale[index])
    return names, np.reshape(contrasts, (len(names), len(identity))), np.array(units)


def _mask_inestimable(
    means: np.ndarray, errors: np.ndarray, standardized_errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_estimable = standardized_errors <= MAX_STANDARD_ERROR
    return np.where(is_estimable, means, np.nan), np.where(is_estimable, errors, np.nan)
