"""Parsing of dates, and the calendar steps that contain them. Steps are numbered from 1970."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
from dateutil import parser
from numpy.typing import NDArray

from pdbn_jax.io.readers.cells import Cells
from pdbn_jax.io.readers.notes import format_option

type Days = NDArray[np.datetime64]

# From coarse to fine: the NumPy unit, the length in that unit, and the offset of step 0. Weeks start on Monday.
CALENDAR_STEPS = {
    "year": ("M", 12, 0),
    "quarter": ("M", 3, 0),
    "month": ("M", 1, 0),
    "week": ("D", 7, -3),
    "day": ("D", 1, 0),
}
FIELD_ORDERS = ("dmy", "mdy", "ymd")

_SERIAL_EPOCH = date(1899, 12, 30)
_SERIAL_RANGE = 18_264, 54_789  # 1950 to 2050
_MAX_PLAUSIBLE_AGE_YEARS = 90
_MIN_CENTURY_GAP_YEARS = 20

_CLOCK_PATTERN = re.compile(
    r"(?:T|,?\s+)\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AaPp][Mm])?(?:\s*(?:Z|[A-Z]{3,4}\b|[+-]\d\d(?::?\d\d)?))?"
    r"|(?<=^\d{8})[T_ ]?\d{6}$"
)
_YEAR_FIRST_PATTERN = re.compile(r"(\d{4})(?:[-/.:](\d{1,2})(?:[-/.:](\d{1,2}))?|(\d\d)(\d\d)?)?")
_THREE_FIELDS_PATTERN = re.compile(r"(\d{1,2})([-/. ]) ?(\d{1,2})\2 ?(\d{4}|\d\d)")
_MONTH_AND_YEAR_PATTERN = re.compile(r"(\d{1,2})[-/](\d{4})")
_QUARTER_OR_WEEK_PATTERN = re.compile(r"(\d{4})[- ]?([QW])(\d{1,2})")
_YEAR_SPAN_PATTERN = re.compile(r"(\d{4}) ?[-–/] ?(\d{4}|\d\d)")
_DATE_RANGE_PATTERN = re.compile(r"(\d{4}-\d\d-\d\d) *(?:/|to|–| - ) *((?:(?:\d{4}-)?\d\d-)?\d\d)")
_SEASON_PATTERN = re.compile(r"spring|summer|autumn|fall|winter", re.IGNORECASE)


def parse_days(cells: Cells, step: str, year_start: int = 1, date_format: str | None = None) -> Days:
    """Return the day of each value, or NaT where it is missing. One field order must fit the whole column."""
    if date_format:
        texts = [_apply_format(text, date_format) for text in cells.texts]
    else:
        texts = _expand_column_notation(cells, step)
    text_indices, distinct_texts = pd.factorize(np.array([_CLOCK_PATTERN.sub("", text) for text in texts], object))
    is_order_unknown = not date_format and any(map(_THREE_FIELDS_PATTERN.fullmatch, distinct_texts))
    orders = FIELD_ORDERS if is_order_unknown else ("",)
    candidates = [
        np.array([_parse_day(text, order, step, year_start) for text in distinct_texts], "M8[D]")[text_indices]
        for order in orders
    ]
    best, *alternatives = sorted(candidates, key=_rank_candidate)
    cells.reject(np.isnat(best) & ~cells.is_missing, lambda text: _describe_invalid_date(text, step, date_format))
    for alternative in alternatives:
        if _rank_candidate(alternative) == _rank_candidate(best):
            cells.reject(
                compute_step_numbers(best, step, year_start) != compute_step_numbers(alternative, step, year_start),
                f"could be day first or month first or year first, like every date in the column, and the order "
                f'changes the {step}. Give {format_option("date_format")}, such as "%d/%m/%Y" or "%y-%m-%d".',
            )
    return best


def parse_period(text: str) -> tuple[date, str] | None:
    """Return the first day and the calendar step of the period that `text` names, or None if it is not unique."""
    periods = _parse_in_every_order(text)
    return periods.pop() if len(periods) == 1 else None


def is_date(text: str) -> bool:
    """Return whether `text` names a span of years, or a quarter, month, week or day, other than as an integer."""
    if text.isdigit():
        return False
    return _is_year_span(text) or bool(_DATE_RANGE_PATTERN.match(text) or _parse_in_every_order(text))


def are_serial_dates(numbers: NDArray[np.float64]) -> bool:
    """Return whether all `numbers` are plausible as a spreadsheet's day numbers."""
    return bool(len(numbers) and ((numbers >= _SERIAL_RANGE[0]) & (numbers < _SERIAL_RANGE[1])).all())


def are_two_digit_years(numbers: NDArray[np.float64]) -> bool:
    """Return whether `numbers` run from the 90s to the 00s, with a gap between the two centuries."""
    if not len(numbers) or not np.isin(numbers, range(100)).all() or numbers.max() < 95 or numbers.min() > 5:
        return False
    years = [expand_year(f"{number:.0f}") for number in numbers]
    return bool(np.ptp(years) + _MIN_CENTURY_GAP_YEARS < np.ptp(numbers))


def expand_year(digits: str) -> int:
    """A survey is in the past, so a year of one or two digits is the latest such year that has begun."""
    current_year = date.today().year
    return int(digits) if len(digits) > 2 else current_year - (current_year - int(digits)) % 100


def compute_step_numbers(days: Days, step: str, year_start: int = 1) -> NDArray[np.int64]:
    unit, length, offset = CALENDAR_STEPS[step]
    numbers = days.astype(f"M8[{unit}]").astype(np.int64)
    return (np.where(np.isnat(days), 0, numbers) - offset - (year_start - 1)) // length


def format_step_labels(numbers: NDArray[np.int64], step: str) -> tuple[str, ...]:
    """Return labels such as 1990, 1990-Q2, 1990-06, or the date of a day or of a week's Monday."""
    if step == "year":
        return tuple(str(1970 + number) for number in numbers.tolist())
    if step == "quarter":
        return tuple(f"{1970 + number // 4}-Q{number % 4 + 1}" for number in numbers.tolist())
    return tuple(np.datetime_as_string(_compute_step_starts(numbers, step)).tolist())


def compute_seasons(numbers: NDArray[np.int64], step: str) -> NDArray[np.float64]:
    """Return the fraction of the year at which each step starts. A month is a twelfth."""
    starts = _compute_step_starts(numbers, step)
    year = starts.astype("M8[Y]")
    year_begin, year_end = (edge.astype(starts.dtype) for edge in (year, year + np.timedelta64(1, "Y")))
    return (starts - year_begin).astype(float) / (year_end - year_begin).astype(float)


def _compute_step_starts(numbers: NDArray[np.int64], step: str) -> NDArray[np.datetime64]:
    unit, length, offset = CALENDAR_STEPS[step]
    return (numbers * length + offset).astype(f"M8[{unit}]")


def _rank_candidate(days: Days) -> tuple[int, bool]:
    """Prefer the field order that parses most values, then one that does not read the 30th of a month as 1930."""
    earliest_plausible = np.datetime64(str(date.today().year - _MAX_PLAUSIBLE_AGE_YEARS), "D")
    return int(np.isnat(days).sum()), bool((days < earliest_plausible).any())


def _expand_column_notation(cells: Cells, step: str) -> list[str]:
    """Rewrite the notations that only the whole column identifies."""
    numbers, texts = cells.numbers[~cells.is_missing], cells.texts
    known_texts = [text for text, is_missing in zip(texts, cells.is_missing) if not is_missing]
    if are_serial_dates(numbers):
        expanded = [str(_SERIAL_EPOCH + timedelta(int(number))) for number in numbers]
    elif are_two_digit_years(numbers):
        expanded = [str(expand_year(f"{number:.0f}")) for number in numbers]
    elif all(map(_is_year_span, known_texts)) and (step == "year" or len(known_texts) > 1):
        expanded = [text[:4] for text in known_texts]
    else:
        if step != "year":
            _reject_truncated_october(cells)
        return texts
    replacements = dict(zip(known_texts, expanded))
    return [replacements.get(text, text) for text in texts]


def _reject_truncated_october(cells: Cells) -> None:
    """A spreadsheet stores 1990.10 as the number 1990.1."""
    months = [text[5:] if text[4:5] == "." else "" for text in cells.texts]
    is_numeric = any(not isinstance(value, str) for value in cells.values)
    if "10" not in months and (is_numeric or any(len(month) == 2 for month in months)):
        cells.reject(
            [month == "1" for month in months],
            "could be January, or October without its final zero. Write the times as YYYY-MM, "
            f"or name separate year and month columns with {format_option('time')}.",
        )


def _is_year_span(text: str) -> bool:
    match = _YEAR_SPAN_PATTERN.fullmatch(text)
    return match is not None and str(int(match[1]) + 1).endswith(match[2])


def _apply_format(text: str, date_format: str) -> str:
    """Return `text` in ISO 8601 if it matches `date_format`, and otherwise unchanged."""
    try:
        parsed = datetime.strptime(
            text if re.search("%[HI]", date_format) else _CLOCK_PATTERN.sub("", text), date_format
        )
    except ValueError, re.PatternError:
        return text
    if re.search("%[dj]", date_format):
        return parsed.date().isoformat()
    return parsed.isoformat()[: 7 if re.search("%[mbB]", date_format) else 4]


def _describe_invalid_date(text: str, step: str, date_format: str | None) -> str:
    if date_format:
        return f'does not match date_format="{date_format}", or does not give the {step}.'
    if _SEASON_PATTERN.search(text):
        return "names a season, whose months depend on the hemisphere. Write it as YYYY-MM, or as a quarter: 2017-Q2."
    if _DATE_RANGE_PATTERN.match(_CLOCK_PATTERN.sub("", text)):
        return f"is a date range that does not lie within one {step}. Give one date, or a longer `step`."
    return (
        f"is not a date that gives the {step}, or has its day, month and year in another order than the rest. "
        f"Write one date, not a range, as YYYY-MM-DD, or give {format_option('date_format')}."
    )


def _parse_in_every_order(text: str) -> set[tuple[date, str]]:
    periods = set()
    for order in FIELD_ORDERS:
        with suppress(ValueError, OverflowError):
            periods.add(_parse_period(_CLOCK_PATTERN.sub("", text), order))
    return periods


def _parse_day(text: str, order: str, step: str, year_start: int) -> date | None:
    """Return the first day of the period or range that `text` names, or None if it does not determine the step."""
    try:
        if match := _DATE_RANGE_PATTERN.fullmatch(text):
            start, end = date.fromisoformat(match[1]), date.fromisoformat(match[1][: -len(match[2])] + match[2])
            start_step, end_step = compute_step_numbers(np.array([start, end], "M8[D]"), step, year_start)
            return start if start_step == end_step else None
        day, precision = _parse_period(text, order)
    except ValueError, OverflowError:
        return None
    if list(CALENDAR_STEPS).index(precision) < list(CALENDAR_STEPS).index(step):
        return None
    # A year alone labels the step that starts in it.
    return day.replace(month=year_start) if precision == "year" else day


def _parse_period(text: str, order: str) -> tuple[date, str]:
    if match := _YEAR_FIRST_PATTERN.fullmatch(text):
        month, day = match[2] or match[4], match[3] or match[5]
        return date(int(match[1]), int(month or 1), int(day or 1)), "day" if day else "month" if month else "year"
    if order and (match := _THREE_FIELDS_PATTERN.fullmatch(text)):
        fields = dict(zip(order, match.group(1, 3, 4)))
        if len(fields["y"]) == 1 or len(fields["d"]) > 2:
            raise ValueError(text)
        return date(expand_year(fields["y"]), int(fields["m"]), int(fields["d"])), "day"
    if match := _MONTH_AND_YEAR_PATTERN.fullmatch(text):
        return date(int(match[2]), int(match[1]), 1), "month"
    if match := _QUARTER_OR_WEEK_PATTERN.fullmatch(text):
        year, number = int(match[1]), int(match[3])
        if match[2] == "Q":
            return date(year, 3 * number - 2, 1), "quarter"
        return date.fromisocalendar(year, number, 4), "week"
    return _parse_month_name(text)


def _parse_month_name(text: str) -> tuple[date, str]:
    """Parse a date with one month name. `parser.parse` alone also accepts ranges, and misreads them."""
    numbers, words = re.findall(r"\d+", text), re.findall(r"[A-Za-z]{3,}", text)
    if sum(parser.parserinfo().month(word) is not None for word in words) != 1 or len(numbers) not in (1, 2):
        raise ValueError(text)
    if all(len(number) != 4 for number in numbers):
        if not re.search(r"(?<!\d)\d\d$", text):
            raise ValueError(text)
        text = f"{text[:-2]}{expand_year(text[-2:])}"
    day = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True).date()
    return day, "day" if len(numbers) == 2 else "month"
