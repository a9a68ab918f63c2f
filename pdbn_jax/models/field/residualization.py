"""Least-squares removal, from each species' state, of the terms that could make unrelated species look linked."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from pdbn_jax.models.field.grouping import Grouping

MAX_SWEEPS = 100
CONVERGENCE_TOLERANCE = 3e-4
RIDGE = 0.01  # so that a column that the site and time means explain gets no weight


class Centring(NamedTuple):
    """The fitted terms of each series: site + slope · progress + time + columns · coefficients."""

    site: Float[np.ndarray, "series sites"]
    slope: Float[np.ndarray, "series sites"]
    time: Float[np.ndarray, "series times"]
    columns: Float[np.ndarray, "series columns"]


@dataclass(frozen=True, eq=False)
class Projection:
    """The terms to remove: site means, `columns`, and optionally time means and a slope in `progress` per site."""

    site: Grouping
    time: Grouping
    progress: Float[np.ndarray, " rows"]
    columns: Float[np.ndarray, "columns rows"]
    removes_time_means: bool
    removes_site_trends: bool

    def compute_residuals(
        self, values: Float[np.ndarray, "series rows"], is_observed: Bool[np.ndarray, "series rows"]
    ) -> tuple[Float[np.ndarray, "series rows"], Centring]:
        """Return the residuals, which are 0 where a value is unobserved, and the terms that were removed."""
        has_common_mask = (is_observed == is_observed[0]).all()
        mask = is_observed[:1] if has_common_mask else is_observed
        residuals, means = self._remove_means(values, mask)
        columns, column_means = self._remove_means(self.columns, mask.any(0, keepdims=True))
        gram = columns.astype(float) @ columns.T + RIDGE * np.eye(len(columns))
        coefficients = np.zeros((len(residuals), len(columns)))
        for _ in range(MAX_SWEEPS):
            step = np.linalg.solve(gram, columns @ residuals.T).T
            residuals -= mask * (step.astype(np.float32) @ columns)
            coefficients += step
            # The columns are not centred on the rows of a series with its own missing values, so the steps alternate.
            if has_common_mask or abs(step).max(initial=0) < CONVERGENCE_TOLERANCE:
                break
            residuals, increments = self._remove_means(residuals, mask)
            means = [total + increment for total, increment in zip(means, increments)]
        site, slope, time = (total - coefficients @ part for total, part in zip(means, column_means))
        return residuals, Centring(site, slope, time, coefficients)

    def _remove_means(self, values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Remove site and time terms by alternating projections. Return the residuals, and [site, slope, time]."""
        site, time, weights = self.site, self.time, mask.astype(np.float32)
        residuals, progress = values.astype(np.float32) * weights, self.progress.astype(np.float32)
        site_counts, time_counts = site.sum_rows(weights), time.sum_rows(weights)
        mean_progress = site.sum_rows(weights * progress) / site_counts.clip(1)
        centred_progress = weights * (progress - site.expand_levels(mean_progress))
        progress_squares = site.sum_rows(centred_progress**2).clip(1e-9)
        site_means, slopes = np.zeros((2, len(values), len(site)))
        time_means = np.zeros((len(values), len(time)))
        for _ in range(MAX_SWEEPS):
            step = site.sum_rows(residuals) / site_counts.clip(1)
            residuals -= weights * site.expand_levels(step)
            site_means += step
            if self.removes_site_trends:
                step = site.sum_rows(residuals * centred_progress) / progress_squares
                residuals -= centred_progress * site.expand_levels(step)
                site_means -= step * mean_progress
                slopes += step
            if not self.removes_time_means:
                break
            step = time.sum_rows(residuals) / time_counts.clip(1)
            residuals -= weights * time.expand_levels(step)
            time_means += step
            if abs(step).max(initial=0) < CONVERGENCE_TOLERANCE:
                break
        # A site at which a series was never observed takes the mean of the other sites.
        has_rows = site_counts > 0
        overall_means = (site_means * has_rows).sum(1, keepdims=True) / has_rows.sum(1, keepdims=True).clip(1)
        return residuals, [np.where(has_rows, site_means, overall_means), slopes, time_means]
