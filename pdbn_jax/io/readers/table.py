"""A table of unparsed cells with named columns."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.cells import Cells, to_text
from pdbn_jax.io.readers.notes import format_row


@dataclass(frozen=True, eq=False)
class Table:
    """Columns are addressed by index. The frame's index holds the row labels that errors show.

    Attributes:
        is_unpivoted: whether each row is one cell of the source, in which case its label names the source's column.
        implicit_columns: the columns that the reader added, which are used only if an option names them.
    """

    source_name: str
    column_names: Sequence[str]
    frame: pd.DataFrame
    is_unpivoted: bool = False
    implicit_columns: Collection[int] = ()
    _cells_cache: dict[int, Cells] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.frame)

    def select_rows(self, mask: NDArray[np.bool_]) -> Self:
        return self if mask.all() else replace(self, frame=self.frame[mask])

    def get_cells(self, column: int) -> Cells:
        """Return one column's cells, shaped (rows,)."""
        if column not in self._cells_cache:
            cells = self.get_block([column])
            self._cells_cache[column] = replace(cells, indices=cells.indices[:, 0])
        return self._cells_cache[column]

    def get_block(self, columns: Sequence[int]) -> Cells:
        """Return several columns' cells, shaped (rows, columns)."""
        selected = self.frame.iloc[:, list(columns)]
        block = selected.to_numpy()
        if block.dtype.kind not in "biufO":
            block = selected.astype(object).to_numpy()
        indices, values = pd.factorize(block.ravel("F"), use_na_sentinel=False)
        names = ["" if self.is_unpivoted else self.column_names[column] for column in columns]
        return Cells(self.source_name, self.frame.index, names, indices.reshape(block.shape, order="F"), values)

    def find_filled_cells(self, columns: Sequence[int]) -> NDArray[np.bool_]:
        cells = self.get_block(columns)
        return ~cells.is_blank[cells.indices]

    def find_column(self, name: object, excluded: Collection[int | None] = ()) -> int | None:
        """Return the column with this name, or else with this name in another letter case."""
        text = to_text(name)
        matches = [
            index
            for index, column_name in enumerate(self.column_names)
            if column_name.casefold() == text.casefold() and index not in excluded
        ]
        matches = [index for index in matches if self.column_names[index] == text] or matches
        if len(matches) > 1:
            raise self.build_error(f'has several columns that could be "{text}". Rename all but one.')
        return matches[0] if matches else None

    def find_columns(self, names: Iterable[object]) -> list[int]:
        """Return the columns for those of `names` that the table has."""
        return [column for column in map(self.find_column, names) if column is not None]

    def has_columns(self, names: Iterable[object]) -> bool:
        return all(self.find_column(name) is not None for name in names)

    def get_column(self, name: object, option: str) -> int:
        """Return the column that `option` names."""
        column = self.find_column(name)
        if column is None:
            raise self.build_error(f'has no column "{name}", which `{option}` names.')
        return column

    def format_row(self, row: int | np.integer) -> str:
        return format_row(self.frame.index[row])

    def build_error(self, problem: str) -> InputError:
        """Return an error about the columns, which lists them."""
        names = [name for index, name in enumerate(self.column_names) if name and index not in self.implicit_columns]
        return InputError(f"{self.source_name} {problem} Its columns are {format_names(names, 40)}.")
