"""Assignment of roles to a table's columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pdbn_jax.io.readers.cells import ABSENCE_WORDS
from pdbn_jax.io.readers.dates import is_date
from pdbn_jax.io.readers.layouts import has_time_headers
from pdbn_jax.io.readers.non_species import is_count_name, is_time_name
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.values import parse_flags

_EXCLUSIVE_OPTIONS = ("site", "time", "species", "count", "protected", "effort", "sample", "ignore")


@dataclass(frozen=True)
class KeyColumns:
    """The columns that identify a visit."""

    site: Sequence[int]
    time: Sequence[int]
    sample: int | None


@dataclass(frozen=True)
class RecordColumns:
    """The columns that hold records. A table is long if it has `species`; otherwise `unassigned` are its species."""

    species: Sequence[int]
    count: int | None
    status: int | None
    unassigned: Sequence[int]


def find_role_columns(table: Table, options: ReadOptions, role: str, *, is_required: bool = True) -> list[int]:
    """Return the columns that the option `role` names, or else the unassigned column that has the role's name."""
    if names := options.get_column_names(role):
        return [table.get_column(name, role) for name in names] if is_required else table.find_columns(names)
    assigned = table.find_columns(name for option in _EXCLUSIVE_OPTIONS for name in options.get_column_names(option))
    column = table.find_column(role, assigned)
    return [] if column is None else [column]


def find_key_columns(table: Table, options: ReadOptions, notes: list[str]) -> KeyColumns:
    site, time = (find_role_columns(table, options, role) for role in ("site", "time"))
    if not time:
        if has_time_headers(table):
            raise table.build_error(
                f"has times as headers. If its rows are species, pass {format_option('species_rows')}."
            )
        if site or find_role_columns(table, options, "species", is_required=False) or not _has_time_index(table):
            raise table.build_error(
                f"has no time column. Name one, or the year, month and day, with {format_option('time')}. "
                f"If times are columns, pass {format_option('species_rows')}; if they are sheets, "
                f"{format_option('sheet')}; if they are in another table, `visits` and {format_option('sample')}."
            )
        time = [0]
        notes.append("There is no time column, so the index gives the times.")
    return KeyColumns(site, time, None if options.sample is None else table.get_column(options.sample, "sample"))


def find_record_columns(table: Table, options: ReadOptions, keys: KeyColumns, notes: list[str]) -> RecordColumns:
    species, count = (find_role_columns(table, options, role) for role in ("species", "count"))
    if count and not species:
        raise table.build_error(
            f"has a count column but no species column. Name one with {format_option('species')}, "
            f"or exclude the count with {format_option('ignore')}."
        )
    assigned = {*species, *count, *keys.time, *table.implicit_columns}
    for role in ("site", "time", "protected"):
        assigned.update(find_role_columns(table, options, role, is_required=False))
    for option in ("covariates", "effort", "sample", "ignore"):
        assigned.update(table.find_columns(options.get_column_names(option)))
    status = table.find_column("occurrenceStatus", assigned) if species else None
    unassigned = [index for index in range(len(table.column_names)) if index not in {*assigned, status}]
    for index in unassigned:
        if not table.column_names[index]:
            _check_row_names(table, index, keys, notes)
    named = [index for index in unassigned if table.column_names[index]]
    return RecordColumns(species, count[0] if count else None, status, named)


def check_unassigned_columns(table: Table, columns: RecordColumns) -> None:
    """Reject an unassigned column of a long table that changes the meaning of its rows."""
    ignore_advice = f"or exclude it with {format_option('ignore')}."
    for column in columns.unassigned:
        name = table.column_names[column]
        if name.casefold() == "genus" and len(columns.species) == 1:
            pairs = table.frame.iloc[:, [column, *columns.species]].drop_duplicates()
            epithets = pairs.iloc[:, 1].astype(str)
            if epithets[epithets.str.fullmatch(r"[a-z.]+", na=False)].duplicated().any():
                raise table.build_error(
                    f"has one epithet under several genera. Name both columns with {format_option('species')}, "
                    f'"{name}" first, {ignore_advice}'
                )
        elif columns.count is None and columns.status is None:
            cells = table.get_cells(column)
            if is_count_name(name):
                is_absence = parse_flags(cells) == 0
            else:
                is_absence = np.array([str(value).strip().casefold() in ABSENCE_WORDS for value in cells.values], bool)
            cells.reject(
                is_absence,
                "marks an absence, but with no count column every row is a presence. "
                f"Name the column with {format_option('count')}, {ignore_advice}",
            )


def reject_undeclared_zero_effort(table: Table, options: ReadOptions) -> None:
    """Reject a 0 in a column named effort that no option names, since its visit would be read as absences."""
    column = table.find_column("effort", table.find_columns([*options.ignore, *options.covariates]))
    if column is not None:
        cells = table.get_cells(column)
        cells.reject(
            cells.numbers == 0,
            f"marks a visit that was not made. Name the column with {format_option('effort')}, "
            f"or exclude it with {format_option('ignore')}.",
        )


def _has_time_index(table: Table) -> bool:
    """Return whether the first column has no header, and no other column looks like a time."""
    if table.column_names[0] or any(map(is_time_name, table.column_names)):
        return False
    if not len(table):
        return True
    for column, value in enumerate(table.frame.iloc[0, 1:], 1):
        if is_date(text := str(value)) or (len(text) == 4 and text[:2] in ("19", "20")):
            cells = table.get_cells(column)
            if ((cells.numbers >= 1900) & (cells.numbers < 2100)).all() or all(map(is_date, cells.texts)):
                return False
    return True


def _check_row_names(table: Table, column: int, keys: KeyColumns, notes: list[str]) -> None:
    cells = table.get_cells(column)
    if not keys.site and keys.time and cells.is_text.any() and 1 < len(cells.values) < len(table):
        raise table.build_error(
            "has labels that repeat in a column with no header, and no site column. If they are sites, "
            'give the column the header "site". Otherwise remove it.'
        )
    notes.append(f"Excluded column {column + 1}, which has no header, as row names.")
