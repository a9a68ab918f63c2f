"""The visits of a survey, and their positions on the grid of sites and times."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pdbn_jax.data.names import match_spellings, normalize_site_name
from pdbn_jax.data.survey import MAX_CELLS
from pdbn_jax.errors import InputError
from pdbn_jax.io.readers.columns import KeyColumns
from pdbn_jax.io.readers.keys import get_time_cells, parse_sites, sort_naturally
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.spellings import merge_spellings
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.timeline import Steps, Timeline, build_timeline, reject_outlying_times, reject_split_season

MAX_TIMES = 5_000_000


@dataclass(frozen=True, eq=False)
class VisitIndex:
    """A visit is one site at one time or date, and one sample if samples are named. A step may hold several.

    Attributes:
        steps: the timeline's number for each time of the grid.
        row_visits: the visit of each row of the indexed table.
        grid_indices: each visit's index in the flattened grid of (sites, times).
        visit_times: each visit's own time, as a number.
    """

    sites: tuple[str, ...]
    timeline: Timeline
    steps: Steps
    row_visits: NDArray[np.intp]
    grid_indices: NDArray[np.intp]
    visit_times: NDArray[np.float64]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.sites), len(self.steps)

    def find_sites(self, names: list[str]) -> NDArray[np.intp]:
        """Return each name's index in `sites`, or -1."""
        return pd.Index(self.sites).get_indexer(match_spellings(names, self.sites, normalize_site_name))

    def check_size(self, species_count: int, source_name: str) -> None:
        if len(self.sites) * len(self.steps) * species_count > MAX_CELLS:
            raise InputError(
                f"{source_name} spans {len(self.sites):,} sites × {len(self.steps):,} times × {species_count:,} "
                f"species, and the limit is {MAX_CELLS:,}. Use a longer `step`, `where` or `only_species`."
            )


def index_visits(table: Table, keys: KeyColumns, options: ReadOptions, notes: list[str]) -> VisitIndex:
    """Return the visits in the rows of `table`, on the grid from the first time to the last."""
    if not len(table):
        raise InputError(f"{table.source_name} has no rows with a site and time.")
    names, name_indices = parse_sites(table, keys.site)
    cells = get_time_cells(table, keys.time)
    site_keys = pd.factorize(np.array([*map(normalize_site_name, names)], object))[0]
    timeline = build_timeline(cells, site_keys[name_indices], options, notes)
    steps, times = timeline.parse_times(cells)
    reject_outlying_times(cells, steps)
    if timeline.step == "year" and options.year_start is None:
        reject_split_season(cells, times)
    first_step, time_count = int(steps.min()), int(np.ptp(steps)) + 1
    if time_count > MAX_TIMES:
        raise cells.build_error(
            int(steps[cells.indices].argmax()),
            f"is {time_count:,} steps after {cells.texts[steps.argmin()]}, and the limit is {MAX_TIMES:,}. "
            "Check for a mistyped time, or use a longer `step`.",
        )
    if empty_count := time_count - len(np.unique(steps)):
        notes.append(f"No site has a record at {empty_count:,} of the {time_count:,} times.")

    row_steps = (steps - first_step)[cells.indices]
    if replacements := merge_spellings(names, name_indices, row_steps, normalize_site_name):
        first_row = table.format_row(np.array([name in replacements for name in names])[name_indices].argmax())
        notes.append(f"Merged {format_count(len(replacements), 'other spelling')} of site names, from {first_row}.")
        names = [replacements.get(name, name) for name in names]
    sites = sort_naturally(set(names))
    if len(sites) > site_keys.max() + 1:
        notes.append("Site names that differ only in case, spacing or leading zeros share a time, so were kept apart.")
    if any(name.casefold() in ("na", "n/a") for name in sites):
        notes.append("NA was read as a site's name, not as a missing value.")

    row_sites = pd.Index(sites).get_indexer(names)[name_indices]
    row_visits = pd.factorize(row_sites * len(times) + pd.factorize(times)[0][cells.indices])[0]
    if keys.sample is not None:
        samples = table.get_cells(keys.sample)
        sample_indices = pd.factorize(np.array(samples.texts, object))[0][samples.indices]
        row_visits = pd.factorize(row_visits * len(samples.texts) + sample_indices)[0]
    visit_rows = np.empty(row_visits.max() + 1, np.intp)
    visit_rows[row_visits] = np.arange(len(table))
    grid_indices = row_sites[visit_rows] * time_count + row_steps[visit_rows]
    steps = first_step + np.arange(time_count)
    index = VisitIndex(sites, timeline, steps, row_visits, grid_indices, times[cells.indices[visit_rows]])
    index.check_size(1, table.source_name)
    return index


def reject_duplicate_visits(table: Table, keys: KeyColumns, visits: VisitIndex) -> None:
    """A wide table has one row for each visit. Rows with the same calendar date are combined instead."""
    cells = get_time_cells(table, keys.time)
    if isinstance(visits.timeline.step, str) and not all(len(text) <= 4 for text in cells.texts):
        return
    for row in np.flatnonzero(pd.Index(visits.row_visits).duplicated()):
        visit = visits.row_visits[row]
        description = f"time {cells.get_text(int(row))}"
        if keys.site:
            description = f'site "{visits.sites[visits.grid_indices[visit] // len(visits.steps)]}" at {description}'
        raise InputError(
            f"{table.source_name}, {table.format_row(np.argmax(visits.row_visits == visit))} and "
            f"{table.format_row(row)} are both {description}. Merge them, or name the columns that distinguish them "
            f"with {format_option('site')}, {format_option('time')}, {format_option('sample')} or, in a long table, "
            f"{format_option('species')}."
        )
