"""A survey as the arrays of the field model's regressions, with one row for each transition."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.models.field.design_matrix import ColumnSpec
from pdbn_jax.models.field.families import BERNOULLI, Family
from pdbn_jax.models.field.grouping import Grouping
from pdbn_jax.models.field.latent_factors import estimate_factor_weights
from pdbn_jax.models.field.linear_predictor import OWN_TERMS
from pdbn_jax.models.field.parameters import FieldTheta
from pdbn_jax.models.field.residualization import RIDGE, Centring, Projection
from pdbn_jax.runtime.compilation import round_up_size

MIN_REGIONAL_SITES = 5  # with fewer, a species' occupancy over the sites adds little to its own state
MAX_CELLS_PER_ROW = 8  # of the table of sites × periods, whose size sets the cost of a Newton step
MIN_PRIOR_SD = 1e-4  # of a coefficient that is held at 0
OVERLAP_RIDGE = 1e-3


class Sources(NamedTuple):
    """The species as regressors: x̃ = state − centring − `factor_coefficients` · `factor_scores`."""

    values: Float[np.ndarray, "species rows"]
    centring: Centring
    factor_scores: Float[np.ndarray, "factors rows"]
    factor_coefficients: Float[np.ndarray, "species factors"]


class Layout(NamedTuple):
    """The padded lengths of the segments of a species' coefficient vector, in their order.

    Of the two random effects, `major` is the one with more levels. `dense` is OWN_TERMS and then the shared columns.
    """

    minor: int
    dense: int
    major: int

    @property
    def dense_slice(self) -> slice:
        return slice(self.minor, self.minor + self.dense)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The data of every species' regression.

    Attributes:
        is_state_observed: whether `state` is an observation, as opposed to an imputation.
        is_outcome_observed: whether the row is in the species' likelihood.
        period: the levels of the time effects. In a sparse design, consecutive times share a level.
        factor_weights: maps residual states to factor scores.
        can_identify_factors: whether the survey has enough species and rows to test for factors.
    """

    family: Family
    state: Bool[np.ndarray, "species rows"]
    is_state_observed: Bool[np.ndarray, "species rows"]
    outcome: Bool[np.ndarray, "species rows"]
    is_outcome_observed: Bool[np.ndarray, "species rows"]
    column_spec: ColumnSpec
    habitat: Float[np.ndarray, "sites components"]
    projection: Projection
    period: Grouping
    factor_weights: Float[np.ndarray, "species factors"]
    can_identify_factors: bool

    @classmethod
    def from_survey(cls, survey: Survey, rows: Transitions) -> Self:
        site, time = Grouping.from_values(rows.site), Grouping.from_values(rows.time)
        spec = ColumnSpec.from_survey(survey, rows)
        habitat, progress = np.zeros((len(survey.sites), spec.loadings.shape[1])), spec.compute_progress(survey)
        habitat[site.keys] = spec.compute_habitat(rows.before[site.offsets])
        columns = spec.build_columns(survey, rows.site, rows.time, progress, habitat).T.astype(np.float32, order="C")
        projection = Projection(site, time, progress[rows.time], columns, spec.has_time_effects, False)
        period_count = min(len(time), MAX_CELLS_PER_ROW * len(rows.site) // len(site)) if spec.has_time_effects else 1
        period = Grouping.from_values(time.codes * period_count // len(time))

        state, is_state_observed, outcome, is_outcome_observed = (
            np.ascontiguousarray(values.T) for values in (rows.before, ~rows.guessed, rows.after, rows.observed)
        )
        removed_count = len(site) + (len(time) if spec.has_time_effects else 0) + len(columns) - habitat.shape[1]
        before = projection.compute_residuals(state, is_state_observed)[0]
        after = projection.compute_residuals(outcome, is_outcome_observed)[0]
        weights = estimate_factor_weights(before, after, is_outcome_observed, len(rows.site) - removed_count)
        return cls(
            BERNOULLI,
            state,
            is_state_observed,
            outcome,
            is_outcome_observed,
            spec,
            habitat[site.keys],
            projection,
            period,
            np.zeros((len(state), 0)) if weights is None else weights,
            weights is not None,
        )

    def select_terms(self, has_site_trends: bool, factor_count: int) -> Self:
        """Return the dataset with or without a slope per site in its projection, and with its leading factors."""
        projection = replace(self.projection, removes_site_trends=has_site_trends)
        return replace(self, projection=projection, factor_weights=self.factor_weights[:, :factor_count])

    @property
    def site(self) -> Grouping:
        return self.projection.site

    @property
    def time(self) -> Grouping:
        return self.projection.time

    @property
    def factor_count(self) -> int:
        return self.factor_weights.shape[1]

    @property
    def is_site_major(self) -> bool:
        return len(self.site) >= len(self.period)

    @property
    def random_effects(self) -> tuple[Grouping, Grouping]:
        """The minor and the major grouping."""
        return (self.period, self.site) if self.is_site_major else (self.site, self.period)

    @cached_property
    def layout(self) -> Layout:
        minor, major = (round_up_size(len(grouping), 4) for grouping in self.random_effects)
        column_count = len(self.projection.columns) + self.factor_count
        return Layout(minor, len(OWN_TERMS) + column_count + -column_count % 3, major)

    @cached_property
    def prior_names(self) -> list[str]:
        """The name of each coefficient's prior, or "" for a coefficient that is held at 0."""
        has_time_effects = self.column_spec.has_time_effects
        has_regional = has_time_effects and len(self.site) >= MIN_REGIONAL_SITES
        own = OWN_TERMS if has_regional else (*OWN_TERMS[:2], "")
        dense = [*own, *self.column_spec.groups, *["factor"] * self.factor_count]
        site = ["site" if len(self.site) > 1 else ""] * len(self.site)
        time = ["time" if has_time_effects else ""] * len(self.period)
        segments = (time, dense, site) if self.is_site_major else (site, dense, time)
        return [name for names, size in zip(segments, self.layout) for name in names + [""] * (size - len(names))]

    @property
    def groups(self) -> tuple[str, ...]:
        """The distinct priors."""
        names = self.prior_names[self.layout.dense_slice] + sorted(set(self.prior_names) & {"site", "time"})
        return tuple(filter(None, dict.fromkeys(names)))

    def get_group_indices(self, theta: FieldTheta) -> Int[np.ndarray, " terms"]:
        """Return each coefficient's index into `theta.groups`, or −1 if it is held at 0."""
        indices = {name: index for index, name in enumerate(theta.groups)}
        return np.array([indices.get(name, -1) for name in self.prior_names])

    def get_prior(self, theta: FieldTheta) -> tuple[Float[np.ndarray, " terms"], Float[np.ndarray, " terms"]]:
        """Return each coefficient's prior mean and precision."""
        indices = self.get_group_indices(theta)
        return np.append(theta.mean, 0)[indices], np.append(theta.sd, 0).clip(MIN_PRIOR_SD)[indices] ** -2.0

    @cached_property
    def sources(self) -> Sources:
        residuals, centring = self.projection.compute_residuals(self.state, self.is_state_observed)
        scores = self.factor_weights.T.astype(np.float32) @ residuals
        gram = scores.astype(float) @ scores.T + RIDGE * np.eye(len(scores))
        coefficients = np.linalg.solve(gram, scores @ residuals.T).T
        residuals -= self.is_state_observed * (coefficients.astype(np.float32) @ scores)
        return Sources(residuals, centring, scores, coefficients)

    @cached_property
    def source_squares(self) -> Float[np.ndarray, "species rows"]:
        return self.sources.values**2

    @cached_property
    def columns(self) -> Float[np.ndarray, "columns rows"]:
        """The shared columns, the factor scores, and then zeros up to the layout's length."""
        columns = np.vstack([self.projection.columns, self.sources.factor_scores])
        return np.pad(columns, [(0, self.layout.dense - len(OWN_TERMS) - len(columns)), (0, 0)])

    @cached_property
    def site_occupancy(self) -> Float[np.ndarray, "species sites"]:
        counts = self.site.sum_rows(self.is_state_observed * 1.0)
        return self.site.sum_rows(self.state * self.is_state_observed * 1.0) / counts.clip(1)

    @cached_property
    def regional(self) -> Float[np.ndarray, "species rows"]:
        """Each species' occupancy over the sites at the row's time, minus the mean occupancy of those sites."""
        anomalies = (self.state - self.site.expand_levels(self.site_occupancy)) * self.is_state_observed
        counts = self.time.sum_rows(self.is_state_observed * 1.0).clip(MIN_REGIONAL_SITES)
        return self.time.expand_levels((self.time.sum_rows(anomalies) / counts).astype(np.float32))

    def build_source_columns(
        self, targets: Int[np.ndarray, "*targets"], sources: Int[np.ndarray, "*targets width"]
    ) -> tuple[Float[np.ndarray, "*targets width rows"], Float[np.ndarray, "*targets width"]]:
        """Return x̃ of `sources` with the target's own x̃ projected out, and the coefficients of that projection."""
        columns, own = self.sources.values[sources], self.sources.values[targets][..., None, :]
        overlap = columns @ own.mT / (own @ own.mT + np.float32(OVERLAP_RIDGE))
        columns -= overlap * own
        return columns, overlap[..., 0]
