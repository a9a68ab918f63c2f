"""The numeric records of a wide or long table."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.data.names import match_spellings, normalize_name
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.cells import Cells, join_cells
from pdbn_jax.io.readers.columns import RecordColumns, check_unassigned_columns
from pdbn_jax.io.readers.non_species import find_derived_column, is_abbreviation, is_ambiguous_name
from pdbn_jax.io.readers.notes import format_count, format_option
from pdbn_jax.io.readers.options import ReadOptions
from pdbn_jax.io.readers.rows import SurveyRows
from pdbn_jax.io.readers.species import get_declared_names, resolve_names
from pdbn_jax.io.readers.spellings import merge_spellings
from pdbn_jax.io.readers.table import Table
from pdbn_jax.io.readers.values import parse_counts

NO_SPECIES = -1

_NON_SPECIES_ADVICE = (
    " If the column is not a species, name it with --ignore or --covariate (`ignore`, `covariates`), "
    "or with --species if it holds the species' names."
)
_DECLARATION_ADVICE = f"To read it as a species, name it in {format_option('only_species')} or `rename`."


@dataclass(frozen=True, eq=False)
class Records:
    """The counts in a table, shaped (rows, records in a row), with NaN for unobserved.

    Attributes:
        species_indices: each record's index in `species`, or NO_SPECIES. It broadcasts against `counts`.
    """

    species: tuple[str, ...]
    species_indices: NDArray[np.intp]
    counts: NDArray[np.float32]


def parse_wide_records(rows: SurveyRows, options: ReadOptions, fitted: Sequence[str], notes: list[str]) -> Records:
    """Return a record for each row and species, in the columns' order. `fitted` is the species of `like`."""
    table, declared = rows.record_table, {*get_declared_names(options), *fitted}
    notes.append("The table is wide: each species has a column.")
    columns = {table.column_names[column]: column for column in rows.columns.unassigned}
    species = resolve_names(list(columns), {}, options, table.source_name, declared, notes)
    undeclared = [name for name, new in species.items() if new not in declared]
    ambiguous = [
        name
        for name in undeclared
        if is_ambiguous_name(name) and (not is_abbreviation(name) or not _is_binary(table.get_cells(columns[name])))
    ]
    if ambiguous:
        raise InputError(
            f"{table.source_name} has the columns {format_names(ambiguous, 30)}, which do not look like species. Name "
            f"each with {format_option('ignore')}, --covariate (`covariates`), {format_option('effort')}, "
            f"{format_option('site')} or {format_option('sample')}. {_DECLARATION_ADVICE}"
        )
    counts = parse_counts(table.get_block([columns[name] for name in species]), options.codes, _NON_SPECIES_ADVICE)
    if (derived := find_derived_column(counts, list(species))) and derived[0] in undeclared:
        raise InputError(
            f'{table.source_name}, column "{derived[0]}" is {derived[1]} in every row. '
            f"Exclude it with {format_option('ignore')}. {_DECLARATION_ADVICE}"
        )
    index_by_species = {name: index for index, name in enumerate(dict.fromkeys(species.values()))}
    species_indices = np.array([[index_by_species[name] for name in species.values()]], np.intp)
    return Records(tuple(index_by_species), species_indices, counts)


def parse_long_records(
    rows: SurveyRows, unfiltered: Table, options: ReadOptions, fitted: Sequence[str], notes: list[str]
) -> Records:
    """Return a record for each row. A row of an excluded species still shows that the site was visited."""
    table, columns, declared = rows.record_table, rows.columns, {*get_declared_names(options), *fitted}
    cells = _get_species_cells(table, columns)
    cells.reject_formula_errors()
    check_unassigned_columns(table, columns)
    if table.is_unpivoted:
        notes.append("Each species has a row, and each visit a column.")
    else:
        notes.append(f'The table is long: column "{cells.column_names[0]}" names the species.')
    if columns.unassigned:
        notes.append(f"Columns not used: {format_names((table.column_names[i] for i in columns.unassigned), 30)}.")

    texts = [" ".join(filter(None, text.split(" "))) for text in cells.texts]
    spellings = merge_spellings(texts, cells.indices, rows.record_visits, normalize_name)
    spellings |= {raw: spellings.get(text, text) for raw, text in zip(cells.texts, texts) if raw != text}
    # A species that the options name is known even if the filter removed all its rows.
    known = _get_species_cells(unfiltered, columns).texts if options.only_species or options.rename else cells.texts
    species = resolve_names(sorted(set(known) - {""}), spellings, options, table.source_name, declared, notes)
    if not options.only_species:
        species = {name: species[name] for name in cells.texts if name in species}
    cells.reject(
        [
            text in species and species[text] not in declared and not is_abbreviation(text) and is_ambiguous_name(text)
            for text in cells.texts
        ],
        f"does not look like a species. Exclude its rows with {format_option('where')}. {_DECLARATION_ADVICE}",
    )
    species = dict(zip(species, match_spellings(species.values(), fitted)))
    # In a long table a fitted species with no row is absent, unless the caller has excluded it.
    is_restricted = table.is_unpivoted or (options.only_species and "only_species" not in options.inherited)
    names = sorted({*species.values(), *(() if is_restricted else fitted)})
    index_by_species = {name: index for index, name in enumerate(names)}
    indices = np.array([index_by_species.get(species.get(text, ""), NO_SPECIES) for text in cells.texts], np.intp)
    species_indices = indices[cells.indices]

    is_unnamed = cells.is_blank[cells.indices]
    if is_unnamed.any():
        _check_unnamed_rows(table.select_rows(is_unnamed), columns, notes)
    is_kept = species_indices != NO_SPECIES
    counts = np.zeros(len(table), np.float32)
    counts[is_kept] = _parse_long_counts(table.select_rows(is_kept), columns, options, notes)
    return Records(tuple(names), species_indices[:, None], counts[:, None])


def _is_binary(cells: Cells) -> bool:
    return bool((np.isin(cells.numbers, (0, 1)) | cells.is_missing).all())


def _get_species_cells(table: Table, columns: RecordColumns) -> Cells:
    parts = [table.get_cells(column) for column in columns.species]
    return parts[0] if len(parts) == 1 else join_cells(parts, lambda texts: " ".join(filter(None, texts)))


def _check_unnamed_rows(table: Table, columns: RecordColumns, notes: list[str]) -> None:
    if columns.count is not None:
        cells = table.get_cells(columns.count)
        cells.reject(
            cells.numbers > 0,
            f"is a count with no species. Fill in the name on every row, or exclude it with {format_option('where')}.",
        )
    notes.append(f"Read {format_count(len(table), 'row')} with no species as a visit that found nothing.")


def _parse_long_counts(
    table: Table, columns: RecordColumns, options: ReadOptions, notes: list[str]
) -> NDArray[np.float32]:
    if columns.status is not None:
        return _parse_counts_with_status(table, columns.count, columns.status, options, notes)
    if columns.count is None:
        notes.append("There is no count column, so every row is a presence.")
        return np.ones(len(table), np.float32)
    counts = parse_counts(table.get_cells(columns.count), options.codes)
    if (unobserved_count := np.isnan(counts).sum()) and not table.is_unpivoted:
        notes.append(
            f"Read {format_count(unobserved_count, 'row')} with no count as unobserved, unless another saw it."
        )
    return counts


def _parse_counts_with_status(
    table: Table, count_column: int | None, status_column: int, options: ReadOptions, notes: list[str]
) -> NDArray[np.float32]:
    """Darwin Core's occurrenceStatus decides presence where a row has no count."""
    notes.append(f'Column "{table.column_names[status_column]}" says whether a row with no count is a presence.')
    status_cells = table.get_cells(status_column)
    statuses = parse_counts(status_cells, {**options.codes, "": None})
    if count_column is None:
        return np.nan_to_num(statuses, nan=1)
    counts = parse_counts(table.get_cells(count_column), {"": None, **options.codes})
    status_cells.reject_rows((statuses == 0) & (counts > 0), "contradicts the row's count. Correct one of them.")
    return np.where(np.isnan(counts), statuses, counts)
