"""Selection of the usable rows, and the join of each record to its visit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.columns import KeyColumns, RecordColumns, find_key_columns, find_record_columns
from pdbn_jax.io.readers.keys import (
    MAX_MISSING_KEY_FRACTION,
    drop_rows_without_keys,
    drop_total_rows,
    get_time_cells,
    parse_sites,
)
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.visits import VisitIndex, index_visits, reject_duplicate_visits
from pdbn_jax.io.readers.where import evaluate_filter, parse_filter


@dataclass(frozen=True, eq=False)
class SurveyRows:
    """The rows that remain after filtering.

    Attributes:
        visit_table: the table that `visits` indexes. It is `record_table` unless a table of visits was given.
        visit_keys: the key columns of `visit_table`.
        record_visits: the visit of each row of `record_table`.
    """

    record_table: Table
    columns: RecordColumns
    visit_table: Table
    visit_keys: KeyColumns
    visits: VisitIndex
    record_visits: NDArray[np.intp]


def select_rows(table: Table, options: ReadOptions, notes: list[str]) -> SurveyRows:
    """Return the rows of a table whose records imply the visits."""
    keys = find_key_columns(table, options, notes)
    columns = find_record_columns(table, options, keys, notes)
    table = table.select_rows(evaluate_filter(parse_filter(options.where, options.date_format), table, notes))
    table = _drop_unusable_rows(table, keys, columns, notes)
    visits = index_visits(table, keys, options, notes)
    if not columns.species:
        reject_duplicate_visits(table, keys, visits)
    return SurveyRows(table, columns, table, keys, visits, visits.row_visits)


def join_visit_table(table: Table, visit_table: Table, options: ReadOptions, notes: list[str]) -> SurveyRows:
    """Return the rows of a table of records and a table of visits. Filtering out a visit removes its records."""
    visit_keys = find_key_columns(visit_table, options, notes)
    visit_table = drop_total_rows(visit_table, [*visit_keys.site, *visit_keys.time], notes)
    if options.sample is None:
        keys = find_key_columns(table, options, notes)
    else:
        keys = KeyColumns([], [], table.get_column(options.sample, "sample"))
    columns = find_record_columns(table, options, keys, notes)

    conditions = parse_filter(options.where, options.date_format)
    visit_conditions = [condition for condition in conditions if visit_table.has_columns(condition.column_names)]
    record_conditions = [
        condition
        for condition in conditions
        if condition not in visit_conditions or table.has_columns(condition.column_names)
    ]
    table = table.select_rows(evaluate_filter(record_conditions, table, notes))
    if keys.sample is None:
        table = _drop_unusable_rows(table, keys, columns, notes)
        shared_conditions = [condition for condition in visit_conditions if condition in record_conditions]
        visit_table = visit_table.select_rows(evaluate_filter(shared_conditions, visit_table, notes))
        visit_conditions = [condition for condition in visit_conditions if condition not in shared_conditions]
        visit_table = drop_rows_without_keys(visit_table, visit_keys.site, visit_keys.time, notes, 0)
        visit_rows = _match_sites_and_times(table, keys, visit_table, visit_keys, options)
    else:
        table = drop_total_rows(table, [keys.sample], notes)
        visit_rows = _match_samples(table, keys.sample, visit_table, visit_table.get_column(options.sample, "sample"))

    is_kept = evaluate_filter(visit_conditions, visit_table, notes)
    table, visit_rows = table.select_rows(is_kept[visit_rows]), (is_kept.cumsum() - 1)[visit_rows[is_kept[visit_rows]]]
    visit_table = drop_rows_without_keys(visit_table.select_rows(is_kept), visit_keys.site, visit_keys.time, notes, 0)
    visits = index_visits(visit_table, visit_keys, options, notes)
    record_visits = visits.row_visits[visit_rows]
    visit_count = len(visits.grid_indices)
    notes.append(
        f"The table of visits lists {format_count(visit_count, 'visit')}. "
        f"All species are absent at the {visit_count - len(np.unique(record_visits)):,} with no record."
    )
    return SurveyRows(table, columns, visit_table, visit_keys, visits, record_visits)


def _drop_unusable_rows(table: Table, keys: KeyColumns, columns: RecordColumns, notes: list[str]) -> Table:
    table = drop_total_rows(table, [*keys.site, *keys.time], notes)
    max_fraction = MAX_MISSING_KEY_FRACTION if columns.species and not table.is_unpivoted else 0
    return drop_rows_without_keys(table, keys.site, keys.time, notes, max_fraction)


def _match_samples(table: Table, column: int, visit_table: Table, visit_column: int) -> NDArray[np.intp]:
    """Return the row of `visit_table` that has each record's sample."""
    cells, visit_cells = table.get_cells(column), visit_table.get_cells(visit_column)
    visit_cells.reject(visit_cells.is_blank, "names no sample. Fill it in, or remove the row.")
    samples = pd.Index(np.array(visit_cells.texts, object)[visit_cells.indices])
    visit_cells.reject_rows(samples.duplicated(), "is the sample of an earlier row too. List each sample once.")
    visit_rows = samples.get_indexer(cells.texts)
    cells.reject(
        visit_rows < 0,
        f"is not a sample in {visit_table.source_name}. Add it, or exclude the row with {format_option('where')}.",
    )
    return visit_rows[cells.indices]


def _match_sites_and_times(
    table: Table, keys: KeyColumns, visit_table: Table, visit_keys: KeyColumns, options: ReadOptions
) -> NDArray[np.intp]:
    """Return the row of `visit_table` that is nearest in time to each record, at the same site and in the same step."""
    if bool(keys.site) != bool(visit_keys.site):
        raise (visit_table if keys.site else table).build_error(
            f"has no site column, but the other table does. Add one, or join them with {format_option('sample')}."
        )
    visits = index_visits(visit_table, visit_keys, options, [])
    if not len(table):
        return np.empty(0, np.intp)
    names, name_indices = parse_sites(table, keys.site)
    cells = get_time_cells(table, keys.time)
    steps, times = visits.timeline.parse_times(cells)
    sites, steps = visits.find_sites(names)[name_indices], (steps - visits.steps[0])[cells.indices]
    is_on_grid = (sites >= 0) & (steps >= 0) & (steps < len(visits.steps))
    records = pd.DataFrame(
        {"cell": np.where(is_on_grid, sites * len(visits.steps) + steps, -1), "time": times[cells.indices]}
    )
    candidates = pd.DataFrame({"cell": visits.grid_indices, "time": visits.visit_times}).iloc[visits.row_visits]
    records, candidates = records.sort_values("time"), candidates.assign(row=range(len(candidates))).sort_values("time")
    matches = pd.merge_asof(records, candidates, on="time", by="cell", direction="nearest")
    visit_rows = matches["row"].set_axis(records.index).sort_index().to_numpy()
    for row in np.flatnonzero(np.isnan(visit_rows)):
        raise InputError(
            f"{table.source_name}, {table.format_row(row)}: {visit_table.source_name} has no visit to site "
            f'"{names[name_indices[row]]}" in the step of time {cells.get_text(int(row))}. Add the visit, give a '
            f"longer `step`, or exclude the row with {format_option('where')}."
        )
    return visit_rows.astype(np.intp)
