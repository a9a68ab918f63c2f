"""Aggregation of records into abundance on the grid of sites and times."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.records import NO_SPECIES, Records
from pdbn_jax.io.readers.rows import SurveyRows

MIN_CHECKLIST_COMPLETENESS = 0.99


def find_valid_visits(
    rows: SurveyRows, records: Records, effort: Float[np.ndarray, " visits"] | None, notes: list[str]
) -> Bool[np.ndarray, " visits"]:
    """Return whether each visit took place: its effort is not 0, and it is not an empty column of a species matrix."""
    table, visit_count = rows.record_table, len(rows.visits.grid_indices)
    is_valid = np.ones(visit_count, bool)
    if table.is_unpivoted:
        is_species = records.species_indices[:, 0] != NO_SPECIES
        is_valid[rows.record_visits[is_species]] = False
        is_valid[rows.record_visits[is_species & ~np.isnan(records.counts[:, 0])]] = True
    if effort is not None and (has_no_effort := effort == 0).any():
        for row in np.flatnonzero(has_no_effort[rows.record_visits] & (records.counts > 0).any(1)):
            raise InputError(
                f"{table.source_name}, {table.format_row(row)} records a presence at a visit whose effort is 0. "
                f"Correct the effort, or exclude such visits with {format_option('where')}."
            )
        notes.append(f"Read {format_count(has_no_effort.sum(), 'visit')} with an effort of 0 as not visited.")
        is_valid &= ~has_no_effort
    return is_valid


def aggregate_abundance(
    rows: SurveyRows, records: Records, is_valid_visit: Bool[np.ndarray, " visits"]
) -> Float[np.ndarray, "sites times species"]:
    """Return the counts summed within each visit, and averaged over a step's visits that observed the species.

    A species with no record at a visit counts 0. A step whose total is 0 is NaN if any of its records is.
    """
    visits, species_count = rows.visits, len(records.species)
    grid_size = visits.shape[0] * visits.shape[1]
    is_used = (records.species_indices != NO_SPECIES) & is_valid_visit[rows.record_visits, None]
    is_unobserved = np.isnan(records.counts)

    def compute_keys(mask: np.ndarray, row_keys: np.ndarray) -> np.ndarray:
        """Return `row_keys * species_count + species` for the records in `mask`."""
        return (row_keys[:, None] * species_count + records.species_indices)[mask]

    record_cells = visits.grid_indices[rows.record_visits]
    is_positive = is_used & (records.counts > 0)
    totals = np.zeros(grid_size * species_count, np.float32)
    np.add.at(totals, compute_keys(is_positive, record_cells), records.counts[is_positive])
    visit_counts = np.bincount(visits.grid_indices[is_valid_visit], minlength=grid_size)

    if (is_used & is_unobserved).any():
        keys = compute_keys(is_used & is_unobserved, record_cells)
        totals[keys[totals[keys] == 0]] = np.nan
        is_shared = is_used & (visit_counts[record_cells, None] > 1)
        unobserved_keys = pd.Index(compute_keys(is_shared & is_unobserved, rows.record_visits)).unique()
        if len(unobserved_keys):
            observed_keys = compute_keys(is_shared & ~is_unobserved, rows.record_visits)
            visit, species = np.divmod(unobserved_keys[~unobserved_keys.isin(observed_keys)].to_numpy(), species_count)
            keys, skipped_counts = np.unique(visits.grid_indices[visit] * species_count + species, return_counts=True)
            step_visit_counts = visit_counts[keys // species_count]
            # This corrects the divisor below for the visits that did not observe the species.
            totals[keys] *= step_visit_counts / (step_visit_counts - skipped_counts).clip(1)

    abundance = totals.reshape(grid_size, species_count)
    abundance /= np.where(visit_counts, visit_counts, np.nan).astype(np.float32)[:, None]
    return abundance.reshape(*visits.shape, species_count)


def mask_unlisted_periods(
    abundance: Float[np.ndarray, "sites times species"], rows: SurveyRows, records: Records, notes: list[str]
) -> None:
    """In a long table that is a complete checklist, set a species to NaN before its first row and after its last.

    A checklist has explicit zeros, and a row for each species at every visit between those two.
    """
    is_species = records.species_indices[:, 0] != NO_SPECIES
    if not (records.counts[is_species] == 0).any():
        return
    time_count, species_count = abundance.shape[1:]
    visit_steps = rows.visits.grid_indices % time_count
    species, record_visits = records.species_indices[is_species, 0], rows.record_visits[is_species]
    first, last = np.full(species_count, time_count), np.full(species_count, -1)
    np.minimum.at(first, species, visit_steps[record_visits])
    np.maximum.at(last, species, visit_steps[record_visits])
    is_listed = np.bincount(record_visits, minlength=len(visit_steps)) > 0
    cumulative_visits = np.r_[0, np.bincount(visit_steps[is_listed], minlength=time_count).cumsum()]
    expected_counts = (cumulative_visits[last + 1] - cumulative_visits[first]).clip(0)
    is_partial = (expected_counts > 1) & (expected_counts < cumulative_visits[-1])
    if not is_partial.any():
        return
    if len(pd.unique(record_visits * species_count + species)) < MIN_CHECKLIST_COMPLETENESS * expected_counts.sum():
        return
    steps = np.arange(time_count)[:, None]
    abundance[:, is_partial & ((steps < first) | (steps > last))] = np.nan
    notes.append(
        f"Every visit lists every species, except {format_names(np.array(records.species)[is_partial])} at early or "
        'late times, which were read as unobserved there. If they were absent, pass codes={"": 0}.'
    )
