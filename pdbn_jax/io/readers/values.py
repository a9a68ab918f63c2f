"""Parsing of counts and measurements, with the user's `codes`."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.io.readers.cells import MISSING_WORDS, Cells, parse_number
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.options import Codes

MAX_BLANK_FRACTION = 0.2
SENTINEL_OUTLIER_RATIO = 5

_INITIAL_VALUES = {"t": 1.0, "y": 1.0, "f": 0.0, "n": 0.0}
_SENTINELS = [sign * (10**digits - rest) for sign in (-1, 1) for digits in range(3, 8) for rest in (1, 0.1, 0.01)]
_SENTINELS += [-99, -99.9, -99.99]
_NUMERIC_CODE_PATTERN = re.compile(r"[-+−]?\d+([.,]\d+)?")
# Counts are accumulated in float32, where a positive value must remain positive and a sum finite.
_COUNT_RANGE = 1e-30, 1e30


def parse_counts(cells: Cells, codes: Codes, advice: str = "") -> NDArray[np.float32]:
    """Return each cell as a number >= 0, or NaN for unobserved. `advice` is appended to an error message."""
    is_coded, coded_values = _match_codes(cells, codes)
    counts = np.where(is_coded, coded_values, parse_flags(cells))
    cells.reject_formula_errors(is_exempt=is_coded)
    cells.reject(
        ~is_coded & np.isnan(counts) & ~cells.is_missing,
        lambda text: (
            f"is not a count. Declare its value with {format_option('codes')}, as in {_format_code(text, '1')}: "
            f"a number above 0 is present, 0 is absent and None is unobserved.{advice}"
        ),
    )
    cells.reject(counts < 0, lambda text: f"is not a count >= 0. {_format_missing_advice(text)}{advice}")
    _reject_sentinels(cells, counts, is_coded)
    if "" not in codes and not (counts == 0).any() and cells.is_blank.any():
        blank_fraction = cells.is_blank[cells.indices].mean()
        if blank_fraction > MAX_BLANK_FRACTION:
            cells.reject(
                cells.is_blank,
                f"is ambiguous, since {blank_fraction:.0%} of the counts are empty and none is 0. Declare it with "
                f"{format_option('codes')}: {_format_code('', '0')} if absent, or {_format_code('', 'None')} if "
                "unobserved.",
            )
    return np.where(counts > 0, counts.clip(*_COUNT_RANGE), counts).astype(np.float32)[cells.indices]


def parse_flags(cells: Cells) -> NDArray[np.float64]:
    """Return `cells.numbers`, with T and Y as 1, and F and N as 0."""
    numbers = cells.numbers.copy()
    for initial, value in _INITIAL_VALUES.items():
        numbers[cells.match_non_numeric({initial, initial.upper()}.__contains__)] = value
    return numbers


def apply_attribute_codes(cells: Cells, codes: Codes) -> Cells:
    """Return a column of covariates, effort or protection with the applicable `codes` substituted.

    A code for unobserved applies to every column. Other codes describe counts, so they replace only text among
    numbers: {"": 0} must not set an unknown temperature to 0, nor {"X": 1} rename a category.
    """
    is_coded, coded_values = _match_codes(cells, codes)
    is_replaced = is_coded & np.isnan(coded_values)
    if np.isfinite(cells.numbers[~is_replaced]).any() and not (cells.is_text & ~is_coded).any():
        is_replaced |= is_coded & cells.is_text
    if is_replaced.any():
        cells = replace(cells, values=np.where(is_replaced, coded_values, cells.values.astype(object)))
    cells.reject_formula_errors()
    if not cells.is_text.any():
        _reject_sentinels(cells, cells.numbers, is_coded)
    return cells


def _match_codes(cells: Cells, codes: Codes) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Return whether each value is a code, and its declared value. The code "-999" also matches -999.0."""
    is_coded, values = np.zeros(len(cells.values), bool), np.full(len(cells.values), np.nan)
    for code, value in codes.items():
        if _NUMERIC_CODE_PATTERN.fullmatch(code):
            matches = cells.numbers == parse_number(code)
        elif code.lower() in MISSING_WORDS:
            matches = cells.match_non_numeric({code}.__contains__)
        else:
            matches = np.array([text == code for text in cells.texts], bool)
        is_coded |= matches
        values[matches] = np.nan if value is None else value
    return is_coded, values


def _reject_sentinels(cells: Cells, numbers: NDArray[np.float64], is_coded: NDArray[np.bool_]) -> None:
    """Reject an undeclared value such as -999 that is far beyond the other values of its sign."""
    is_candidate = np.isin(numbers, _SENTINELS) & ~is_coded
    if is_candidate.any():
        others = np.nan_to_num(numbers[~is_candidate])
        lower, upper = SENTINEL_OUTLIER_RATIO * others.min(initial=0), SENTINEL_OUTLIER_RATIO * others.max(initial=0)
        cells.reject(
            is_candidate & ((numbers < lower) | (numbers > upper)),
            lambda text: (
                f"looks like a missing-value code. {_format_missing_advice(text)} "
                f"If it is a measurement, pass {_format_code(text, text)}."
            ),
        )


def _format_missing_advice(text: str) -> str:
    return f"If it marks a missing value, pass {_format_code(text, 'None')}."


def _format_code(text: str, value: str) -> str:
    return f"""codes={{"{text[:80]}": {value}}} (--codes '{text[:80]}={value}')"""
