"""From a survey file to a saved result and its summary."""

import shlex
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from pdbn_jax.cli.options import Modelling
from pdbn_jax.cli.reading import Reading

if TYPE_CHECKING:
    from pdbn_jax.results import FitResult

# The arguments after `pdbn`, which the parser does not pass on to a command.
COMMAND_ARGUMENTS: ContextVar[list[str]] = ContextVar("command_arguments")
INTERRUPTED_EXIT_CODE = 130


@Parameter(name="*")
@dataclass(frozen=True)
class OutputOptions:
    """Where and how to save a result.

    Args:
        out: The directory for the result.
        include_sites: Put each site's name and record, and the full command with its paths, into report.html.
    """

    out: Path
    include_sites: Annotated[bool, Parameter(negative=())] = False


def fit_and_save(
    fit_survey: Callable[..., Any],
    result_type: type[FitResult],
    survey_path: Path,
    output: OutputOptions,
    reading: Reading,
    modelling: Modelling,
) -> int:
    """Check the output directory, fit the survey, save the result and print its summary. Return the exit code."""
    from pdbn_jax.report.saving import REPORT_FILE, check_output_directory, save_result
    from pdbn_jax.report.summary import summary

    values = survey_path, *vars(reading).values(), *vars(modelling).values()
    inputs = [value for value in values if isinstance(value, Path)]
    check_output_directory(output.out, result_type, inputs)
    survey = reading.read(survey_path)
    with modelling.open_arguments(reading.encoding) as options:
        fit = fit_survey(survey, **options)
    # A file name that is not UTF-8 cannot be kept exactly in JSON.
    command = shlex.join(["pdbn", *COMMAND_ARGUMENTS.get()]).encode(errors="replace").decode()
    fit = replace(fit, command=command)
    directory = save_result(fit, output.out, include_sites=output.include_sites, inputs=inputs)
    print(f"{summary(fit)}\n\nSaved in {directory}. Open {directory / REPORT_FILE} in a browser.")
    return INTERRUPTED_EXIT_CODE if fit.status == "interrupted" else 0
