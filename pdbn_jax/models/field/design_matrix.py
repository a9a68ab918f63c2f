"""The columns that describe a visit: covariates, effort, season, a smooth trend and habitat."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions, get_covariate, is_known
from pdbn_jax.errors import InputError

MAX_CATEGORIES = 50
MAX_KNOTS = 40
STEPS_PER_KNOT = 8
MAX_HARMONICS = 3
MAX_HABITAT_COMPONENTS = 8
SITES_PER_COMPONENT = 8
MIN_ROWS_PER_TIME = 1.5  # with fewer, time effects would explain every transition


@dataclass(frozen=True, eq=False)
class ColumnSpec:
    """How to build the columns, with the constants from the fitted survey. Every attribute is an array, to be saved.

    Attributes:
        covariates, categories: for each covariate column, its covariate, and the category that it indicates or "".
        centre, scale: the constants that standardize those columns, and then effort.
        counts: the numbers of effort columns, harmonics and knots, and 1 if the model has time effects.
        times: the labels of the fitted survey's times.
        composition, loadings: the mean composition of a first visit, and its leading principal components.
    """

    covariates: NDArray[np.str_]
    categories: NDArray[np.str_]
    centre: Float[np.ndarray, " columns"]
    scale: Float[np.ndarray, " columns"]
    counts: Int[np.ndarray, " 4"]
    times: NDArray[np.str_]
    composition: Float[np.ndarray, " species"]
    loadings: Float[np.ndarray, "species components"]

    @classmethod
    def from_survey(cls, survey: Survey, rows: Transitions) -> Self:
        pairs, values = [], []
        for name, column in rows.covariates.items():
            categories = [""] if column.dtype.kind == "f" else np.unique(column).tolist()
            if len(categories) > MAX_CATEGORIES:
                raise InputError(
                    f'Covariate "{name}" has {len(categories)} categories, and the limit is {MAX_CATEGORIES}. '
                    "Group them, or leave it out with `ignore`."
                )
            if len(np.unique(column)) > 1:  # the coefficient of a constant would only repeat its prior
                pairs += [(name, category) for category in categories]
                values += [column == category if category else column for category in categories]
        effort = _get_effort(survey, rows.site, rows.time)
        if has_effort := len(np.unique(effort[is_known(effort)])) > 1:
            values.append(effort)
        known = [column[is_known(column * 1.0)] * 1.0 for column in values]
        centre = [column.mean() if len(column) else 0.0 for column in known]
        scale = [1.0 if np.isin(column, (0, 1)).all() else 2 * column.std() or 1.0 for column in known]

        step_count = len(np.unique(rows.time))
        has_time_effects = len(rows.time) >= MIN_ROWS_PER_TIME * step_count
        knot_count = 0 if has_time_effects else min(MAX_KNOTS, 2 + step_count // STEPS_PER_KNOT)
        phase_count = 0 if survey.season is None else len(np.unique(survey.season.round(1)))

        first_visits = rows.before[np.unique(rows.site, return_index=True)[1]] * 1.0
        _, singular_values, directions = np.linalg.svd(first_visits - first_visits.mean(0), full_matrices=False)
        rank = int((singular_values > 1e-6).sum())
        component_count = min(MAX_HABITAT_COMPONENTS, len(first_visits) // SITES_PER_COMPONENT, rank)
        names, categories = np.array(pairs, str).reshape(-1, 2).T
        return cls(
            names,
            categories,
            np.array(centre),
            np.array(scale),
            np.array([has_effort, min(MAX_HARMONICS, phase_count // 2), knot_count, has_time_effects]),
            np.array(survey.times, str),
            first_visits.mean(0),
            directions[:component_count].T * np.sqrt(len(first_visits)) / singular_values[0].clip(1e-6),
        )

    @property
    def has_time_effects(self) -> bool:
        return bool(self.counts[3])

    @property
    def groups(self) -> list[str]:
        """The name of the prior of each column's coefficient."""
        effort_count, harmonic_count, knot_count, _ = self.counts.tolist()
        pairs = zip(self.covariates.tolist(), self.categories.tolist())
        return [
            *(f"effect of {name} = {category}" if category else f"effect of {name}" for name, category in pairs),
            *["effect of effort"] * effort_count,
            *["season"] * (2 * harmonic_count),
            *["trend"] * knot_count,
            *["habitat"] * self.loadings.shape[1],
        ]

    def compute_habitat(self, first_visits: Bool[np.ndarray, "sites species"]) -> Float[np.ndarray, "sites components"]:
        """With few visits to a site, its other species describe the habitat better than the target's own history."""
        return (first_visits - self.composition) @ self.loadings

    def compute_progress(self, survey: Survey) -> Float[np.ndarray, " times"]:
        """Return each time's position in the fitted period, clipped to [0, 1] so that trends are not extrapolated."""
        indices = {label: index for index, label in enumerate(self.times.tolist())}
        shifts = (indices[label] - index for index, label in enumerate(survey.times) if label in indices)
        return ((np.arange(len(survey.times)) + next(shifts, len(indices))) / max(1, len(indices) - 2)).clip(0, 1)

    def build_columns(
        self, survey: Survey, site: np.ndarray, time: np.ndarray, progress: np.ndarray, habitat: np.ndarray
    ) -> Float[np.ndarray, "rows columns"]:
        """Return the columns for the transitions from these sites and times. An unknown value takes its mean."""
        effort_count, harmonic_count, knot_count, _ = self.counts.tolist()
        measured = [_get_column(survey, *pair, site, time) for pair in zip(self.covariates, self.categories)]
        if effort_count:
            measured.append(_get_effort(survey, site, time))
        phase = np.full(len(time), np.nan) if survey.season is None else survey.season[time]
        angles = 2 * np.pi * phase[:, None] * np.arange(1, harmonic_count + 1)
        parts = [
            (np.reshape(measured, (len(measured), len(time))).T - self.centre) / self.scale,
            np.cos(angles),
            np.sin(angles),
            (1 - abs(progress[time, None] * (knot_count - 1) - np.arange(knot_count))).clip(0),
            habitat[site],
        ]
        return np.nan_to_num(np.hstack(parts))


def _get_column(survey: Survey, name: str, category: str, site: np.ndarray, time: np.ndarray) -> np.ndarray:
    values = get_covariate(survey, name)[site, time]
    if not category and values.dtype.kind != "f":
        raise InputError(f'Covariate "{name}" holds text here, but it held numbers in the fitted survey.')
    return np.where(is_known(values), values.astype(str) == category, np.nan) if category else values


def _get_effort(survey: Survey, site: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the arcsinh of the effort of the visit that ends each transition."""
    if survey.effort is None:
        return np.full(len(time), np.nan)
    last_time = survey.effort.shape[1] - 1
    return np.where(time < last_time, np.arcsinh(survey.effort[site, (time + 1).clip(max=last_time)]), np.nan)
