"""The site and the time of each row, each from one column or several."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.cells import MISSING_WORDS, Cells, factorize_rows, join_cells
from pdbn_jax.io.readers.dates import expand_year
from pdbn_jax.io.readers.non_species import find_total_labels, split_words
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.table import Table

DEFAULT_SITE = "1"
MAX_MISSING_KEY_FRACTION = 0.05

_DIGITS_PATTERN = re.compile(r"([0-9]+)")


def parse_sites(table: Table, columns: Sequence[int]) -> tuple[list[str], NDArray[np.intp]]:
    """Return the sites' names, with their columns joined by "/", and each row's index into them."""
    if not columns:
        return [DEFAULT_SITE], np.zeros(len(table), np.intp)
    parts = [table.get_cells(column) for column in columns]
    for cells in parts:
        cells.reject_formula_errors()
    indices, keys = factorize_rows(parts)
    keys = [tuple(part or "NA" for part in key) for key in keys]
    name_indices, names = pd.factorize(np.array(["/".join(key) for key in keys], object))
    if len(names) < len(set(keys)):
        raise InputError(
            f'{table.source_name}: two sites get one name when their columns are joined by "/". Rename one.'
        )
    return list(names), name_indices[indices]


def sort_naturally(names: set[str]) -> tuple[str, ...]:
    """Return `names` in an order in which "plot 2" precedes "plot 10"."""

    def compute_key(name: str) -> tuple[list[str | float], str]:
        return [float(part) if index % 2 else part for index, part in enumerate(_DIGITS_PATTERN.split(name))], name

    return tuple(sorted(names, key=compute_key))


def get_time_cells(table: Table, columns: Sequence[int]) -> Cells:
    """Return the times as one column. Several columns are the year, the month (or week, or quarter) and the day."""
    if len(columns) == 1:
        return table.get_cells(columns[0])
    units = [set(split_words(table.column_names[column])) for column in columns]
    if units[0] & {"day", "month", "date"} or units[1] & {"day", "doy", "year", "season"}:
        raise table.build_error(f"needs the columns of {format_option('time')} in the order year, month, day.")
    separator = "-W" if "week" in units[1] else "-Q" if "quarter" in units[1] else "-"
    return join_cells([table.get_cells(column) for column in columns], lambda parts: _format_date(parts, separator))


def drop_total_rows(table: Table, key_columns: Sequence[int], notes: list[str]) -> Table:
    """Drop the rows whose site or time is a label such as "Total", "North total" or "Mean"."""
    is_total = np.zeros(len(table), bool)
    for cells in map(table.get_cells, key_columns):
        is_total |= find_total_labels(cells.texts)[cells.indices]
    if is_total.any():
        notes.append(
            f"Excluded {format_count(is_total.sum(), 'row')} of totals, from {table.format_row(is_total.argmax())}."
        )
    return table.select_rows(~is_total)


def drop_rows_without_keys(
    table: Table, site_columns: Sequence[int], time_columns: Sequence[int], notes: list[str], max_fraction: float
) -> Table:
    """Drop the rows with no site or no time if they are under `max_fraction` of the rows, and otherwise raise."""
    is_missing = _find_missing_sites(table, site_columns)
    if time_columns:
        cells = get_time_cells(table, time_columns)
        is_missing |= cells.is_missing[cells.indices]
    if not is_missing.any():
        return table
    first_row, row_count = table.format_row(is_missing.argmax()), format_count(is_missing.sum(), "row")
    if is_missing.mean() >= max_fraction:
        raise InputError(
            f"{table.source_name}, {first_row} has no site or no time ({row_count} of {len(table):,} in all). "
            "Fill them in on every row, even where they repeat the row above, "
            f"or exclude those rows with {format_option('where')}."
        )
    notes.append(f"Left out {row_count} with no site or time, from {first_row}.")
    return table.select_rows(~is_missing)


def _find_missing_sites(table: Table, columns: Sequence[int]) -> NDArray[np.bool_]:
    parts = [table.get_cells(column) for column in columns]
    if not parts:
        return np.zeros(len(table), bool)
    # Among numbered sites NA is a missing value, but among named ones it can be a name.
    is_missing = np.all(
        [(cells.is_blank if cells.is_text.any() else cells.is_missing)[cells.indices] for cells in parts], 0
    )
    is_missing |= parts[0].is_blank[parts[0].indices]
    for depth, cells in enumerate(parts[1:], 1):
        # An empty part is omitted by design if it is empty throughout its parent, such as a study without plots.
        if (is_blank := cells.is_blank[cells.indices]).any():
            parents = factorize_rows(parts[:depth])[0]
            is_missing |= is_blank & (np.bincount(parents, ~is_blank)[parents] > 0)
    return is_missing


def _format_date(parts: tuple[str, ...], separator: str) -> str:
    year, month, day = ("" if part.lower() in MISSING_WORDS else part for part in (*parts, "")[:3])
    if year.isascii() and year.isdigit():
        year = str(expand_year(year))
    if not year or not month:
        return year
    if not month.isdigit() and not re.fullmatch(r"[QW]\d+", month):
        return f"{day} {month} {year}".strip()
    text = f"{year}{separator if month.isdigit() else '-'}{month}"
    return f"{text}-{day}" if day else text
