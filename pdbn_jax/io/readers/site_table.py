"""A table of covariates, joined to a survey by site and time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.covariates import GriddedTable
from pdbn_jax.io.readers.keys import MAX_MISSING_KEY_FRACTION, drop_rows_without_keys, get_time_cells, parse_sites
from pdbn_jax.io.readers.notes import format_count
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.rows import SurveyRows
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.visits import VisitIndex


def join_site_table(
    survey: Survey, table: Table, rows: SurveyRows, options: ReadOptions, notes: list[str]
) -> tuple[Survey, list[str]]:
    """Return `survey` with the named covariates of `table`, or else all of them, and the names that it supplied."""
    site_columns, time_columns = _find_join_columns(table, rows)
    assigned = {*site_columns, *time_columns, *table.find_columns(options.ignore), *table.implicit_columns}
    protected = table.find_column(options.protected or "protected", assigned)
    columns = table.find_columns(options.covariates) or [
        index for index, name in enumerate(table.column_names) if name and index not in {*assigned, protected}
    ]
    duplicates = [name for column in columns if (name := table.column_names[column]) in survey.covariates]
    if protected is not None and survey.protected is not None:
        duplicates.append(table.column_names[protected])
    if duplicates:
        raise InputError(f"{format_names(duplicates)} is in both the survey and the site table. Remove it from one.")
    gridded, shape = _join_rows(table, site_columns, time_columns, rows.visits, options, notes), rows.visits.shape
    covariates = {
        table.column_names[column]: np.broadcast_to(gridded.parse_covariate(column, notes), shape) for column in columns
    }
    if covariates:
        notes.append(f"The site table gave the covariates {format_names(covariates)}.")
    survey = replace(survey, covariates={**survey.covariates, **covariates})
    if protected is None:
        return survey, [*covariates]
    return replace(survey, protected=np.broadcast_to(gridded.parse_protection(protected), shape)), [
        *covariates,
        "protected",
    ]


def _find_join_columns(table: Table, rows: SurveyRows) -> tuple[list[int], list[int]]:
    """Return the site table's site and time columns, named as in the survey or else `site` and `time`."""
    names, keys = rows.visit_table.column_names, rows.visit_keys
    site_names, time_names = [names[column] for column in keys.site], [names[column] for column in keys.time]
    site_columns = table.find_columns(site_names)
    time_columns = table.find_columns(filter(None, time_names)) or table.find_columns(["time"])
    if len(site_columns) < len(site_names) and table.has_columns(["site"]):
        return table.find_columns(["site"]), time_columns
    if 0 < len(site_columns) < len(site_names) or not (site_columns or time_columns):
        raise table.build_error(f"is the site table, and needs the column {format_names(site_names or ['time'])}.")
    return site_columns, time_columns


def _join_rows(
    table: Table,
    site_columns: Sequence[int],
    time_columns: Sequence[int],
    visits: VisitIndex,
    options: ReadOptions,
    notes: list[str],
) -> GriddedTable:
    """Return the rows of the site table that lie on the survey's grid."""
    table = drop_rows_without_keys(table, site_columns, time_columns, notes, MAX_MISSING_KEY_FRACTION)
    shape = len(visits.sites) if site_columns else 1, len(visits.steps) if time_columns else 1
    names, name_indices = parse_sites(table, site_columns)
    sites = visits.find_sites(names)[name_indices] if site_columns else name_indices
    steps = np.zeros(len(table), np.int64)
    if time_columns:
        cells = get_time_cells(table, time_columns)
        steps = visits.timeline.parse_times(cells)[0][cells.indices] - visits.steps[0]
    is_on_grid = (sites >= 0) & (steps >= 0) & (steps < shape[1])
    if not is_on_grid.any():
        raise InputError(
            f"{table.source_name}: no row of the site table matches a site and time of the survey. "
            f"Name the sites as the survey does: {format_names(visits.sites)}."
        )
    if unlisted_count := shape[0] - len(np.unique(sites[is_on_grid])):
        notes.append(f"The site table lacks {format_count(unlisted_count, 'site')}, whose covariates are unknown.")
    if outside_count := np.count_nonzero(~is_on_grid):
        notes.append(f"The site table has {format_count(outside_count, 'row')} outside the survey's sites and times.")
    return GriddedTable(table.select_rows(is_on_grid), (sites * shape[1] + steps)[is_on_grid], shape, options.codes)
