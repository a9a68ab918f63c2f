"""Table cells, parsed as text or numbers.

A table has far fewer distinct values than cells, so cells are dictionary-encoded and each value is parsed once.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.notes import format_row
from pdbn_jax.io.writers import unescape_formula

MISSING_WORDS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null"}
ABSENCE_WORDS = {"absent", "notdetected", "not detected", "undetected"}

_PRESENCE_WORDS = {"present", "detected"}
_WORD_VALUES = dict.fromkeys(["true", "yes", "vrai", "wahr", *_PRESENCE_WORDS], 1.0)
_WORD_VALUES |= dict.fromkeys(["false", "no", "faux", "falsch", *ABSENCE_WORDS], 0.0)
_GROUPED_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}([,.'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_FORMULA_ERROR_PATTERN = re.compile(r"#(?:[A-Z_]+[!?]|DIV/0!|#+)")
_INVISIBLE_CHARACTERS = {0xA0: " ", 0x200B: None, 0xFEFF: None}


def to_text(value: object) -> str:
    """Return a cell as it is displayed: trimmed, without a formula escape, and "7" for the float 7.0."""
    if isinstance(value, str):
        if not value.isascii():
            value = unicodedata.normalize("NFC", value).translate(_INVISIBLE_CHARACTERS)
        return unescape_formula(value.strip())
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0")


def parse_number(text: str) -> float:
    """Return the number in `text`, with either decimal mark, or NaN."""
    if "_" in text:  # float("1_1") is 11
        return np.nan
    text = text.replace("−", "-").replace("．", ".").removesuffix("%").strip()
    if (match := _GROUPED_NUMBER_PATTERN.fullmatch(text)) and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        text = text.replace(match[1], "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return _WORD_VALUES.get(text.lower(), np.nan)


@dataclass(frozen=True, eq=False)
class Cells:
    """The cells `values[indices]` of one or more columns. The array properties have one element per value."""

    source_name: str
    row_labels: pd.Index
    column_names: Sequence[str]
    indices: NDArray[np.intp]
    values: NDArray[Any]

    @cached_property
    def texts(self) -> list[str]:
        return [to_text(value) for value in self.values]

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """Each value as a finite number, or NaN."""
        try:
            numbers = self.values.astype(float)
            if self.values.dtype == object:
                numbers[[isinstance(value, str) and "_" in value for value in self.values]] = np.nan
        except TypeError, ValueError:
            numbers = np.array([parse_number(text) for text in self.texts])
        return np.where(np.isfinite(numbers), numbers, np.nan)

    @cached_property
    def is_missing(self) -> NDArray[np.bool_]:
        """Whether each value is empty or a missing-value marker such as NA."""
        return self.match_non_numeric(lambda text: text.lower() in MISSING_WORDS)

    @cached_property
    def is_blank(self) -> NDArray[np.bool_]:
        return self.match_non_numeric(lambda text: not text)

    @property
    def is_text(self) -> NDArray[np.bool_]:
        """Whether each value is neither a number nor missing."""
        return np.isnan(self.numbers) & ~self.is_missing

    def match_non_numeric(self, predicate: Callable[[str], object]) -> NDArray[np.bool_]:
        """Return whether each value is not a number and its text satisfies `predicate`."""
        matches = np.isnan(self.numbers)
        matches[matches] = [bool(predicate(to_text(value))) for value in self.values[matches]]
        return matches

    def parse_measurements(self) -> NDArray[np.float64]:
        """Return `numbers`, after rejecting a value such as 1,234 whose magnitude is ambiguous."""
        texts_with_comma = [text for text in self.texts if "," in text] if self.values.dtype == object else []
        if texts_with_comma:
            has_decimal_comma = not all(map(_GROUPED_NUMBER_PATTERN.fullmatch, texts_with_comma))
            ambiguous_mark = "." if has_decimal_comma else ","
            self.reject(
                [ambiguous_mark in text and bool(_AMBIGUOUS_NUMBER_PATTERN.fullmatch(text)) for text in self.texts],
                "may have a decimal mark or a thousands separator. Use a decimal point and no separators.",
            )
        return self.numbers

    def reject_formula_errors(self, is_exempt: ArrayLike = False) -> None:
        is_error = self.match_non_numeric(_FORMULA_ERROR_PATTERN.fullmatch) & np.logical_not(is_exempt)
        self.reject(is_error, "is a spreadsheet error. Correct the formula.")

    def reject(self, is_invalid: ArrayLike, problem: str | Callable[[str], str]) -> None:
        """Raise at the first cell whose value is invalid. A callable `problem` receives the cell's text."""
        is_invalid = np.asarray(is_invalid, bool)
        if is_invalid.any() and (invalid_cells := is_invalid[self.indices]).any():
            row, column = divmod(int(invalid_cells.argmax()), len(self.column_names))
            message = problem if isinstance(problem, str) else problem(self.get_text(row, column))
            raise self.build_error(row, message, column)

    def reject_rows(self, is_invalid: NDArray[np.bool_], problem: str) -> None:
        """Raise at the first invalid row."""
        if is_invalid.any():
            raise self.build_error(int(is_invalid.argmax()), problem)

    def get_text(self, row: int, column: int = 0) -> str:
        return to_text(self.values[self.indices.reshape(len(self.row_labels), -1)[row, column]])

    def build_error(self, row: int, problem: str, column: int = 0) -> InputError:
        """Return an error that gives the cell's location and value, then `problem`."""
        text = self.get_text(row, column)
        value = f'"{text[:80]}"' if text else "an empty cell"
        return InputError(f"{self.format_location(row, column)}: {value} {problem}")

    def format_location(self, row: int, column: int = 0) -> str:
        location = f"{self.source_name}, {format_row(self.row_labels[row])}"
        return f'{location}, column "{self.column_names[column]}"' if self.column_names[column] else location


def factorize_rows(parts: Sequence[Cells]) -> tuple[NDArray[np.intp], list[tuple[str, ...]]]:
    """Dictionary-encode the rows of several columns: return each row's index, and the tuples of texts."""
    indices = parts[0].indices
    tuples: list[tuple[str, ...]] = [(text,) for text in parts[0].texts]
    for part in parts[1:]:
        size = len(part.texts)
        indices, pairs = pd.factorize(indices * size + part.indices)
        tuples = [(*tuples[pair // size], part.texts[pair % size]) for pair in pairs.tolist()]
    return indices, tuples


def join_cells(parts: Sequence[Cells], join: Callable[[tuple[str, ...]], str]) -> Cells:
    """Return one column whose text in each row is `join` of the texts of `parts`."""
    indices, tuples = factorize_rows(parts)
    name = " + ".join(filter(None, (part.column_names[0] for part in parts)))
    return replace(parts[0], column_names=[name], indices=indices, values=np.array([*map(join, tuples)], object))
