"""CSV writers that escape spreadsheet formulas."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.atomic_write import FilePath, stage_file, wrap_os_errors

# Leading apostrophes match too: a name that looks escaped is escaped again, so that unescaping restores it.
_FORMULA_PATTERN = re.compile(r"['\s]*[=+\-@]")
_SIGN_OR_NEGATIVE_NUMBER_PATTERN = re.compile(r"[+-]|-\d+(\.\d+)?")
_RESERVED_COLUMN_NAMES = {"site", "time", "species", "count", "protected"}


def escape_formula(cell: object) -> object:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if isinstance(cell, str) and _FORMULA_PATTERN.match(cell) and not _SIGN_OR_NEGATIVE_NUMBER_PATTERN.fullmatch(cell):
        return f"'{cell}"
    return cell


def unescape_formula(text: str) -> str:
    """Return `text` without the apostrophe that `escape_formula` added."""
    return text[1:] if text.startswith("'") and _FORMULA_PATTERN.match(text) else text


def write_table(frame: pd.DataFrame, path: FilePath) -> None:
    """Write `frame` as a UTF-8 CSV without its index, escaping formulas in the cells and the header."""
    escaped_frame = frame.set_axis([escape_formula(name) for name in frame.columns], axis="columns")
    for column_index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            escaped_frame.isetitem(column_index, escaped_frame.iloc[:, column_index].map(escape_formula))
    with wrap_os_errors(path):
        escaped_frame.to_csv(path, index=False, encoding="utf-8", lineterminator="\n", compression=None)


def write_survey(survey: Survey, path: FilePath) -> None:
    """Write `survey` as a wide CSV with one row per site and time. Missing values are empty cells."""
    _check_column_names(survey, path)
    site_count, time_count, species_count = survey.presence.shape
    visit_columns: dict[str, np.ndarray] = {
        "site": np.repeat(np.array(survey.sites, object), time_count),
        "time": np.tile(np.array(survey.times, object), site_count),
    }
    if survey.protected is not None:
        visit_columns["protected"] = _format_binary_values(survey.protected).ravel()
    if survey.effort is not None:
        visit_columns["effort"] = survey.effort.ravel()
    visit_columns |= {name: values.ravel() for name, values in survey.covariates.items()}
    presence_cells = _format_binary_values(survey.presence).reshape(-1, species_count)
    presence_frame = pd.DataFrame(presence_cells, columns=survey.species, dtype=object)
    with stage_file(path) as staging_path:
        write_table(pd.concat([pd.DataFrame(visit_columns), presence_frame], axis="columns"), staging_path)


def _check_column_names(survey: Survey, path: FilePath) -> None:
    """Reject a species or covariate name that `read_survey` would interpret as a different column."""
    names = [*survey.covariates, *survey.species]
    name_counts = Counter(names)
    if survey.effort is not None:
        name_counts["effort"] += 1
    if conflicts := [name for name in names if name_counts[name] > 1 or name.casefold() in _RESERVED_COLUMN_NAMES]:
        raise InputError(
            f"Cannot write {path}: reserved or duplicate column name {format_names(conflicts)}. "
            "Rename the species or covariate."
        )


def _format_binary_values(values: np.ndarray) -> np.ndarray:
    """Map 0, 1 and NaN to "0", "1" and ""."""
    return np.array(["0", "1", ""], object)[np.nan_to_num(values, nan=2).astype(np.uint8)]
