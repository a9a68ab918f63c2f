"""Loading of tables from files and DataFrames: header detection, and removal of titles, footnotes and empty cells."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.atomic_write import FilePath
from pdbn_jax.io.readers.cells import to_text
from pdbn_jax.io.readers.dates import is_date
from pdbn_jax.io.readers.notes import format_count
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.text_file import HEADER_SEARCH_ROWS, parse_text
from pdbn_jax.io.readers.workbook import WORKBOOK_SIGNATURES, parse_workbook

type Source = FilePath | pd.DataFrame

_FOOTNOTE_PATTERN = re.compile(r"[#*].*|.*[^\W\d].*\s.+", re.DOTALL)


def load_table(source: Source, header_names: Collection[str], notes: list[str], encoding: str | None = None) -> Table:
    """Return the only table in `source`. See `load_tables`."""
    (table,) = load_tables(source, header_names, notes, encoding).values()
    return table


def load_tables(
    source: Source,
    header_names: Collection[str],
    notes: list[str],
    encoding: str | None = None,
    sheets: Sequence[str] = (),
    *,
    are_sheets_required: bool = True,
) -> dict[str, Table]:
    """Return the tables in `source` by sheet name, which is "" for a text file or a DataFrame.

    Args:
        header_names: a row that contains one of these is the preferred header.
        are_sheets_required: if False, `sheets` is ignored where `source` lacks them.
    """
    if isinstance(source, pd.DataFrame):
        return {"": _check_header(_convert_frame(source))}
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise InputError(f"Give a path or a DataFrame, not {type(source).__name__}. For arrays use Survey.from_arrays.")
    path = Path(source)
    try:
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if data.startswith(WORKBOOK_SIGNATURES):
        grids = parse_workbook(data, str(path), sheets, are_sheets_required=are_sheets_required)
        return {
            name: _convert_grid(grid, None, str(path), name if len(grids) > 1 else "", header_names, notes)
            for name, grid in grids.items()
        }
    if sheets and are_sheets_required:
        raise InputError(f'{path} is not a workbook, so it has no sheet "{sheets[0]}". Omit `sheet`.')
    return {"": _convert_grid(*parse_text(data, str(path), encoding, notes), str(path), "", header_names, notes)}


def _convert_frame(frame: pd.DataFrame) -> Table:
    """The index becomes leading columns, as it does when the frame is saved."""
    names = [to_text(name) for name in frame.columns]
    levels = ["" if to_text(name) in names else to_text(name) for name in frame.index.names]
    combined = pd.concat([frame.index.to_frame(index=False), frame.reset_index(drop=True)], axis=1, ignore_index=True)
    row_labels = frame.index if levels == [""] and frame.index.is_unique else combined.index
    unnamed_levels = [index for index, name in enumerate(levels) if not name]
    table = Table("The DataFrame", [*levels, *names], combined.set_axis(row_labels), implicit_columns=unnamed_levels)
    return _drop_empty_rows(table, len(levels)) if names else table


def _convert_grid(
    grid: NDArray[np.object_],
    row_lengths: NDArray[np.intp] | None,
    source_name: str,
    sheet: str,
    header_names: Collection[str],
    notes: list[str],
) -> Table:
    head = [[to_text(value) for value in row] for row in grid[:HEADER_SEARCH_ROWS]]
    if not any(map(any, head)):
        location = f'{source_name}, sheet "{sheet}"' if sheet else source_name
        raise InputError(f"{location} is empty. It needs a header, and rows below it.")
    header_index = _find_header(head, {name.casefold() for name in header_names})
    if title_count := sum(map(any, head[:header_index])):
        notes.append(f"Skipped {format_count(title_count, 'row')} above the header.")
    row_labels = pd.RangeIndex(header_index + 2, len(grid) + 1)
    if sheet:
        row_labels = pd.MultiIndex.from_product([[f'sheet "{sheet}"'], row_labels])
    frame = pd.DataFrame(grid[header_index + 1 :], row_labels, dtype=object, copy=False)
    table = _drop_empty_rows(_drop_empty_columns(Table(source_name, head[header_index], frame)), 0)
    table = _drop_repeated_headers(_drop_footnotes(table, notes), notes)
    if row_lengths is not None:
        expected_length = 1 + max(index for index, name in enumerate(head[header_index]) if name)
        _reject_short_rows(table, row_lengths[table.frame.index - 1], expected_length)
    return _check_header(table)


def _find_header(head: list[list[str]], header_names: set[str]) -> int:
    widths = [sum(map(bool, row)) for row in head]
    candidates = [
        index
        for index, row in enumerate(head)
        if widths[index] > max(1, np.median(widths) / 2) and not header_names.isdisjoint(map(str.casefold, row))
    ]
    if candidates:
        return max(candidates, key=widths.__getitem__)
    # A header may leave the cell above the row names empty.
    min_width = max(max(widths) - 1, min(max(widths), 2))
    return next(index for index, width in enumerate(widths) if width >= min_width)


def _drop_empty_columns(table: Table) -> Table:
    unnamed = [index for index, name in enumerate(table.column_names) if not name]
    empty = {index for index, is_used in zip(unnamed, table.find_filled_cells(unnamed).any(0)) if not is_used}
    if not empty:
        return table
    kept = [index for index in range(len(table.column_names)) if index not in empty]
    return replace(table, column_names=[table.column_names[index] for index in kept], frame=table.frame.iloc[:, kept])


def _drop_empty_rows(table: Table, first_column: int) -> Table:
    # The first column decides nearly every row, so the others are parsed only for the rest.
    cells = table.get_cells(first_column)
    is_empty = cells.is_blank[cells.indices]
    if is_empty.any():
        columns = range(first_column, len(table.column_names))
        is_empty[is_empty] = ~table.select_rows(is_empty).find_filled_cells(columns).any(1)
    return table.select_rows(~is_empty)


def _drop_footnotes(table: Table, notes: list[str]) -> Table:
    """Drop the trailing rows that hold only a phrase in the first column."""
    row_count = len(table)
    while row_count and len(table.column_names) > 2:
        first_text, *other_texts = map(to_text, table.frame.iloc[row_count - 1])
        if any(other_texts) or not _FOOTNOTE_PATTERN.fullmatch(first_text) or is_date(first_text):
            break
        row_count -= 1
    if row_count < len(table):
        notes.append(f"Skipped {format_count(len(table) - row_count, 'footnote')}, from {table.format_row(row_count)}.")
    return table.select_rows(np.arange(len(table)) < row_count)


def _drop_repeated_headers(table: Table, notes: list[str]) -> Table:
    cells = table.get_cells(0)
    is_header = cells.match_non_numeric(lambda text: text == table.column_names[0])[cells.indices]
    if is_header.any():
        rows = table.frame[is_header].to_numpy()
        is_header[is_header] = [all(to_text(a) == b for a, b in zip(row, table.column_names)) for row in rows]
    if is_header.any():
        notes.append(f"Skipped {format_count(is_header.sum(), 'repeated header')}.")
    return table.select_rows(~is_header)


def _reject_short_rows(table: Table, row_lengths: NDArray[np.intp], expected_length: int) -> None:
    is_short = row_lengths < expected_length
    if is_short.any():
        row = is_short.argmax()
        raise InputError(
            f"{table.source_name}, {table.format_row(row)} has {format_count(row_lengths[row], 'cell')}, and the "
            f"header has {expected_length}. Check for a missing separator or a stray quote. "
            "Between spaces, write NA for an empty cell."
        )


def _check_header(table: Table) -> Table:
    names = table.column_names
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise table.build_error(f"has more than one column named {format_names(duplicates)}. Rename or remove one.")
    # Leading columns with no header hold row names. A later one often means that a separator shifted a row.
    for column, name in enumerate(names):
        if not name and any(names[:column]) and column not in table.implicit_columns:
            cells = table.get_cells(column)
            cells.reject(
                ~cells.is_blank,
                "has no header above it. Name the column, or check for a stray separator. "
                "From R, write the file with row.names = FALSE.",
            )
    return table
