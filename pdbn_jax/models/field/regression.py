"""Regressions of targets on their parent sets, and the quadratic expansion of each in the effects of other sources."""

from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Float, Int

from pdbn_jax.data.parent_sets import PADDING_INDEX, ParentSets
from pdbn_jax.models.field.beta import compute_sign_correction
from pdbn_jax.models.field.dataset import MIN_PRIOR_SD, Dataset
from pdbn_jax.models.field.laplace import NewtonState, SharedData, TargetData, find_modes
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device

PARENT_WIDTH_STEP = 4  # the parent columns are padded to a multiple of this, so that most fits compile one kernel
CPU_BATCH_ROWS, MAX_CPU_BATCH_SIZE = 1 << 13, 8
ACCELERATOR_BATCH_ROWS, MAX_ACCELERATOR_BATCH_SIZE = 1 << 21, 256


@dataclass(frozen=True, eq=False)
class Regressions:
    """The Laplace approximation of each set's regression.

    Attributes:
        coefficients, variances: the posterior of all coefficients but the parents', in the order of `Layout`.
        effects, effect_variances: the posterior of the parents' coefficients.
        expansion_effects: the parents' coefficients at which `residual` and `weight` were computed.
        whitening: as in `NewtonState`, for the minor and the dense coefficients with the effects held fixed.
    """

    sets: ParentSets
    coefficients: Float[np.ndarray, "sets terms"]
    variances: Float[np.ndarray, "sets terms"]
    effects: Float[np.ndarray, "sets width"]
    effect_variances: Float[np.ndarray, "sets width"]
    expansion_effects: Float[np.ndarray, "sets width"]
    gaussian_log_evidence: Float[np.ndarray, " sets"]
    residual: Float[np.ndarray, "sets rows"]
    weight: Float[np.ndarray, "sets rows"]
    whitening: Float[np.ndarray, "sets reduced reduced"]

    @property
    def log_evidence(self) -> Float[np.ndarray, " sets"]:
        """`gaussian_log_evidence`, with each effect constrained to the sign of its edge."""
        corrections = compute_sign_correction(self.effects * get_signs(self.sets), self.effect_variances)
        return self.gaussian_log_evidence + corrections.sum(1)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def get_signs(sets: ParentSets) -> Float[np.ndarray, "sets width"]:
    """Return +1 or −1 for each parent, and 0 for padding."""
    return sets.mask * (1.0 - 2 * sets.labels)


def fit_regressions(
    dataset: Dataset,
    theta: FieldTheta,
    sets: ParentSets,
    start: Float[np.ndarray, "sets terms"],
    runtime: Runtime,
    device: Device,
) -> Regressions:
    """Regress each set's target on it, with the coefficients other than the effects initialized to `start`."""
    sets, layout, row_count = _pad_parent_sets(sets), dataset.layout, dataset.state.shape[1]
    offset, padded_row_count = layout.minor + layout.dense, round_up_size(row_count, 4)
    effect_slice = slice(offset, offset + sets.parents.shape[1])
    effect_means = theta.beta * get_signs(sets)
    effect_precisions = np.full(effect_means.shape, max(theta.beta_sd, MIN_PRIOR_SD) ** -2.0)

    def insert_effects(values: np.ndarray, effect_values: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(values, start.shape)
        return np.hstack([values[:, :offset], effect_values, values[:, offset:]])

    def pad_rows(values: np.ndarray) -> np.ndarray:
        padded = np.zeros((*values.shape[:-1], padded_row_count), values.dtype)
        padded[..., :row_count] = values
        return padded

    mean, precision = dataset.get_prior(theta)
    vectors = [*map(insert_effects, (start, mean, precision), (effect_means, effect_means, effect_precisions))]
    minor_levels, major_levels = (pad_rows(grouping.codes) for grouping in dataset.random_effects)
    shared = SharedData(pad_rows(dataset.columns), minor_levels, major_levels)
    is_vectorized = device.platform != "cpu"
    batch_size, parts = get_batch_size(padded_row_count, is_vectorized), []
    for first in range(0, len(sets), batch_size):
        rows = np.arange(first, first + batch_size)
        is_padding, rows = rows >= len(sets), rows.clip(max=len(sets) - 1)
        targets = sets.target[rows]
        parents = dataset.build_source_columns(targets, sets.parents[rows])[0] * sets.mask[rows, :, None]
        series = dataset.outcome, dataset.is_outcome_observed, dataset.state, dataset.regional
        arrays = [*(pad_rows(values[targets]) for values in series), pad_rows(parents)]
        batch = TargetData._make([*arrays, *(vector[rows] for vector in vectors), is_padding])
        options = {"family": dataset.family, "minor_count": layout.minor, "is_vectorized": is_vectorized}
        parts.append(runtime.run_kernel("scan", find_modes, batch, shared, device=device, **options))

    state: NewtonState = jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(sets)], *parts)
    return Regressions(
        sets,
        np.delete(state.mode, effect_slice, axis=1),
        np.delete(state.variances, effect_slice, axis=1),
        state.mode[:, effect_slice],
        state.variances[:, effect_slice],
        state.position[:, effect_slice],
        state.log_evidence,
        state.residual[:, :row_count].astype(np.float32),
        state.weight[:, :row_count].astype(np.float32),
        state.whitening[:, :offset, :offset],
    )


def get_batch_size(row_count: int, is_vectorized: bool) -> int:
    """Return the number of regressions in one call of the kernel, which is a power of 2."""
    total_rows, max_size = CPU_BATCH_ROWS, MAX_CPU_BATCH_SIZE
    if is_vectorized:
        total_rows, max_size = ACCELERATOR_BATCH_ROWS, MAX_ACCELERATOR_BATCH_SIZE
    return int(np.clip(2 ** np.round(np.log2(total_rows / row_count)), 1, max_size))


def _pad_parent_sets(sets: ParentSets) -> ParentSets:
    size = int(sets.sizes.max(initial=1)) or 1
    width = size + -size % PARENT_WIDTH_STEP
    parents, labels = np.full((len(sets), width), PADDING_INDEX), np.zeros((len(sets), width), np.intp)
    used_width = min(width, sets.parents.shape[1])
    parents[:, :used_width], labels[:, :used_width] = sets.parents[:, :used_width], sets.labels[:, :used_width]
    return ParentSets(sets.target, parents, labels)


class Expansion(NamedTuple):
    """One target's log-evidence as a quadratic in the effects of some sources, with its other coefficients profiled.

    The curvature is `weighted @ columns.T − whitened @ whitened.T`. It is kept in factors, since it can be large.

    Attributes:
        gradient: at the regression's `expansion_effects`.
        overlap: the coefficient of the target's own state in each source.
    """

    gradient: Float[np.ndarray, " sources"]
    overlap: Float[np.ndarray, " sources"]
    columns: Float[np.ndarray, "sources rows"]
    weighted: Float[np.ndarray, "sources rows"]
    whitened: Float[np.ndarray, "sources reduced"]

    def compute_curvature(self, indices: np.ndarray | slice = slice(None)) -> Float[np.ndarray, "sources selected"]:
        return self.weighted @ self.columns[indices].T - self.whitened @ self.whitened[indices].T

    def compute_curvature_diagonal(self) -> Float[np.ndarray, " sources"]:
        return np.vecdot(self.weighted, self.columns) - np.vecdot(self.whitened, self.whitened)


def expand_regression(
    dataset: Dataset, regressions: Regressions, index: int, sources: Int[np.ndarray, " sources"], precision: np.ndarray
) -> Expansion:
    """Expand regression `index` in the effects of `sources`. `precision` is from `Dataset.get_prior`."""
    target, weight, layout = regressions.sets.target[index], regressions.weight[index], dataset.layout
    (minor, major), (columns, overlap) = dataset.random_effects, dataset.build_source_columns(target, sources)
    major_curvature = major.sum_rows(weight) + precision[layout.minor + layout.dense :][: len(major)]
    major_means = major.sum_rows(columns * weight) / major_curvature.astype(np.float32)
    weighted = (columns - major.expand_levels(major_means)) * weight
    design = np.vstack([np.ones_like(weight), dataset.state[target], dataset.regional[target], dataset.columns])
    cross_curvature = np.zeros((len(sources), layout.minor + layout.dense))
    cross_curvature[:, : len(minor)] = minor.sum_rows(weighted)
    cross_curvature[:, layout.dense_slice] = weighted @ design.T
    whitened = cross_curvature @ regressions.whitening[index].T
    return Expansion(columns @ regressions.residual[index], overlap, columns, weighted, whitened)
