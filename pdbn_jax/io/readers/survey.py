"""Reading a survey from a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.data.survey import ReadingMetadata, Survey, reduce_to_presence
from pdbn_jax.errors import InputError, check_type, format_names
from pdbn_jax.io.readers import inheritance
from pdbn_jax.io.readers.abundance import aggregate_abundance, find_valid_visits, mask_unlisted_periods
from pdbn_jax.io.readers.columns import find_role_columns, reject_undeclared_zero_effort
from pdbn_jax.io.readers.covariates import GriddedTable, parse_visit_effort, sum_step_effort
from pdbn_jax.io.readers.layouts import get_header_names, load_record_table
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.records import Records, parse_long_records, parse_wide_records
from pdbn_jax.io.readers.rows import SurveyRows, join_visit_table, select_rows
from pdbn_jax.io.readers.site_table import join_site_table
from pdbn_jax.io.readers.sources import Source, load_table
from pdbn_jax.io.readers.species import describe_species
from pdbn_jax.io.readers.table import Table

type Names = str | Iterable[str] | None


def read_survey(
    source: Source,
    *,
    site: Names = None,
    time: Names = None,
    species: Names = None,
    count: str | None = None,
    protected: str | None = None,
    covariates: Names = None,
    ignore: Names = None,
    step: float | str | None = None,
    sheet: Names = None,
    where: str | None = None,
    only_species: Names = None,
    rename: Mapping[str, str] | None = None,
    site_table: Source | None = None,
    effort: str | None = None,
    visits: Source | None = None,
    sample: str | None = None,
    species_rows: bool | None = None,
    codes: Mapping[str, float | None] | None = None,
    year_start: int | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    like: Survey | None = None,
) -> Survey:
    """Read a wide or long table from a text file, a workbook or a DataFrame.

    Columns named `site`, `time`, `species`, `count` and `protected` are found by default, in any letter case. With a
    species column the table is long; otherwise the columns that no option names are species, except for totals and
    metadata.

    Args:
        source: a path or a DataFrame.
        site: the column or columns that name a site. With none, all rows are one site.
        time: the column of numbers or dates, or the columns of the year, month and day.
        species: a long table's column of names, or the columns of the genus and the epithet.
        count: a long table's column of counts. With none, every row is a presence.
        protected: the column that says whether the site was protected.
        covariates: columns of numbers or categories.
        ignore: columns to exclude.
        step: a number, by default the commonest spacing; for dates "year", "quarter", "month", "week" or "day".
        sheet: a workbook's sheet, or sheets to stack. Their names are the times if they have no time column.
        where: a filter on rows, such as "period > 0 and note1 != 4".
        only_species: the species to keep.
        rename: new names for species. Species given one name are merged.
        site_table: a table of covariates, joined by site and, if it has one, by time.
        effort: the column of each visit's sampling effort, or "visits" to count the visits in each step.
        visits: a table of the visits that were made. At a visit with no record, every species is absent.
        sample: the column that identifies a visit. `visits` is joined on it, and otherwise on the site and time.
        species_rows: whether species are rows, and times or samples are columns.
        codes: the value of each cell text, with None for unobserved: {"X": 1, "": 0, "-999": None}.
        year_start: the month, from 1 to 12, in which a yearly step begins.
        date_format: the dates' format for `datetime.strptime`, such as "%d/%m/%y".
        encoding: the encoding of text files. By default UTF-8, UTF-16 or Windows-1252.
        like: an earlier survey, such as `fit.survey`, whose options are the defaults. One visit is then enough.

    Raises:
        InputError: with the location, the cause and the remedy.
    """
    arguments = {name: value for name, value in locals().items() if name in ReadOptions.__dataclass_fields__}
    if like is not None:
        check_type(like, Survey, "fit.survey for `like`")
    options = ReadOptions.from_arguments(arguments, inheritance.get_inherited_options(like))
    notes: list[str] = []
    table = load_record_table(source, options, notes)
    visit_table, covariate_table = (
        None if other is None else load_table(other, get_header_names(options), notes, options.encoding)
        for other in (visits, site_table)
    )
    tables = [other for other in (table, visit_table, covariate_table) if other is not None]
    if like is not None and visit_table is None:
        inheritance.require_visit_table(like, table, options)
    options = inheritance.drop_inapplicable_options(options, tables, notes)
    _check_named_columns(tables, options)

    if visit_table is None:
        rows = select_rows(table, options, notes)
    else:
        rows = join_visit_table(table, visit_table, options, notes)
    fitted_species = like.species if like else ()
    if rows.columns.species:
        records = parse_long_records(rows, table, options, fitted_species, notes)
    else:
        records = parse_wide_records(rows, options, fitted_species, notes)
    if len(records.species) < (1 if like else 2):
        found = f"only the species {format_names(records.species)}" if records.species else "no species"
        raise table.build_error(f"gives {found}. At least two species are needed.")

    survey = _build_survey(rows, records, options, notes)
    site_table_columns: list[str] = []
    if covariate_table is not None:
        survey, site_table_columns = join_site_table(survey, covariate_table, rows, options, notes)
    if like is not None:
        survey = inheritance.copy_site_covariates(survey, like)
    elif not survey.n_transitions:
        raise InputError(
            f"{table.source_name}: no site was surveyed at two consecutive times, with a step of "
            f"{rows.visits.timeline.step}. Check `site` and `time`, or give another `step`. "
            "To forecast from a single visit, use pdbn predict, or pass like=fit.survey."
        )
    reading = _build_metadata(rows, options, visit_table is not None, site_table_columns)
    return replace(survey, notes=tuple(dict.fromkeys([*notes, *describe_species(survey.species)])), reading=reading)


def _check_named_columns(tables: Sequence[Table], options: ReadOptions) -> None:
    """Raise unless each column that may be in any of the tables is in one."""
    for option in ("covariates", "protected", "ignore", "effort"):
        for name in options.get_column_names(option):
            if (option, name) != ("effort", "visits") and not any(table.has_columns([name]) for table in tables):
                tables[0].get_column(name, option)


def _build_survey(rows: SurveyRows, records: Records, options: ReadOptions, notes: list[str]) -> Survey:
    visits = rows.visits
    visits.check_size(len(records.species), rows.record_table.source_name)
    if not rows.visit_keys.site:
        notes.append("There is no site column, so all rows are one site.")
    # A column is taken from the table of visits if it is there, since that describes the visits with no record too.
    sources = [(rows.visit_table, visits.row_visits), (rows.record_table, rows.record_visits)]

    def find_source(name: str) -> tuple[GriddedTable, int] | None:
        for table, row_visits in sources:
            if (column := table.find_column(name)) is not None:
                return GriddedTable(table, visits.grid_indices[row_visits], visits.shape, options.codes), column
        return None

    covariates: dict[str, NDArray[Any]] = {}
    for gridded, column in filter(None, map(find_source, options.covariates)):
        covariates[gridded.table.column_names[column]] = gridded.parse_covariate(column, notes)
    protected = None
    has_protection = any(find_role_columns(table, options, "protected", is_required=False) for table, _ in sources)
    if has_protection and (source := find_source(options.protected or "protected")):
        protected = source[0].parse_protection(source[1])

    visit_effort = _parse_effort(sources, len(visits.grid_indices), options)
    is_valid_visit = find_valid_visits(rows, records, visit_effort, notes)
    abundance = aggregate_abundance(rows, records, is_valid_visit)
    if rows.columns.species and options.codes.get("") != 0:
        mask_unlisted_periods(abundance, rows, records, notes)
    effort = None
    if visit_effort is not None:
        effort = sum_step_effort(visit_effort[is_valid_visit], visits.grid_indices[is_valid_visit], visits.shape)
    return Survey(
        presence=reduce_to_presence(abundance),
        species=records.species,
        sites=visits.sites,
        times=visits.timeline.format_labels(visits.steps),
        protected=protected,
        covariates=covariates,
        effort=effort,
        season=visits.timeline.compute_seasons(visits.steps),
    )


def _parse_effort(
    sources: Sequence[tuple[Table, NDArray[np.intp]]], visit_count: int, options: ReadOptions
) -> NDArray[np.float64] | None:
    """Return each visit's effort. `sources` pairs each table with the visits of its rows."""
    if options.effort is None:
        for table, _ in sources:
            reject_undeclared_zero_effort(table, options)
        return None
    for table, row_visits in sources:
        if (column := table.find_column(options.effort)) is not None:
            return parse_visit_effort(table.get_cells(column), row_visits, visit_count, options.codes)
    if options.effort != "visits":
        sources[0][0].get_column(options.effort, "effort")
    return np.ones(visit_count)


def _build_metadata(
    rows: SurveyRows, options: ReadOptions, has_visit_table: bool, site_table_columns: list[str]
) -> ReadingMetadata:
    step = rows.visits.timeline.step
    year_start = (options.year_start or 1) if step == "year" else None
    is_long = bool(rows.columns.species) and not rows.record_table.is_unpivoted
    return ReadingMetadata(
        options=replace(options, step=step, year_start=year_start).to_json(),
        lists_all_species=is_long and not options.only_species,
        has_site_column=bool(rows.visit_keys.site),
        has_visit_table=has_visit_table,
        site_table_columns=site_table_columns,
    )
