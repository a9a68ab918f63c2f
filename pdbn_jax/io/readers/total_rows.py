"""Exclusion of the rows that hold totals or means. The counts decide where a label may also be a site's name."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.cells import factorize_rows
from pdbn_jax.io.readers.columns import KeyColumns, RecordColumns
from pdbn_jax.io.readers.non_species import find_total_labels, is_mean_label, is_possible_total_label, split_words
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.options import Codes
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.values import parse_coded_numbers

MAX_STALE_TOTAL_FRACTION = 0.1
# A total or a mean may be rounded to an integer, and a proportion to one decimal.
COUNT_TOLERANCE = 0.51
PROPORTION_TOLERANCE = 0.051


def drop_total_rows(
    table: Table,
    is_selected: NDArray[np.bool_],
    keys: KeyColumns,
    columns: RecordColumns | None,
    codes: Codes,
    known_sites: Sequence[str],
    notes: list[str],
) -> Table:
    """Return the selected rows, except those whose site, time or sample is a label such as "Total" or "Mean".

    Args:
        is_selected: the rows that pass the filter. The others are compared too, since a total includes them.
        columns: None for a table of visits, which has no counts, so that the label alone decides.
        known_sites: names that are sites, whatever they look like.
    """
    label_columns = [*keys.site, *keys.time] or ([] if keys.sample is None else [keys.sample])
    is_total, labels, candidates = np.zeros(len(table), bool), [], []
    for column in label_columns:
        cells = table.get_cells(column)
        is_label = find_total_labels(cells.texts)
        for index, text in enumerate(cells.texts if column in keys.site else ()):
            is_certain = is_label[index] and len(split_words(text)) > 1  # such as "North total" or "All sites"
            if is_possible_total_label(text) and not is_certain:
                if not any(f"/{text}/" in f"/{site}/" for site in known_sites):
                    candidates.append((text, cells.indices == index, is_label[index]))
                is_label[index] = False
        is_total |= is_label[cells.indices]
        labels += [cells.texts[index] for index in np.unique(cells.indices[is_label[cells.indices] & is_selected])]
    is_reference = ~np.any([is_total, *(rows for _, rows, _ in candidates)], 0)
    for label, rows, is_total_label in candidates:
        if not (rows & is_selected).any() or not (is_reference & is_selected).any():
            continue
        if columns is not None:
            comparison = _compare_counts(table, keys, columns, codes, rows, is_reference, is_mean_label(label))
            is_total_label = _classify_label(table, label, rows, comparison, is_total_label, notes)
        if is_total_label:
            is_total |= rows
            labels.append(label)
    is_total &= is_selected
    if is_total.any():
        notes.append(
            f"Excluded {format_count(is_total.sum(), 'row')} of totals, from {table.format_row(is_total.argmax())}. "
            f"Not sites or times: {format_names(dict.fromkeys(labels))}."
        )
    return table.select_rows(is_selected & ~is_total)


def _classify_label(
    table: Table, label: str, rows: NDArray[np.bool_], comparison: pd.DataFrame, is_total_label: bool, notes: list[str]
) -> bool:
    """Return whether `rows` are totals. `is_total_label` says whether `label` alone implies that."""
    is_consistent = not (comparison["is_too_low"] | comparison["is_too_high"]).any()
    if not is_total_label:
        return is_consistent and bool(comparison["exceeds_maximum"].any())
    # A footer's time is empty, or is itself a sum or a mean, which may equal one real time.
    if is_consistent or comparison["time"].nunique() < 2:
        return True
    # A total that is too high may include sites that the table omits, which is no evidence for a site.
    is_refuted = comparison["is_too_low"] | (comparison["is_too_high"] & is_mean_label(label))
    if is_refuted.mean() > MAX_STALE_TOTAL_FRACTION:
        notes.append(f'Read "{label}" as a site, since its counts are not the totals or means of the other sites.')
        return False
    raise InputError(
        f'{table.source_name}, {table.format_row(rows.argmax())}: "{label}" may be a site or a total, since its counts '
        f"differ from those that the other sites imply. Exclude its rows with {format_option('where')}, "
        "or give the site another name."
    )


def _compare_counts(
    table: Table,
    keys: KeyColumns,
    columns: RecordColumns,
    codes: Codes,
    rows: NDArray[np.bool_],
    is_reference: NDArray[np.bool_],
    is_mean: bool,
) -> pd.DataFrame:
    """Compare `rows` with the reference rows, at each time and species where either has a count above 0.

    The bounds also hold for several subtotals at one time, and for a total of presences that is capped at 1.
    """
    times = factorize_rows([table.get_cells(column) for column in keys.time])[0]
    counts = _parse_count_matrix(table, columns, codes)
    species = np.zeros(len(table), np.intp)
    if columns.species:
        species = factorize_rows([table.get_cells(column) for column in columns.species])[0]
    is_comparable = rows & np.isin(times, times[is_reference]) & np.isin(species, species[is_reference])
    frame = pd.DataFrame(counts, pd.MultiIndex.from_arrays([times, species]))
    own, others = (frame[mask].groupby(level=[0, 1]) for mask in (is_comparable, is_reference))
    index = own.max().index
    own_min, own_max = own.min().to_numpy(), own.max().to_numpy()
    total, mean, maximum = (others.agg(name).reindex(index).fillna(0).to_numpy() for name in ("sum", "mean", "max"))
    if is_mean:
        # A long table may omit zeros, so the divisor is at most the number of sites.
        sites = factorize_rows([table.get_cells(column) for column in keys.site])[0]
        lower, upper = total / len(np.unique(sites[is_reference])), mean
    else:
        lower, upper = maximum, total
    tolerance = COUNT_TOLERANCE if (own_max > 1).any() else PROPORTION_TOLERANCE
    is_informative = ~np.isnan(own_max) & ((own_max > 0) | (total > 0))
    return pd.DataFrame(
        {
            "time": index.get_level_values(0)[is_informative.nonzero()[0]],
            "is_too_low": (own_max < lower - tolerance)[is_informative],
            "is_too_high": (own_min > upper + tolerance)[is_informative],
            "exceeds_maximum": (own_max > maximum)[is_informative],
        }
    )


def _parse_count_matrix(table: Table, columns: RecordColumns, codes: Codes) -> NDArray[np.float64]:
    """Return the counts, shaped (rows, columns), with NaN for a cell that is not a count."""
    if columns.species and columns.count is None:
        return np.ones((len(table), 1))
    cells = table.get_block([columns.count] if columns.count is not None else columns.unassigned)
    numbers = parse_coded_numbers(cells, codes)
    return np.where(numbers >= 0, numbers, np.nan)[cells.indices]
