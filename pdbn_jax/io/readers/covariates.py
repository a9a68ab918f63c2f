"""Covariates, protection and effort: one value for each site and time, from the rows that describe it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.data.names import normalize_name
from pdbn_jax.errors import format_names
from pdbn_jax.io.readers.cells import Cells
from pdbn_jax.io.readers.non_species import MAX_ABBREVIATION_LENGTH
from pdbn_jax.io.readers.notes import format_option, format_row
from pdbn_jax.io.readers.options import Codes
from pdbn_jax.io.readers.spellings import merge_spellings
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.values import apply_attribute_codes, parse_flags


@dataclass(frozen=True, eq=False)
class GriddedTable:
    """A table, and each row's index in a flattened grid of `shape`. An axis of length 1 broadcasts."""

    table: Table
    grid_indices: NDArray[np.intp]
    shape: tuple[int, int]
    codes: Codes

    def parse_covariate(self, column: int, notes: list[str]) -> NDArray[Any]:
        """Return numbers, averaged over the rows of a step, or categories, on which those rows must agree."""
        cells, name = apply_attribute_codes(self.table.get_cells(column), self.codes), self.table.column_names[column]
        is_categorical = isinstance(self.table.frame.dtypes.iloc[column], pd.CategoricalDtype)
        if not is_categorical and not cells.is_text.any():
            means, differs = self._compute_step_means(cells.parse_measurements()[cells.indices])
            if differs.any():
                notes.append(f'Covariate "{name}" varies within a step, so its mean was used.')
            return means
        if not is_categorical and np.isfinite(cells.numbers).sum() > cells.is_text.sum():
            cells.reject(
                cells.is_text,
                f"is not a number, unlike most of the column. Declare its value with {format_option('codes')}, "
                "using None for unknown, or give every category a name.",
            )
        texts = np.where(cells.is_missing, "", cells.texts).tolist()
        if not is_categorical:
            spellings = merge_spellings(texts, cells.indices, np.arange(len(self.table)), _normalize_category)
            texts = [spellings.get(text, text) for text in texts]
        categories, indices = np.unique(["", *texts], return_inverse=True)
        notes.append(f'Covariate "{name}" has the categories {format_names(categories[1:])}.')
        step_indices = self._get_step_values(cells, np.where(cells.is_missing, np.nan, indices[1:])[cells.indices])
        return categories[np.nan_to_num(step_indices).astype(np.intp)]

    def parse_protection(self, column: int) -> NDArray[np.float32]:
        """Return 1 or 0, and NaN where unknown."""
        cells = apply_attribute_codes(self.table.get_cells(column), self.codes)
        flags = parse_flags(cells)
        cells.reject(
            ~(flags >= 0) & ~cells.is_missing,
            "does not say whether the site was protected. Use 1 or 0, or leave the cell empty.",
        )
        return self._get_step_values(cells, np.sign(flags)[cells.indices]).astype(np.float32)

    def _compute_step_means(self, values: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        means, differs = _compute_group_means(values, self.grid_indices, self.shape[0] * self.shape[1])
        return means.reshape(self.shape), differs

    def _get_step_values(self, cells: Cells, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the one value of each step, or raise if its rows disagree."""
        step_values, differs = self._compute_step_means(values)
        for row in map(int, np.flatnonzero(differs)):
            other_row = np.argmax((self.grid_indices == self.grid_indices[row]) & (np.abs(values - values[row]) > 0))
            raise cells.build_error(
                row,
                f"disagrees with {format_row(cells.row_labels[other_row])}, of the same site and step. "
                f"Give one value, or add the column to {format_option('site')}.",
            )
        return step_values


def parse_visit_effort(
    cells: Cells, row_visits: NDArray[np.intp], visit_count: int, codes: Codes
) -> NDArray[np.float64]:
    """Return each visit's effort, which its rows repeat."""
    cells = apply_attribute_codes(cells, codes)
    cells.reject(
        cells.is_text | (cells.numbers < 0),
        f"is not an effort >= 0. If it marks a missing value, declare it as None with {format_option('codes')}.",
    )
    return _compute_group_means(cells.parse_measurements()[cells.indices], row_visits, visit_count)[0]


def sum_step_effort(
    visit_effort: NDArray[np.float64], grid_indices: NDArray[np.intp], shape: tuple[int, int]
) -> NDArray[np.float64]:
    """Return each step's total effort, and NaN where it has none."""
    totals = np.bincount(grid_indices, visit_effort, shape[0] * shape[1]).reshape(shape)
    return np.where(totals == 0, np.nan, totals)


def _normalize_category(text: str) -> str:
    """Letter case can distinguish short codes, such as the genotypes AA and Aa."""
    return normalize_name(text) if len(text) > MAX_ABBREVIATION_LENGTH else text


def _compute_group_means(
    values: NDArray[np.float64], groups: NDArray[np.intp], group_count: int
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each group's mean of its known values, and whether each value exceeds another of its group."""
    is_known = ~np.isnan(values)
    minima = np.full(group_count, np.nan)
    np.fmin.at(minima, groups, values)
    # Averaging the excess over the minimum returns a repeated value exactly.
    excess = np.where(is_known, values - minima[groups], 0)
    means = minima + np.bincount(groups, excess, group_count) / np.bincount(groups, is_known, group_count).clip(1)
    return means, excess > 0
