"""Conversion of stacked sheets, and of species as rows, to one wide or long table."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from pdbn_jax.data.names import match_spellings
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.dates import is_date, parse_period
from pdbn_jax.io.readers.non_species import is_excluded_name
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.sources import Source, load_tables
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.where import parse_filter

# R's read.csv prefixes a numeric header with X.
_NUMERIC_HEADER_PATTERN = re.compile(r"X?(-?\d+(?:\.\d+)*)")


def get_header_names(options: ReadOptions) -> list[str]:
    """Return the names by which a header row is recognized."""
    sample = options.get_column_names("sample")
    return [*options.time, *options.site, *options.species, *sample, "time", "site", "species"]


def load_record_table(source: Source, options: ReadOptions, notes: list[str]) -> Table:
    tables = load_tables(
        source,
        get_header_names(options),
        notes,
        options.encoding,
        options.sheet,
        are_sheets_required="sheet" not in options.inherited,
    )
    if options.species_rows:
        tables = {sheet: _unpivot(table, options, notes) for sheet, table in tables.items()}
    time_name = options.time[0] if options.time else "time"
    has_times = any(table.has_columns([time_name]) or table.has_columns(["time"]) for table in tables.values())
    if options.sheet and not has_times and not options.sample and all(map(_is_time_label, tables)):
        notes.append("There is no time column, so the sheets' names are the times.")
        tables = {sheet: _append_column(table, time_name, sheet) for sheet, table in tables.items()}
    return _stack_sheets(tables, options, notes) if len(tables) > 1 else next(iter(tables.values()))


def has_time_headers(table: Table) -> bool:
    """Return whether most headers are years or dates, as when species are rows."""
    labels = [_strip_header_prefix(name) for name in table.column_names if name]
    count = sum(is_date(label) or bool(re.fullmatch(r"(18|19|20)\d\d", label)) for label in labels)
    return count >= 2 and 2 * count >= len(labels)


def _is_time_label(text: str) -> bool:
    return bool(_NUMERIC_HEADER_PATTERN.fullmatch(text) or is_date(text) or parse_period(text))


def _strip_header_prefix(name: str) -> str:
    match = _NUMERIC_HEADER_PATTERN.fullmatch(name)
    return match[1] if match else name


def _append_column(table: Table, name: str, value: str) -> Table:
    frame = table.frame.set_axis(range(len(table.column_names)), axis="columns")
    frame[len(table.column_names)] = pd.Series(value, frame.index, object)
    return replace(table, column_names=[*table.column_names, name], frame=frame)


def _stack_sheets(tables: Mapping[str, Table], options: ReadOptions, notes: list[str]) -> Table:
    """Concatenate the sheets by column name, and add the implicit column "sheet"."""
    frames: list[pd.DataFrame] = []
    names: list[str] = []
    for sheet, table in tables.items():
        matched_names = match_spellings(table.column_names, names)
        if len(set(matched_names)) < len(matched_names):
            matched_names = list(table.column_names)
        if matched_names.count("") > 1:
            raise table.build_error(f'has several columns with no header in sheet "{sheet}". Name them.')
        frames.append(table.frame.set_axis(matched_names, axis="columns"))
        names = list(dict.fromkeys([*names, *matched_names]))
    if partial := [name for name in names if not all(name in frame.columns for frame in frames)]:
        notes.append(f"Some sheets lack the columns {format_names(partial)}, whose cells were read as empty there.")
    frame = pd.concat([frame.reindex(columns=names, fill_value="").astype(object) for frame in frames])
    stacked = replace(next(iter(tables.values())), column_names=names, frame=frame, implicit_columns=())
    if stacked.has_columns(["sheet"]):
        return stacked
    sheet_names = np.repeat(np.array([*tables], object), [len(table) for table in tables.values()])
    stacked = replace(
        stacked, column_names=[*names, "sheet"], frame=frame.assign(sheet=sheet_names), implicit_columns=[len(names)]
    )
    time_columns = stacked.find_columns(options.time or ["time"])
    if time_columns and not options.site and not stacked.has_columns(["site"]) and "sheet" not in options.ignore:
        sheet_times = stacked.frame.iloc[:, [*time_columns, -1]].drop_duplicates()
        if sheet_times.iloc[:, :-1].duplicated().any():
            raise InputError(
                f"{stacked.source_name} has one time in several sheets, and no site column. If each sheet is a site, "
                'pass site="sheet" (--site sheet). To pool them, pass ignore="sheet" (--ignore sheet).'
            )
    return stacked


def _unpivot(table: Table, options: ReadOptions, notes: list[str]) -> Table:
    """Return the long form of a table with a row for each species, and a column for each time or sample."""
    names = list(table.column_names)
    species_names = options.species or ("species",)
    if not table.has_columns(species_names):
        for name in options.species:
            table.get_column(name, "species")
        site_columns = table.find_columns(options.site or ["site"])
        candidates = [index for index in range(len(names)) if index not in site_columns]
        if len(candidates) < 2:
            raise table.build_error("needs a column of species and columns of counts for `species_rows`.")
        first, second = candidates[:2]
        has_row_numbers = not names[first] and not table.get_cells(first).is_text.any()
        has_labels = not _is_time_label(names[second]) and table.get_cells(second).is_text.any()
        names[second if has_row_numbers and has_labels else first] = "species"
        table = replace(table, column_names=names)
    filter_names = [name for condition in parse_filter(options.where) for name in condition.column_names]
    named = [*species_names, "site", *options.site, *options.covariates, *options.ignore, *filter_names]
    key_columns = sorted(set(table.find_columns([*named, options.protected or "protected"])))
    value_columns = [index for index, name in enumerate(names) if name and index not in key_columns]
    if excluded := [names[index] for index in value_columns if is_excluded_name(names[index])]:
        notes.append(f"Excluded the columns {format_names(excluded)}, which are not times.")
        value_columns = [index for index in value_columns if names[index] not in excluded]
    labels = [names[index] for index in value_columns]
    if not options.sample and not options.date_format:
        if invalid := [label for label in labels if not _is_time_label(label)]:
            raise table.build_error(
                f"has the columns {format_names(invalid)}, which are not times as `species_rows` requires. "
                f"Name them with {format_option('site')}, {format_option('species')} or {format_option('ignore')}."
            )
        labels = [*map(_strip_header_prefix, labels)]
    if not labels:
        raise table.build_error("has no column of counts, which `species_rows` requires.")
    rows = np.repeat(np.arange(len(table)), len(labels))
    columns = np.tile(np.arange(len(labels)), len(table))
    frame = table.frame.iloc[rows, key_columns].set_axis(range(len(key_columns)), axis="columns")
    *context, row_numbers = (frame.index.get_level_values(level) for level in range(frame.index.nlevels))
    locations = pd.Categorical.from_codes(columns, [f'column "{names[index]}"' for index in value_columns])
    frame.index = pd.MultiIndex.from_arrays([*context, locations, row_numbers])
    frame[len(key_columns)] = pd.Series(np.array(labels, object)[columns], frame.index, object)
    counts = table.frame.iloc[:, value_columns].to_numpy(object).ravel()
    frame[len(key_columns) + 1] = pd.Series(counts, frame.index, object)
    label_name = options.sample or (options.time[0] if options.time else "time")
    column_names = [*(names[index] for index in key_columns), label_name, options.count or "count"]
    return Table(table.source_name, column_names, frame, is_unpivoted=True)
