"""Parsing of a workbook's sheets into grids of cells."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, build_unknown_error, format_names
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.text_file import SAVE_ADVICE

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def parse_workbook(
    data: bytes, source_name: str, sheets: Sequence[str], *, are_sheets_required: bool
) -> dict[str, NDArray[np.object_]]:
    """Return the cells of each of `sheets` or, if none is named, of the only sheet that holds data."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if unknown := [name for name in sheets if name not in workbook.sheet_names]:
            if are_sheets_required:
                raise InputError(f"{source_name}: {build_unknown_error('sheet', unknown[0], workbook.sheet_names)}")
            sheets = ()
        grids = {name: _parse_sheet(workbook, name) for name in sheets or workbook.sheet_names}
    except CalamineError as error:
        raise InputError(f"{source_name} cannot be opened as a workbook ({error}). {SAVE_ADVICE}") from None
    if sheets:
        return grids
    grids = {name: grid for name, grid in grids.items() if grid.size}
    if len(grids) > 1:
        raise InputError(
            f"{source_name} has the sheets {format_names(grids, 30)}. Choose one, or several to stack, "
            f"with {format_option('sheet')}, or save it as a file of its own."
        )
    return grids or {"": np.empty((0, 0), object)}


def _parse_sheet(workbook: CalamineWorkbook, name: str) -> NDArray[np.object_]:
    from python_calamine import CellError, MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged_ranges = workbook.get_sheet_by_name(name, load_merged_cells=False), []
    if not sheet.height:
        return np.empty((0, 0), object)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = np.array([[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows], object)
    for (top, left), (bottom, right) in merged_ranges:
        if top < grid.shape[0] and left < grid.shape[1]:
            # Text that spans columns is a title or a remark, not a value of each column.
            last_column = left if isinstance(grid[top, left], str) else right
            grid[top : bottom + 1, left : last_column + 1] = grid[top, left]
    return grid
