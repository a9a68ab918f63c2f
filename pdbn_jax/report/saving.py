"""A result's directory, and single files exported from it."""

import itertools
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import pandas as pd

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.evaluation.effects import build_covariate_effect_table, build_effect_table
from pdbn_jax.io.atomic_write import FilePath, check_writable, wrap_os_errors
from pdbn_jax.io.manifest import find_replaced_files, list_result_files, read_manifest
from pdbn_jax.io.result_store import list_data_files, write_result
from pdbn_jax.io.transaction import commit_files, lock_directory, open_transaction
from pdbn_jax.io.writers import write_table
from pdbn_jax.report.exports import PICTURE_SUFFIXES, WRITERS
from pdbn_jax.report.page import render_page
from pdbn_jax.results import FitResult

REPORT_FILE = "report.html"
INTERRUPTED_DIRECTORY = "interrupted"
TABLE_BUILDERS: dict[str, Callable[[FitResult], pd.DataFrame | None]] = {
    "edges.csv": FitResult.edges,
    "effects.csv": build_effect_table,
    "covariate_effects.csv": build_covariate_effect_table,
}
"""By file name, the function that builds each CSV view. It returns None for a result that has no such table."""

logger = logging.getLogger(__name__)


def check_output_directory(directory: Path, result_type: type[FitResult], inputs: Collection[Path] = ()) -> None:
    """Raise the InputError that `save_result` would raise for a finished result of `result_type`."""
    check_writable(directory)
    with wrap_os_errors(directory), lock_directory(directory, shared=True):
        find_replaced_files(directory, [*list_data_files(result_type), *TABLE_BUILDERS, REPORT_FILE], inputs)


def save_result(
    result: FitResult, directory: FilePath, *, include_sites: bool = False, inputs: Collection[Path] = ()
) -> Path:
    """Save `result` in one transaction that replaces none of `inputs`, and return the directory that holds it."""
    directory = Path(directory)
    with wrap_os_errors(directory), open_transaction(directory.resolve()) as staging_directory:
        if not _would_replace_finished_result(result, directory):
            for name, build_table in TABLE_BUILDERS.items():
                if (table := build_table(result)) is not None:
                    write_table(table, staging_directory / name)
            (staging_directory / REPORT_FILE).write_text(render_page(result, include_sites=include_sites), "utf-8")
            write_result(result, staging_directory)
            new_names = [path.name for path in staging_directory.iterdir()]
            commit_files(directory, find_replaced_files(directory, new_names, inputs))
            return directory
    subdirectory = _choose_interrupted_directory(result, directory, inputs)
    logger.warning("%s holds a finished result, so the interrupted one is saved in %s.", directory, subdirectory)
    return save_result(result, subdirectory, include_sites=include_sites, inputs=inputs)


def export_result(result: FitResult, output_path: FilePath, figure: str, min_probability: float | None) -> None:
    path = Path(output_path)
    suffix, resolved_path = path.suffix.lower(), path.resolve()
    if resolved_path.parent / resolved_path.name.lower() in list_result_files(resolved_path.parent):
        raise InputError(f"{path} is part of a saved result, and would be overwritten. Give another name.")
    if suffix in PICTURE_SUFFIXES:
        from pdbn_jax.report.figures import write_figure  # matplotlib is slow to import

        write_figure(result, path, figure, min_probability)
    elif suffix in WRITERS and figure == "network":
        WRITERS[suffix](*result.select_edges(min_probability), path)
    else:
        suffixes = [*PICTURE_SUFFIXES, *WRITERS] if figure == "network" else PICTURE_SUFFIXES
        raise InputError(f"Cannot write the {figure} as {path}. End the name with one of {format_names(suffixes)}.")


def _would_replace_finished_result(result: FitResult, directory: Path) -> bool:
    manifest = read_manifest(directory)
    return result.status == "interrupted" and manifest is not None and manifest.status != "interrupted"


def _choose_interrupted_directory(result: FitResult, directory: Path, inputs: Collection[Path]) -> Path:
    """Return the first of interrupted, interrupted-2, … that can be used, so that a refusal does not lose the fit."""
    subdirectory, numbers = directory / INTERRUPTED_DIRECTORY, itertools.count(2)
    while subdirectory.exists():
        with suppress(InputError):
            check_output_directory(subdirectory, type(result), inputs)
            if not _would_replace_finished_result(result, subdirectory):
                break
        subdirectory = directory / f"{INTERRUPTED_DIRECTORY}-{next(numbers)}"
    return subdirectory
