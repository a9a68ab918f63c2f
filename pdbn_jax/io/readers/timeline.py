"""The evenly spaced time axis of a survey."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers import dates
from pdbn_jax.io.readers.cells import Cells, parse_number
from pdbn_jax.io.readers.notes import format_option
from pdbn_jax.io.readers.options import ReadOptions

type Steps = NDArray[np.int64]

GRID_TOLERANCE = 1e-3
MIN_OUTLIER_DISTANCE_STEPS = 50
OUTLIER_SPAN_RATIO = 5
MIN_WINTER_FRACTION = 0.9

_COMPACT_DATE_PATTERN = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?")
_YEAR_DOT_MONTH_PATTERN = re.compile(r"(18|19|20)\d\d\.(0[1-9]|1[0-2]?)")
_GROUPED_YEAR_PATTERN = re.compile(r"(1\.9|2\.0)\d\d")
_STEP_ADVICE = f"Give {format_option('step')}: {format_names(dates.CALENDAR_STEPS)}"


@dataclass(frozen=True)
class CalendarTimeline:
    """Steps of a year, quarter, month, week or day."""

    step: str
    year_start: int
    date_format: str | None

    def parse_times(self, cells: Cells) -> tuple[Steps, NDArray[np.float64]]:
        """Return each value's step number, and its time as a number, which distinguishes the visits of a step."""
        days = dates.parse_days(cells, self.step, self.year_start, self.date_format)
        return dates.compute_step_numbers(days, self.step, self.year_start), days.astype(np.int64).astype(float)

    def format_labels(self, steps: Steps) -> tuple[str, ...]:
        return dates.format_step_labels(steps, self.step)

    def compute_seasons(self, steps: Steps) -> NDArray[np.float64] | None:
        return None if self.step == "year" else dates.compute_seasons(steps, self.step)


@dataclass(frozen=True)
class NumericTimeline:
    """Steps of one length along numeric times. Step 0 starts at `origin`."""

    step: float
    origin: float

    def parse_times(self, cells: Cells) -> tuple[Steps, NDArray[np.float64]]:
        times = _parse_numeric_times(cells)
        steps = np.floor((times - self.origin) / self.step + GRID_TOLERANCE)
        cells.reject(np.abs(steps) > 2**52, f"is too large a time for steps of {self.step:g}. Correct it or `step`.")
        return steps.astype(np.int64), times

    def format_labels(self, steps: Steps) -> tuple[str, ...]:
        return tuple(f"{round(time, 9) + 0:.15g}" for time in (self.origin + steps * self.step).tolist())

    def compute_seasons(self, steps: Steps) -> None:
        return None


type Timeline = CalendarTimeline | NumericTimeline


def build_timeline(cells: Cells, site_indices: NDArray[np.intp], options: ReadOptions, notes: list[str]) -> Timeline:
    """Return the timeline for `options.step`, or else for the modal spacing between a site's visits."""
    step = str(options.step).strip().lower()
    if step != "year" and options.year_start and "year_start" not in options.inherited:
        raise InputError(f'year_start={options.year_start} needs step="year" (--step year).')
    if step in dates.CALENDAR_STEPS:
        year_start = (options.year_start or 1) if step == "year" else 1
        notes.append(f"One step is a {step}.")
        if year_start > 1:
            notes.append(f"A year starts in month {year_start}, and is labelled by the calendar year of its start.")
        if dates.are_serial_dates(cells.numbers) and not options.date_format:
            notes.append("Read the times as spreadsheet serial dates, in the 1900 date system.")
        return CalendarTimeline(step, year_start, options.date_format)
    if options.step is not None and not 1e-6 <= parse_number(step) < np.inf:
        raise InputError(f'step is "{options.step}". Give {format_names(dates.CALENDAR_STEPS)}, or a number above 0.')
    if options.date_format:
        raise InputError(f"`date_format` needs a calendar step. {_STEP_ADVICE}.")
    times = _parse_numeric_times(cells)
    if options.step is None:
        _reject_numeric_dates(cells)
    length = _compute_modal_spacing(times, cells.indices, site_indices) if options.step is None else parse_number(step)
    if not 1e-6 <= length < np.inf:
        raise cells.build_error(0, f"is in a column whose commonest spacing is {length:g}. Rescale the times.")
    # The modal time is the least likely to be a typing error, so the grid passes through it.
    origin = times[np.bincount(cells.indices).argmax()]
    positions = (times - origin) / length
    is_off_grid = np.abs(positions - positions.round()) > GRID_TOLERANCE
    if options.step is None:
        cells.reject(
            is_off_grid,
            f"is not a whole number of steps from {origin:.15g}, at the commonest spacing of {length:g}. "
            f"Correct it, or give {format_option('step')} to group the times.",
        )
        notes.append(f"One step is {length:g}, the commonest spacing of the times.")
    elif is_off_grid.any():
        origin = 0.0
        notes.append(f"Times were grouped into steps of {length:g}, each starting at a multiple of {length:g}.")
    return NumericTimeline(length, float(origin))


def reject_outlying_times(cells: Cells, steps: Steps) -> None:
    """Reject an isolated time far outside the range of consecutive times, such as the year 20015."""
    distinct = np.unique(steps)
    consecutive = distinct[np.isin(distinct + 1, distinct) | np.isin(distinct - 1, distinct)]
    if not len(consecutive):
        return
    margin = max(MIN_OUTLIER_DISTANCE_STEPS, OUTLIER_SPAN_RATIO * np.ptp(consecutive))
    is_outlier = (steps < consecutive[0] - margin) | (steps > consecutive[-1] + margin)
    if len(np.unique(steps[is_outlier])) < len(consecutive):
        first, last = (cells.texts[np.argmax(steps == step)] for step in consecutive[[0, -1]])
        cells.reject(
            is_outlier,
            f"is far from the other times, which run from {first} to {last}. "
            f"Correct it, or exclude the row with {format_option('where')}.",
        )


def reject_split_season(cells: Cells, day_numbers: NDArray[np.float64]) -> None:
    """Reject calendar years as steps if nearly all dates fall in one season that spans New Year."""
    months = day_numbers.astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64) % 12 + 1
    months_by_day = months[np.unique(day_numbers, return_index=True)[1]]
    winter_fraction = np.mean((months_by_day >= 9) | (months_by_day <= 4))
    if winter_fraction >= MIN_WINTER_FRACTION and (months >= 11).any():
        cells.reject(
            months <= 2,
            "is in a season that spans New Year, like nearly all the dates, and calendar years would split it. "
            f"Give the month in which a step begins with {format_option('year_start')}: 7 for July, or 1 to keep "
            "calendar years.",
        )


def _parse_numeric_times(cells: Cells) -> NDArray[np.float64]:
    if all(isinstance(value, str) and _GROUPED_YEAR_PATTERN.fullmatch(value) for value in cells.values):
        raise cells.build_error(0, "may be a year with a thousands separator. Write the times without one.")
    cells.reject(
        cells.is_text,
        lambda text: (
            f"is a date, and dates need `step`. {_STEP_ADVICE}."
            if dates.is_date(text)
            else "is not a time. Use numbers, or dates written as YYYY-MM-DD. A season is ambiguous: give its month."
        ),
    )
    return cells.parse_measurements()


def _reject_numeric_dates(cells: Cells) -> None:
    """Reject numbers that encode dates, whose differences are not durations."""
    if all(map(_COMPACT_DATE_PATTERN.fullmatch, cells.texts)):
        notation = "a date"
    elif all(map(_YEAR_DOT_MONTH_PATTERN.fullmatch, cells.texts)) and len({text[5:] for text in cells.texts}) > 1:
        notation = "a year and a month"
    elif dates.are_serial_dates(cells.numbers):
        notation = "a spreadsheet serial date"
    elif dates.are_two_digit_years(cells.numbers):
        notation = "a two-digit year"
    else:
        return
    raise cells.build_error(0, f"looks like {notation}. {_STEP_ADVICE}, or a number if the times are plain numbers.")


def _compute_modal_spacing(
    times: NDArray[np.float64], time_indices: NDArray[np.intp], site_indices: NDArray[np.intp]
) -> float:
    distinct, ranks = np.unique(times, return_inverse=True)
    visit_keys = np.sort(pd.unique(site_indices * len(distinct) + ranks[time_indices]))
    visit_sites, visit_ranks = np.divmod(visit_keys, len(distinct))
    gaps = np.diff(distinct[visit_ranks])[np.diff(visit_sites) == 0]
    gaps = gaps if gaps.size else np.diff(distinct)
    if not gaps.size:
        return 1.0
    # Gaps that differ only by rounding are one spacing, and their mean cancels that rounding.
    _, groups, counts = np.unique(gaps.clip(max=1e38).astype(np.float32), return_inverse=True, return_counts=True)
    return float(gaps[groups == counts.argmax()].mean())
