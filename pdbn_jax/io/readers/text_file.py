"""Parsing of delimited text into a grid of cells."""

import codecs
import csv
import io
import statistics
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.notes import format_option

HEADER_SEARCH_ROWS = 40
SAVE_ADVICE = "Save it as CSV (UTF-8) or .xlsx."

_DEFAULT_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = [",", ";", "\t", " ", "|"]
_MAX_PADDING_CELLS = 10_000_000
_STRAY_QUOTE_PROBLEM = (
    'a stray quote or ditto mark (") opens a cell that continues over the next rows. '
    "Remove it, or write out the value that it repeats."
)


def parse_text(
    data: bytes, source_name: str, encoding: str | None, notes: list[str]
) -> tuple[NDArray[np.object_], NDArray[np.intp]]:
    """Return the cells, padded with "" to a rectangle, and the number of cells in each row before padding."""
    lines = io.TextIOWrapper(io.BytesIO(_decode(data, source_name, encoding, notes).encode()), "utf-8-sig", newline="")
    head = [line.rstrip("\r\n") for line in islice(lines, HEADER_SEARCH_ROWS) if line.strip()]
    if not head:
        return np.empty((0, 0), object), np.empty(0, np.intp)
    lines.seek(0)
    delimiter = _detect_delimiter(head, source_name)
    # A run of spaces is one delimiter in a column-aligned file, and otherwise encloses empty cells.
    is_aligned = delimiter == " " and len({len(row) for row in _split_lines(head)}) > 1
    # pandas pads short rows without reporting them. The csv module's `strict` rejects a space after a closing quote,
    # yet accepts a pair of ditto marks.
    reader = csv.reader(
        (line.strip() + "\n" for line in lines) if is_aligned else lines,
        delimiter=delimiter,
        skipinitialspace=is_aligned or delimiter != " ",
    )
    lengths: list[int] = []
    try:
        # Interning keeps one string for each distinct value.
        cells = np.fromiter(map(sys.intern, chain.from_iterable(_record_lengths(reader, lengths))), object)
    except csv.Error:  # the cell exceeds csv.field_size_limit()
        raise InputError(f"{source_name}, row {len(lengths) + 1}: {_STRAY_QUOTE_PROBLEM}") from None
    row_lengths = np.array(lengths, np.intp)
    grid = _pad_rows(cells, row_lengths, source_name)
    if reader.line_num > len(grid):
        delimiter_count = statistics.median_low(line.count(delimiter) for line in head)
        _reject_quoted_rows(grid, row_lengths, delimiter, max(1, delimiter_count), source_name)
    return grid, row_lengths


def _decode(data: bytes, source_name: str, encoding: str | None, notes: list[str]) -> str:
    from charset_normalizer import from_bytes

    if encoding is None:
        # An empty sample disables the ranking for prose, which prefers "âˆ’1" to "−1". Validity alone then decides.
        match = from_bytes(data, steps=1, chunk_size=0, cp_isolation=_DEFAULT_ENCODINGS).best()
        if match is None or "\0" in (text := str(match)):
            raise InputError(
                f"{source_name} is neither text in UTF-8, UTF-16 or Windows-1252, nor a workbook. "
                f"Name its encoding with {format_option('encoding')}. {SAVE_ADVICE}"
            )
        encoding = match.encoding
    else:
        try:
            text = data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"{source_name} cannot be decoded ({error}). Check {format_option('encoding')}.") from None
    if not (name := codecs.lookup(encoding).name).startswith("utf-8"):
        notes.append(f"Decoded the text as {name}. If names are garbled, set `encoding`.")
    return text


def _detect_delimiter(head: list[str], source_name: str) -> str:
    from clevercsv import Sniffer

    dialect = Sniffer().sniff("".join(line[:2000].strip(" ") + "\n" for line in head), delimiters=_DELIMITERS)
    if dialect is None or not dialect.delimiter:
        raise InputError(
            f"{source_name} has no clear columns. Separate them with commas, semicolons, tabs or spaces, "
            "and check for a stray quote."
        )
    return dialect.delimiter


def _split_lines(lines: Iterable[str]) -> Iterator[list[str]]:
    """Split each line at spaces on its own, so that a stray quote does not affect the next."""
    return (next(csv.reader([line], delimiter=" ")) for line in lines if len(line) < csv.field_size_limit())


def _record_lengths(rows: Iterable[list[str]], lengths: list[int]) -> Iterator[list[str]]:
    for row in rows:
        lengths.append(len(row))
        yield row


def _pad_rows(cells: NDArray[np.object_], row_lengths: NDArray[np.intp], source_name: str) -> NDArray[np.object_]:
    shape = len(row_lengths), int(row_lengths.max())
    padding_count = shape[0] * shape[1] - len(cells)
    if not padding_count:
        return cells.reshape(shape)
    if padding_count > max(_MAX_PADDING_CELLS, 2 * len(cells)):
        raise InputError(
            f"{source_name}, row {row_lengths.argmax() + 1} has {shape[1]:,} cells, far more than the other rows. "
            "Check for a missing line break."
        )
    grid = np.full(shape, "", object)
    grid[np.arange(shape[1]) < row_lengths[:, None]] = cells
    return grid


def _reject_quoted_rows(
    grid: NDArray[np.object_], row_lengths: NDArray[np.intp], delimiter: str, delimiter_count: int, source_name: str
) -> None:
    """Reject a record in which several lines have the delimiters of a whole row. A multi-line remark does not."""
    for row_index, row in enumerate(grid):
        record = delimiter.join(row[: row_lengths[row_index]])
        lines = record.splitlines()
        if len(lines) > 1 and sum(line.count(delimiter) >= delimiter_count for line in lines) > 1:
            raise InputError(f"{source_name}, row {row_index + 1}: {_STRAY_QUOTE_PROBLEM}")
